"""The one inner loop: AMCL, MAML, ANIL, Meta-SGD and CAVIA differ only in what they hand to it."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor


def descend(
    loss: Callable[[list[Tensor]], Tensor],
    start: Sequence[Tensor],
    step_sizes: Iterable[Sequence[Tensor | float]],
    *,
    second_order: bool = True,
) -> list[Tensor]:
    """Gradient descent for all tasks at once (MCL, eq. 5), one step per entry of `step_sizes`.

    Each tensor in `start` has a leading task axis, and `loss` gives one value per task, so the gradient of
    their sum is each task's own. The result is differentiable if gradients are on; the loop itself also
    runs under `no_grad`.
    """
    keep_graph = second_order and torch.is_grad_enabled()
    values = list(start)
    for sizes in step_sizes:
        with torch.enable_grad():
            leaves = [v if keep_graph and v.requires_grad else v.detach().requires_grad_() for v in values]
            gradients = torch.autograd.grad(
                loss(leaves).sum(), leaves, create_graph=keep_graph, retain_graph=True, materialize_grads=True
            )
        values = [v - size * gradient for v, size, gradient in zip(values, sizes, gradients, strict=True)]
    return values

"""Scores by descent: the one inner loop. Methods differ only in what they hand to it.

AMCL descends its components' scores, and the classifier's head those of its kernels. MAML, ANIL, Meta-SGD and CAVIA
descend weights or inputs instead.
"""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

Steering = Callable[[Sequence[Tensor]], Sequence[Tensor]]
"""From one step's gradients to the directions to step against."""


def descend(
    loss: Callable[[list[Tensor]], Tensor],
    start: Sequence[Tensor],
    step_sizes: Iterable[Sequence[Tensor | float]],
    *,
    second_order: bool = True,
    steering: Steering = tuple,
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
        values = [v - size * direction for v, size, direction in zip(values, sizes, steering(gradients), strict=True)]
    return values


class Adam:
    """Adam's steering, for one descent of one tensor. Its steps have about one size, whatever the loss's scale.

    It is written out, since torch.optim takes seconds to import its compiler.
    """

    def __init__(self, momentum: float, memory: float) -> None:
        self.momentum, self.memory, self.steps = momentum, memory, 0
        self.mean: Tensor | float = 0.0
        self.square: Tensor | float = 0.0

    def __call__(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        (gradient,) = gradients
        self.steps += 1
        self.mean = self.momentum * self.mean + (1 - self.momentum) * gradient
        self.square = self.memory * self.square + (1 - self.memory) * gradient.square()
        size = (self.square / (1 - self.memory**self.steps)).sqrt()
        return [self.mean / (1 - self.momentum**self.steps) / (size + 1e-8)]

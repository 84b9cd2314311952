"""Set functions (MCL, eq. 2) and the context encoder (eq. 8 and 10).

A set function takes items [tasks, examples, features] and members [tasks, sets, examples], true where an
example belongs to a set, and returns [tasks, sets, features]. Padding belongs to no set.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from mcl.hardware import on_cpu

Pooling = Literal["mean", "max", "min", "attention"]


def set_means(items: Tensor, members: Tensor) -> Tensor:
    weights = members.to(items.dtype)
    sizes = weights.sum(-1, keepdim=True).clamp(min=1)
    # When testing on a CPU, adding each wide example to its one set is faster than thin matrix products.
    if on_cpu(items) and not torch.is_grad_enabled() and items.shape[-1] >= 256 and (weights.sum(-2) == 1).all():
        owners = (members * torch.arange(sizes.numel()).view_as(sizes)).sum(-2).flatten()
        sums = items.new_zeros(sizes.numel(), items.shape[-1]).index_add_(0, owners, items.flatten(0, -2))
        return sums.view(*members.shape[:-1], -1).div_(sizes)
    return (weights / sizes) @ items


class Pool(nn.Module):
    """Mean, max, min, or a mean weighted by learned attention. An empty set gives zeros."""

    def __init__(self, pooling: Pooling, features: int) -> None:
        super().__init__()
        self.pooling = pooling
        if pooling == "attention":
            self.probe = nn.Parameter(torch.zeros(features))

    def forward(self, items: Tensor, members: Tensor) -> Tensor:
        if self.pooling == "mean":
            return set_means(items, members)
        lowest = torch.finfo(items.dtype).min
        if self.pooling == "attention":
            logits = torch.where(members, (items @ self.probe)[:, None], lowest)
            return (logits.softmax(-1) * members) @ items
        sign = 1 if self.pooling == "max" else -1
        extremes = torch.where(members[..., None], sign * items[:, None], lowest).amax(2)
        return sign * extremes * members.any(-1, keepdim=True)


class ContextEncoder(nn.Module):
    """A task's summary: context [tasks, examples, inputs], mask [tasks, examples] -> [tasks, width].

    The paper stops at the pooling. With `deep`, a second network follows it, as in Deep Sets: a mean alone
    cannot undo the effect of where the few examples happened to fall.
    """

    def __init__(self, inputs: int, width: int, pooling: Pooling, *, deep: bool) -> None:
        super().__init__()
        self.each = nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.pool = Pool(pooling, width)
        hidden = [nn.Linear(width, width), nn.SiLU()] if deep else []
        self.after = nn.Sequential(*hidden, nn.Linear(width, width))

    def forward(self, context: Tensor, mask: Tensor) -> Tensor:
        summary: Tensor = self.after(self.pool(self.each(context), mask[:, None])[:, 0])
        return summary

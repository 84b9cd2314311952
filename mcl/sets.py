"""Set functions (MCL, eq. 2) and the context encoder (eq. 8 and 10).

A set function takes items [tasks, examples, features] and members [tasks, sets, examples], true where an
example belongs to a set, and returns [tasks, sets, features]. Padding belongs to no set. Any such module can be a
method's `pooling`. One that also has the two forms of `mcl.learners.online.Memory` serves online.
"""

from copy import deepcopy
from math import log, pi
from typing import Any

import torch
from torch import Tensor, nn

from mcl.errors import UserError
from mcl.runtime.hardware import on_cpu
from mcl.runtime.plugins import resolve

Pooling = str | nn.Module | type[nn.Module]
"""A name from `set_function`, a module, or its class, which is given the count of features."""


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

    def __init__(self, pooling: str, features: int) -> None:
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


class MaxSum(nn.Module):
    """Half the features are pooled by their maximum, which keeps a rare find.

    The others are summed and divided by the root of the count, so that they grow as evidence does. Past `longest`
    items they grow no more, and so stay as training saw them.
    """

    def __init__(self, features: int, longest: float = float("inf")) -> None:
        super().__init__()
        self.width, self.state_size, self.longest = features, features + 1, longest
        self.halves = [features // 2, features - features // 2]
        self.largest = Pool("max", features // 2)

    def forward(self, items: Tensor, members: Tensor) -> Tensor:
        first, second = items.split(self.halves, -1)
        weights = members.to(items.dtype)
        return self._join(self.largest(first, members), weights @ second, weights.sum(-1, keepdim=True).clamp(min=1))

    def prefixes(self, items: Tensor) -> Tensor:
        first, second = items.split(self.halves, -1)
        counts = torch.arange(1, items.shape[1] + 1).to(items)[:, None]
        return self._join(first.cummax(1).values, second.cumsum(1), counts)

    def step(self, state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        first, second = item.split(self.halves, -1)
        maxima, sums, count = state.split([*self.halves, 1], -1)
        parts = torch.where(count > 0, maxima.maximum(first), first), sums + second, count + 1
        return torch.cat(parts, -1), self._join(*parts)

    def _join(self, maxima: Tensor, sums: Tensor, count: Tensor) -> Tensor:
        return torch.cat([maxima, sums * (count.clamp(max=self.longest).sqrt() / count)], -1)


class Fading(nn.Module):
    """Sums of a linear map of the items, each weighted by a damped wave of its age. Order shows in these.

    It is a set function still, of items with their ages. Each wave gives two numbers, its cosine's sum and its sine's.
    The waves' spans start spread from half a step to half of `longest`, and spans and frequencies are learned.
    """

    def __init__(self, inputs: int, width: int, longest: int) -> None:
        super().__init__()
        waves = width // 2
        self.width = self.state_size = 2 * waves
        self.each = nn.Linear(inputs, waves)
        self.log_span = nn.Parameter(torch.linspace(log(0.5), log(max(longest / 2, 1)), waves))
        # A quarter of the waves only fade, and a quarter start with at most two turns within their span. The others
        # start at any frequency, since only quick waves that last can tell one old step from the next.
        kind, slow = torch.arange(waves) % 4, (4 / self.log_span.detach().exp()).clamp(max=1)
        self.turn = nn.Parameter(pi * torch.rand(waves) * torch.where(kind > 1, 1, slow) * (kind > 0))

    def prefixes(self, items: Tensor) -> Tensor:
        """Each sum is a convolution along the steps, which one FFT does for a whole trial."""
        from scipy.fft import next_fast_len

        steps = items.shape[1]
        size = next_fast_len(2 * steps - 1, real=True)
        waves = torch.stack(self._waves(torch.arange(steps).to(items)[:, None])).mT
        spectrum = torch.fft.rfft(self._inputs(items).mT, size)[:, None] * torch.fft.rfft(waves, size)
        sums: Tensor = torch.fft.irfft(spectrum, size)[..., :steps]
        return sums.flatten(1, 2).mT

    def step(self, state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        (cosine, sine), (real, imaginary) = self._waves(1.0), state.chunk(2, -1)
        state = torch.cat([real * cosine - imaginary * sine + self._inputs(item), real * sine + imaginary * cosine], -1)
        return state, state

    def _inputs(self, items: Tensor) -> Tensor:
        """Scaled so that sums of independent items have one size, whatever their span."""
        inputs: Tensor = self.each(items) * (1 - (-2 / self.log_span.exp()).exp()).sqrt()
        return inputs

    def _waves(self, age: Tensor | float) -> tuple[Tensor, Tensor]:
        # Smaller weights would be subnormal numbers, which are slow.
        size = (-age / self.log_span.exp()).clamp(min=-30).exp()
        return size * (age * self.turn).cos(), size * (age * self.turn).sin()


def set_function(pooling: Pooling, features: int, longest: float = float("inf")) -> nn.Module:
    if isinstance(pooling, nn.Module):
        return deepcopy(pooling)
    if not isinstance(pooling, str):
        return pooling(features)
    if ":" in pooling:
        found = resolve(pooling)
        if not issubclass(found if isinstance(found, type) else type(found), nn.Module):
            raise UserError(f"A set function is a torch module, and {pooling} is not. Give the module's class.")
        return set_function(found, features)
    if pooling == "max-sum":
        return MaxSum(features, longest)
    if pooling in ("mean", "max", "min", "attention"):
        return Pool(pooling, features)
    raise UserError(
        f"'pooling' is {pooling!r}, but it should be mean, max, min, attention, max-sum, module:Class or, "
        "for images, l2ae. Set another value."
    )


class ContextEncoder(nn.Module):
    """A task's summary: context [tasks, examples, inputs], mask [tasks, examples] -> [tasks, width].

    The paper stops at the pooling. With `deep`, a second network follows it, as in Deep Sets: a mean alone
    cannot undo the effect of where the few examples happened to fall. Online, this is the learner's memory up to
    the pooling, with the `fading` sums beside it. `after` then reads `further` numbers too, such as the clock.
    """

    def __init__(
        self, inputs: int, width: int, pool: nn.Module, *, deep: bool, further: int = 0, fading: Fading | None = None
    ) -> None:
        super().__init__()
        self.sizes = [getattr(pool, "state_size", 0), fading.width if fading else 0]
        self.width, self.state_size = width + self.sizes[1], sum(self.sizes)
        # A running maximum keeps finds apart only if features are sparse, as ReLU makes them.
        activation = nn.ReLU if further else nn.SiLU
        self.each = nn.Sequential(nn.Linear(inputs, width), activation(), nn.Linear(width, width), activation())
        self.pool: Any = pool
        hidden = [nn.Linear(self.width + further, width), activation()] if deep else []
        self.after = nn.Sequential(*hidden, nn.Linear(width if deep else self.width + further, width))
        self.fading = fading

    def forward(self, context: Tensor, mask: Tensor) -> Tensor:
        summary: Tensor = self.after(self.pool(self.each(context), mask[:, None])[:, 0])
        return summary

    def prefixes(self, items: Tensor) -> Tensor:
        pooled: Tensor = self.pool.prefixes(self.each(items))
        return torch.cat([pooled, self.fading.prefixes(items)], -1) if self.fading else pooled

    def step(self, state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        of_pool, of_fading = state.split(self.sizes, -1)
        of_pool, pooled = self.pool.step(of_pool, self.each(item))
        of_fading, faded = self.fading.step(of_fading, item) if self.fading else (of_fading, of_fading)
        return torch.cat([of_pool, of_fading], -1), torch.cat([pooled, faded], -1)

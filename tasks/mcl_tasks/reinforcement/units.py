"""The one normaliser: values in the units of what was seen, whatever units the environment has."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from mcl.runtime import distributed


def moments(values: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The mean and variance over the first axis, and over all processes. `share` is this one's part of the batch."""
    variance, mean = (each.double() for each in torch.var_mean(values, 0, correction=0))
    count = mean.new_tensor(len(values) / share)
    sums = [count, mean * count, (variance + mean.square()) * count]
    distributed.average(sums, share)
    mean = sums[1] / count
    return mean, (sums[2] / count - mean.square()).clamp(min=0)


def varies(spread: Tensor, size: Tensor) -> Tensor:
    """Whether a spread is more than the rounding of numbers of this size."""
    return spread > 1e-6 * size.abs() + 1e-30


class Units(nn.Module):
    """Standardises values, and clips them to `limit`. It is either `fixed`, or it `follow`s training."""

    mean: Tensor
    spread: Tensor
    gain: Tensor

    def __init__(self, *shape: int, limit: float | None = None, stored: bool = True) -> None:
        super().__init__()
        self.limit = limit
        for name in ("mean", "spread", "gain"):
            self.register_buffer(name, torch.zeros(shape), persistent=stored)

    @classmethod
    def fixed(cls, mean: Any, spread: Any, limit: float | None = None) -> Self:
        """Units that settings give, and that are therefore not stored among any weights."""
        units = cls(limit=limit, stored=False)
        units.mean, units.spread = torch.tensor(mean), torch.tensor(spread)
        units.gain = 1 / units.spread
        return units

    def forward(self, values: Tensor) -> Tensor:
        standard = (values - self.mean) * self.gain
        return standard if self.limit is None else standard.clamp_(-self.limit, self.limit)

    def restore(self, values: Tensor) -> Tensor:
        return values * self.spread + self.mean

    @torch.no_grad()
    def follow(self, values: Tensor, weight: float | Tensor, share: float) -> None:
        """Mix in a batch, which then makes up `weight` of all that was seen. What has never varied is read as zero."""
        mean, variance = moments(values, share)
        within = self.spread.double().square().lerp(variance, weight)
        between = weight * (1 - weight) * (mean - self.mean).square()
        self.spread.copy_((within + between).sqrt())
        self.mean.copy_(self.mean.double().lerp(mean, weight))
        self.gain.copy_(torch.where(varies(self.spread, self.mean), 1 / self.spread, 0))

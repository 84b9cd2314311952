"""Rising maps that take values toward their logarithm, as far as the data ask."""

import torch
from torch import Tensor, nn

from mcl.learners.processes.fitted import Prior

LOG_WIDTH = Prior(0.75, 1.25)
STRAIGHT = 6.0
"""At this `log_width` a warp is as good as a line."""


def quantiles_of(values: Tensor) -> Tensor:
    """What a `Warp` keeps of some values. Two different ones show no shape, so theirs are all zero: no warp."""
    return values.quantile(torch.linspace(0, 1, 33).to(values)) * (len(values.unique()) > 2)


class Warp:
    """A rising map of all numbers, from a line at a large `log_width` to a logarithm at a small one.

    It keeps the mean and the spread of the `quantiles`, the first of which is the least value seen.
    """

    def __init__(self, quantiles: Tensor, log_width: Tensor) -> None:
        log_width = torch.where(quantiles[-1] > quantiles[0], log_width, STRAIGHT)
        # Without a least width, values that tie at the bottom would be infinitely likely.
        self.least, self.width = quantiles[0], log_width.exp() + 0.15
        marks = torch.cat([quantiles, quantiles.new_tensor([-1.0, 1.0])])
        bent = self._inner(marks).asinh()
        self.scale = marks.std() / bent.std()
        self.shift = marks.mean() - self.scale * bent.mean()

    def _inner(self, values: Tensor) -> Tensor:
        return (values - self.least) / self.width + 1

    def __call__(self, values: Tensor) -> Tensor:
        return self._inner(values).asinh() * self.scale + self.shift

    def log_slope(self, values: Tensor) -> Tensor:
        return (self.scale / self.width).log() - self._inner(values).square().log1p() / 2

    def moments(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of a value whose warp is normal with these."""
        mean, variance = ((mean - self.shift) / self.scale).clamp(-20, 20), (variance / self.scale**2).clamp(max=2)
        sinh = mean.sinh()
        spread = variance.expm1() * variance.exp() * sinh.square() + (2 * variance).expm1() / 2
        return (sinh * (variance / 2).exp() - 1) * self.width + self.least, spread * self.width**2


class Unskewing(nn.Module):
    """Takes each input with a long upper tail toward its logarithm, until the tail is gone. The others stay."""

    MOST_SKEW = 1.0
    shape: Tensor
    """For each input: its least value, the map's width or 0 for none, and the mapped values' mean and spread."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("shape", torch.zeros(4, inputs).double())

    def fit(self, x: Tensor) -> None:
        """To standardised inputs [rows, inputs]."""
        for place, values in enumerate(x.double().T):
            if _skew(values) > self.MOST_SKEW and len(values.unique()) > 2:
                widths = torch.logspace(-6, 1, 29).to(values)
                mapped = ((values - values.min()) / widths[:, None] + 1).asinh()
                # Many ties at the least value leave a tail at any width, and then the gentlest of the best will do.
                best = (_skew(mapped).abs() - 0.05 * widths.log()).argmin()
                self.shape[:, place] = torch.stack(
                    [values.min(), widths[best], mapped[best].mean(), mapped[best].std()]
                )

    def forward(self, x: Tensor) -> Tensor:
        least, width, mean, spread = self.shape
        mapped = ((x - least) / width.clamp(min=1e-9) + 1).asinh()
        return torch.where(width > 0, (mapped - mean) / spread.clamp(min=1e-9), x).to(x.dtype)


def _skew(values: Tensor) -> Tensor:
    centred = values - values.mean(-1, keepdim=True)
    return centred.pow(3).mean(-1) / centred.square().mean(-1).clamp(min=1e-30) ** 1.5

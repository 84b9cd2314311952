"""The hierarchical Gaussian process, with components made from its own shared curve."""

from types import SimpleNamespace
from typing import Self, cast

import torch
from torch import Tensor

from mcl.learners.processes.mixed import MixedModel, Prior, main_input, nystrom, spread_out
from mcl.processes import Departure, Process, rough, smooth
from mcl.protocol import Examples

MOST_KNOTS = 64
STEP = 0.15
"""Half the distance over which a curve's slope is taken."""
SIZES = 8
"""The parts of a series that have a size of their own: five components, two departures and the noise."""


class Warp:
    """A rising map of all numbers, from a line at a large `log_width` to a logarithm at a small one.

    It keeps the mean and the spread of the `quantiles`, the first of which is the least value seen.
    """

    def __init__(self, quantiles: Tensor, log_width: Tensor) -> None:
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


class Hierarchy(MixedModel):
    """A series is the shared curve, plus normal scores on five components, two departures and noise.

    The components are a level and a slope, as in any mixed model, and three made from the curve: itself, which
    scales it; its derivative, which shifts it in time; and that times the time, which stretches it. Departures
    and noise may grow with the curve and with time. Time and the target are each warped toward their logarithm as
    far as the series ask. Every addition has a weak prior, and with all of them at zero the plain process remains.
    """

    along: Tensor
    """One-hot: which input is the time."""
    knots: Tensor
    quantiles: Tensor
    """Of the time and of the target: [2, quantiles]."""
    count: Tensor
    """How many series it was fitted on. Before that it has no curve, and warps nothing."""

    def __init__(self, inputs: int) -> None:
        priors = {
            "widths": Prior(0.75, 1.25, 2),
            # The shared curve: smooth and rough in time, and then how the other inputs change it.
            "curve": Prior(0, 1),
            "curve_length": Prior(0, 1),
            "curve_rough": Prior(-3, 1.5),
            "effect": Prior(-1.5, 1.5),
            "effect_lengths": Prior(0.7, 0.7, inputs),
            "effect_slopes": Prior(-1.5, 1.5, inputs),
            # One series.
            "sizes": Prior(-1.5, 1.3, SIZES),
            "correlations": Prior(0, 0.4, 25),
            "growth": Prior(0, 0.4, 4),
            "slopes": Prior(-3, 1.5, inputs),
            "lengths": Prior(0.5, 0.7, inputs),
            "rough_length": Prior(1, 0.7),
        }
        super().__init__(priors)
        self.register_buffer("along", torch.eye(inputs).double()[0].clone())
        self.register_buffer("knots", torch.zeros(1, inputs).double())
        self.register_buffer("quantiles", torch.zeros(2, 1).double())
        self.register_buffer("count", torch.tensor(0))

    def warp(self, which: int, hyper: SimpleNamespace) -> Warp:
        """That of the time (0) or of the target (1)."""
        return Warp(self.quantiles[which], torch.where(self.count > 0, hyper.widths[which], 6.0))

    def places(self, x: Tensor, hyper: SimpleNamespace) -> Tensor:
        """The inputs, with the time warped. The other methods take these."""
        return torch.where(self.along > 0, self.warp(0, hyper)(x @ self.along)[..., None], x)

    def nearby(self, places: Tensor) -> Tensor:
        """The places, then a step earlier, then a step later: [3, ...]."""
        return torch.stack([places, places - STEP * self.along, places + STEP * self.along])

    def features(self, x: Tensor, hyper: SimpleNamespace) -> Tensor:
        along, lengths = self.along[:, None], hyper.effect_lengths.exp()
        slopes = torch.where(self.along > 0, 1.0, (2 * hyper.effect_slopes).exp())

        def kernel(a: Tensor, b: Tensor) -> Tensor:
            times = a @ along, b @ along
            total = (2 * hyper.curve).exp() * smooth(*times, hyper.curve_length.exp()) + (a * slopes) @ b.T
            total = total + (2 * hyper.curve_rough).exp() * rough(*times)
            if len(along) > 1:
                total = total + (2 * hyper.effect).exp() * smooth(a / lengths, b / lengths)
            return cast(Tensor, total)

        return nystrom(kernel, x, self.places(self.knots, hyper))

    def around(
        self,
        x: Tensor,
        hyper: SimpleNamespace,
        curves: Tensor | None = None,
        log_sizes: Tensor | float = 0.0,
        length: Tensor | float = 1.0,
    ) -> Process:
        """A series around `curves`, a curve's values at the `nearby` places.

        `log_sizes` [..., rows, SIZES] and `length` change the fitted sizes, and the smooth departure's length.
        """
        curve, earlier, later = x.new_zeros(3, *x.shape[:-1]) if curves is None else curves
        time, slope = x @ self.along, (later - earlier) / (2 * STEP)
        parts = torch.stack(torch.broadcast_tensors(time.new_ones(1), time, curve, slope, slope * time), -1)
        growth = (parts[..., 1:3] @ hyper.growth.view(2, 2)).clamp(-6, 6)
        sizes = (hyper.sizes + log_sizes).exp()
        mixing = torch.eye(5).to(x) + hyper.correlations.view(5, 5).tril(-1)
        drift, noise = growth.exp().unbind(-1)
        return Process(
            curve,
            noise * sizes[..., 7],
            ((parts * sizes[..., :5]) @ mixing, x * (1 - self.along) * hyper.slopes.exp()),
            (
                Departure(drift * sizes[..., 5], x / hyper.lengths.exp(), length),
                Departure(drift * sizes[..., 6], time[..., None] / hyper.rough_length.exp(), None),
            ),
        )

    def fit(self, series: Examples) -> Self:
        x, y, mask = series.x.double(), series.y[..., 0].double(), series.mask
        self.along = torch.eye(x.shape[-1]).to(x)[main_input(series)].clone()
        levels = torch.linspace(0, 1, 33).to(x)
        self.quantiles = torch.stack([values[mask].quantile(levels) for values in (x @ self.along, y)])
        self.knots, self.count = spread_out(x[mask], MOST_KNOTS), self.count.new_tensor(len(x))
        curves = None

        def evidence(hyper: SimpleNamespace) -> Tensor:
            places, warp = self.places(x, hyper), self.warp(1, hyper)
            warped = self.evidence(self.features(places, hyper), self.around(places, hyper, curves), warp(y), mask)
            return warped + warp.log_slope(y[mask]).sum()

        # While the hyperparameters move, the components come from a first estimate of the curve.
        hyper = self.hyper
        evidence(hyper)
        curves = self.features(self.nearby(self.places(x, hyper)), hyper) @ self.weights
        self.maximise(evidence)
        return self

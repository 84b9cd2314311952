"""The hierarchical Gaussian process, with components made from its own shared curve."""

from types import SimpleNamespace
from typing import cast

import torch
from torch import Tensor

from mcl.learners.processes.fitted import Prior, nystrom, spread_out
from mcl.learners.processes.mixed import MixedModel, main_input
from mcl.learners.processes.warps import LOG_WIDTH, Warp, quantiles_of
from mcl.processes import Departure, Process, rough, smooth
from mcl.protocol import Examples

MOST_KNOTS = 64
STEP = 0.15
"""Half the distance over which a curve's slope is taken."""
SIZES = 8
"""The parts of a series that have a size of their own: five components, two departures and the noise."""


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
            "widths": LOG_WIDTH._replace(size=2),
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
        self._curves: Tensor | None = None

    def warp(self, which: int, hyper: SimpleNamespace) -> Warp:
        """That of the time (0) or of the target (1)."""
        return Warp(self.quantiles[which], hyper.widths[which])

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

    def fit(self, series: Examples) -> Tensor:
        x, y, mask = series.x.double(), series.y[..., 0].double(), series.mask
        self.along = torch.eye(x.shape[-1]).to(x)[main_input(series)].clone()
        self.quantiles = torch.stack([quantiles_of(values[mask]) for values in (x @ self.along, y)])
        self.knots, self.count = spread_out(x[mask], MOST_KNOTS), self.count.new_tensor(len(x))

        # While the hyperparameters move, the components come from a first estimate of the curve.
        self._keep(series)
        self._curves = self.features(self.nearby(self.places(x, self.hyper)), self.hyper) @ self.weights
        evidences = super().fit(series)
        self._curves = None
        return evidences

    def _parts(self, series: Examples, hyper: SimpleNamespace) -> tuple[Tensor, Process, Tensor, Tensor]:
        places, y, warp = self.places(series.x.double(), hyper), series.y[..., 0].double(), self.warp(1, hyper)
        return self.features(places, hyper), self.around(places, hyper, self._curves), warp(y), warp.log_slope(y)

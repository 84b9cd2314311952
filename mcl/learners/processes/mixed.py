"""Mixed models: a curve that all series share, and for each series a Gaussian process around it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace

import torch
from torch import Tensor

from mcl.learners.processes.fitted import FLAT, Fitted, Opinion, Prior, nystrom, once_each, spread_out
from mcl.posterior import ByComponents, groups_left_out
from mcl.processes import Departure, Informed, Process, smooth
from mcl.protocol import Examples, Predictor

FEWEST_TIMES = 3


def _distinct_values(series: Examples) -> Tensor:
    """How many values each input takes within a series, on average: [inputs]."""
    ordered = torch.where(series.mask[..., None], series.x, series.x[:, :1]).sort(1).values
    return 1 + (ordered.diff(dim=1) > 0).sum(1).double().mean(0)


def main_input(series: Examples) -> int:
    """The input along which series run, such as time: the one that takes the most values within a series."""
    return int(_distinct_values(series).argmax())


def has_time(series: Examples) -> bool:
    """Whether series run along any input. Categories and switches take too few values for that."""
    return bool(_distinct_values(series).max() > FEWEST_TIMES - 1)


class MixedModel(Fitted, ABC):
    """The shared curve is `features` times standard normal weights, which are integrated out.

    `fit` finds the hyperparameters that make the series likeliest, at a cost that is linear in their number.
    """

    weights: Tensor
    doubt: Tensor
    """The weights' posterior is `weights + doubt @ standard normal`."""

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        super().__init__(priors)
        self.register_buffer("weights", torch.zeros(1).double())
        self.register_buffer("doubt", torch.zeros(1, 1).double())

    @abstractmethod
    def features(self, x: Tensor, hyper: SimpleNamespace) -> Tensor:
        """The shared curve's basis: [..., rows, inputs] -> [..., rows, features]."""

    @abstractmethod
    def around(self, x: Tensor, hyper: SimpleNamespace) -> Process:
        """How one series departs from the shared curve."""

    def fit(self, series: Examples) -> Tensor:
        """Returns each series' evidence under the curve that the others give: [series]."""
        self.maximise(lambda hyper: self._evidence(series, hyper))
        return self._keep(series)

    def _parts(self, series: Examples, hyper: SimpleNamespace) -> tuple[Tensor, Process, Tensor, Tensor]:
        """The features, the process around the curve, the values as they are modelled, and the log of their slope."""
        x, y = series.x.double(), series.y[..., 0].double()
        return self.features(x, hyper), self.around(x, hyper), y, torch.zeros_like(y)

    def _whitened(self, series: Examples, hyper: SimpleNamespace) -> tuple[Tensor, Tensor, Tensor]:
        """With each series' own process whitened away, one regression on the curve's features is left.

        Returns its rows and its errors, and what the whitening adds to each series' evidence.
        """
        features, around, y, log_slopes = self._parts(series, hyper)
        each = around.system(torch.cat([features, y[..., None]], -1), series.mask)
        added = (log_slopes * series.mask - each.factor.diagonal(0, -2, -1).log()).sum(1)
        return each.surprises[..., :-1], each.surprises[..., -1:], added

    def _evidence(self, series: Examples, hyper: SimpleNamespace) -> Tensor:
        """The log-likelihood of all the series together, up to a constant."""
        rows, errors, added = self._whitened(series, hyper)
        return ByComponents(rows.flatten(0, 1), errors.flatten(0, 1)).evidence + added.sum()

    def _keep(self, series: Examples) -> Tensor:
        """Keep the curve's posterior at the present hyperparameters. Returns what `fit` does."""
        rows, errors, added = self._whitened(series, self.hyper)
        curve = ByComponents(rows.flatten(0, 1), errors.flatten(0, 1))
        self.weights, self.doubt = curve.scores[:, 0], curve.doubt.contiguous()
        return groups_left_out(curve, rows, errors)[1] + added

    def opinion(self, support: Examples) -> Opinion:
        hyper, posterior = self.hyper, torch.cat([self.weights[:, None], self.doubt], 1)

        def process(x: Tensor) -> Process:
            curve, around = (
                once_each(lambda rows: self.features(rows.double(), hyper) @ posterior, x),
                self.around(x.double(), hyper),
            )
            return replace(around, mean=curve[..., 0], bases=(*around.bases, curve[..., 1:]))

        informed = Informed(process(support.x), support.y[..., 0], support.mask)
        return Opinion(informed.evidence, lambda x: informed.at(process(x)))

    def forward(self, support: Examples) -> Predictor:
        """The mean and the log of the spread of a new series' other rows."""
        return as_predictor(self.opinion(support))


def as_predictor(opinion: Opinion) -> Predictor:
    def predictor(x: Tensor) -> Tensor:
        mean, variance = opinion.at(x)
        return torch.stack([mean, variance.log() / 2], -1).to(x.dtype)

    return predictor


def cautious(opinion: Opinion, series: int) -> Opinion:
    """Hyperparameters from few series fit those too well, so the spread widens, much as Student's t does."""

    def at(x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = opinion.at(x)
        return mean, variance * (1 + 1.6 / series if series else 1) ** 2

    return Opinion(opinion.evidence, at)


class PlainProcess(MixedModel):
    """The hierarchical process as analysts fit it: a shared RBF curve, and for each series an intercept, a slope, an
    RBF departure and noise."""

    MOST_KNOTS = 100
    knots: Tensor

    def __init__(self) -> None:
        starts = {"curve": 0, "curve_length": 0, "length": 0, "intercept": -1, "slope": -1, "bend": -1, "noise": -1}
        super().__init__({name: Prior(start, FLAT) for name, start in starts.items()})
        self.register_buffer("knots", torch.zeros(1, 1).double())

    def fit(self, series: Examples) -> Tensor:
        self.knots = spread_out(series.x[series.mask].double(), self.MOST_KNOTS)
        return super().fit(series)

    def features(self, x: Tensor, hyper: SimpleNamespace) -> Tensor:
        return nystrom(lambda a, b: (2 * hyper.curve).exp() * smooth(a, b, hyper.curve_length.exp()), x, self.knots)

    def around(self, x: Tensor, hyper: SimpleNamespace) -> Process:
        ones = torch.ones_like(x[..., 0])
        line = torch.cat([ones[..., None] * hyper.intercept.exp(), x * hyper.slope.exp()], -1)
        departure = Departure(ones * hyper.bend.exp(), x, hyper.length.exp())
        return Process(0 * ones, ones * hyper.noise.exp(), (line,), (departure,))

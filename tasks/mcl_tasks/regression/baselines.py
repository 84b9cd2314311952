"""What an analyst would otherwise fit to a table of series. All work on standardised inputs and targets."""

from collections.abc import Callable
from itertools import product
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Examples
from mcl.learners.processes.fitted import FLAT, Prior, once_each
from mcl.learners.processes.mixed import MixedModel, main_input
from mcl.posterior import whole
from mcl.processes import Process
from mcl.protocol import Predictor

MOST_ROWS, CENTRES = 20_000, 100
Rival = Callable[[Examples], Predictor]
"""It maps a support to a predictor, as a learner does."""


class LinearMixed(MixedModel):
    """In R's terms, `y ~ ns(time, 4) + other inputs + (time | series)`, fitted by REML."""

    def __init__(self, series: Examples) -> None:
        super().__init__({"sizes": Prior(-1, FLAT, 2), "link": Prior(0, FLAT), "noise": Prior(-1, FLAT)})
        self.time = main_input(series)
        times = series.x[series.mask][:, self.time].double()
        self.knots = times.quantile(torch.linspace(0, 1, 5).to(times)).unique()
        self.fit(series)

    def design(self, x: Tensor) -> Tensor:
        """The fixed effects: 1, the inputs, and the bends of a natural cubic spline in time."""
        cubes = (x[..., self.time, None] - self.knots).relu() ** 3
        bends = (cubes[..., :-1] - cubes[..., -1:]) / (self.knots[-1] - self.knots[:-1])
        return torch.cat([F.pad(x, (1, 0), value=1.0), bends[..., :-1] - bends[..., -1:]], -1)

    def features(self, x: Tensor, hyper: SimpleNamespace) -> Tensor:
        # To integrate fixed effects out under a flat prior is REML.
        return FLAT * self.design(x)

    def around(self, x: Tensor, hyper: SimpleNamespace) -> Process:
        time, (intercept, slope) = x[..., self.time], hyper.sizes.exp()
        line = torch.stack([intercept + hyper.link * time, slope * time], -1)
        return Process(0 * time, hyper.noise.exp().expand_as(time), (line,))


def fit_pooled(training: Tensor, validation: Tensor) -> Predictor:
    """One curve through all the series, which ignores a series' own rows. Rows are [inputs, target].

    It is ridge regression on the inputs and on radial features of them.
    The validation series choose the radius and the ridge.
    """
    training, validation = (rows[:: 1 + len(rows) // MOST_ROWS].double() for rows in (training, validation))
    centres = training[:, :-1].unique(dim=0)
    centres = centres[:: 1 + len(centres) // CENTRES]

    def fit(radius: float, ridge: float) -> Predictor:
        def features(x: Tensor) -> Tensor:
            radial = (-(torch.cdist(x.double(), centres) / radius).square() / 2).exp()
            return torch.cat([radial, x, torch.ones_like(x[..., :1])], -1)

        weights = whole(features(training[:, :-1]) / ridge**0.5, training[:, -1:] / ridge**0.5).scores
        return lambda x: (features(x) @ weights).to(x.dtype)

    candidates = (fit(*choice) for choice in product((0.3, 1.0, 3.0), (0.01, 1.0)))
    return min(candidates, key=lambda model: float((model(validation[:, :-1]) - validation[:, -1:]).square().mean()))


def fit_trees(training: Tensor) -> Rival:
    """scikit-learn's boosted trees on all the series' rows, plus the mean of what they miss in the known ones."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    rows = training[:: 1 + len(training) // MOST_ROWS].numpy()
    # With its usual leaves of 20 rows, it could not tell a rare category from the others.
    rarest = min((int(each.sum()) for each in rows[:, :-1].T if set(each) == {0, 1}), default=40)
    trees = HistGradientBoostingRegressor(min_samples_leaf=min(max(rarest // 2, 2), 20), random_state=0).fit(
        rows[:, :-1], rows[:, -1]
    )

    def pooled(x: Tensor) -> Tensor:
        return once_each(lambda rows: torch.from_numpy(trees.predict(rows.numpy())[:, None]).to(x), x)

    def rival(support: Examples) -> Predictor:
        offset = support.mean((support.y - pooled(support.x))[..., 0])
        return lambda x: pooled(x) + offset[:, None, None]

    return rival

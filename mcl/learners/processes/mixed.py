"""Mixed models: a curve that all series share, and for each series a Gaussian process around it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from mcl.posterior import ByComponents, cholesky, whiten
from mcl.processes import JITTER, Informed, Process
from mcl.protocol import Examples, Predictor


class Prior(NamedTuple):
    """A normal prior on a hyperparameter. Those that must be positive are logarithms."""

    mean: float
    spread: float
    size: int = 1


def main_input(series: Examples) -> int:
    """The input along which series run, such as time: the one that takes the most values within a series."""
    ordered = torch.where(series.mask[..., None], series.x, series.x[:, :1]).sort(1).values
    return int((ordered.diff(dim=1) > 0).sum((0, 1)).argmax())


def spread_out(points: Tensor, most: int) -> Tensor:
    """Up to `most` different points of [points, inputs], each as far as can be from those before it."""
    chosen, gaps = [points[0]], (points - points[0]).norm(dim=1)
    while len(chosen) < most and gaps.max() > 1e-3:
        chosen.append(points[gaps.argmax()])
        gaps = gaps.minimum((points - chosen[-1]).norm(dim=1))
    return torch.stack(chosen)


class MixedModel(nn.Module, ABC):
    """The shared curve is `features` times standard normal weights, which are integrated out.

    `fit` finds the hyperparameters that make the series likeliest, at a cost that is linear in their number.
    """

    MOST_ITERATIONS = 50
    standard: Tensor
    """The hyperparameters, as distances from their priors' means."""
    weights: Tensor
    doubt: Tensor
    """The weights' posterior is `weights + doubt @ standard normal`."""

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        super().__init__()
        self.priors = dict(priors)
        self.register_buffer("standard", torch.zeros(sum(prior.size for prior in priors.values())).double())
        self.register_buffer("weights", torch.zeros(1).double())
        self.register_buffer("doubt", torch.zeros(1, 1).double())

    @abstractmethod
    def features(self, x: Tensor, hyper: SimpleNamespace) -> Tensor:
        """The shared curve's basis: [..., rows, inputs] -> [..., rows, features]."""

    @abstractmethod
    def around(self, x: Tensor, hyper: SimpleNamespace) -> Process:
        """How one series departs from the shared curve."""

    def _prior(self) -> Tensor:
        """Each hyperparameter's mean and spread: [2, hyperparameters]."""
        return self.standard.new_tensor([prior[:2] for prior in self.priors.values() for _ in range(prior.size)]).T

    @property
    def hyper(self) -> SimpleNamespace:
        """The hyperparameters by name. They are bounded, so that no step of a line search overflows."""
        values = self._prior()[0] + 10 * (self.standard / 10).tanh()
        sizes = [prior.size for prior in self.priors.values()]
        return SimpleNamespace(**dict(zip(self.priors, values.split(sizes), strict=True)))

    def fit(self, series: Examples) -> Self:
        x, y = series.x.double(), series.y[..., 0].double()
        self.maximise(lambda hyper: self.evidence(self.features(x, hyper), self.around(x, hyper), y, series.mask))
        return self

    def evidence(self, features: Tensor, around: Process, y: Tensor, mask: Tensor) -> Tensor:
        """The log-likelihood of all the series together, up to a constant. It leaves the curve's posterior behind."""
        # Each series' own process is whitened away, which leaves one regression on the curve's features.
        each = around.system(torch.cat([features, y[..., None]], -1), mask)
        rows = each.surprises.flatten(0, 1)
        curve = ByComponents(rows[:, :-1], rows[:, -1:])
        self.weights, self.doubt = curve.scores[:, 0].detach(), curve.doubt.detach().contiguous()
        return curve.evidence - each.factor.diagonal(0, -2, -1).log().sum()

    def maximise(self, evidence: Callable[[SimpleNamespace], Tensor]) -> None:
        """Find the hyperparameters' posterior mode by L-BFGS."""
        spread, standard = self._prior()[1], self.standard.requires_grad_()
        optimizer = torch.optim.LBFGS(
            [standard], max_iter=self.MOST_ITERATIONS, tolerance_change=2e-3, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            value = (standard / spread).square().sum() / 2 - evidence(self.hyper)
            (standard.grad,) = torch.autograd.grad(value, standard)
            return value.detach()

        optimizer.step(loss)
        self.standard = standard.detach()
        evidence(self.hyper)  # The last point that the search tried need not be the one that it kept.

    def forward(self, support: Examples) -> Predictor:
        """The mean and the log of the spread of a new series' other rows."""
        hyper = self.hyper

        def process(x: Tensor) -> Process:
            features, around = self.features(x.double(), hyper), self.around(x.double(), hyper)
            return replace(around, mean=features @ self.weights, bases=(*around.bases, features @ self.doubt))

        informed = Informed(process(support.x), support.y[..., 0], support.mask)

        def predictor(x: Tensor) -> Tensor:
            mean, variance = informed.at(process(x))
            return torch.stack([mean, variance.log() / 2], -1).to(x.dtype)

        return predictor

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The data decided how many features there are, so the buffers take the stored sizes.
        for name, buffer in self.named_buffers(recurse=False):
            setattr(self, name, buffer.new_empty(state_dict.get(prefix + name, buffer).shape))
        super()._load_from_state_dict(state_dict, prefix, *rest)


def nystrom(kernel: Callable[[Tensor, Tensor], Tensor], x: Tensor, knots: Tensor) -> Tensor:
    """Features whose products are the kernel: exactly at the knots, and nearly so between them."""
    features = whiten(cholesky(kernel(knots, knots), JITTER), kernel(knots, x.flatten(0, -2)))
    return features.T.reshape(*x.shape[:-1], -1)

"""Components that are Gaussian processes, scored by their evidence. This is `amcl-process`, and goes beyond the paper.

A `Process` is one component at some rows, and `Informed` is that process once the support's values are known. Leading
axes broadcast, so one object holds every component of every task.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mcl.posterior import ByExamples

LEAST_VARIANCE = 1e-6
JITTER = 1e-9
"""A kernel between far-out places is rounded more coarsely than a product of rows is."""


def smooth(a: Tensor, b: Tensor, length: Tensor | float = 1.0) -> Tensor:
    """The RBF correlation between places: [..., n, inputs] and [..., m, inputs] -> [..., n, m]."""
    closeness = a @ b.mT - a.square().sum(-1)[..., None] / 2 - b.square().sum(-1)[..., None, :] / 2
    return (closeness / length**2).clamp(min=-50).exp()


def rough(a: Tensor, b: Tensor) -> Tensor:
    """The correlation of a random walk that is drawn back to zero: [..., n, 1] and [..., m, 1] -> [..., n, m]."""
    return (-(a - b.mT).abs()).exp()


class Departure(NamedTuple):
    """A random curve, `size` [..., rows] times one with unit variance over `places` [..., rows, inputs]."""

    size: Tensor
    places: Tensor
    length: Tensor | float | None = 1.0
    """How far in `places` a smooth departure stays alike. None makes it rough."""

    def covariance(self, other: "Departure") -> Tensor:
        places = self.places, other.places
        correlation = rough(*places) if self.length is None else smooth(*places, self.length)
        return self.size[..., None] * correlation * other.size[..., None, :]


@dataclass(frozen=True)
class Process:
    """value = mean + bases @ standard normal weights + departures + noise, at each of some rows."""

    mean: Tensor
    """[..., rows]."""
    noise: Tensor
    """Its standard deviation: [..., rows]."""
    bases: tuple[Tensor, ...]
    """Each is [..., rows, functions]."""
    departures: tuple[Departure, ...] = ()

    @property
    def variance(self) -> Tensor:
        parts = [basis.square().sum(-1) for basis in self.bases] + [each.size.square() for each in self.departures]
        return sum(parts, self.noise.square() + LEAST_VARIANCE)

    def covariance(self, other: "Process") -> Tensor:
        """With the same process at other rows, whose noise is their own: [..., rows, other rows]."""
        parts = [mine @ theirs.mT for mine, theirs in zip(self.bases, other.bases, strict=True)]
        parts += [mine.covariance(theirs) for mine, theirs in zip(self.departures, other.departures, strict=True)]
        return sum(parts[1:], parts[0])

    def system(self, errors: Tensor, mask: Tensor) -> ByExamples:
        """The posterior's system for `errors` [..., rows, outputs] at these rows. Padding stands alone in it."""
        return ByExamples(self.own_covariance(mask), errors * mask[..., None], JITTER)

    def own_covariance(self, mask: Tensor) -> Tensor:
        """Among these rows, with their noise. Padding has variance 1."""
        noise = torch.where(mask, self.noise.square() + LEAST_VARIANCE, 1.0)
        return self.covariance(self) * (mask[..., None] & mask[..., None, :]) + noise.diag_embed()


class Informed:
    """A process, given its values `y` at the rows of `mask`. Both are [..., rows]."""

    def __init__(self, known: Process, y: Tensor, mask: Tensor) -> None:
        self.known, self.mask = known, mask
        self.system = known.system((y - known.mean)[..., None], mask)

    def at(self, asked: Process) -> tuple[Tensor, Tensor]:
        """The mean and the variance of a new value at each asked row."""
        gains = self.system.gains(self.known.covariance(asked) * self.mask[..., None])
        variance = (asked.variance - gains.square().sum(-2)).clamp(min=LEAST_VARIANCE)
        return asked.mean + (gains * self.system.surprises).sum(-2), variance

    @property
    def evidence(self) -> Tensor:
        """The log-likelihood of the known values, from which Bayes' rule gives the scores: [...]."""
        return self.system.evidences.sum(-1)


class Weighed:
    """Components that differ only in their mean and overall size, given `errors` [tasks, rows, components] from those.

    A size is itself uncertain, so that the errors follow Student's t with these degrees of `freedom`. `sizes`
    [components] are the usual ones, and `odds` [tasks, components] each component's before any row is known.
    """

    def __init__(
        self,
        known: Process,
        errors: Tensor,
        mask: Tensor,
        freedom: Tensor,
        sizes: Tensor | float = 1.0,
        odds: Tensor | None = None,
    ) -> None:
        self.known, self.mask, self.system = known, mask, known.system(errors, mask)
        odds = torch.ones_like(errors[:, 0]) if odds is None else odds
        before, rows = freedom * sizes**2, mask.sum(1, keepdim=True)
        after, half = before + self.system.surprises.square().sum(1), (freedom + rows) / 2
        fit = freedom / 2 * (before / 2).log() - half * (after / 2).log() + half.lgamma() - (freedom / 2).lgamma()
        joint = fit + (odds / odds.sum(1, keepdim=True)).log()
        self.evidence = joint.logsumexp(1) - self.system.factor.diagonal(0, -2, -1).log().sum(1)
        self.scores = joint.softmax(1)
        self.squared_size = (self.scores * after).sum(1, keepdim=True) / (2 * half - 2)

    def at(self, asked: Process, means: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of a new value at each asked row, where the components have these `means`."""
        gains = self.system.gains(self.known.covariance(asked) * self.mask[..., None])
        variance = (asked.variance - gains.square().sum(-2)).clamp(min=LEAST_VARIANCE) * self.squared_size
        return combine(self.scores, (means + gains.mT @ self.system.surprises).mT, variance[:, None])


def combine(scores: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """The scored sum (as in eq. 4) of components' predictions [tasks, components, rows]: its mean and variance."""
    mean = (scores[..., None] * means).sum(1)
    return mean, (scores[..., None] * (variances + (means - mean[:, None]).square())).sum(1)

"""A Gaussian process at some rows, and what follows from knowing their values. Leading axes broadcast."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

LEAST_VARIANCE = 1e-6


def root(matrix: Tensor) -> Tensor:
    """The Cholesky factor, with the diagonal raised just enough that rounding cannot make it fail."""
    factor: Tensor = torch.linalg.cholesky_ex(matrix + 1e-9 * matrix.diagonal(dim1=-2, dim2=-1).diag_embed()).L
    return factor


def whiten(factor: Tensor, columns: Tensor) -> Tensor:
    whitened: Tensor = torch.linalg.solve_triangular(factor, columns, upper=False)
    return whitened


def log_determinant(factor: Tensor) -> Tensor:
    return factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)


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
    """value = mean + bases @ standard normal scores + departures + noise, at each of some rows."""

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

    def factor(self, mask: Tensor) -> Tensor:
        """The Cholesky factor of these rows' covariance, in which padding stands alone with variance 1."""
        noise = torch.where(mask, self.noise.square() + LEAST_VARIANCE, 1.0)
        return root(self.covariance(self) * (mask[..., None] & mask[..., None, :]) + noise.diag_embed())


class Posterior:
    """A process, given its values `y` at the rows of `mask`. Both are [..., rows]."""

    def __init__(self, known: Process, y: Tensor, mask: Tensor) -> None:
        self.known, self.mask, self.factor = known, mask, known.factor(mask)
        self.surprise = whiten(self.factor, ((y - known.mean) * mask)[..., None])

    @property
    def evidence(self) -> Tensor:
        """The log-likelihood of the known values, up to a constant: [...]."""
        return -self.surprise.square().sum((-2, -1)) / 2 - log_determinant(self.factor)

    def at(self, asked: Process) -> tuple[Tensor, Tensor]:
        """The mean and the variance of a new value at each asked row."""
        link = whiten(self.factor, self.known.covariance(asked) * self.mask[..., None])
        variance = (asked.variance - link.square().sum(-2)).clamp(min=LEAST_VARIANCE)
        return asked.mean + (link * self.surprise).sum(-2), variance

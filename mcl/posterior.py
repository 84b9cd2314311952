"""Solving for scores: where the descent of eq. 5 ends under squared error and a ridge, and how sure that is.

    errors = rows @ scores + noise

`rows` [..., examples, components] is what each component predicts at each example, and `errors`
[..., examples, outputs] is what is left to explain. Both are divided by the noise's spread, so that the scores and the
noise are standard normal. Ridge regression with a penalty `p` is the same, with both divided by the root of `p`.

The posterior has three forms, which agree: `whole` takes all examples at once, `prefixes` gives the result after each
of them, and `step` takes one more. The evidence is the errors' log-likelihood, up to a constant for each example.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

CHUNK = 64
"""`prefixes` takes this many examples at a time, so that its cost is linear in their number."""


def cholesky(matrix: Tensor, jitter: float = 1e-13) -> Tensor:
    """The lower factor. The diagonal is raised by the share `jitter`, so that rounding cannot make it fail."""
    factor: Tensor = torch.linalg.cholesky_ex(matrix + jitter * matrix.diagonal(0, -2, -1).diag_embed()).L
    return factor


def whiten(factor: Tensor, columns: Tensor) -> Tensor:
    """factor^-1 @ columns."""
    whitened: Tensor = torch.linalg.solve_triangular(factor, columns, upper=False)
    return whitened


def identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


class ByExamples:
    """The examples' system. It needs only the errors' covariance R R' + I, so the components may be a kernel's."""

    def __init__(self, covariance: Tensor, errors: Tensor, jitter: float = 1e-13) -> None:
        self.factor = cholesky(covariance, jitter)
        self.surprises = whiten(self.factor, errors)
        """The innovations: what is new in each error, given those before it, in units of its own spread."""

    @property
    def evidences(self) -> Tensor:
        """Each example's evidence, given those before it: [..., examples]."""
        return -(self.surprises.square() / 2 + self.factor.diagonal(0, -2, -1).log()[..., None]).sum(-1)

    def gains(self, links: Tensor) -> Tensor:
        """How each surprise moves some values, from their covariance with the errors: both [..., examples, values].

        The values' mean moves by `gains' @ surprises`, and their covariance falls by `gains' @ gains`.
        """
        return whiten(self.factor, links)


class ByComponents:
    """The components' own system R' R + I, which is the smaller one when there are more examples than components."""

    def __init__(self, rows: Tensor, errors: Tensor) -> None:
        self.factor = cholesky(rows.mT @ rows + identity(rows.shape[-1], rows))
        explained = whiten(self.factor, rows.mT @ errors)
        self.scores: Tensor = torch.linalg.solve_triangular(self.factor.mT, explained, upper=True)
        misfit = errors.square().sum((-2, -1)) - explained.square().sum((-2, -1))
        self.evidence = -misfit / 2 - errors.shape[-1] * self.factor.diagonal(0, -2, -1).log().sum(-1)

    @property
    def doubt(self) -> Tensor:
        """A root of the scores' covariance: they are `scores + doubt @ standard normal`."""
        return whiten(self.factor, identity(self.factor.shape[-1], self.factor)).mT

    def variance(self, asked: Tensor) -> Tensor:
        return whiten(self.factor, asked.mT).square().sum(-2)


class Posterior(NamedTuple):
    scores: Tensor
    """Their mean: [..., components, outputs]."""
    variance: Callable[[Tensor], Tensor]
    """That of `asked @ scores`: [..., asked, components] -> [..., asked]."""
    evidence: Tensor


def whole(rows: Tensor, errors: Tensor) -> Posterior:
    """The posterior given all the examples, by whichever system is smaller."""
    examples, components = rows.shape[-2:]
    if examples >= components:
        own = ByComponents(rows, errors)
        return Posterior(own.scores, own.variance, own.evidence)
    system = ByExamples(rows @ rows.mT + identity(examples, rows), errors)
    gains = system.gains(rows)

    def variance(asked: Tensor) -> Tensor:
        return (asked.square().sum(-1) - (asked @ gains.mT).square().sum(-1)).clamp(min=0)

    return Posterior(gains.mT @ system.surprises, variance, system.evidences.sum(-1))


def left_out(covariance: Tensor, errors: Tensor) -> Tensor:
    """What all the other examples predict for each error, from the errors' covariance: [..., examples, outputs]."""
    precision: Tensor = torch.linalg.inv(covariance)
    return errors - precision @ errors / precision.diagonal(0, -2, -1)[..., None]


def left_out_by_rows(solved: Posterior, rows: Tensor, errors: Tensor) -> Tensor:
    """The same from the posterior of all the examples, which is cheaper when they outnumber the components."""
    leverage = solved.variance(rows)[..., None]
    return (rows @ solved.scores - leverage * errors) / (1 - leverage)


def groups_left_out(solved: ByComponents, rows: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
    """Without each group of the examples in turn: the scores, and that group's evidence given all the others.

    `rows` and `errors` are those that were `solved`, with a leading axis of groups.
    """
    doubt = solved.doubt
    leverage = rows @ doubt
    rest = ByExamples(identity(rows.shape[-2], rows) - leverage @ leverage.mT, errors - rows @ solved.scores, 1e-9)
    scores = solved.scores - doubt @ (rest.gains(leverage).mT @ rest.surprises)
    log_volume = rest.factor.diagonal(0, -2, -1).log().sum(-1) * errors.shape[-1]
    return scores, log_volume - rest.surprises.square().sum((-2, -1)) / 2


class Belief(NamedTuple):
    """The posterior as a state that further examples update."""

    scores: Tensor
    """[..., components, outputs]."""
    covariance: Tensor
    """[..., components, components]."""
    evidence: Tensor

    @staticmethod
    def prior(components: int, outputs: int, like: Tensor) -> "Belief":
        return Belief(like.new_zeros(components, outputs), identity(components, like), like.new_zeros(()))

    def variance(self, asked: Tensor) -> Tensor:
        """That of `asked @ scores`: [..., asked, components] -> [..., asked]."""
        return (asked @ self.covariance * asked).sum(-1)


def step(before: Belief, row: Tensor, error: Tensor) -> Belief:
    """One more example, [..., components] and [..., outputs], by Kalman's update."""
    link = before.covariance @ row[..., None]
    spread = (row[..., None, :] @ link + 1).sqrt()
    gain, surprise = link / spread, (error[..., None, :] - row[..., None, :] @ before.scores) / spread
    evidence = -(surprise.square() / 2 + spread.log()).sum((-2, -1))
    return Belief(before.scores + gain * surprise, before.covariance - gain * gain.mT, before.evidence + evidence)


class Prefixes(NamedTuple):
    """The posterior after each example, given that one and those before it."""

    scores: Tensor
    """[..., examples, components, outputs]."""
    variance: Tensor
    """Of each `asked @ scores`: [..., examples, asked]."""
    evidence: Tensor
    """[..., examples]."""


def prefixes(rows: Tensor, errors: Tensor, asked: Tensor) -> Prefixes:
    """The posterior after every example. `asked` [..., examples, asked, components] is where to take its variance."""
    belief, parts = Belief.prior(rows.shape[-1], errors.shape[-1], rows), []
    for chunk in zip(rows.split(CHUNK, -2), errors.split(CHUNK, -2), asked.split(CHUNK, -3), strict=True):
        belief, part = _chunk(belief, *chunk)
        parts.append(part)
    scores, variances, evidences = zip(*parts, strict=True)
    return Prefixes(torch.cat(scores, -3), torch.cat(variances, -2), torch.cat(evidences, -1))


def _chunk(before: Belief, rows: Tensor, errors: Tensor, asked: Tensor) -> tuple[Belief, Prefixes]:
    """A Cholesky factor is triangular, so one factor of all the examples holds that of every prefix."""
    links = rows @ before.covariance  # The covariance of each error with the scores.
    system = ByExamples(links @ rows.mT + identity(rows.shape[-2], rows), errors - rows @ before.scores)
    gains = system.gains(links)

    # Each example moves the scores by its gain times its surprise, and a prefix by the sum of those.
    scores = before.scores[..., None, :, :] + (gains[..., None] * system.surprises[..., None, :]).cumsum(-3)
    evidence = before.evidence[..., None] + system.evidences.cumsum(-1)

    # What each example's gain takes from the variance at each later example: [..., asked, later, example].
    taken = (asked.transpose(-3, -2) @ gains[..., None, :, :].mT).square().tril()
    at_start = before.variance(asked.flatten(-3, -2)).unflatten(-1, asked.shape[-3:-1])
    after = Belief(scores[..., -1, :, :], before.covariance - gains.mT @ gains, evidence[..., -1])
    return after, Prefixes(scores, at_start - taken.sum(-1).mT, evidence)

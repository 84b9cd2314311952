"""Learners on tables give a mean and the log of a spread. This scores those, and turns them into intervals."""

from numbers import Real
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.special import gammaincinv
from torch import Tensor

from mcl import MLP, Examples, Spec, UserError
from mcl.errors import quoted
from mcl_tasks.inputs.tables.columns import Column

LEVEL = 0.9
SOFTNESS = 0.1
"""Of a probability's limits at 0 and 1, as a share of the spread."""
Values = NDArray[np.float64]


def gaussian_loss(outputs: Tensor, examples: Examples) -> Tensor:
    """The negative log-likelihood, less its constant. To train on it is what makes intervals honest."""
    mean, log_spread = outputs[..., 0], outputs[..., 1].clamp(-8, 8)
    return examples.mean(((mean - examples.y[..., 0]) / log_spread.exp()).square() / 2 + log_spread)


def mean_error(outputs: Tensor, examples: Examples) -> Tensor:
    return examples.mean((outputs[..., 0] - examples.y[..., 0]).square())


def spec_for(columns: list[Column], least: float | None) -> Spec:
    """For encoded inputs, and then the target."""
    inputs = sum(column.width for column in columns[:-1])
    return Spec(
        kind="values",
        encoder=lambda extra: MLP([inputs + extra, 32, 32], F.silu),
        features=(32,),
        outputs=2,
        loss=mean_error,
        context=inputs + 1,
        groups=tuple(width for column in columns[:-1] for width in _groups(column)),
        components=16,
        inputs={"columns": columns, "least": least},
        # A summary of the support overfits when there are few series.
        defaults={"amcl-process": {"components": 128}, "amcl-ridge": {"summarise": False}},
    )


def _groups(column: Column) -> list[int]:
    return [column.width] if column.categories else [1] + [2] * len(column.seasons)


def rounding(column: Column) -> float:
    """How far encoding can move a value, in the column's units. A 0 must still count as 0."""
    return 1e-6 * (column.spread + abs(column.mean))


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise UserError(
            f"An interval's level is one number between 0 and 1, and {quoted(level)} is not. For 95%, give 0.95."
        )


def floor(least: float | None) -> float:
    """The lowest prediction for a target whose least known value is this, or None if it may be negative."""
    return -np.inf if least is None else least / 10


def in_units(outputs: Tensor, target: Column, least: float | None) -> tuple[Tensor, Tensor]:
    """The prediction and the spread, in the target's units. `least` is given if the target is never negative."""
    mean = outputs[..., 0].double() * target.spread + target.mean
    spread = outputs[..., 1].double().exp() * target.spread
    if not target.yes_no:
        return mean.clamp(min=floor(least)), spread
    # The mean of yes and no is the probability, but may pass 0 or 1. A soft limit keeps some of its doubt there.
    softness = spread * SOFTNESS + 1e-4
    probability = softness * (F.softplus(mean / softness) - F.softplus((mean - 1) / softness))
    probability = probability.clamp(1e-4, 1 - 1e-4)
    return probability, (probability * (1 - probability)).sqrt()


class Figures(NamedTuple):
    prediction: Values
    low: Values
    high: Values
    spread: Values


def interval(outputs: Tensor, target: Column, least: float | None, level: float = LEVEL) -> Figures:
    """As `in_units`, with an interval that holds the prediction and stays in the target's range.

    If `least` is 0, it is cut off there. If it is above, the interval is a gamma distribution's with the same mean and
    spread, which is the normal one far from 0 and leans upward near it.
    """
    mean, spread = (each.numpy(force=True) for each in in_units(outputs, target, least))
    tail = (1 - level) / 2
    if target.yes_no:
        low, high = (mean >= 1 - tail).astype(float), (mean > tail).astype(float)
    elif not least:
        half = -NormalDist().inv_cdf(tail) * spread
        low, high = (mean - half).clip(min=floor(least)), mean + half
    else:
        # Below a shape of 1 a gamma distribution piles up at 0, and its interval would hide the spread.
        shape = np.square(mean / spread).clip(min=1)
        lower, upper = (gammaincinv(shape, share) for share in (tail, 1 - tail))
        low, high = mean * lower / shape, mean + spread * (upper - shape) / np.sqrt(shape)
    return Figures(mean, np.minimum(low, mean), np.maximum(high, mean), spread)

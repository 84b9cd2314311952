"""Learners on tables give a mean and the log of a spread. This scores those, and turns them into intervals."""

from numbers import Real
from statistics import NormalDist

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.special import gammaincinv
from torch import Tensor

from mcl import MLP, Examples, Spec, UserError
from mcl.errors import quoted
from mcl_tasks.inputs.tables.columns import Column

LEVEL = 0.9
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
        components=16,
        inputs={"columns": columns, "least": least},
        # A summary of the support overfits when there are few series.
        defaults={"amcl-process": {"components": 128}, "amcl-ridge": {"summarise": False}},
    )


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


def interval(outputs: Tensor, target: Column, least: float | None, level: float = LEVEL) -> tuple[Values, ...]:
    """The prediction and its interval's ends, in the target's units. `least` is given if that is never negative.

    If it is 0, all three are cut off there. If it is above, the interval is a gamma distribution's with the
    same mean and spread, which is the normal one far from 0 and leans upward near it.
    """
    standard, log_spread = np.moveaxis(outputs.double().numpy(force=True), -1, 0)
    mean, spread, tail = target.restore(standard), np.exp(log_spread) * target.spread, (1 - level) / 2
    mean = mean.clip(min=floor(least))
    if not least:
        half = -NormalDist().inv_cdf(tail) * spread
        return mean, (mean - half).clip(min=floor(least)), mean + half
    # Below a shape of 1 a gamma distribution piles up at 0, and its interval would hide the spread.
    shape = np.square(mean / spread).clip(min=1)
    low, high = (gammaincinv(shape, share) for share in (tail, 1 - tail))
    return mean, mean * low / shape, mean + spread * (high - shape) / np.sqrt(shape)

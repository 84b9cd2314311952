"""Which of the year, the week and the day a target repeats with."""

from math import tau

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import fdtrc

from mcl_tasks.inputs.tables.columns import SEASONS
from mcl_tasks.regression.outputs import Values

FEWEST_REPEATS = 1.5
BY_CHANCE = 1e-3
"""A season counts if chance would give one as clear less often than this."""


def seasons_in(days: Values, target: Values, series: NDArray[np.str_]) -> list[float]:
    """The periods whose waves explain what each series' level and a cubic trend leave."""
    found: list[float] = []
    trend = np.vander((days - days.mean()) / (days.std() or 1), 4)

    def misfit(periods: list[float]) -> tuple[float, int]:
        """The rows of one date may share a shock, so they count once. Returns the degrees of freedom too."""
        angles = tau * days[:, None] / np.outer(periods, [1, 1 / 2]).ravel()
        rows = pd.DataFrame(np.c_[target, trend, np.sin(angles), np.cos(angles)])
        by_date = (rows - rows.groupby(series).transform("mean")).groupby(days).mean().to_numpy().round(9)
        weights, _, rank, _ = np.linalg.lstsq(by_date[:, 1:], by_date[:, 0], rcond=1e-6)
        return np.square(by_date[:, 0] - by_date[:, 1:] @ weights).sum(), len(by_date) - 1 - int(rank)

    for period in [*SEASONS] * 2:  # A strong season hides a weak one, until it is found itself.
        if period not in found and np.ptp(days) >= FEWEST_REPEATS * period:
            (before, free), (after, left) = misfit(found), misfit([*found, period])
            ratio = (before - after) * left / max(after * (free - left), 1e-12)
            if free > left > 0 and fdtrc(free - left, left, ratio) < BY_CHANCE:
                found.append(period)
    return sorted(found, reverse=True)

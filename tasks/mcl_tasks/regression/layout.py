"""What a saved model keeps of its training table."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcl import UserError
from mcl_tasks.inputs.tables.columns import Column, encode
from mcl_tasks.inputs.tables.dates import DateOrder
from mcl_tasks.inputs.tables.numbers import DecimalMark
from mcl_tasks.inputs.tables.reading import Sheet
from mcl_tasks.regression.outputs import rounding
from mcl_tasks.regression.strays import ABSURD, absurd

TARGET_MARGIN = 1.0
"""New series often pass the target's range a little, so it may be passed by this many times its width."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """These are the settings of `Table` that have the same names."""

    task: str
    x: list[str]
    y: str
    columns: list[Column]
    ranges: list[tuple[float, float]]
    least: float | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None

    def encode(
        self, sheet: Sheet, columns: list[Column], decimal: DecimalMark | None, dates: DateOrder | None
    ) -> tuple[Tensor, dict[int, str]]:
        """The rows' numbers, and what is wrong with each row that cannot be used. Unusual rows draw a remark."""
        encoded, faults = self._numbers(sheet, columns, decimal, dates), dict[int, str]()
        for place, column in enumerate(each for each in columns for _ in range(each.width)):
            values, (low, high) = encoded[:, place], self.ranges[place]
            impossible = values.abs() > ABSURD
            faults |= {at: absurd(sheet, column.name, at) for at in impossible.nonzero()[:, 0].tolist()}
            margin = TARGET_MARGIN * (high - low) if column.name == self.y else 0
            outside = torch.nonzero(((values < low - margin) | (values > high + margin)) & ~impossible)
            if len(outside) and not column.categories:
                span = f" (within {_written(column, low)} to {_written(column, high)})"
                more = f", as do {len(outside) - 1:,} more" if len(outside) > 1 else ""
                logger.warning(
                    f"{sheet.cite(column.name, int(outside[0]))} lies outside the training range{span}{more}. "
                    "Check the units, and trust the intervals less."
                )
        return encoded, faults

    def _numbers(
        self, sheet: Sheet, columns: list[Column], decimal: DecimalMark | None, dates: DateOrder | None
    ) -> Tensor:
        """What the user said of the training table settles whatever this one leaves open."""
        as_trained = decimal or self.decimal, dates or self.dates
        try:
            return encode(sheet, columns, decimal, dates)
        except UserError:
            if as_trained == (decimal, dates):
                raise
            return encode(sheet, columns, *as_trained)


def _written(column: Column, standardised: float) -> str:
    value = column.restore(standardised)
    if column.date:
        return str((value + np.timedelta64(30, "s")).astype("datetime64[m]")).removesuffix("T00:00")
    return "0" if abs(value) < rounding(column) else f"{value:.6g}"

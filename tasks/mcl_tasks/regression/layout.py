"""What a saved model keeps of its training table."""

import logging
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, log10

import numpy as np
import torch
from torch import Tensor

from mcl import UserError
from mcl.errors import listed
from mcl_tasks.inputs.tables.columns import Column, encode, filled_cells
from mcl_tasks.inputs.tables.dates import DateOrder
from mcl_tasks.inputs.tables.headers import spelled_as
from mcl_tasks.inputs.tables.numbers import DecimalMark
from mcl_tasks.inputs.tables.reading import NO_NUMBER, Sheet
from mcl_tasks.inputs.tables.rows import tidy
from mcl_tasks.inputs.tables.spellings import folded
from mcl_tasks.regression.measurements import WITHIN, series_names
from mcl_tasks.regression.outputs import rounding
from mcl_tasks.regression.settings import task_columns
from mcl_tasks.regression.strays import ABSURD, absurd

TARGET_MARGIN = 1.0
"""New series often pass the target's range a little, so it may be passed by this many times its width."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """These are the settings of `Table` that have the same names."""

    task: str | list[str]
    x: list[str]
    y: str
    columns: list[Column]
    ranges: list[tuple[float, float]]
    least: float | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    goal: str = "none"

    def encode(
        self, sheet: Sheet, columns: list[Column], decimal: DecimalMark | None, dates: DateOrder | None
    ) -> tuple[Tensor, dict[int, str]]:
        """The rows' numbers, and what is wrong with each row that cannot be used. Unusual rows draw a remark."""
        encoded, faults = self._numbers(sheet, columns, decimal, dates), dict[int, str]()
        starts = set(accumulate((each.width for each in columns), initial=0))
        for place, column in enumerate(each for each in columns for _ in range(each.width)):
            values, (low, high) = encoded[:, place], self.ranges[place]
            impossible = values.abs() > ABSURD
            faults |= {at: absurd(sheet, column.name, at) for at in impossible.nonzero()[:, 0].tolist()}
            margin = TARGET_MARGIN * (high - low) if column.name == self.y else 0
            outside = torch.nonzero(((values < low - margin) | (values > high + margin)) & ~impossible)
            if len(outside) and not column.categories and place in starts:
                span = f" (within {_written(column, low)} to {_written(column, high)})"
                more = f", as do {len(outside) - 1:,} more" if len(outside) > 1 else ""
                logger.warning(
                    f"{sheet.cite(column.name, int(outside[0]))} lies outside the training range{span}{more}. "
                    "Check the units, and trust the intervals less."
                )
        _remark_on_gaps(sheet, [each for each in columns if each.name != self.y])
        return encoded, faults

    @property
    def tasks(self) -> list[str]:
        return task_columns(self.task)

    @property
    def task_name(self) -> str:
        return WITHIN.join(self.tasks)

    def series_of(self, sheet: Sheet, known: list[str]) -> list[str]:
        """Each row's series. A table of one series need not name it."""
        lacking = [name for name in self.tasks if name not in sheet.columns]
        if not lacking:
            return series_names(sheet, self.task, known)
        if len(known) > 1 or lacking != self.tasks:
            why = "The model knows several series" if len(known) > 1 else f"Series go by {listed(self.tasks)}"
            raise UserError(f"{why}, so {sheet.path} needs a column '{lacking[0]}'.")
        name = known[0] if known else ""
        if name or sheet.others.keys() - {self.y}:
            taken = f"{self.task_name} {name}" if name else "one series"
            logger.warning(
                f"{sheet.path} has no column {listed([*map(repr, self.tasks)])}, so all its rows are taken as {taken}."
            )
        return [name] * len(sheet.lines)

    def has_results(self, sheet: Sheet) -> list[bool]:
        """Which rows of a table of inputs have the target too, as those of a working sheet do."""
        (heading, *_) = [name for name in sheet.others if spelled_as([name], [self.y]) == [self.y]] or [""]
        return [folded(tidy(cell)) not in NO_NUMBER for cell in sheet.others.get(heading, ())]

    def unseen(self, sheet: Sheet, encoded: Tensor) -> list[str]:
        """For each row, its categories that training never saw. Their encoding does not tell them apart."""
        found, names = [""] * len(encoded), [each.name for each in self.columns if each.categories]
        for at in encoded.isnan().any(1).nonzero()[:, 0].tolist():
            found[at] = "\n".join(folded(sheet.columns[name][at]) for name in names)
        return found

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


def _remark_on_gaps(sheet: Sheet, inputs: list[Column]) -> None:
    for column in inputs:
        filled = filled_cells(sheet, column.name, bool(column.categories))
        if gaps := [at for at in np.flatnonzero(~filled).tolist() if at not in sheet.faults]:
            more = f", as do {len(gaps) - 1:,} more" if len(gaps) > 1 else ""
            logger.warning(f"{sheet.where(gaps[0])} lacks '{column.name}'{more}. That makes predictions less sure.")


def _written(column: Column, standardised: float) -> str:
    value = column.restore(standardised)
    if column.date:
        return str((value + np.timedelta64(30, "s")).astype("datetime64[m]")).removesuffix("T00:00")
    return f"{round(float(value), -ceil(log10(rounding(column)))) + 0:.6g}"

"""A table's rows, grouped into series."""

from collections.abc import Collection
from hashlib import sha256

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mcl import UserError
from mcl_tasks.inputs.tables.columns import Column, complete, filled_cells, labels
from mcl_tasks.inputs.tables.reading import NO_CATEGORY, Sheet
from mcl_tasks.regression.gaps import filled_from_neighbours
from mcl_tasks.regression.series import Series, grouped
from mcl_tasks.regression.settings import TableSettings, task_columns

WITHIN = " / "
"""Joins the parts of a nested task's name."""


def _parts(known: Collection[str], columns: list[str]) -> dict[str, Collection[str]]:
    """The known names, as each column spells them."""
    if len(columns) == 1:
        return {columns[0]: known}
    split = [name.split(WITHIN) for name in known if name]
    return {column: {parts[place] for parts in split} for place, column in enumerate(columns)}


def series_names(sheet: Sheet, task: str | list[str], known: Collection[str]) -> list[str]:
    """Each row's series. One that is `known` keeps its spelling."""
    each = [labels(sheet, column, parts) for column, parts in _parts(known, task_columns(task)).items()]
    if len(each) == 1:
        return each[0]
    return [
        WITHIN.join(part.replace(WITHIN, "\N{NO-BREAK SPACE}/ ") for part in row) for row in zip(*each, strict=True)
    ]


def unnamed(sheet: Sheet, task: str | list[str], known: Collection[str] = ()) -> dict[int, str]:
    """The fault of each row that names no series. One that is `known` already may be called NA."""
    return {
        at: f"{sheet.where(at)}: column '{column}' is empty, NA or merged. Name the series on every row."
        for column, parts in _parts(known, task_columns(task)).items()
        for at, name in enumerate(sheet.columns.get(column, ()))
        if name.casefold() in NO_CATEGORY and name not in parts
    }


def check_named(sheet: Sheet, task: str | list[str], rows: NDArray[np.bool_], known: Collection[str] = ()) -> None:
    """A gap in these rows may mean "as above", and to drop its row would lose data."""
    for at, fault in unnamed(sheet, task, known).items():
        if rows[at]:
            raise UserError(fault)


class Measurements:
    """A sheet's rows by series. Episodes have the `complete` ones, and a series keeps the spelling that `known` has."""

    def __init__(
        self, sheet: Sheet, settings: TableSettings, categorical: Collection[str], known: Collection[str]
    ) -> None:
        self.sheet, self.complete = sheet, complete(sheet, [*settings.x, settings.y], categorical)
        self.usable = self.complete
        """Those that can be learned from: they have their target, and something to place it by."""
        if settings.fill_gaps and not self.complete.all():
            has_input = np.any([filled_cells(sheet, name, name in categorical) for name in settings.x], axis=0)
            self.usable = has_input & filled_cells(sheet, settings.y, False)
        self.names = series_names(sheet, settings.task, known)
        self.rows_of, self._usable_of = (
            grouped((self.names[index], index) for index in rows.nonzero()[0].tolist())
            for rows in (self.complete, self.usable)
        )

    def longer(self, shots: int, among: Collection[str]) -> list[str]:
        """Those series that leave a row to predict."""
        return [name for name in among if len(self.rows_of.get(name, [])) > shots]

    def short(self, shots: int) -> list[str]:
        return [name for name in self._usable_of if len(self.rows_of.get(name, [])) <= shots]

    def rows(self, names: Collection[str]) -> NDArray[np.bool_]:
        """Which rows are those of these series."""
        chosen = np.zeros_like(self.complete)
        chosen[[index for name in names for index in self.rows_of.get(name, [])]] = True
        return chosen

    def series(self, encoded: Tensor, names: list[str], *, forecast: bool = False) -> Series:
        rows = encoded.numpy()
        return Series.of({name: rows[self.rows_of[name]] for name in names}, forecast=forecast)

    def filled_series(self, encoded: Tensor, names: list[str]) -> Series:
        """With the rows that lack an input too. No other series has a part in filling them."""
        lengths = torch.tensor([len(self._usable_of[name]) for name in names])
        rows = encoded[[index for name in names for index in self._usable_of[name]]]
        rows = filled_from_neighbours(rows, torch.arange(len(names)).repeat_interleave(lengths))
        return Series.of({name: part.numpy() for name, part in zip(names, rows.split(lengths.tolist()), strict=True)})

    def digest(self, encoded: Tensor, columns: list[Column]) -> str:
        """Of the encoded rows, whatever their order."""
        rows = encoded.nan_to_num().numpy()
        whole = Series.of({name: rows[self._usable_of[name]] for name in sorted(self._usable_of)})
        return sha256(repr((whole.names, columns)).encode() + whole.rows.numpy().tobytes()).hexdigest()[:16]

    def notes(self, shots: int) -> list[str]:
        notes = []
        if gaps := np.array(self.sheet.lines)[~self.usable].tolist():
            notes.append(f"Left out rows with an empty cell: {len(gaps)}, the first on line {gaps[0]}.")
        if gaps := np.array(self.sheet.lines)[self.usable & ~self.complete].tolist():
            notes.append(
                f"Rows that lack an input are learned from, but not tested: {len(gaps)}, the first on line {gaps[0]}."
            )
        if short := self.short(shots):
            line = self.sheet.lines[self._usable_of[short[0]][0]]  # A report shows the notes, so they name no series.
            notes.append(f"Not tested on series with {shots} rows or fewer: {len(short)}, the first on line {line}.")
        return notes

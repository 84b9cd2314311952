"""A table's rows, grouped into series."""

from collections.abc import Collection
from hashlib import sha256

import numpy as np
from torch import Tensor

from mcl import UserError
from mcl_tasks.inputs.tables.columns import Column, complete, labels
from mcl_tasks.inputs.tables.reading import NO_CATEGORY, Sheet
from mcl_tasks.regression.series import Series, grouped


def unnamed(sheet: Sheet, task: str, known: Collection[str] = ()) -> dict[int, str]:
    """The fault of each row that names no series. One that is `known` already may be called NA."""
    return {
        at: f"{sheet.where(at)}: column '{task}' is empty, NA or merged. Name the series on every row."
        for at, name in enumerate(sheet.columns.get(task, ()))
        if name.casefold() in NO_CATEGORY and name not in known
    }


def check_named(sheet: Sheet, task: str, rows: np.typing.NDArray[np.bool_], known: Collection[str] = ()) -> None:
    """A gap in these rows may mean "as above", and to drop its row would lose data."""
    for at, fault in unnamed(sheet, task, known).items():
        if rows[at]:
            raise UserError(fault)


class Measurements:
    """The rows of a sheet that have a value in each of `names`. A series keeps the spelling that `known` has."""

    def __init__(
        self, sheet: Sheet, task: str, names: list[str], categorical: Collection[str], known: Collection[str]
    ) -> None:
        self.sheet, self.complete = sheet, complete(sheet, names, categorical)
        series = labels(sheet, task, known)
        self.rows_of = grouped((series[index], index) for index in self.complete.nonzero()[0].tolist())

    def longer(self, shots: int, among: Collection[str]) -> list[str]:
        """Those series that leave a row to predict."""
        return [name for name in among if len(self.rows_of.get(name, [])) > shots]

    def short(self, shots: int) -> list[str]:
        return [name for name, rows in self.rows_of.items() if len(rows) <= shots]

    def rows(self, names: Collection[str]) -> np.typing.NDArray[np.bool_]:
        """Which rows are those of these series."""
        chosen = np.zeros_like(self.complete)
        chosen[[index for name in names for index in self.rows_of.get(name, [])]] = True
        return chosen

    def series(self, encoded: Tensor, names: list[str], *, forecast: bool = False) -> Series:
        rows = encoded.numpy()
        return Series.of({name: rows[self.rows_of[name]] for name in names}, forecast=forecast)

    def digest(self, encoded: Tensor, columns: list[Column]) -> str:
        """Of the encoded rows, whatever their order."""
        whole = self.series(encoded, sorted(self.rows_of))
        return sha256(repr((whole.names, columns)).encode() + whole.rows.numpy().tobytes()).hexdigest()[:16]

    def notes(self, shots: int) -> list[str]:
        notes = []
        if gaps := np.array(self.sheet.lines)[~self.complete].tolist():
            notes.append(f"Left out rows with an empty cell: {len(gaps)}, the first on line {gaps[0]}.")
        if short := self.short(shots):
            line = self.sheet.lines[self.rows_of[short[0]][0]]  # A report shows the notes, so they name no series.
            notes.append(f"Not tested on series with {shots} rows or fewer: {len(short)}, the first on line {line}.")
        return notes

"""The items in users' folders and tables, with their labels and where each was found."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from mcl import UserError
from mcl.errors import listed
from mcl_tasks.inputs.base import BlankError, Embedded, Input
from mcl_tasks.inputs.embedding import embed
from mcl_tasks.inputs.folders import label_of, read_classes, refuse_parts, visible
from mcl_tasks.inputs.tables.columns import labels as spelled_alike
from mcl_tasks.inputs.tables.numbers import Exact
from mcl_tasks.inputs.tables.reading import Sheet

Record = dict[str, Any]
UNKNOWN_FOLDER = "_unknown"

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Entry:
    item: Any
    """A UserError stands for a row or a table that cannot be read."""
    place: Record
    """The start of its record: a file's "path", or a row's "line", "inputs" and "others"."""
    label: Any = ""
    row: str = ""

    def cite(self, error: UserError) -> str:
        return f"{self.row}: {error}" if self.row and error is not self.item else str(error)


def readable(source: Input, entries: list[Entry], *, strict: bool = False) -> Iterator[tuple[int, Embedded]]:
    """Each entry's place and features. Those that cannot be read are named: in the log or, if `strict`, in an error."""
    broken, sound = [], 0
    for place, (_, embedded) in enumerate(chain.from_iterable(embed(source, [entry.item for entry in entries]))):
        if isinstance(embedded, Embedded):
            sound += 1
            yield place, embedded
        elif strict and not isinstance(embedded, BlankError):
            broken.append(str(embedded))
        elif len(entries) == 1:
            raise embedded
        else:
            logger.warning("Passed over: %s", entries[place].cite(embedded))
    if broken:
        raise UserError("\n".join([*dict.fromkeys(broken)][:20]))
    if entries and not sound:
        raise UserError(f"None of these {source.kind} can be read.")


def read_pile(source: Input, paths: Sequence[Path], columns: list[str], sheet: str | None) -> list[Entry]:
    """Files, folders and tables, in order."""
    entries: list[Entry] = []
    for path in paths:
        if (files := source.files(path)) is None:
            try:
                entries += read_table(source, path, columns, [], sheet)
            except (UserError, OSError) as error:
                entries.append(Entry(UserError(error), {}))
        elif found := [Entry(file, {"path": str(file)}) for file in files]:
            entries += found
        else:
            empty = UserError(f"{path} holds no {source.kind}. Check the path.")
            if len(paths) == 1:
                raise empty
            entries.append(Entry(empty, {"path": str(path)}))
    return entries


def read_line(source: Input, line: str, number: int, shape: Sequence[int] | None) -> Entry:
    """One line of standard input. A vector's numbers take the `shape` that the examples have."""
    item = source.of_line(line)
    if isinstance(item, list) and shape:
        expected = f"Expected {prod(shape)} numbers, but got {len(item)}."
        item = np.reshape(item, shape) if len(item) == prod(shape) else UserError(f"Line {number}: {expected}")
    row = {"line": number, "inputs": {(*source.columns, source.kind)[0]: line}, "others": {}}
    return Entry(item, {"path": line} if "path" in source.columns else row, row=f"Line {number}")


def read_table(
    source: Input,
    table: Any,
    columns: list[str],
    labels: list[str],
    sheet: str | None,
    folder: Path | None = None,
    *,
    several: bool = False,
) -> list[Entry]:
    """Every row. The items are under the first of the `columns` that the table has, and their labels under `labels`."""
    if isinstance(table, str | Path) and Path(table).is_dir():
        raise UserError(f"{table} is a folder, but this classifier takes {source.kind}. Give a table of them.")
    if not source.columns:
        raise UserError(f"A classifier of {source.kind} reads no files. Call its fit and predict from Python.")
    rows, column = _sheet_with(table, columns, labels, sheet)
    row_labels = _labels(rows, labels, typed=not isinstance(table, str | Path), several=several)
    entries = []
    for index, cell in enumerate(rows.cells[column]):
        item = source.of_cell(_unguarded(cell), folder or rows.path.parent)
        others = {name: cells[index] for name, cells in rows.others.items()}
        row = {"line": rows.lines[index], "inputs": {column: cell}, "others": others}
        place = {"path": str(item)} if isinstance(item, Path) else row
        fault = UserError(rows.faults[index]) if index in rows.faults else None
        entries.append(Entry(fault or item, place, row_labels[index], rows.where(index)))
    return entries


def _sheet_with(table: Any, columns: list[str], labels: list[str], sheet: str | None) -> tuple[Sheet, str]:
    """The table, and the heading of its items. It needs one of the `labels`, if there are any."""
    refusals = []
    for label, column in product(labels or [""], columns):
        needed, optional = [column, label] if label else [column], [each for each in labels if each != label]
        try:
            return Sheet(table, needed, optional, sheet, every_row=True), column
        except UserError as error:
            refusals.append(error)
    raise refusals[0]


def _labels(rows: Sheet, headings: list[str], *, typed: bool, several: bool) -> list[Any]:
    """Each row's label, from whichever of these columns is filled in. With `typed`, whole numbers stay numbers."""
    found: list[Any] = [""] * len(rows.lines)
    present = [heading for heading in headings if heading in rows.columns]
    for heading in present:
        # As one name, the labels 3,0 would be the number 3.
        names = rows.columns[heading] if several else spelled_alike(rows, heading)
        for index, name in enumerate(map(_unguarded, names)):
            if name and found[index] not in ("", name):
                raise UserError(
                    f"{rows.cite(heading, index)} differs from the label in column '{present[0]}'. "
                    f"Say which holds the labels: --label {heading} or --label {present[0]}"
                )
            found[index] = name or found[index]
    cells = [cell for heading in present for cell in rows.cells[heading] if cell]
    if typed and all(isinstance(cell, Exact) and cell.removeprefix("-").isdecimal() for cell in cells):
        return [name and int(name) for name in found]
    return found


def _unguarded(cell: str) -> str:
    """Less the apostrophe that keeps a spreadsheet from running it, which our own CSV files have."""
    return re.sub("^'(?=[=+@-])", "", cell)


def read_class_folders(source: Input, folder: Path) -> list[Entry]:
    """Every file below a subfolder, labelled with that subfolder's name."""
    if folder.is_dir() and source.files(folder) is None:
        raise UserError(f"{folder} is a folder, but this classifier takes {source.kind}. Give a table of them.")

    def files_below(subfolder: Path) -> Iterable[Path]:
        return () if subfolder.name == UNKNOWN_FOLDER else source.files(subfolder) or ()

    classes = read_classes(folder, files_below) if folder.is_dir() else {}
    if not classes:
        raise UserError(
            f"{folder} holds no class folders with {source.kind}. Expected {folder / 'CLASS' / 'photo.jpg'}. "
            "To choose what to label, run: mcl suggest FOLDER"
        )
    refuse_parts(folder, classes)
    if unused := [path.name for path in visible(folder) if label_of(path) not in classes]:
        logger.warning("Passed over, since they are not class folders with %s: %s", source.kind, listed(unused))
    return [Entry(file, {"path": str(file)}, label) for label, files in classes.items() for file in files]

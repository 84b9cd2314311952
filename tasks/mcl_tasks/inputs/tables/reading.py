"""The one reader of users' tables.

A file or a frame becomes grids of rows (`files.py`, `frames.py`), the header picks one of them (`headers.py`), and
`Sheet` sorts the rows under it into columns. Each row is kept, refused or named in a remark.
"""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcl.errors import UserError, check_size, listed, quoted
from mcl_tasks.inputs.tables.files import file_grids, is_table
from mcl_tasks.inputs.tables.frames import frame_grid
from mcl_tasks.inputs.tables.headers import Header, find_header, spelled_as
from mcl_tasks.inputs.tables.numbers import DecimalMark, is_number, number
from mcl_tasks.inputs.tables.rows import MOST_ROWS, Row, tidy
from mcl_tasks.inputs.tables.text_files import NO_SEPARATOR, long_cells

__all__ = ["NO_CATEGORY", "NO_NUMBER", "Sheet", "is_table"]

MOST_COLUMNS = 100_000

NO_CATEGORY = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
"""What stands for a missing value in any column, in lower case."""
NO_NUMBER = NO_CATEGORY | {"-", "--", "\u2013", "\u2014", ".", "?", "none", "nat", "n.a.", "#null!", "\\n"}
"""What stands for one among numbers and dates."""

logger = logging.getLogger(__name__)


class Sheet:
    """The named columns of a file, a data frame or a dict.

    Attributes:
        cells: Each wanted column that the table has, as it was typed.
        columns: The same, tidied for comparing and parsing.
        others: The columns that were not asked for.
        lines: Each row's line in the file, or its place in the frame, from 1.
        faults: The message for each broken row, by the row's index.
        path: The file, or a stand-in for messages.
        workbook: Whether the file is one.
    """

    def __init__(
        self,
        source: Any,
        names: Sequence[str],
        optional: Sequence[str] = (),
        sheet: str | None = None,
        every_row: bool = False,
    ) -> None:
        """With `every_row`, a lone column's blank lines stay, and so do broken rows, as empty ones with `faults`."""
        wanted = [*names, *optional]
        is_file = isinstance(source, str | Path)
        self.path = Path(source if is_file else "the table")
        grids = file_grids(self.path, wanted, sheet) if is_file else [frame_grid(source, wanted)]
        with long_cells():
            header = find_header(self.path, grids, names, wanted)
            rows = self._rows_under(header, every_row, MOST_ROWS if is_file else None)
        self.workbook = header.grid.kind == "workbook"
        self._separator = header.grid.separator
        self.lines = [row.line for row in rows]

        headings = self._headings(header, rows, wanted)
        self.faults = self._faults(headings, rows)
        if self.faults and not every_row:
            raise UserError(self.faults[min(self.faults)])
        for index in self.faults:
            rows[index] = Row(self.lines[index], [])

        self.cells = {name: _column(rows, headings.index(name)) for name in wanted if name in headings}
        self.others = {name: _column(rows, at) for at, name in enumerate(headings) if name and name not in wanted}
        self.columns = {name: [tidy(cell) for cell in cells] for name, cells in self.cells.items()}

    def take(self, names: Sequence[str]) -> None:
        """Make any of these that are among the `others` wanted columns too."""
        for name in self.others.keys() & names:
            self.cells[name] = self.others.pop(name)
            self.columns[name] = [tidy(cell) for cell in self.cells[name]]

    def where(self, index: int) -> str:
        """A row, for a message."""
        return f"{self.path}, line {self.lines[index]}"

    def cite(self, name: str, index: int) -> str:
        """A cell, for a message."""
        return f"{self.where(index)}: {quoted(self.columns[name][index])} in column '{name}'"

    def cite_first(self, name: str, text: str) -> str:
        """The first cell of a column that has this text, for a message."""
        return self.cite(name, self.columns[name].index(text))

    def distinct(self, name: str) -> list[str]:
        """The texts in a column of numbers or dates, each once, without the missing ones."""
        return [text for text in dict.fromkeys(self.columns[name]) if text.casefold() not in NO_NUMBER]

    def numbers(self, names: Sequence[str], decimal: DecimalMark | None = None) -> dict[str, NDArray[np.float64]]:
        """These columns as numbers, with NaN where a cell is missing. One decimal mark serves them all."""
        mark = self._decimal_mark(names, [decimal] if decimal else [".", ","])
        return {name: np.array([number(text, mark) for text in self.columns[name]], float) for name in names}

    def _decimal_mark(self, names: Sequence[str], marks: list[str]) -> str:
        """The one of these marks under which every cell is a number."""
        doubtful = ""
        for name in names:
            for index, text in enumerate(self.columns[name]):
                if text.casefold() in NO_NUMBER:
                    continue
                values = {mark: number(text, mark) for mark in marks}
                marks = [mark for mark in marks if values[mark] is not None]
                if not marks:
                    why = " with the rest's decimal mark" if is_number(text) else ""
                    raise UserError(f"{self.cite(name, index)} is not a number{why}. Correct or empty it.")
                two_values = len(marks) > 1 and values["."] != values[","]
                # Where commas separate the cells, a point is a decimal point.
                if two_values and not doubtful and ("," in text or self._separator != ","):
                    doubtful = self.cite(name, index)
        if doubtful and len(marks) > 1:
            raise UserError(
                f"{doubtful} may hold a decimal mark or a thousands mark. "
                "Say which is the decimal mark: --decimal . or --decimal ,"
            )
        return marks[0]

    def _rows_under(self, header: Header, every_row: bool, most: int | None) -> list[Row]:
        check_size(f"The number of columns in {self.path}", len(header.cells), MOST_COLUMNS, "Keep only those needed.")
        keep_all = header.grid.kind == "frame" or (every_row and len(header.cells) == 1)
        unread = header.rows() if keep_all else self._without_filler(header)
        rows = list(islice(unread, most))
        if not rows:
            raise UserError(f"{self.path} has a header but no rows. Add some.")
        if next(unread, None):
            raise UserError(f"{self.path} is over the limit of {MOST_ROWS:,} rows. Keep a sample of them.")
        if header.grid.separator == NO_SEPARATOR:
            # With no other column to go by, a text of several lines cannot be told from rows between stray quotes.
            joined = [row.line for row in rows if row.cells and "\n" in row.cells[0]]
            self._remark(joined, "has quotes that join several lines into one row")
        return rows

    def _without_filler(self, header: Header) -> Iterator[Row]:
        """The rows, less the empty ones and the repeats of the header that joining files leaves."""
        blanks, repeats, last_line = [], [], 0
        headings = set(header.cells)
        for row in header.rows():
            if row.blank:
                blanks.append(row.line)
            elif row.cells == header.cells:
                repeats.append(row.line)
            elif headings.issuperset(row.cells) and sorted(row.cells) == sorted(header.cells):
                raise UserError(
                    f"{self.path}, line {row.line} repeats the header in another order, which would mix up the rows "
                    "below it. Give the columns one order throughout."
                )
            else:
                last_line = row.line
                yield row
        self._remark(repeats, "repeats its header, which is passed over")
        # A gap may be all that is left of damaged rows, and it puts the results below it out of step with the file.
        self._remark([line for line in blanks if line < last_line], "has empty rows, which are passed over")

    def _remark(self, lines: list[int], finding: str) -> None:
        if lines:
            logger.warning(f"{self.path} {finding}: line {listed(lines, 5)}.")

    def _headings(self, header: Header, rows: list[Row], wanted: list[str]) -> list[str]:
        """One for each column, spelled as the wanted names are."""
        headings = ["", *header.cells] if _numbered_without_heading(header, rows) else header.cells
        headings = spelled_as(headings, wanted)
        for name in wanted:
            if headings.count(name) > 1:
                raise UserError(f"{self.path} has {headings.count(name)} columns named '{name}'. Rename all but one.")
        return headings

    def _faults(self, headings: list[str], rows: list[Row]) -> dict[int, str]:
        faults = {}
        for index, (_, cells, fault) in enumerate(rows):
            too_long = any(cells[len(headings) :])
            # A short row lacks its last cells. Only between spaces could the gap be anywhere.
            too_short = self._separator == " " and any(headings[len(cells) :])
            if fault:
                faults[index] = f"{self.where(index)} has {fault}"
            elif too_long or too_short:
                faults[index] = (
                    f"{self.where(index)} has {len(cells)} cells, but the header has {len(headings)}. "
                    "Check its quotes and the header."
                )
        return faults


def _numbered_without_heading(header: Header, rows: list[Row]) -> bool:
    """R starts each row with its number, and gives that column no heading. Fewer than three rows could be chance."""
    if len(rows) < 3:
        return False
    width = len(header.cells)
    return all(any(row.cells[width:]) and row.cells[0] == str(place) for place, row in enumerate(rows, 1))


def _column(rows: list[Row], at: int) -> list[str]:
    return [row.cells[at] if at < len(row.cells) else "" for row in rows]

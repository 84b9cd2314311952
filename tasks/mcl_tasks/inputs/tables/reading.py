"""The one reader of users' tables. The wanted columns' names tell it the delimiter and the header's line."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Literal
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from mcl import UserError

DecimalMark = Literal[".", ","]
Row = tuple[int, list[str] | None]
"""A line's number and cells, which are None if its quotes are broken."""

MOST_ROWS = 1_000_000
MOST_BYTES = 500 * 2**20
HEADER_WITHIN = 50
NO_CATEGORY = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
NO_NUMBER = NO_CATEGORY | {"-", "\u2013", "\u2014", ".", "?", "none"}

_NUMBER = {
    mark: re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}([ '{group}]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d{{1,2}})?")
    for mark, group in ((".", ","), (",", "."))
}


class _Exact(str):
    """A cell that was a number at its source, so that no decimal mark is in question."""


def _tidy(cell: object) -> str:
    """A cell's text, with odd spaces and minus signs made plain."""
    if isinstance(cell, float | np.floating) and np.isfinite(cell):
        return _Exact(int(cell) if float(cell).is_integer() else cell)
    text = "" if cell is None else normalize("NFC", str(cell)).replace("\u2212", "-")
    return " ".join(text.replace("\u200b", "").split())


def is_number(text: str) -> bool:
    return isinstance(text, _Exact) or any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def _parse(text: str, mark: DecimalMark) -> float:
    if text.casefold() in NO_NUMBER:
        return np.nan
    return float(text if isinstance(text, _Exact) else re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))


@dataclass(frozen=True)
class Sheet:
    path: Path
    comma_separated: bool
    """Only then can a point be taken for the decimal mark without further evidence."""
    columns: dict[str, list[str]]
    """The wanted columns' cells. Empty rows are left out."""
    lines: list[int]

    @staticmethod
    def read(path: Path, names: Sequence[str], optional: Sequence[str] = ()) -> "Sheet":
        if path.stat().st_size > MOST_BYTES:
            raise UserError(
                f"{path} is over the limit of {MOST_BYTES >> 20} MB. Keep only the columns and rows needed."
            )
        spellings = {name: _tidy(name).casefold() for name in (*names, *optional)}
        widest: list[str] = []
        try:
            for delimiter, rows in _readings(path):
                for _, cells in islice(rows, HEADER_WITHIN):
                    cells = cells or []
                    header = [cell.casefold() for cell in cells]
                    if all(spellings[name] in header for name in names):
                        present = {name: spelling for name, spelling in spellings.items() if spelling in header}
                        return _below(path, delimiter, present, header, rows)
                    widest = max(widest, [cell for cell in cells if cell], key=len)
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
        except (zipfile.BadZipFile, KeyError, SyntaxError) as error:  # Damaged XML is a SyntaxError.
            raise UserError(f"{path} cannot be read as a table: {error}. Save it again as CSV or .xlsx.") from None
        raise UserError(
            f"{path} has no header with the columns {', '.join(names)}. Found: {', '.join(widest) or 'nothing'}. "
            "Check the names."
        )

    @staticmethod
    def of(columns: Mapping[str, Iterable[object]], names: Sequence[str], optional: Sequence[str] = ()) -> "Sheet":
        """Columns in memory: a dict of lists, or a data frame."""
        if missing := [name for name in names if name not in columns]:
            raise UserError(f"The rows have no column '{missing[0]}'. Found: {', '.join(map(str, columns))}.")
        cells = {name: [_tidy(cell) for cell in columns[name]] for name in (*names, *optional) if name in columns}
        lengths = {len(column) for column in cells.values()}
        if len(lengths) > 1 or 0 in lengths:
            raise UserError(f"Expected columns of one length above 0, but found lengths {sorted(lengths)}.")
        return Sheet(Path("the rows"), False, cells, list(range(1, lengths.pop() + 1)))

    def text(self, name: str) -> list[str]:
        return self.columns[name]

    def check_filled(self, name: str, rows: NDArray[np.bool_]) -> None:
        """Refuse an empty cell in these rows. It may mean "as above", and to drop the row would lose data."""
        for line, text, checked in zip(self.lines, self.columns[name], rows, strict=True):
            if checked and not text:
                raise UserError(f"{self.path}, line {line}: column '{name}' is empty. Fill it in on every row.")

    def numbers(self, names: Sequence[str], decimal: DecimalMark | None = None) -> dict[str, NDArray[np.float64]]:
        """These columns as numbers, with NaN where a cell is missing. One decimal mark serves them all."""
        cells = [
            (line, name, text)
            for name in names
            for line, text in zip(self.lines, self.columns[name], strict=True)
            if text.casefold() not in NO_NUMBER and not isinstance(text, _Exact)
        ]
        mark = self._decimal_mark(cells, decimal)
        return {name: np.array([_parse(text, mark) for text in self.columns[name]]) for name in names}

    def _decimal_mark(self, cells: list[tuple[int, str, str]], given: DecimalMark | None) -> DecimalMark:
        marks: list[DecimalMark] = [given] if given else [".", ","]
        for line, name, text in cells:
            if not (left := [mark for mark in marks if _NUMBER[mark].fullmatch(text)]):
                problem = "has another decimal mark than the rest" if is_number(text) else "is not a number"
                raise UserError(
                    f"{self.path}, line {line}: '{text}' in column '{name}' {problem}. Correct or empty it."
                )
            marks = left
        if len(marks) > 1:
            for line, name, text in cells:
                if "," in text or ("." in text and not self.comma_separated):
                    raise UserError(
                        f"{self.path}, line {line}: '{text}' in column '{name}' may hold a decimal mark or a "
                        "thousands mark. Say which is the decimal mark: --decimal . or --decimal ,"
                    )
        return marks[0]


def _readings(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    """The file's numbered rows under each delimiter, or on each sheet of a workbook."""

    def numbered(rows: Iterator[Sequence[object]]) -> Iterator[Row]:
        for line in count(1):
            try:
                yield line, [_tidy(cell) for cell in next(rows)]
            except csv.Error:
                yield line, None
            except StopIteration:
                return

    if path.suffix.lower() in (".xlsx", ".xlsm"):
        import openpyxl

        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers state too few rows.
            yield "", numbered(sheet.iter_rows(values_only=True))
    else:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t|":
            yield (
                delimiter,
                numbered(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)),
            )


def _below(path: Path, delimiter: str, names: dict[str, str], header: list[str], rows: Iterator[Row]) -> Sheet:
    """The rows under a header. `names` maps each wanted column to its spelling in `header`."""
    for name, spelling in names.items():
        if header.count(spelling) > 1:
            raise UserError(f"{path} has {header.count(spelling)} columns named '{name}'. Rename all but one.")
    places = {name: header.index(spelling) for name, spelling in names.items()}
    sheet = Sheet(path, delimiter == "," and len(header) > 1, {name: [] for name in names}, [])
    for line, cells in rows:
        if cells is None:
            raise UserError(f"{path}, line {line} has a quote that does not close at the end of its cell. Correct it.")
        if not any(cells):
            continue
        if delimiter and any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {len(header)}. "
                f"Put quotes around any value that holds {delimiter!r}."
            )
        if len(sheet.lines) == MOST_ROWS:
            raise UserError(f"{path} is over the limit of {MOST_ROWS:,} rows. Keep a sample of them.")
        sheet.lines.append(line)
        for name, place in places.items():
            sheet.columns[name].append(cells[place] if place < len(cells) else "")
    if not sheet.lines:
        raise UserError(f"{path} has a header but no rows. Add some.")
    return sheet

"""The one reader of users' tables. The wanted columns' names tell it the separator, the sheet and the header's line."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, product, zip_longest
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

from mcl.errors import UserError, check_size, listed, quoted
from mcl_tasks.inputs.tables.numbers import DecimalMark, Exact, number

Names = Sequence[str]
Rows = Iterator[tuple[int, list[str] | None]]

MOST_ROWS, MOST_COLUMNS, MOST_MB, HEADER_WITHIN = 1_000_000, 100_000, 500, 50
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
SEPARATORS = tuple("\x1f,;\t| ")  # The first stands for none, so that a lone column's cells may hold the others.
NO_CATEGORY = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
NO_NUMBER = NO_CATEGORY | {"-", "--", "\u2013", "\u2014", ".", "?", "none", "nat", "n.a.", "#null!", "\\n"}

ENDINGS = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}

logger = logging.getLogger(__name__)
csv.field_size_limit(MOST_MB << 20)


def is_table(path: Path) -> bool:
    """Whether a file's name is that of a table."""
    return path.suffix.lower() in ENDINGS


def _text(cell: Any) -> str:
    if isinstance(cell, float | np.floating) and np.isfinite(cell):
        return str(int(cell)) if float(cell).is_integer() else Exact(cell)
    return str(cell).strip() if isinstance(cell, str) else "" if pd.isna(cell) is True else Exact(f"{cell}")


def _tidy(text: str) -> str:
    return type(text)(" ".join(normalize("NFC", text).replace("\u2212", "-").replace("\u200b", "").split()))


def _named(header: list[str], names: Names) -> list[str]:
    """The header, spelled as the names are. Case, spaces and underscores matter only where they tell headings apart."""
    for ignored in ("", r"^#|[\s_.\u200e\u200f]|\b-\b"):
        loose = {text: re.sub(ignored, "", normalize("NFKC", _tidy(text)).casefold()) for text in (*header, *names)}
        missing = {loose[name]: name for name in reversed(names) if name not in header}
        header = [cell if cell in names else missing.get(loose[cell], cell) for cell in header]
    return header


class Sheet:
    """The named columns of a file, a data frame or a dict: `cells` as typed, `columns` tidied, and the `others`."""

    def __init__(
        self, source: Any, names: Names, optional: Names = (), sheet: str | None = None, every_row: bool = False
    ) -> None:
        """With `every_row`, a lone column's blank lines stay, and so do broken rows, as empty ones with `faults`."""
        stored, wanted = isinstance(source, str | Path), [*names, *optional]
        self.path = Path(source if stored else "the table")
        readings = _file(self.path, sheet) if stored else {"": _frame(source, wanted)}
        self.workbook = stored and "," not in readings
        self._reading, header, rows = self._header(readings, names, wanted)
        if self.workbook and len(readings) > 1:
            logger.warning(f"{self.path} has the sheets {listed(readings)}. Using {self._reading}; see --sheet.")
        if stored and not (every_row and len(header) == 1):
            rows = ((line, row) for line, row in rows if row is None or (any(row) and row != header))
        if not (kept := dict(islice(rows, MOST_ROWS if stored else None))):
            raise UserError(f"{self.path} has a header but no rows. Add some.")
        if next(rows, None):
            raise UserError(f"{self.path} is over the limit of {MOST_ROWS:,} rows. Keep a sample of them.")
        numbered = all(row and any(row[len(header) :]) and row[0] == str(n) for n, row in enumerate(kept.values(), 1))
        header = _named(["", *header] if numbered and len(kept) > 2 else header, wanted)  # R's numbers have no heading.
        if twice := [name for name in wanted if header.count(name) > 1]:
            raise UserError(f"{self.path} has {header.count(twice[0])} columns named '{twice[0]}'. Rename all but one.")
        self.lines, self.faults = list(kept), dict[int, str]()
        for at, (line, row) in enumerate(kept.items()):  # A short row is a fault only where spaces may hide the gap.
            if row is None or any(row[len(header) :]) or (self._reading == " " and any(header[len(row) :])):
                problem = f"{len(row)} cells, but the header has {len(header)}" if row else "a quote that stays open"
                self.faults[at] = f"{self.where(at)} has {problem}. Check its quotes and the header."
                if not every_row:
                    raise UserError(self.faults[at])
                kept[line] = None
        grid = [cells for _, *cells in zip_longest(header, *(row or [] for row in kept.values()), fillvalue="")]
        self.cells = {name: grid[header.index(name)] for name in wanted if name in header}
        self.others = {name: grid[at] for at, name in enumerate(header) if name and name not in wanted}
        self.columns = {name: [_tidy(cell) for cell in cells] for name, cells in self.cells.items()}

    def _header(self, readings: dict[str, Rows], names: Names, wanted: Names) -> tuple[str, list[str], Rows]:
        """The first reading that shows the names. Spaces must show two, since one may be a word of a longer heading."""
        widest = list[str]()
        for reading, rows in readings.items():
            for row in (row for _, row in islice(rows, HEADER_WITHIN) if row):
                check_size(f"The number of columns in {self.path}", len(row), MOST_COLUMNS, "Keep only those needed.")
                if (shown := {*_named(row, wanted)} & {*wanted}) >= {*names} and (reading != " " or len(shown) > 1):
                    return reading, row[1:] if (reading, row[0]) == (" ", "#") else row, rows  # numpy's comment sign.
                widest = max(widest, [cell for cell in row if cell and reading != " "], key=len)
        joined = len(widest) == 1 < len(names) and all(name in widest[0] for name in names)
        hint = " They share one cell. Split it." if joined else " A hidden sheet needs --sheet." * self.workbook
        raise UserError(f"{self.path} has no header with {listed(names)}. Found: {listed(widest) or 'nothing'}.{hint}")

    def where(self, index: int) -> str:
        return f"{self.path}, line {self.lines[index]}"

    def cite(self, name: str, index: int) -> str:
        return f"{self.where(index)}: {quoted(self.columns[name][index])} in column '{name}'"

    def numbers(self, names: Names, decimal: DecimalMark | None = None) -> dict[str, np.typing.NDArray[np.float64]]:
        """These columns as numbers, with NaN where a cell is missing. One decimal mark serves them all."""
        marks, doubt = [decimal] if decimal else [".", ","], ""
        for name, index in product(names, range(len(self.lines))):
            if (text := self.columns[name][index]).casefold() not in NO_NUMBER:
                values = {mark: value for mark in marks if (value := number(text, mark)) is not None}
                if not (marks := list(values)):
                    why = " with the rest's decimal mark" if number(text, ".") or number(text, ",") else ""
                    raise UserError(f"{self.cite(name, index)} is not a number{why}. Correct or empty it.")
                if len(set(values.values())) > 1 and ("," in text or self._reading != ","):
                    doubt = doubt or f"{self.cite(name, index)} may hold a decimal mark or a thousands mark."
        if doubt and len(marks) > 1:
            raise UserError(f"{doubt} Say which is the decimal mark: --decimal . or --decimal ,")
        return {name: np.array([number(text, marks[0]) for text in self.columns[name]], float) for name in names}


def _file(path: Path, sheet: str | None) -> dict[str, Rows]:
    """The rows on each visible sheet of a workbook, or those of a text under each separator."""
    check_size(f"The size of {path} in MB", path.stat().st_size >> 20, MOST_MB, "Keep only the columns needed.")
    if (content := path.read_bytes()).startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        try:
            book = load_workbook(io.BytesIO(content))
            visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            chosen = [str(sheet)] if sheet else visible
            tabs = [book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen]
        except CalamineError as error:
            raise UserError(f"{path} cannot be read: {error!r}. Check any --sheet, or save the file again.") from None
        return {repr(tab.name): enumerate(([*map(_text, r)] for r in tab.iter_rows()), 1) for tab in tabs if tab.height}
    # A table holds too little prose to judge by, so nothing is sampled, and the first encoding that fits is taken.
    match = from_bytes(content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False)[0]
    if not match.encoding.startswith("utf"):
        logger.warning(f"{path} is not Unicode, so it is read as Western European. For other scripts, save as UTF-8.")
    lines = io.StringIO(re.sub("[\0\ufeff]|\x1a$", "", str(match)).rstrip() + "\n", newline=None).readlines()
    return {separator: _split(lines, separator) for separator in SEPARATORS}


def _split(lines: list[str], separator: str) -> Rows:
    """Each row's line and cells, or None for an open quote, which must not swallow the lines below."""
    parse, start = partial(csv.reader, delimiter=separator, skipinitialspace=True), 0
    while start < len(lines):
        reader = parse((lines[at] for at in range(start, len(lines))), strict=True)
        try:
            row, length = next(reader), reader.line_num
        except csv.Error:
            row, length = next(parse([lines[start]])), 1
        yield start + 1, None if length == 1 and "\n" in "".join(row) else [cell.strip() for cell in row]
        start += length


def _frame(frame: Any, wanted: Names) -> Rows:
    if not hasattr(frame, "items"):  # A polars frame, or a list of records.
        try:
            frame = frame.to_dict() if hasattr(frame, "to_dict") else pd.DataFrame(frame)
        except (TypeError, ValueError):
            raise UserError(f"Expected a path or a pandas or polars frame, but got a {type(frame).__name__}.") from None
    if isinstance(frame, pd.DataFrame) and set(frame.index.names) - {None, *frame.columns}:
        frame = frame.reset_index(allow_duplicates=True)
    given = [(key, pd.Series(it) if isinstance(it, dict) or np.isscalar(it) else it) for key, it in frame.items()]
    columns = [[*map(_text, [key, *getattr(each, "array", each)])] for key, each in given if np.iterable(each)]
    header = _named([column[0] for column in columns], wanted)
    if len(lengths := {len(each) - 1 for name, each in zip(header, columns, strict=True) if name in wanted}) > 1:
        raise UserError(f"Expected columns of one length, but found lengths {sorted(lengths)}.")
    return enumerate(map(list, zip(*(each for each in columns if lengths <= {len(each) - 1}), strict=False)))

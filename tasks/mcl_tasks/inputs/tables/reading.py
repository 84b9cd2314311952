"""The one reader of users' tables. The wanted columns' names tell it the separator, the sheet and the header's line."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from numpy.typing import NDArray
from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

from mcl import UserError

DecimalMark = Literal[".", ","]
Names = Sequence[str]
Rows = Iterator[tuple[int, list[str] | None]]
"""Each row's line and cells, which are None if a quote does not close."""

MOST_ROWS, MOST_COLUMNS, MOST_BYTES = 1_000_000, 100_000, 500 * 2**20
HEADER_WITHIN = 50
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
SEPARATORS = tuple("\x1f,;\t| ")  # The first stands for none, so that a lone column's cells may hold the others.
NO_CATEGORY = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#div/0!", "#value!", "#ref!", "#num!"})
NO_NUMBER = NO_CATEGORY | {"-", "--", "\u2013", "\u2014", ".", "?", "none", "nat", "n.a.", "#name?", "\\n"}
_NUMBER = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}((,\d\d)*,\d{3}|([ ',]\d{3})+))(\.\d*)?|\.\d+)([eE](-\d+|\+?0*\d\d?))?")
_PLAIN = {mark: str.maketrans(f"{mark}{group}\u2019\u2013\uff0e\uff0d", ".,'-.-") for mark, group in (".,", ",.")}

logger = logging.getLogger(__name__)
csv.field_size_limit(MOST_BYTES)


class _Exact(str):
    """A cell that was a fraction at its source, so that no decimal mark is in question."""


def _text(cell: Any) -> str:
    if isinstance(cell, float | np.floating) and np.isfinite(cell):
        return str(int(cell)) if float(cell).is_integer() else _Exact(cell)
    return "" if pd.isna(cell) is True else str(cell).strip()


def _tidy(text: str) -> str:
    return type(text)(" ".join(normalize("NFC", text).replace("\u2212", "-").replace("\u200b", "").split()))


def number(text: str, mark: str) -> float | None:
    """What the text spells with this decimal mark. As in a spreadsheet, 12% is 0.12, $5 is 5, and (5) and 5- are -5."""
    bare = text if isinstance(text, _Exact) else re.sub(" ?[%$€£¥₹] ?", "", text.translate(_PLAIN[mark]), count=1)
    bare = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", bare)
    return float(re.sub("[ ',]", "", bare)) / (100 if "%" in text else 1) if _NUMBER.fullmatch(bare) else None


@dataclass(frozen=True)
class Sheet:
    """The wanted `columns` tidied, their `cells` as typed, the `others`, and the broken rows' `faults` by index."""

    path: Path
    columns: dict[str, list[str]]
    cells: dict[str, list[str]]
    others: dict[str, list[str]]
    lines: list[int]
    faults: dict[int, str]
    comma_separated: bool

    @staticmethod
    def read(
        source: Any,
        names: Names,
        optional: Names = (),
        *,
        sheet: str | None = None,
        others: bool = False,
        every_row: bool = False,
    ) -> "Sheet":
        """Read a file, a data frame or a dict. With `every_row`, broken rows and a lone column's blanks stay, empty."""
        stored, wanted = isinstance(source, str | Path), [*names, *optional]
        path = Path(source if stored else "the rows")
        readings = _file(path, sheet) if stored else {"": _frame(source, None if others else wanted)}
        reading, header, rows = _header(path, readings, names, wanted)
        places, kept, faults = _places(path, header, wanted), dict[int, list[str]](), {}
        for line, row in rows:
            if row is None or (reading in SEPARATORS and _ragged(row, len(header), reading)):
                problem = f"{len(row)} cells, but the header has {len(header)}" if row else "a quote that stays open"
                faults[len(kept)] = f"{path}, line {line} has {problem}. Check its separators and quotes."
                if not every_row:
                    raise UserError(faults[len(kept)])
                kept[line] = []
            elif not stored or (every_row and len(header) == 1) or (any(row) and row != header):
                kept[line] = row
            if len(kept) > MOST_ROWS and stored:
                raise UserError(f"{path} is over the limit of {MOST_ROWS:,} rows. Keep a sample of them.")
        if not kept:
            raise UserError(f"{path} has a header but no rows. Add some.")
        rest = {name: at for at, name in enumerate(header) if others and name and at not in places.values()}
        cells, unwanted = (
            {name: [row[at] if at < len(row) else "" for row in kept.values()] for name, at in each.items()}
            for each in (places, rest)
        )
        columns = {name: [_tidy(cell) for cell in cells[name]] for name in cells}
        return Sheet(path, columns, cells, unwanted, list(kept), faults, reading == ",")

    of = read

    def text(self, name: str) -> list[str]:
        return self.columns[name]

    def where(self, index: int) -> str:
        return f"{self.path}, line {self.lines[index]}"

    def cite(self, name: str, index: int) -> str:
        return f"{self.where(index)}: '{self.columns[name][index][:80]}' in column '{name}'"

    def check_filled(self, name: str, rows: NDArray[np.bool_]) -> None:
        """Refuse an empty cell in these rows. It may mean "as above", and to drop the row would lose data."""
        for index in np.flatnonzero(rows).tolist():
            if self.columns[name][index].casefold() in NO_CATEGORY:
                raise UserError(f"{self.where(index)}: column '{name}' is empty or NA. Fill it in on every row.")

    def numbers(self, names: Names, decimal: DecimalMark | None = None) -> dict[str, NDArray[np.float64]]:
        """These columns as numbers, with NaN where a cell is missing. One decimal mark serves them all."""
        marks, doubt = [decimal] if decimal else [".", ","], ""
        for name, index, text in ((each, *cell) for each in names for cell in enumerate(self.columns[each])):
            if text.casefold() in NO_NUMBER:
                continue
            values = {mark: value for mark in marks if (value := number(text, mark)) is not None}
            if not (marks := list(values)):
                other = number(text, ".") or number(text, ",")
                problem = "has another decimal mark than the rest" if other else "is not a number"
                raise UserError(f"{self.cite(name, index)} {problem}. Correct or empty it.")
            if not doubt and len(set(values.values())) > 1 and ("," in text or not self.comma_separated):
                doubt = f"{self.cite(name, index)} may hold a decimal mark or a thousands mark."
        if doubt and len(marks) > 1:
            raise UserError(f"{doubt} Say which is the decimal mark: --decimal . or --decimal ,")
        return {name: np.array([number(text, marks[0]) for text in self.columns[name]], float) for name in names}


def _ragged(row: list[str], width: int, separator: str) -> bool:
    """Between spaces an empty cell leaves no trace, so there a short row could lack any of its cells."""
    return any(row[width:]) or (separator == " " and any(row) and len(row) < width)


def _header(path: Path, readings: dict[str, Rows], names: Names, wanted: Names) -> tuple[str, list[str], Rows]:
    """The first reading that shows the names. Spaces must show two, since one may be a word of a longer heading."""
    found, widest = {}, list[str]()
    for reading, rows in readings.items():
        for _, row in islice(rows, HEADER_WITHIN):
            places = _places(path, row or [], wanted)
            if row and places.keys() >= set(names) and (reading != " " or len(places) > 1):
                found[reading] = reading, row, rows
                break
            widest = max(widest, [cell for cell in row or [] if cell and reading != " "], key=len)
    if not found:
        seen = ", ".join(widest)[:300] or "nothing"
        raise UserError(f"{path} has no header with the columns {', '.join(names)}. Found: {seen}. Check the names.")
    first, *rest = found
    if rest and first not in SEPARATORS:
        logger.warning(f"{path}: only sheet {first} is read, and not {', '.join(rest)}. Choose with --sheet.")
    return found[first]


def _loose(heading: str) -> str:
    return re.sub(r"^#|[\s_.]|\b-\b", "", normalize("NFKC", _tidy(heading)).casefold())


def _places(path: Path, header: list[str], names: Names) -> dict[str, int]:
    """Where each name stands. Case, spaces and underscores matter only where they tell two headings apart."""
    if len(header) > MOST_COLUMNS:
        raise UserError(f"{path} is over the limit of {MOST_COLUMNS:,} columns. Keep only the columns needed.")
    places: dict[str, int] = {}
    for spell, name in ((spell, name) for spell in (_tidy, _loose) for name in names if name not in places):
        matches = [at for at, cell in enumerate(header) if spell(cell) == spell(name) and at not in places.values()]
        if len(matches) > 1:
            raise UserError(f"{path} has {len(matches)} columns named '{name}'. Rename all but one.")
        if matches:
            places[name] = matches[0]
    return {name: places[name] for name in names if name in places}


def _file(path: Path, sheet: str | None) -> dict[str, Rows]:
    """The rows on each visible sheet of a workbook, or those of a text under each separator."""
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over the limit of {MOST_BYTES >> 20} MB. Keep only the columns and rows needed.")
    content = path.read_bytes()
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        try:
            book = load_workbook(io.BytesIO(content))
            visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            grids = {name: book.get_sheet_by_name(name).to_python(False) for name in ([sheet] if sheet else visible)}
        except CalamineError as error:
            raise UserError(f"{path} cannot be read as a workbook: {error}. Save it again as CSV or .xlsx.") from None
        return {repr(name): enumerate(([*map(_text, row)] for row in grid), 1) for name, grid in grids.items()}
    # A table holds too little prose to judge by, so the sample is one byte, and the first encoding that fits is taken.
    match = from_bytes(content, steps=1, chunk_size=1, cp_isolation=ENCODINGS, preemptive_behaviour=False)[0]
    if not match.encoding.startswith("utf"):
        logger.warning(f"{path} is not Unicode, so it is read as Western European. If it is not, save it as UTF-8.")
    lines = io.StringIO(re.sub("[\0\ufeff]", "", str(match)).rstrip(), newline=None).readlines()
    return {separator: _split(lines, separator) for separator in SEPARATORS}


def _split(lines: list[str], separator: str) -> Rows:
    start = 0
    while start < len(lines):
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            row, length = next(reader), reader.line_num
        except csv.Error:  # Read loosely, an open quote would swallow the lines below, so this line stands alone.
            row, length = (
                next(csv.reader([lines[start].rstrip() + "\n"], delimiter=separator, skipinitialspace=True)),
                1,
            )
        yield start + 1, None if length == 1 and row and "\n" in row[-1] else [cell.strip() for cell in row]
        start += length


def _frame(frame: Any, wanted: Names | None) -> Rows:
    if isinstance(frame, pd.DataFrame) and any(name and name not in frame for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    pairs = [(_text(label), cells) for label, cells in (frame if hasattr(frame, "items") else frame.to_dict()).items()]
    columns = {
        at: [_text(cell) for cell in getattr(cells, "array", cells)]
        for at, (label, cells) in enumerate(pairs)
        if wanted is None or _loose(label) in map(_loose, wanted)
    }
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise UserError(f"Expected columns of one length, but found lengths {sorted(lengths)}.")
    header = [pairs[at][0] for at in columns] + [label for at, (label, _) in enumerate(pairs) if at not in columns]
    return enumerate([header, *map(list, zip(*columns.values(), strict=True))])

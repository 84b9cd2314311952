"""Text files: from bytes to lines, and from lines to rows of cells."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock

from charset_normalizer import from_bytes

from mcl.errors import UserError
from mcl_tasks.inputs.tables.numbers import is_number
from mcl_tasks.inputs.tables.rows import Grid, Row

NO_SEPARATOR = "\x1f"
"""No table has this character, so it leaves each line whole, and a lone column's cells may hold commas."""
SEPARATORS = (NO_SEPARATOR, ",", ";", "\t", "|", " ")

_NARROW_ENCODINGS = ["utf_8", "cp1252", "latin_1"]
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_FENCE = "```"
_WELL_QUOTED = re.compile(r'"([^"]|"")*"')
_LONGEST_CELL = 2**31 - 1  # The most that the csv module takes on every platform.
_limit_lock = RLock()

logger = logging.getLogger(__name__)


@contextmanager
def long_cells() -> Iterator[None]:
    """Lift the csv module's limit on a cell's length while rows are drawn. The whole process shares that limit."""
    with _limit_lock:
        before = csv.field_size_limit(_LONGEST_CELL)
        try:
            yield
        finally:
            csv.field_size_limit(before)


def text_grids(path: Path, content: bytes) -> list[Grid]:
    """The text under each separator. Rows are cut only as they are drawn, so the unused grids cost little."""
    text = _decoded(path, content)
    text = text.replace("\ufeff", "")  # Files that were joined keep their byte-order marks.
    text = text.removesuffix("\x1a").rstrip()  # DOS marks the end of a file.
    if text.startswith(_FENCE):  # A table that was copied out of Markdown. The opening fence passes for a title.
        text = text.removesuffix(_FENCE).rstrip()
    lines = io.StringIO(text + "\n", newline=None).readlines()
    return [Grid("text", _rows(lines, separator), separator=separator) for separator in SEPARATORS]


def _decoded(path: Path, content: bytes) -> str:
    # Only UTF-16 and UTF-32 put zero bytes into a text, and a sample shows their byte order. Of other files nothing is
    # sampled, since a table holds too little prose to judge by: the first encoding that fits is taken.
    wide = b"\0" in content.rstrip(b"\0")
    matches = from_bytes(
        content,
        cp_isolation=[*_WIDE_ENCODINGS, "utf_8"] if wide else _NARROW_ENCODINGS,
        steps=1,
        chunk_size=2048 if wide else 0,
        threshold=float("inf"),
        preemptive_behaviour=False,
    )
    match = matches.best()
    if match is None:
        raise UserError(f"{path} is no text, workbook or Parquet file. Save the table as CSV in UTF-8.")
    text = str(match).rstrip("\0")  # Instruments pad their files with zeros.
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{path}, line {line} has zero bytes, so the file is damaged or its encoding cannot be told. "
            "Remove them, or save it as CSV in UTF-8."
        )
    if not match.encoding.startswith("utf"):
        logger.warning(f"{path} is not Unicode, so it is read as Western European. For other scripts, save as UTF-8.")
    return text


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    start = 0
    while start < len(lines):
        row, length = _row_at(lines, start, separator)
        yield row
        start += length


def _row_at(lines: list[str], start: int, separator: str) -> tuple[Row, int]:
    """The row that starts here, and how many lines it takes. A faulty row takes one, so it swallows no others."""
    onward = (lines[at] for at in range(start, len(lines)))
    reader = csv.reader(onward, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return _loosely_quoted(start + 1, lines[start], separator), 1
    length = reader.line_num
    if length > 1 and _are_rows_themselves(lines[start : start + length], cells, separator):
        fault = (
            f"a quote that closes only on line {start + length}, and so would join several rows into one cell. "
            "Remove the quote or, if that is one cell, its line breaks."
        )
        return Row(start + 1, [], fault), 1
    return Row(start + 1, [cell.strip() for cell in cells]), length


def _loosely_quoted(number: int, line: str, separator: str) -> Row:
    """A line whose quotes break the rules of CSV, as those of a file that was written without quoting do."""
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    if any("\n" in cell for cell in cells):
        return Row(number, [], "a quote that stays open. Close it or remove it.")
    typed = [cell.strip() for cell in line.split(separator)]
    if len(typed) == len(cells):
        # The quotes in `"Never" is what I said` are part of the text.
        cells = [cell if _WELL_QUOTED.fullmatch(raw) else raw for cell, raw in zip(cells, typed, strict=True)]
    return Row(number, [cell.strip() for cell in cells])


def _are_rows_themselves(lines: list[str], cells: list[str], separator: str) -> bool:
    """Whether lines that quotes join into these cells look like whole rows, and not like the lines of one text."""
    if len(cells) == 1:
        return False
    between_cells = re.escape(separator) + "(?! )"  # In prose, a space follows a comma.
    unquoted = [re.split(between_cells, line.strip()) for line in lines if line.strip()]
    rows = [row for row in unquoted if len(row) == len(cells)]
    if separator != "\t":  # Texts seldom hold tabs, but they do hold commas, so the other columns must agree too.
        others = [at for at, cell in enumerate(cells) if "\n" not in cell]
        rows = [row for row in rows if all(_look(row[at]) == _look(cells[at]) for at in others)]
    return 2 * len(rows) > len(unquoted)


def _look(cell: str) -> str:
    if is_number(cell):
        return "number"
    return "phrase" if " " in cell.strip() else "word"

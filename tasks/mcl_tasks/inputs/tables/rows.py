"""What every kind of table becomes first: numbered rows of texts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from mcl_tasks.inputs.tables.numbers import Exact

MOST_ROWS = 1_000_000


class Row(NamedTuple):
    """The cells that start on a line, or the fault that keeps them from being read."""

    line: int
    cells: list[str]
    fault: str = ""

    @property
    def blank(self) -> bool:
        return not (self.fault or any(self.cells))


@dataclass(frozen=True)
class Grid:
    """One way to see a table as rows: a text cut at one separator, one sheet of a workbook, or a frame."""

    kind: Literal["text", "workbook", "frame"]
    rows: Iterator[Row]
    separator: str = ""
    sheet: str = ""


def as_text(cell: Any) -> str:
    """A cell of a workbook or a frame, as a text file would have it. A missing value is empty."""
    if isinstance(cell, str):
        return str(cell).strip()
    if isinstance(cell, float | np.floating) and np.isfinite(cell):
        # Workbooks, and frames with gaps, keep whole numbers as floats.
        return Exact(int(cell) if float(cell).is_integer() else cell)
    if pd.isna(cell) is True:  # For a list in a cell, pandas answers with an array.
        return ""
    return Exact(f"{cell}")


def tidy(text: str) -> str:
    """Without the differences that nobody sees: kinds of spaces, ways to compose an accent, and two minus signs."""
    if text.isascii() and text.isprintable() and " " not in text:  # Most cells have nothing to tidy.
        return text
    plain = normalize("NFC", text).replace("\u2212", "-").replace("\u200b", "")
    plain = " ".join(plain.split())
    return Exact(plain) if isinstance(text, Exact) else plain

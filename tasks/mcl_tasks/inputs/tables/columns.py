"""How a table's cells become a network's numbers, whatever their units."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mcl import UserError
from mcl_tasks.inputs.tables.reading import NO_CATEGORY, NO_NUMBER, DecimalMark, Sheet, is_number

MOST_CATEGORIES = 100


@dataclass(frozen=True)
class Column:
    """A number, standardised by the training series, or one of a list of categories."""

    name: str
    mean: float = 0.0
    spread: float = 1.0
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        return len(self.categories) if self.categories else 1


def _key(category: str) -> str:
    return normalize("NFKC", category).casefold()


def is_categorical(sheet: Sheet, name: str, declared: Collection[str]) -> bool:
    """Words are categories. Dates, and numbers with units, would be misread as such, so they are refused."""
    cells = [
        (line, text) for line, text in zip(sheet.lines, sheet.text(name), strict=True) if _key(text) not in NO_NUMBER
    ]
    if name in declared:
        return True
    if cells and 2 * sum(is_number(text) for _, text in cells) >= len(cells):
        return False
    numeric = [(line, text) for line, text in cells if re.match(r"\W*\d|\w+\.? \d+,? \d{4}", text)]
    if 2 * len(numeric) > len(cells):
        raise UserError(
            f"{sheet.path}, line {numeric[0][0]}: '{numeric[0][1]}' in column '{name}' is not a plain number. "
            f"Remove units, and turn dates into days; or, if these are categories, add --categorical {name}."
        )
    return True


def fit_columns(
    sheet: Sheet,
    names: list[str],
    categorical: Collection[str],
    training: NDArray[np.bool_],
    decimal: DecimalMark | None,
) -> list[Column]:
    """Scales come from the `training` rows alone."""
    numbers = sheet.numbers([name for name in names if name not in categorical], decimal)
    columns = []
    for name in names:
        if name in categorical:
            spellings = {_key(text): text for text in reversed(sheet.text(name)) if _key(text) not in NO_CATEGORY}
            if len(spellings) > MOST_CATEGORIES:
                raise UserError(
                    f"Column '{name}' has {len(spellings)} categories, over the limit of {MOST_CATEGORIES}. "
                    "Merge some, or leave the column out."
                )
            columns.append(Column(name, categories=[spellings[key] for key in sorted(spellings)]))
        else:
            values = numbers[name][training]
            columns.append(Column(name, float(values.mean()), float(values.std()) if np.ptp(values) else 1.0))
    return columns


def complete(sheet: Sheet, names: list[str], categorical: Collection[str]) -> NDArray[np.bool_]:
    """Which rows have a value in each of these columns."""
    gaps = {name: NO_CATEGORY if name in categorical else NO_NUMBER for name in names}
    return np.asarray(np.all([[_key(text) not in gaps[name] for text in sheet.text(name)] for name in names], 0))


def encode(sheet: Sheet, columns: list[Column], decimal: DecimalMark | None) -> Tensor:
    """[rows, total width], with NaN where a cell is missing."""
    numbers = sheet.numbers([column.name for column in columns if not column.categories], decimal)
    parts = []
    for column in columns:
        if not column.categories:
            parts.append(((numbers[column.name] - column.mean) / column.spread)[:, None])
            continue
        places = dict.fromkeys(NO_CATEGORY, -1) | {_key(name): place for place, name in enumerate(column.categories)}
        for line, text in zip(sheet.lines, sheet.text(column.name), strict=True):
            if _key(text) not in places:
                raise UserError(
                    f"{sheet.path}, line {line}: '{text}' in column '{column.name}' was not in the training table. "
                    f"Use one of: {', '.join(column.categories)}."
                )
        codes = np.vstack([np.eye(column.width), np.full(column.width, np.nan)])
        parts.append(codes[[places[_key(text)] for text in sheet.text(column.name)]])
    return torch.tensor(np.hstack(parts), dtype=torch.float32)

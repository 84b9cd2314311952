"""How a table's cells become a network's numbers, whatever their units."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from math import pi, tau
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from mcl.errors import UserError, listed
from mcl_tasks.inputs.tables.column_kinds import holds_dates, is_categorical
from mcl_tasks.inputs.tables.dates import DateOrder, check_months, days
from mcl_tasks.inputs.tables.formulas import UNCOMPUTED, check_computed
from mcl_tasks.inputs.tables.numbers import UNIT, DecimalMark
from mcl_tasks.inputs.tables.reading import NO_CATEGORY, NO_NUMBER, Sheet
from mcl_tasks.inputs.tables.spellings import answers, folded, labels

__all__ = [
    "MOST_CATEGORIES",
    "SEASONS",
    "Column",
    "categories_of",
    "complete",
    "encode",
    "filled_cells",
    "fit_columns",
    "is_categorical",
    "labels",
    "quantities",
]

MOST_CATEGORIES = 100
SEASONS = {365.2425: "yearly", 7.0: "weekly", 1.0: "daily"}
"""By their periods in days."""
FAR_DATE = 6
"""A date that lies this many spreads from the training dates' mean gives cause to doubt how it was read."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Column:
    """A number or a date, standardised by the training series, or one of a list of categories."""

    name: str
    mean: float = 0.0
    spread: float = 1.0
    categories: list[str] | None = None
    date: bool = field(default=False, repr=False)
    """If so, the mean and the spread are in days since 1970."""
    seasons: list[float] = field(default_factory=list, repr=False)
    """The periods, in days, whose sine and cosine follow a date."""
    yes_no: bool = field(default=False, repr=False)
    """If so, yes is 1 and no is 0."""

    @property
    def width(self) -> int:
        return len(self.categories) if self.categories else 1 + 2 * len(self.seasons)

    @property
    def is_number(self) -> bool:
        return not (self.categories or self.date or self.yes_no)

    @property
    def note(self) -> str | None:
        """How it was read, unless as plain numbers."""
        if self.categories:
            return f"Read {self.name} as categories: {', '.join(self.categories)}."
        if self.yes_no:
            return f"Read {self.name} as yes or no, so a prediction is the probability of yes."
        seasons = " and ".join(SEASONS[period] for period in self.seasons)
        with_seasons = f", with a {seasons} season" if seasons else ""
        return f"Read {self.name} as dates or times{with_seasons}." if self.date else None

    def encoded(self, values: Tensor) -> Tensor:
        """Numbers in their own units, or days: [rows] -> [rows, width]."""
        waves = [2**0.5 * (values * (tau / period) + phase).sin() for period in self.seasons for phase in (0, pi / 2)]
        return torch.stack([(values - self.mean) / self.spread, *waves], -1)

    def restore(self, standardised: ArrayLike) -> NDArray[Any]:
        """Back to the user's units, or to datetime64."""
        values = np.asarray(standardised, float) * self.spread + self.mean
        return np.asarray((values * 86400).round().astype("datetime64[s]") if self.date else values)


def filled_cells(sheet: Sheet, name: str, categorical: bool) -> NDArray[np.bool_]:
    missing = NO_CATEGORY if categorical else NO_NUMBER
    empty = {text for text in set(sheet.columns[name]) if folded(text) in missing}
    return np.array([text not in empty for text in sheet.columns[name]])


def complete(sheet: Sheet, names: list[str], categorical: Collection[str]) -> NDArray[np.bool_]:
    """Which rows have a value in each of these columns."""
    filled = {name: filled_cells(sheet, name, name in categorical) for name in names}
    emptiest = min(names, key=lambda name: filled[name].sum())
    if not filled[emptiest].any():
        remedy = f"If it holds formulas, {UNCOMPUTED}" if sheet.workbook else "Fill it in."
        raise UserError(f"{sheet.path}: column '{emptiest}' has no values. {remedy}")
    if sheet.workbook and filled[emptiest].mean() <= 0.5:
        logger.warning(f"{sheet.path}: column '{emptiest}' is mostly empty. If it holds formulas, {UNCOMPUTED}")
    return np.asarray(np.all(list(filled.values()), axis=0))


def fit_columns(
    sheet: Sheet,
    names: list[str],
    categorical: Collection[str],
    training: NDArray[np.bool_],
    decimal: DecimalMark | None,
    dates: DateOrder | None = None,
    yes_no: Collection[str] = (),
) -> list[Column]:
    """How to encode each of these columns. Scales come from the `training` rows alone."""
    _check_options(decimal, dates)
    unscaled = [
        Column(name, yes_no=True) if name in yes_no else Column(name, date=holds_dates(sheet, name, dates))
        for name in names
        if name not in categorical
    ]
    values = _values(sheet, unscaled, decimal, dates)
    scaled = {}
    for column in unscaled:
        if column.date:
            check_months(sheet, column.name)
        seen = values[column.name][training]
        spread = float(seen.std()) if np.ptp(seen) else 1.0
        scaled[column.name] = replace(column, mean=float(seen.mean()), spread=spread)
    return [_fit_categories(sheet, name) if name in categorical else scaled[name] for name in names]


def encode(sheet: Sheet, columns: list[Column], decimal: DecimalMark | None, dates: DateOrder | None = None) -> Tensor:
    """[rows, total width], with NaN where a cell is missing, or is a category that training never saw."""
    _check_options(decimal, dates)
    values = _values(sheet, columns, decimal, dates)
    if sheet.workbook:
        check_computed(sheet.path, with_zeros=[name for name in values if (values[name] == 0).any()])
    parts = []
    for column in columns:
        if column.categories:
            parts.append(_one_hot(sheet, column.name, column.categories))
            continue
        parts.append(column.encoded(torch.from_numpy(values[column.name])).numpy())
        # A few rows cannot bear out that Jan-25 is a month, but lying near the training dates does.
        if column.date and (np.abs(parts[-1][:, 0]) > FAR_DATE).any():
            check_months(sheet, column.name)
    return torch.tensor(np.hstack(parts), dtype=torch.float32)


def quantities(sheet: Sheet, names: list[str], decimal: DecimalMark | None) -> dict[str, NDArray[np.float64]]:
    """Columns of numbers, each in one unit, with NaN where a cell is missing."""
    numbers = sheet.numbers(names, decimal)
    for name in numbers:
        _check_one_unit(sheet, name)
    return numbers


def categories_of(sheet: Sheet, name: str) -> tuple[list[str], NDArray[Any]]:
    """A full column's categories, and each row's place among them."""
    categories = _fit_categories(sheet, name).categories or []
    return categories, _one_hot(sheet, name, categories).argmax(1)


def _check_options(decimal: DecimalMark | None, dates: DateOrder | None) -> None:
    if decimal not in (None, *get_args(DecimalMark)) or dates not in (None, *get_args(DateOrder)):
        raise UserError(
            f"decimal may be '.' or ',', and dates dmy, mdy or ymd, but they are {decimal!r} and {dates!r}."
        )


def _values(
    sheet: Sheet, columns: list[Column], decimal: DecimalMark | None, dates: DateOrder | None
) -> dict[str, NDArray[np.float64]]:
    """The columns of numbers in their own units, and those of dates in days."""
    numbers = quantities(sheet, [each.name for each in columns if each.is_number], decimal)
    numbers |= {each.name: answers(sheet, each.name) for each in columns if each.yes_no}
    return numbers | {each.name: days(sheet, each.name, dates) for each in columns if each.date}


def _check_one_unit(sheet: Sheet, name: str) -> None:
    """Beside 5%, a bare 6 may mean 6% or 600%, and dollars are not euros."""
    if not UNIT.search(" ".join(sheet.columns[name])):
        return
    first, *others = sheet.distinct(name)
    for text in others:
        if _unit(text) != _unit(first):
            raise UserError(f"{sheet.cite_first(name, text)} has another unit than '{first}'. Write them all alike.")


def _unit(text: str) -> str:
    return "".join(UNIT.findall(text)).strip()


def _fit_categories(sheet: Sheet, name: str) -> Column:
    """Each category takes its commonest spelling."""
    spellings: dict[str, str] = {}
    for text, _ in Counter(labels(sheet, name)).most_common():
        if folded(text) not in NO_CATEGORY:
            spellings.setdefault(folded(text), text)
    if len(spellings) > MOST_CATEGORIES:
        raise UserError(
            f"Column '{name}' has {len(spellings)} categories, over the limit of {MOST_CATEGORIES}. "
            "Merge some, or leave the column out."
        )
    return Column(name, categories=[spellings[key] for key in sorted(spellings)])


def _one_hot(sheet: Sheet, name: str, categories: list[str]) -> NDArray[np.float64]:
    """[rows, categories], with NaN throughout where a cell is missing."""
    count = len(categories)
    vectors = np.vstack([np.eye(count), np.full(count, np.nan)])
    place_of = dict.fromkeys(NO_CATEGORY, count)
    place_of |= {folded(category): place for place, category in enumerate(categories)}
    texts = labels(sheet, name, categories)
    place_of_text = {text: place_of.get(folded(text)) for text in set(texts)}
    places = [place_of_text[text] for text in texts]
    if None in places:
        more = f", nor were {places.count(None) - 1:,} more" if places.count(None) > 1 else ""
        logger.warning(
            f"{sheet.cite(name, places.index(None))} was not in the training table{more}. "
            f"It counts as not knowing which of these it is: {listed(categories)}."
        )
    return vectors.take(np.array([count if place is None else place for place in places], int), axis=0)

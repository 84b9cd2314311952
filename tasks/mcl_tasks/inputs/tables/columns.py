"""How a table's cells become a network's numbers, whatever their units."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, get_args
from unicodedata import normalize

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from mcl.errors import UserError, listed
from mcl_tasks.inputs.tables.dates import DateOrder, days, distinct, names_a_month, share_of_dates
from mcl_tasks.inputs.tables.formulas import UNCOMPUTED, check_computed
from mcl_tasks.inputs.tables.numbers import UNIT, DecimalMark, Exact, number
from mcl_tasks.inputs.tables.reading import NO_CATEGORY, NO_NUMBER, Sheet

MOST_CATEGORIES = 100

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

    @property
    def width(self) -> int:
        return len(self.categories) if self.categories else 1

    @property
    def note(self) -> str | None:
        """How it was read, unless as plain numbers."""
        if self.categories:
            return f"Read {self.name} as categories: {', '.join(self.categories)}."
        return f"Read {self.name} as dates or times." if self.date else None

    def restore(self, standardised: ArrayLike) -> NDArray[Any]:
        """Back to the user's units, or to datetime64."""
        values = np.asarray(standardised, float) * self.spread + self.mean
        return np.asarray((values * 86400).round().astype("datetime64[s]") if self.date else values)


def _key(category: str) -> str:
    return normalize("NFKC", category).casefold()


def _is_number(text: str) -> bool:
    return number(text, ".") is not None or number(text, ",") is not None


def _cite(sheet: Sheet, name: str, text: str) -> str:
    return sheet.cite(name, sheet.columns[name].index(text))


def _short(name: str) -> str:
    """Programs write 7 as 7.0 or as 7.00E+00, and a day as its midnight."""
    plain = normalize("NFKC", name)
    if re.fullmatch(r"-?\d+([.,](00?|0{4,}))?", plain):
        return re.split("[.,]", plain)[0]
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0?\d", plain) and float(plain).is_integer():
        return str(int(float(plain)))
    return re.sub(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00:00$", "", name)


def labels(sheet: Sheet, name: str, known: Collection[str] = ()) -> list[str]:
    """A column of names, each in one spelling: that in `known`, or else the shortest. A stray full stop is dropped."""
    texts = set(sheet.columns[name])
    spellings = {_short(text): text for text in known} | {text: text for text in known}
    padded = {text.rstrip("0"): text for text in known if re.fullmatch(r"-?\d+\.\d+0", text)}
    spellings |= {text: padded[text] for text in texts - spellings.keys() if isinstance(text, Exact) and text in padded}
    present = texts | spellings.keys()
    for text in texts - spellings.keys():
        short = _short(text[:-1] if text[1:].endswith(".") and text[:-1] in present else text)
        spellings[text] = spellings.get(short, short)
    return [spellings[text] for text in sheet.columns[name]]


def _looks_measured(counts: Counter[str], words: list[str]) -> bool:
    """Whether a column with these words holds quantities or dates all the same, and not names."""
    numbers = counts.keys() - words
    marks_among_numbers = len(numbers) >= len(words) or any(re.search(r"\d[.,]\d", text) for text in numbers)
    quantity = re.compile(r"\W*\d|[\w.]+ \d+,? \d{4}|([A-Z]{1,3}\$|USD|EUR|GBP|CHF) ?\d")
    led_by_digits = sum(count for text, count in counts.items() if quantity.match(text))
    partial_dates = any(map(names_a_month, words)) and all(re.search(r"\d", text) for text in words)
    return marks_among_numbers or partial_dates or 2 * led_by_digits > counts.total()


def is_categorical(sheet: Sheet, name: str, declared: Collection[str]) -> bool:
    """Words are categories. Numbers with units, or among marks such as <LOD, would be misread so, and are refused."""
    if name in declared:
        return True
    counts = Counter(text for text in sheet.columns[name] if _key(text) not in NO_NUMBER)
    words = [text for text in counts if not _is_number(text)]
    if not words:
        return not counts and any(_key(text) not in NO_CATEGORY for text in sheet.columns[name])
    if share_of_dates(sheet, name, None) >= 0.5:
        return False
    odd = _cite(sheet, name, words[0])
    if _looks_measured(counts, words):
        raise UserError(
            f"{odd} is not a number or a whole date. Correct it, remove units or empty it; "
            f"or, if these are categories, add --categorical {name}."
        )
    if len(words) < len(counts):
        logger.warning(f"{odd} is not a number, so the numbers in that column count as categories too.")
    return True


def _holds_dates(sheet: Sheet, name: str, order: DateOrder | None) -> bool:
    """Digits alone, such as 20240128, could be either, so they are dates only once an order is given."""
    texts = distinct(sheet, name)
    if not all(map(_is_number, texts)):
        return share_of_dates(sheet, name, None) >= 0.5
    compact = all(re.fullmatch(r"(19|20)\d\d(\d{2,10}|\.\d\d)|(\d{3,4}|\d\d\.)(19|20)\d\d", text) for text in texts)
    if not (compact and share_of_dates(sheet, name, order) == 1):
        return False
    if not order:
        logger.warning(
            f"{_cite(sheet, name, texts[0])} looks like a date, but is read as a number. "
            "If it is a date, give the order of its parts: --dates ymd, dmy or mdy."
        )
    return bool(order)


def _check_one_unit(sheet: Sheet, name: str) -> None:
    """Beside 5%, a bare 6 may mean 6% or 600%, and dollars are not euros."""
    if UNIT.search(" ".join(sheet.columns[name])):
        firsts: dict[str, str] = {}
        for text in distinct(sheet, name):
            firsts.setdefault("".join(UNIT.findall(text)).strip(), text)
        first, *odd = firsts.values()
        if odd:
            raise UserError(f"{_cite(sheet, name, odd[0])} has another unit than '{first}'. Write them all alike.")


def _values(
    sheet: Sheet, columns: list[Column], decimal: DecimalMark | None, dates: DateOrder | None
) -> dict[str, NDArray[np.float64]]:
    if decimal not in (None, *get_args(DecimalMark)) or dates not in (None, *get_args(DateOrder)):
        raise UserError(
            f"decimal may be '.' or ',', and dates dmy, mdy or ymd, but they are {decimal!r} and {dates!r}."
        )
    numbers = sheet.numbers([each.name for each in columns if not (each.categories or each.date)], decimal)
    for name in numbers:
        _check_one_unit(sheet, name)
    return numbers | {each.name: days(sheet, each.name, dates) for each in columns if each.date}


def fit_columns(
    sheet: Sheet,
    names: list[str],
    categorical: Collection[str],
    training: NDArray[np.bool_],
    decimal: DecimalMark | None,
    dates: DateOrder | None = None,
) -> list[Column]:
    """Scales come from the `training` rows alone."""
    scaled = [Column(name, date=_holds_dates(sheet, name, dates)) for name in names if name not in categorical]
    values, columns = _values(sheet, scaled, decimal, dates), {}
    for column in scaled:
        seen = values[column.name][training]
        spread = float(seen.std()) if np.ptp(seen) else 1.0
        columns[column.name] = Column(column.name, float(seen.mean()), spread, date=column.date)
    return [columns.get(name) or _fit_categories(sheet, name) for name in names]


def _fit_categories(sheet: Sheet, name: str) -> Column:
    """Each category takes its commonest spelling."""
    texts = [text for text, _ in Counter(labels(sheet, name)).most_common()]
    spellings = {_key(text): text for text in reversed(texts) if _key(text) not in NO_CATEGORY}
    if len(spellings) > MOST_CATEGORIES:
        raise UserError(
            f"Column '{name}' has {len(spellings)} categories, over the limit of {MOST_CATEGORIES}. "
            "Merge some, or leave the column out."
        )
    return Column(name, categories=[spellings[key] for key in sorted(spellings)])


def complete(sheet: Sheet, names: list[str], categorical: Collection[str]) -> NDArray[np.bool_]:
    """Which rows have a value in each of these columns."""
    gaps = {name: NO_CATEGORY if name in categorical else NO_NUMBER for name in names}
    filled = np.array([[_key(text) not in gaps[name] for text in sheet.columns[name]] for name in names])
    emptiest = filled.mean(1).argmin()
    if not filled[emptiest].any():
        remedy = f"If it holds formulas, {UNCOMPUTED}" if sheet.workbook else "Fill it in."
        raise UserError(f"{sheet.path}: column '{names[emptiest]}' has no values. {remedy}")
    if sheet.workbook and filled[emptiest].mean() <= 0.5:
        logger.warning(f"{sheet.path}: column '{names[emptiest]}' is mostly empty. If it holds formulas, {UNCOMPUTED}")
    return np.asarray(filled.all(0))


def encode(sheet: Sheet, columns: list[Column], decimal: DecimalMark | None, dates: DateOrder | None = None) -> Tensor:
    """[rows, total width], with NaN where a cell is missing."""
    values = _values(sheet, columns, decimal, dates)
    if sheet.workbook:
        check_computed(sheet.path, [name for name, column in values.items() if (column == 0).any()])
    parts = [
        _one_hot(sheet, column.name, column.categories)
        if column.categories
        else ((values[column.name] - column.mean) / column.spread)[:, None]
        for column in columns
    ]
    return torch.tensor(np.hstack(parts), dtype=torch.float32)


def _one_hot(sheet: Sheet, name: str, categories: list[str]) -> NDArray[np.float64]:
    places = dict.fromkeys(NO_CATEGORY, -1) | {_key(category): place for place, category in enumerate(categories)}
    codes = [places.get(_key(text)) for text in labels(sheet, name, categories)]
    if None in codes:
        raise UserError(
            f"{sheet.cite(name, codes.index(None))} was not in the training table. Use one of: {listed(categories)}."
        )
    return np.vstack([np.eye(len(categories)), np.full(len(categories), np.nan)]).take(np.array(codes, int), axis=0)

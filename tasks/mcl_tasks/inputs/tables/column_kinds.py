"""Whether a column holds numbers, dates or categories."""

import logging
import re
from collections import Counter
from collections.abc import Collection

from mcl.errors import UserError
from mcl_tasks.inputs.tables.date_formats import names_a_month
from mcl_tasks.inputs.tables.dates import DateOrder, check_zone, share_of_dates
from mcl_tasks.inputs.tables.numbers import is_number
from mcl_tasks.inputs.tables.reading import NO_CATEGORY, NO_NUMBER, Sheet
from mcl_tasks.inputs.tables.spellings import folded

_QUANTITY = re.compile(
    r"""
    \W*\d                                      # 5 mg, <5
  | [\w.]+[ ]\d+,?[ ]\d{4}                     # Okt 28, 2024
  | [\w.,]+[ ]\d+[-/.]\d+[-/.]\d{4}            # Do, 28.09.2023
  | ([A-Z]{1,3}\$|USD|EUR|GBP|CHF)[ ]?\d       # R$ 5, EUR 5
    """,
    re.VERBOSE,
)
_NUMBERED_NAME = re.compile(
    r"""
    \d\d?(,\d\d?)*-[^\W\d] (?!.*-\d\d+\b)      # 3-Cl and 1,4-dioxane, but not the date 28-Okt-24
  | \d+(st|nd|rd|th)\b (?!.*\d)                # 2nd class
    """,
    re.VERBOSE,
)
_FRACTION = re.compile(r"\d[.,]\d")
_DIGIT = re.compile(r"\d")
_DATE_IN_DIGITS = re.compile(
    r"""
    (19|20)\d\d (\d{2,10}|\.\d\d)              # 20240128, 2024.01
  | (\d{3,4}|\d\d\.) (19|20)\d\d               # 28012024, 01.2024
    """,
    re.VERBOSE,
)

logger = logging.getLogger(__name__)


def is_categorical(sheet: Sheet, name: str, declared: Collection[str]) -> bool:
    """Words are categories. Numbers with units, or among marks such as <LOD, would be misread so, and are refused."""
    if name in declared:
        return True
    counts = Counter(text for text in sheet.columns[name] if folded(text) not in NO_NUMBER)
    if not counts:  # With no number beside them, `-` and `none` are categories.
        return any(folded(text) not in NO_CATEGORY for text in sheet.columns[name])
    words = [text for text in counts if not is_number(text)]
    if not words or _mostly_dates(sheet, name):
        return False
    first_word = sheet.cite_first(name, words[0])
    if _looks_measured(counts, words):
        check_zone(sheet, name, words[0])
        raise UserError(
            f"{first_word} is not a number or a whole date. Correct it, remove units or empty it; "
            f"or, if these are categories, add --categorical {name}."
        )
    if len(words) < len(counts):
        logger.warning(f"{first_word} is not a number, so the numbers in that column count as categories too.")
    return True


def holds_dates(sheet: Sheet, name: str, order: DateOrder | None) -> bool:
    """Digits alone, such as 20240128, could be a number too, so they are dates only once an order is given."""
    texts = sheet.distinct(name)
    if not all(map(is_number, texts)):
        return _mostly_dates(sheet, name)
    if not all(map(_DATE_IN_DIGITS.fullmatch, texts)) or share_of_dates(sheet, name, order) < 1:
        return False
    if not order:
        logger.warning(
            f"{sheet.cite_first(name, texts[0])} looks like a date, but is read as a number. "
            "If it is a date, give the order of its parts: --dates ymd, dmy or mdy."
        )
    return order is not None


def _mostly_dates(sheet: Sheet, name: str) -> bool:
    return share_of_dates(sheet, name, None) >= 0.5


def _looks_measured(counts: Counter[str], words: list[str]) -> bool:
    """Whether a column with these words holds quantities or dates all the same, and not names."""
    numbers = counts.keys() - words
    marks_among_numbers = len(numbers) >= len(words) or any(map(_FRACTION.search, numbers))
    partial_dates = any(map(names_a_month, words)) and all(map(_DIGIT.search, words))
    quantities = [text for text in counts if _QUANTITY.match(text) and not _NUMBERED_NAME.match(text)]
    mostly_quantities = 2 * sum(counts[text] for text in quantities) > counts.total()
    return marks_among_numbers or partial_dates or mostly_quantities

"""Names of series, classes and categories, which different programs spell differently."""

import re
from collections.abc import Collection
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from mcl.errors import UserError
from mcl_tasks.inputs.tables.numbers import Exact
from mcl_tasks.inputs.tables.reading import NO_NUMBER, Sheet

YES = {"1", "true", "t", "yes", "y", "on", "pass", "success", "positive", "ja", "oui", "si", "sí", "sì", "sim"}
YES |= {"wahr", "vrai", "verdadero", "vero"}  # As spreadsheets write TRUE in other languages.
NO = {"0", "false", "f", "no", "n", "off", "fail", "failure", "negative", "nein", "nee", "nej", "non", "não"}
NO |= {"falsch", "faux", "falso"}
_WHOLE_NUMBER = re.compile(r"(?P<whole>-?\d+)([.,](00?|0{4,}))?")  # 1,000 and 1.000 may be a thousand.
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+0?\d")
_MIDNIGHT = re.compile(r"(?P<day>\d{4}-\d\d-\d\d)[ T]00:00:00")
_TRAILING_ZERO = re.compile(r"-?\d+\.\d+0")


def folded(text: str) -> str:
    """What a category's spellings have in common, whatever their case or width."""
    return normalize("NFKC", text).casefold()


def labels(sheet: Sheet, name: str, known: Collection[str] = ()) -> list[str]:
    """A column of names, each in one spelling: that in `known`, or else the shortest. A stray full stop is dropped."""
    texts = set(sheet.columns[name])
    spelling_of = {_shortest(text): text for text in known}
    spelling_of |= {text: text for text in known}

    # A workbook turns the name 0.50 into the number 0.5. Typed as text, 1.1 and 1.10 are two names.
    known_as_number = {text.rstrip("0"): text for text in known if _TRAILING_ZERO.fullmatch(text)}
    for text in texts - spelling_of.keys():
        if isinstance(text, Exact) and text in known_as_number:
            spelling_of[text] = known_as_number[text]

    present = texts | spelling_of.keys()
    for text in texts - spelling_of.keys():
        has_stray_stop = len(text) > 1 and text.endswith(".") and text[:-1] in present
        short = _shortest(text[:-1] if has_stray_stop else text)
        spelling_of[text] = spelling_of.get(short, short)
    return [spelling_of[text] for text in sheet.columns[name]]


def is_yes_no(sheet: Sheet, name: str) -> bool:
    """Whether each cell that is filled says yes or no."""
    return {folded(_shortest(text)) for text in sheet.distinct(name)} <= YES | NO


def answers(sheet: Sheet, name: str, missing: Collection[str] = NO_NUMBER) -> NDArray[np.float64]:
    """A column of yes and no, as 1 and 0, with NaN where a cell is missing."""
    texts = [folded(text) for text in labels(sheet, name)]
    if others := set(texts).difference(YES, NO, missing):
        raise UserError(f"{sheet.cite(name, min(map(texts.index, others)))} is neither yes nor no. Write 1 or 0.")
    return np.array([np.nan if text in missing else text in YES for text in texts], float)


def truth(sheet: Sheet, name: str) -> NDArray[np.bool_]:
    """A full column of yes and no."""
    return answers(sheet, name, ()).astype(bool)


def _shortest(name: str) -> str:
    """Programs write 7 as 7.0 or as 7.00E+00, and a day as its midnight."""
    plain = normalize("NFKC", name)
    if match := _WHOLE_NUMBER.fullmatch(plain):
        return match["whole"]
    if _SCIENTIFIC.fullmatch(plain) and float(plain).is_integer():
        return str(int(float(plain)))
    if match := _MIDNIGHT.fullmatch(name):
        return match["day"]
    return name

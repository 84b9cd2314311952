"""Dates and times as days since 1970. pandas parses them, once the order of day, month and year is settled."""

import re
from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcl import UserError
from mcl_tasks.inputs.tables.reading import NO_NUMBER, Sheet

DateOrder = Literal["dmy", "mdy", "ymd"]

ORDERS = get_args(DateOrder)
EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
DAY = pd.Timedelta(1, "D").as_unit("s")

_MONTH = (
    r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|t?[eo]m?ber)?(?![a-z])"
)
_PARTS = re.compile(r"^([a-z]+,? )?(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d?)\b\.?", re.IGNORECASE)
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_DATE = re.compile(
    rf"\d{{4}}[-/.] ?\d\d?[-/.] ?\d|^\d{{4}}[-/]\d\d?$|^\d\d?[-/]\d{{4}}$|^\d{{8}}(t?\d{{4,6}}z?)?$"
    rf"|{_MONTH}.*\d|\d.*{_MONTH}",
    re.IGNORECASE,
)


def _year(digits: str) -> str:
    return digits if len(digits) != 2 else ("19" if digits >= "69" else "20") + digits


def _spelled_out(text: str, order: str) -> str:
    """The date with its year first, or whole, so that pandas has nothing to guess."""
    text = re.sub(r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3", text)
    if order != "ymd":
        text = re.sub(r"^(\d\d?)(\d\d)(\d{4})$", r"\1/\2/\3", text)
    if match := _PARTS.match(text):
        part = dict(zip(order, match.groups()[1:], strict=True))
        return f"{_year(part['y'])}-{part['m']}-{part['d']}{text[match.end() :]}"
    if match := re.fullmatch(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[- /]?(\d{4})", text, re.IGNORECASE):
        return f"{match[1] or match[4]}-{3 * int(match[2] or match[3]) - 2}-1"
    if match := re.fullmatch(r"([a-z]+)\.?(?:-|/| ?')(\d\d)", text, re.IGNORECASE):  # A spreadsheet's Jan-24.
        return f"{match[1]} {_year(match[2])}"
    return re.sub(r"^(\d{4})(\d\d)$", r"\1-\2", text) if order == "ymd" else text


def _days(texts: list[str], order: str) -> NDArray[np.float64]:
    """NaN for what is no date in this order, or has no year. A duration, or a time alone, counts from 0."""
    spelled = [_spelled_out(text, order) for text in texts]
    dated = pd.Series([text if _DATE.search(text) else None for text in spelled], dtype=object)
    moments = pd.to_datetime(dated, format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    days = ((moments.where(moments.dt.year > 1000) - EPOCH) / DAY).to_numpy(float, copy=True)
    for index, text in enumerate(texts):
        if match := _CLOCK.fullmatch(text):
            days[index] = np.dot([float(part or 0) for part in match.groups()], [86400, 3600, 60, 1]) / 86400
    return days


def _distinct(sheet: Sheet, name: str) -> list[str]:
    return [text for text in dict.fromkeys(sheet.text(name)) if text.casefold() not in NO_NUMBER]


def share_of_dates(sheet: Sheet, name: str, order: DateOrder | None) -> float:
    """How much of a sample of the column reads as dates, in the order that suits it best."""
    texts = _distinct(sheet, name)[:200] or [""]
    return max(float(np.isfinite(_days(texts, each)).mean()) for each in ([order] if order else ORDERS))


def days(sheet: Sheet, name: str, order: DateOrder | None) -> NDArray[np.float64]:
    """A column as days, with NaN where a cell is missing. One order must suit every cell, and no other differ."""
    texts = _distinct(sheet, name)
    readings = {each: _days(texts, each) for each in ([order] if order else ORDERS)}
    best = min(readings.values(), key=lambda reading: np.isnan(reading).sum())

    def first(flagged: NDArray[np.bool_]) -> str:
        return sheet.cite(name, sheet.text(name).index(texts[flagged.argmax()]))

    if np.isnan(best).any():
        expected = f"in the order {order}" if order else "like the others"
        raise UserError(f"{first(np.isnan(best))} is not a date {expected}. Write it as 2024-01-31, or empty it.")
    whole = {each: reading for each, reading in readings.items() if not np.isnan(reading).any()}
    if (differ := np.ptp(list(whole.values()), axis=0) > 0).any():
        choices = " or ".join(f"--dates {each}" for each in whole)
        raise UserError(f"{first(differ)} leaves the order of day, month and year open. Say which: {choices}")
    found = dict(zip(texts, best.tolist(), strict=True))
    return np.array([found.get(text, np.nan) for text in sheet.text(name)])

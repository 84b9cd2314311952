"""Dates and times as days since 1970. pandas parses them, once the order of day, month and year is settled."""

import logging
import re
from contextlib import suppress
from datetime import date
from itertools import compress
from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcl import UserError
from mcl_tasks.inputs.tables.numbers import Exact
from mcl_tasks.inputs.tables.reading import NO_NUMBER, Sheet

DateOrder = Literal["dmy", "mdy", "ymd"]

SAMPLE = 200
_MONTH = r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t|t?em?ber|ober)?(?![a-z])"
_TIME = r"([ t,]+(at )?\d\d?(:?\d\d(:?\d\d(\.\d+)?)?)?( ?[ap]m)?( ?[+-]\d\d?(:?\d\d)?)?)?( ?[a-z]+)?"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")
_NAMED = re.compile(rf"{_MONTH}.*\d|\d.*{_MONTH}")
_NUMERIC = re.compile(
    rf"([a-z]+,? )?\d{{4}}[-/.] ?\d\d?[-/.] ?\d\d?\.?{_TIME}"
    r"|\d{4}([-/]|\. )\d\d?|\d{8}(t?\d{4,6}z?)?"
)
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(-)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?")
_PLAINER = {
    re.compile(pattern): plain
    for pattern, plain in {
        r"[\u200e\u200f]": "",  # Windows puts marks of direction between a date's parts.
        r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:[ _](?=\d\d:?\d\d)|(?=\d\d$))": r"\1-\2-\3 ",
        r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]": r"\1-\2-\3",
        r"^(\d{4})[年년] ?(\d\d?)[月월]$": r"\1-\2",
        r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$": r"\1",  # A period counts as its first day.
        r"(?<=[+-]\d{4}) \(.*\)$": "",  # JavaScript names the zone after its offset.
        r"(?<=\d)[ (]+(mon|tue|wed|thu|fri|sat|sun)[a-z]*\)?": "",
        r" - (?=\d\d?:)": " ",
        r"(?:gmt|utc)(?=[+-]\d)": "",  # pandas would turn the offset's sign round.
        r"([-/.]\d+[-/.]\d+)[ t_](\d\d?)([-.])(\d\d)\3(\d\d)": r"\1 \2:\4:\5",
        r"([-/.] ?\d+[-/.] ?\d+\.?)[ _](\d\d?)[-.:h](\d\d)": r"\1 \2:\3",
        r"(?<=[a-z]\d{4}):": " ",
        r"(?<=:\d\d:\d\d),(?=\d)": ".",
        r"([ap])\. ?m\.": r"\1m",
        # A time goes after its date. This comes once "p.m." is plain, so that it goes along.
        r"^(\d\d?(?:[\d:.]* ?[ap]m|:[\d:.]+)(?: utc| gmt)?),? (?![ap]m|utc|gmt)(.*\d\.?)$": r"\2 \1",
        r"^(-?)pt(\d+)h(\d\d)m([\d.]+)s$": r"\1\2:\3:\4",  # A duration in OpenDocument.
    }.items()
}

logger = logging.getLogger(__name__)


def names_a_month(text: str) -> bool:
    return bool(_NAMED.search(text.lower()))


def distinct(sheet: Sheet, name: str) -> list[str]:
    """A column's values, each once, without the missing ones."""
    return [text for text in dict.fromkeys(sheet.columns[name]) if text.casefold() not in NO_NUMBER]


def _year(digits: str) -> str:
    return digits if len(digits) != 2 else ("19" if digits >= "69" else "20") + digits


def _plain(text: str) -> str:
    """In lower case, and less the spellings that pandas would refuse or misread."""
    text = text.lower()
    for pattern, plain in _PLAINER.items():
        text = pattern.sub(plain, text)
    return text


def _spelled_out(text: str, order: str, given: DateOrder | None) -> str | None:
    """The date in a form that leaves pandas nothing to guess, or None if it has no date's form."""
    if _ISO.fullmatch(text):
        return text
    if order == "ymd":
        text = re.sub(r"^(\d{4})\.?(\d\d)$", r"\1-\2", text)
    else:
        text = re.sub(r"^(\d\d?)(\d\d)(\d{4})$", r"\1/\2/\3", text)
    if match := re.fullmatch(rf"(?:[a-z]+,? )?(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{{4}}|\d\d?)\.?({_TIME})", text):
        part = dict(zip(order, match.groups(), strict=False))
        return f"{_year(part['y'])}-{part['m']}-{part['d']}{match[4]}".upper()
    if match := re.fullmatch(r"(?:[a-z]+,? )?(\d\d?)(?:st|nd|rd|th)?[-/. ]*([a-z]{3,})[-/., ']*(\d\d)([ ,].*)?", text):
        day, year = (match[3], match[1]) if given == "ymd" else (match[1], match[3])
        text = f"{day} {match[2]} {_year(year)}{match[4] or ''}"
    if match := re.fullmatch(r"((?:[a-z]+,? )?[a-z]+[-/. ]+\d\d?(?:st|nd|rd|th)?)[-/, ']+(\d\d)([ ,].*)?", text):
        text = f"{match[1].replace('-', ' ').replace('/', ' ')} {_year(match[2])}{match[3] or ''}"
    if match := re.fullmatch(r"(\d\d?)[-/.](\d{4})", text):
        return f"{match[2]}-{match[1]}-1"
    if match := re.fullmatch(r"(\d{4})[- ]?q([1-4])|q([1-4])[- /]?(\d{4})", text):
        return f"{match[1] or match[4]}-{3 * int(match[2] or match[3]) - 2}-1"
    if match := re.fullmatch(r"([a-z]+)\.?(?:-|/| ?')(\d\d)", text):  # A spreadsheet's Jan-24 is a month of 2024.
        text = f"{match[1]} {_year(match[2])}"
    if re.match(r"\d{4}-?w", text):
        with suppress(ValueError):
            return str(date.fromisoformat(text.upper()))
    return text.upper() if _NUMERIC.fullmatch(text) or _NAMED.search(text) else None


def _duration(text: str) -> float:
    """A length of time, or a time of day, in days."""
    if not (match := _CLOCK.fullmatch(text)):
        return np.nan
    whole, hours, minutes, seconds = (float(part or 0) for part in match.group(1, 3, 4, 5))
    if match[6]:
        hours = hours % 12 + 12 * (match[6] == "pm")
    return whole + (-1 if match[2] else 1) * (hours * 3600 + minutes * 60 + seconds) / 86400


def _parse(texts: tuple[str | None, ...]) -> NDArray[np.float64]:
    moments = pd.to_datetime(pd.Series(texts, dtype=object), format="mixed", utc=True, errors="coerce")
    dated = moments.where(moments.dt.year > 1000).dt.tz_localize(None)  # Without a year, pandas takes the year 1.
    return np.asarray(dated.to_numpy("datetime64[us]").view("timedelta64[us]") / np.timedelta64(1, "D"))


def _readings(texts: list[str], order: DateOrder | None) -> dict[str, NDArray[np.float64]]:
    """The days under each order that is open, with NaN for what is no date. Dates and durations never mix."""
    orders = (order,) if order else get_args(DateOrder)
    texts = [text if _ISO.fullmatch(text) else _plain(text) for text in texts]
    spelled = {each: tuple(_spelled_out(text, each, order) for text in texts) for each in orders}
    parsed = {each: _parse(each) for each in set(spelled.values())}
    if all(np.isnan(reading).all() for reading in parsed.values()):
        return {"": np.array([_duration(text) for text in texts])}
    return {each: parsed[spelling] for each, spelling in spelled.items()}


def share_of_dates(sheet: Sheet, name: str, order: DateOrder | None) -> float:
    """How much of a sample of the column reads as dates, in the order that suits it best."""
    readings = _readings(distinct(sheet, name)[:SAMPLE] or [""], order)
    return max(float(np.isfinite(reading).mean()) for reading in readings.values())


def days(sheet: Sheet, name: str, order: DateOrder | None) -> NDArray[np.float64]:
    """A column as days, with NaN where a cell is missing. One order must suit every cell, and no other differ."""
    texts = distinct(sheet, name)
    readings = _readings(texts, order)
    best = min(readings.values(), key=lambda reading: np.isnan(reading).sum())

    def first(flagged: NDArray[np.bool_]) -> str:
        return sheet.cite(name, sheet.columns[name].index(texts[flagged.argmax()]))

    if np.isnan(best).any():
        expected = f"in the order {order}" if order else "like the others"
        raise UserError(f"{first(np.isnan(best))} is not a date {expected}. Write it as 2024-01-31, or empty it.")
    rivals = {each: reading for each, reading in readings.items() if not np.isnan(reading).any()}
    if list(rivals) == ["ymd"]:  # One slip, such as 31/04/24, must not turn every day into a year.
        rivals = {each: reading for each, reading in readings.items() if not np.isnan(reading).all()}
    if (differ := np.nanmax([*rivals.values()], axis=0) > np.nanmin([*rivals.values()], axis=0)).any():
        choices = " or ".join(f"--dates {each}" for each in rivals)
        raise UserError(f"{first(differ)} leaves the order of day, month and year open. Say which: {choices}")
    typed = np.array([isinstance(text, Exact) and bool(_ISO.fullmatch(text)) for text in texts], bool)
    if typed.any() and not typed.all() and all(int(text[8:10]) <= 12 for text in compress(texts, typed)):
        logger.warning(
            f"{first(typed)} is a date cell among dates as text. A spreadsheet that expects the other order converts "
            "only the days up to 12, and swaps them with their months. Check these cells."
        )
    found = dict(zip(texts, best.tolist(), strict=True))
    return np.array([found.get(text, np.nan) for text in sheet.columns[name]])

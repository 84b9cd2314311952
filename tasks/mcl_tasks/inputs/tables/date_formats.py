"""The spellings of dates, times and durations that are read. A text that has none of them is never guessed at."""

import re
from collections.abc import Iterable
from datetime import date
from functools import cache
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

DateOrder = Literal["dmy", "mdy", "ymd"]
Moments = NDArray[np.datetime64]

ISO = re.compile(r"(\d{4}-\d\d-\d\d([ T]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?|\d{8}[ T]\d{4}(\d\d)?)(Z|[+-]\d\d:?\d\d)?")
MONTH_AND_NUMBER = ("%b-%y", "%B-%y", "%b/%y", "%B/%y")
"""A spreadsheet shows January 2024 as Jan-24."""

_MONTH_NAME = re.compile(
    r"(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)(?![a-z])",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d+")
_YEAR_AND_DAY = ([4], [1, 4], [2, 4])  # How many digits they have. The day may be missing.
_QUARTER = re.compile(r"\d{4}[- ]?Q[1-4]|Q[1-4][- /]?\d{4}", re.IGNORECASE)
_WEEK = re.compile(r"\d{4}-?W\d\d(-?\d)?", re.IGNORECASE)
_SPAN = re.compile(r"\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d")  # How pandas writes a week.

_CLOCK = re.compile(
    r"""
    (^ | (?<=\d)[T:_] | ,?[ ](at[ ]|-[ ])?)                           # What parts it from the day
    (?P<time>
        \d\d?(:\d\d){0,2}(\.\d+)? [ ]?[AP]\.?M\b\.?                   # 2:30 PM
      | \d\d?(:\d\d){1,2}((?<=:\d\d:\d\d)[.,]\d+)?                    # 14:30
    )
    ([ ]?(UTC|GMT|Z)\b)?
    ([ ]?(?P<offset>[+-]\d\d?(:?\d\d)?) ([ ]UTC|[ ]\(.*\))?)?         # JavaScript names the zone after its offset.
    (,?[ ]|$)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CLOCK_WITHOUT_COLON = re.compile(
    r"(?P<day>.+\d{4}\.?|\S+[-/.]\d\d?)[ _](?P<hour>\d\d?)[-.h](?P<minute>\d\d)([-.](?P<second>\d\d))?"
)
_ZONE = re.compile(r"\d:\d\d(\.\d+)?( ?[AaPp][Mm])?+ ?\(?(?P<zone>(?!UTC|GMT)[A-Z]{2,5}\b|[A-Z]\w+/[\w/]+)")
_DURATION = re.compile(
    r"((?P<days>-?\d+) days?,? \+?)?(?P<minus>-)?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(:(?P<seconds>[0-5]\d([.,]\d+)?))? ?((?P<half>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
_ISO_DURATION = re.compile(r"(?P<minus>-)?PT(?P<hours>\d+)H(?P<minutes>\d\d)M(?P<seconds>\d+(\.\d+)?)S")
_WEEKDAYS = ("%a ", "%a, ", "%A ", "%A, ")
_MIDNIGHT = "00:00"
_DIRECTION_MARKS = str.maketrans("", "", "\u200e\u200f")  # Windows puts them between a date's parts.

# Formats without separators would match other numbers too, so each has the shape that a text must have.
_YEAR = r"(19|20)\d\d"
_DIGITS_ALONE: list[tuple[str, str, DateOrder | None]] = [
    (rf"{_YEAR}\d{{4}}", "%Y%m%d", None),
    (rf"{_YEAR}\d{{6}}", "%Y%m%d%H", None),
    (rf"{_YEAR}\d{{8}}", "%Y%m%d%H%M", None),
    (rf"{_YEAR}\d{{10}}", "%Y%m%d%H%M%S", None),
    (rf"\d\d?\.{_YEAR}", "%m.%Y", None),
    (rf"{_YEAR}\d\d", "%Y%m", "ymd"),
    (rf"{_YEAR}\.\d\d", "%Y.%m", "ymd"),
    (rf"\d{{4}}{_YEAR}", "%d%m%Y", "dmy"),
    (rf"\d{{4}}{_YEAR}", "%m%d%Y", "mdy"),
]


def names_a_month(text: str) -> bool:
    return bool(_MONTH_NAME.search(text))


def named_zone(text: str) -> str | None:
    """The EST in `14:30 EST`. Such a name may stand for several offsets, so it is not read."""
    match = _ZONE.search(text)
    return match["zone"] if match else None


def parse(texts: Iterable[str], form: str) -> Moments:
    """In UTC, with NaT for each text that the format does not fit."""
    # British spreadsheets write Sept, which no format stands for.
    spelled = [text.replace("Sept-", "Sep-").replace("Sept ", "Sep ") for text in texts]
    parsed = pd.to_datetime(np.array(spelled, object), format=form, utc=True, errors="coerce")
    return parsed.tz_localize(None).to_numpy("datetime64[us]")


class DateTexts:
    """Texts that may be dates. Each is cut into its day and its time, since only the day depends on an order."""

    def __init__(self, texts: list[str]) -> None:
        parts = [_day_and_time(text) for text in texts]
        self._day_of_text, days = pd.factorize(np.array([day for day, _ in parts], object))
        self._days: list[str] = days.tolist()
        time_of_text, times = pd.factorize(np.array([time for _, time in parts], object))
        on_day_zero = parse((f"1970-01-01 {time}" for time in times), "mixed")
        self._times = (on_day_zero - np.datetime64("1970-01-01"))[time_of_text]
        self._certain = _certain_days(self._days)

    def moments(self, order: DateOrder, year_before_name: bool) -> Moments:
        """With NaT for what is no date in this order. `year_before_name` makes 24-Jan-28 a day of 2024."""
        days = self._certain.copy()
        _fill(days, self._days, _formats_in_order(order, year_before_name))
        for shape, form, its_order in _DIGITS_ALONE:
            if its_order in (None, order):
                _fill_shaped(days, self._days, shape, form)
        days[days < np.datetime64("1001")] = np.datetime64("NaT", "us")
        return days[self._day_of_text] + self._times


def _day_and_time(text: str) -> tuple[str, str]:
    if ISO.fullmatch(text):  # pandas reads these whole.
        return text, _MIDNIGHT
    text = text.translate(_DIRECTION_MARKS)
    if len(text) == 7 and text.isdigit():  # As a number, 01022024 lost its zero.
        return f"0{text}", _MIDNIGHT
    if clock := _CLOCK.search(text):
        day = f"{text[: clock.start()]} {text[clock.end() :]}".strip()
        time = f"{clock['time']} {clock['offset'] or ''}".strip()
    elif clock := _CLOCK_WITHOUT_COLON.fullmatch(text):
        day, time = clock["day"], f"{clock['hour']}:{clock['minute']}:{clock['second'] or '00'}"
    else:
        return text, _MIDNIGHT
    if _digit_counts(day) == [2]:  # With a time, Jan-24 is no month but a day without its year, and must not be read.
        return text, _MIDNIGHT
    return day, time


def _digit_counts(text: str) -> list[int]:
    """The lengths of a text's numbers, shortest first."""
    return sorted(map(len, _DIGITS.findall(text)))


def _certain_days(texts: list[str]) -> Moments:
    """The dates and periods that mean the same in any order."""
    days = np.full(len(texts), np.datetime64("NaT", "us"))
    _fill_shaped(days, texts, ISO, "ISO8601")
    _fill(days, texts, _year_first_formats())
    for at in _unread(days):
        days[at] = _start_of_period(texts[at])
    # A month's name and a year in full leave nothing to guess, so here pandas may take any spelling.
    named = [at for at in _unread(days) if names_a_month(texts[at]) and _digit_counts(texts[at]) in _YEAR_AND_DAY]
    days[named] = parse((texts[at] for at in named), "mixed")
    return days


def _unread(days: Moments) -> list[int]:
    return np.flatnonzero(np.isnat(days)).tolist()


def _fill(days: Moments, texts: list[str], formats: Iterable[str]) -> None:
    """Try each format on the texts that are still unread and have its punctuation."""
    by_punctuation: dict[str, list[int]] = {}
    for at in _unread(days):
        if any(map(str.isdigit, texts[at])):  # pandas reads `today` under any format.
            by_punctuation.setdefault(_punctuation(texts[at]), []).append(at)
    for form in formats:
        places = by_punctuation.get(_punctuation(form))
        if places:
            days[places] = parse((texts[at] for at in places), form)
            by_punctuation[_punctuation(form)] = [places[at] for at in _unread(days[places])]


def _fill_shaped(days: Moments, texts: list[str], shape: str | re.Pattern[str], form: str) -> None:
    """Try a format on the texts that are still unread and have this shape."""
    pattern = re.compile(shape)
    places = [at for at in _unread(days) if pattern.fullmatch(texts[at])]
    if places:
        days[places] = parse((texts[at] for at in places), form)


def _punctuation(text: str) -> str:
    return "".join(re.findall(r"[^%a-zA-Z\d]", text))


def _in_numbers(*parts: str) -> list[str]:
    """The formats of a day whose three parts are numbers in this order."""
    plain = [separator.join(parts) for separator in ("/", "-", ".", ". ")]
    plain += [separator.join(parts) + "." for separator in (".", ". ")]
    with_weekday = [weekday + day for weekday in _WEEKDAYS for day in plain]
    with_weekday += [day + weekday for day in plain for weekday in (" %a", " (%a)")]
    return plain + with_weekday


@cache
def _year_first_formats() -> list[str]:
    """With the months, which likewise have one reading."""
    east_asian = ["%Y年%m月%d日", "%Y年 %m月 %d日", "%Y年%m月", "%Y년 %m월 %d일", "%Y년 %m월"]
    months = ["%Y-%m", "%Y/%m", "%Y. %m", "%m/%Y", "%m-%Y", "%b '%y", "%b'%y", "%B '%y", *MONTH_AND_NUMBER]
    return _in_numbers("%Y", "%m", "%d") + east_asian + months


@cache
def _formats_in_order(order: DateOrder, year_before_name: bool) -> list[str]:
    in_numbers = {
        "dmy": _in_numbers("%d", "%m", "%Y") + _in_numbers("%d", "%m", "%y"),
        "mdy": _in_numbers("%m", "%d", "%Y") + _in_numbers("%m", "%d", "%y"),
        "ymd": _in_numbers("%y", "%m", "%d"),
    }
    first, last = ("%y", "%d") if year_before_name else ("%d", "%y")
    named = []
    for weekday, month in product(("", *_WEEKDAYS), ("%b", "%B")):
        named += [weekday + separator.join((first, month, last)) for separator in ("-", " ", "/", ".", "")]
        named += [f"{weekday}{month} %d, %y", f"{weekday}{month}-%d-%y", f"{weekday}{month} %d %y"]
    return in_numbers[order] + named


def _start_of_period(text: str) -> np.datetime64:
    """Of a quarter, a week or a span of days, for which pandas has no format."""
    try:
        if _QUARTER.fullmatch(text):
            before, _, after = text.upper().partition("Q")
            year, quarter = int(before[:4] or after[-4:]), int(after[0])
            return np.datetime64(date(year, 3 * quarter - 2, 1))
        if _WEEK.fullmatch(text) or _SPAN.fullmatch(text):
            return np.datetime64(date.fromisoformat(text.upper().partition("/")[0]))
    except ValueError:  # There is no such week or day.
        pass
    return np.datetime64("NaT", "us")


def duration(text: str) -> float:
    """A length of time, or a time of day, in days; or NaN."""
    match = _DURATION.fullmatch(text.translate(_DIRECTION_MARKS)) or _ISO_DURATION.fullmatch(text)
    if not match:
        return np.nan
    parts = match.groupdict("")
    whole_days, hours, minutes, seconds = (
        float(parts.get(name, "").replace(",", ".") or 0) for name in ("days", "hours", "minutes", "seconds")
    )
    half = parts.get("half", "").lower()
    if half:
        hours = hours % 12 + (12 if half == "p" else 0)
    sign = -1 if parts["minus"] else 1
    return whole_days + sign * (hours * 3600 + minutes * 60 + seconds) / 86400

"""A column of dates or times, as days since 1970. One order of day, month and year must suit all of it."""

import logging
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from mcl import UserError
from mcl_tasks.inputs.tables.date_formats import (
    ISO,
    MONTH_AND_NUMBER,
    DateOrder,
    DateTexts,
    Moments,
    duration,
    named_zone,
    parse,
)
from mcl_tasks.inputs.tables.numbers import Exact
from mcl_tasks.inputs.tables.reading import Sheet

__all__ = ["DateOrder", "check_months", "check_zone", "days", "share_of_dates"]

Days = NDArray[np.float64]

SAMPLE = 200
MOST_MONTHS_APART = 6

logger = logging.getLogger(__name__)


def share_of_dates(sheet: Sheet, name: str, order: DateOrder | None) -> float:
    """How much of a sample of the column reads as dates, in the order that suits it best."""
    sample = sheet.distinct(name)[:SAMPLE]
    if not sample:
        return 0.0
    return max(float(np.isfinite(reading).mean()) for reading in _readings(sample, order).values())


def days(sheet: Sheet, name: str, order: DateOrder | None) -> Days:
    """A column as days, with NaN where a cell is missing."""
    texts = sheet.distinct(name)
    readings = _readings(texts, order)
    best = min(readings.values(), key=lambda reading: np.isnan(reading).sum())
    if np.isnan(best).any():
        unread = texts[np.isnan(best).argmax()]
        check_zone(sheet, name, unread)
        expected = f"in the order {order}" if order else "like the others"
        raise UserError(
            f"{sheet.cite_first(name, unread)} is not a date {expected}. Write it as 2024-01-31, or empty it."
        )
    _check_one_order(sheet, name, texts, readings)
    _remark_on_half_converted(sheet, name, texts)
    days_of = dict(zip(texts, best.tolist(), strict=True))
    return np.array([days_of.get(text, np.nan) for text in sheet.columns[name]])


def check_zone(sheet: Sheet, name: str, text: str) -> None:
    """For a text that could not be read: name its time zone, if that is the cause."""
    zone = named_zone(text)
    if zone:
        raise UserError(
            f"{sheet.cite_first(name, text)} names the time zone {zone}, which does not tell its offset for certain. "
            "Write the offset, as in 14:30-05:00, or remove the zone."
        )


def check_months(sheet: Sheet, name: str) -> None:
    """Jan-20 is a month of 2020, or a day without its year. It counts as a month only if the column bears that out."""
    texts = [text for text in sheet.distinct(name) if text[0].isalpha()]
    months = np.fmax.reduce([parse(texts, form) for form in MONTH_AND_NUMBER])
    texts = [text for text, month in zip(texts, months, strict=True) if not np.isnat(month)]
    if len({text[-2:] for text in texts}) < 2:  # The months of one year.
        return
    in_a_leap_year = [f"{text} 2000" for text in texts]
    as_days = np.fmax.reduce([parse(in_a_leap_year, form.replace("%y", "%d %Y")) for form in MONTH_AND_NUMBER])
    if np.isnat(as_days).any():  # Jan-99 can be no day.
        return
    months_apart = _steps(months[~np.isnat(months)], "M")
    days_apart = _steps(as_days, "D")
    if months_apart.max() > MOST_MONTHS_APART or months_apart.sum() > days_apart.sum():
        raise UserError(
            f"{sheet.cite_first(name, texts[0])} may be a day without its year, or a month of 20{texts[0][-2:]}. "
            "Write the years in full: 2024-01-31 for a day, or 2024-01 for a month."
        )


def _steps(moments: Moments, unit: str) -> NDArray[np.int64]:
    """How many of the unit lie between each moment and the next."""
    return np.diff(np.unique(moments.astype(f"datetime64[{unit}]"))).astype(np.int64)


def _readings(texts: list[str], given: DateOrder | None) -> dict[str, Days]:
    """The days under each order that is open, with NaN for what is no date. Dates and durations never mix."""
    dates = DateTexts(texts)
    readings: dict[str, Days] = {}
    for order in [given] if given else get_args(DateOrder):
        moments = dates.moments(order, year_before_name=given == "ymd")
        readings[order] = (moments - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    if all(np.isnan(reading).all() for reading in readings.values()):
        return {"durations": np.array([duration(text) for text in texts])}
    return readings


def _check_one_order(sheet: Sheet, name: str, texts: list[str], readings: dict[str, Days]) -> None:
    """Orders that each suit every cell must agree on every cell."""
    rivals = {order: reading for order, reading in readings.items() if not np.isnan(reading).any()}
    if list(rivals) == ["ymd"]:  # One slip, such as 31/04/24, must not turn every day into a year.
        rivals = {order: reading for order, reading in readings.items() if not np.isnan(reading).all()}
    stacked = np.array(list(rivals.values()))
    disputed = np.nanmax(stacked, axis=0) > np.nanmin(stacked, axis=0)
    if disputed.any():
        choices = " or ".join(f"--dates {order}" for order in rivals)
        raise UserError(
            f"{sheet.cite_first(name, texts[disputed.argmax()])} leaves the order of day, month and year open. "
            f"Say which: {choices}"
        )


def _remark_on_half_converted(sheet: Sheet, name: str, texts: list[str]) -> None:
    date_cells = [text for text in texts if isinstance(text, Exact) and ISO.fullmatch(text)]
    among_texts = 0 < len(date_cells) < len(texts)
    if among_texts and all(int(text[8:10]) <= 12 for text in date_cells):
        logger.warning(
            f"{sheet.cite_first(name, date_cells[0])} is a date cell among dates as text. A spreadsheet that expects "
            "the other order converts only the days up to 12, and swaps them with their months. Check these cells."
        )

"""Which columns are numbers, dates or categories, and what they become."""

from datetime import UTC, date, datetime, time, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from mcl import UserError
from mcl_tasks.inputs.tables.columns import Column, encode, fit_columns, is_categorical, labels
from mcl_tasks.inputs.tables.reading import Sheet

DAY, MONTH, MOMENT = "2024-01-28", "2024-01-01", "2024-01-28T14:30"
DATES = {
    DAY: [
        *("2024/1/28", "2024.01.28", "2024. 1. 28.", "28/01/2024", "1/28/2024", "28.1.2024", "28. 1. 2024", "1/28/24"),
        *("28-Jan-24", "28JAN2024", "28 January 2024", "Jan 28th, 2024", "Sun, 28/01/2024", "2024年1月28日"),
        *("2024-01-28 (Sun)", "2024-01-28/2024-02-03", "Jan 28, 24", "Jan-28-24", "28JAN24", "Sun 28 Jan 24"),
        *("2024-W04-7", date(2024, 1, 28), np.datetime64(DAY)),
    ],
    MONTH: ["Jan-24", "Jan '24", "January 2024", "2024-01", "01/2024", "2024Q1", "Q1 2024", "2024-W01", "2024年1月"],
    MOMENT: [
        *("2024-01-28 14:30", "2024-01-28T14:30:00.000Z", "2024-01-28T20:00+0530", "1/28/2024 2:30 PM"),
        *("Sun, 28 Jan 2024 14:30:00 GMT", "20240128T143000", datetime(2024, 1, 28, 14, 30, tzinfo=UTC)),
        *("2024/01/28 3:30:00 PM GMT+1", "2024-01-28 09:30 UTC-05:00", "2024-01-28 14:30:00 UTC", "28.01.2024 14.30"),
        *(
            "Sun Jan 28 2024 15:30:00 GMT+0100 (Central European Standard Time)",
            "2024-01-28 14-30-00",
            "28-Jan-24 14:30",
        ),
        *(
            "2024-01-28_14-30",
            "28/01/2024 14h30",
            "28JAN2024:14:30:00",
            "1/28/2024 2:30 p.m.",
            "2024-01-28 14:30:00,000",
        ),
        *("2024-01-28 Sun 14:30", "28/01/2024 - 14:30", "2:30 PM 2024/01/28", "28.01.2024. 14h30"),
        *("2024-01-28 15:30:00 +0100", "2024-01-28T09:30-05", "January 28, 2024 at 2:30 PM", "14:30 2024/01/28"),
        *("14:30 28/01/2024", "20240128 1430", "20240128 14:30:00", "\u200e28/\u200e01/\u200e2024 \u200f14:30"),
        *("2:30 p.m. 28/01/2024", "2:30 p.m., 28-Jan-24", "14:30 2024. 1. 28.", "14:30 UTC 28-Jan-2024"),
        pd.Timestamp(2024, 1, 28, 9, 30, tzinfo=timezone(timedelta(hours=-5))),
    ],
    "2024-01-28T14:00": ["2 PM 2024/01/28", "2pm, 28/01/2024"],
    "1970-01-02T01:30": ["25:30", "25:30:00", "PT25H30M00S", timedelta(hours=25.5), pd.Timedelta(hours=25.5)],
    "1970-01-01T14:30": [time(14, 30), "2:30 PM"],
    "1969-12-31T23:30": ["-0:30", timedelta(minutes=-30)],
    "1970-01-28": ["28/01/1970", "28/01/70", "28-Jan-70", "28JAN70", "Jan 28, 70", "70-01-28"],
    "2024-09-28": ["28-Sept-24", "28 Sept 2024"],
    "2068-01-28": ["28-Jan-68"],
    "1600-05-01": ["1600-05-01"],
}


def fitted(cells, dates=None, declared=()):
    """The column, and its cells encoded."""
    sheet = Sheet({"x": cells}, ["x"])
    categorical = ["x"] * is_categorical(sheet, "x", declared)
    [column] = fit_columns(sheet, ["x"], categorical, np.array([cell is not None for cell in cells]), None, dates)
    return column, encode(sheet, [column], None, dates)


def moments(cells, dates=None):
    column, encoded = fitted(cells, dates)
    assert column.date
    return column.restore(encoded[:, 0])


@pytest.mark.parametrize(("meant", "cell"), [(meant, cell) for meant, cells in DATES.items() for cell in cells])
def test_dates_in_any_usual_spelling(meant, cell):
    np.testing.assert_array_equal(moments([cell, None]), np.array([meant, "NaT"], "datetime64[s]"))


@pytest.mark.parametrize(
    ("cell", "order", "meant"),
    [
        ("01/02/2024", "dmy", "2024-02-01"),
        ("01/02/2024", "mdy", "2024-01-02"),
        ("24-01-28", "ymd", DAY),
        ("28/01/24", "dmy", DAY),
    ],
)
def test_an_open_order_is_refused_until_the_user_gives_it(cell, order, meant):
    with pytest.raises(UserError, match=f"line 1: '{cell}'.*--dates {order}"):
        fitted([cell])
    assert moments([cell], order) == np.datetime64(meant)


@pytest.mark.parametrize("slip", ["31/04/24", "32/04/24"])
def test_a_day_that_does_not_exist_never_turns_days_into_years(slip):
    cells = ["28/04/24", slip, "01/05/24"]
    with pytest.raises(UserError, match="--dates dmy"):
        fitted(cells)
    with pytest.raises(UserError, match=f"line 2: '{slip}'"):
        fitted(cells, "dmy")


def test_a_given_order_holds_beside_a_months_name():
    assert moments(["24-Jan-28"], "ymd") == np.datetime64(DAY)


@pytest.mark.parametrize("order", ["dmy", "mdy", "ymd"])
@pytest.mark.parametrize(
    "cell", ["2024-02-01", "2024-02-01T00:00Z", "2024/02/01", "20240201", "2024-02", date(2024, 2, 1), "1 Feb 2024"]
)
def test_a_given_order_never_changes_a_date_that_has_one_reading(cell, order):
    assert moments([cell], order) == np.datetime64("2024-02-01")


def test_an_offset_holds_for_its_own_cell_alone():
    meant = np.array(["2024-01-28T05:00", "2024-01-28T10:00"], "datetime64[s]")
    np.testing.assert_array_equal(moments(["2024-01-28T10:00+05:00", "2024-01-28T10:00"]), meant)


@pytest.mark.parametrize(
    ("cell", "zone"),
    [
        ("2024-01-28 14:30 EST", "EST"),
        ("1/28/2024 2:30:00 PM PST", "PST"),
        ("Sun Jan 28 14:30:00 CET 2024", "CET"),
        ("2024-01-28 14:30 Europe/Paris", "Europe/Paris"),
        ("14:30 IST", "IST"),
    ],
)
@pytest.mark.parametrize("others", [[], ["2024-01-01", "2024-01-02"]])
def test_a_named_time_zone_is_refused_by_its_name(cell, zone, others):
    with pytest.raises(UserError, match=f"line 1: .* names the time zone {zone},"):
        fitted([cell, *others])


def month_and_number(start, count, step, last):
    return pd.date_range(start, periods=count, freq=step).strftime(f"%b-{last}").tolist()


@pytest.mark.parametrize("order", [None, "mdy"])
@pytest.mark.parametrize(("count", "step"), [(3, "D"), (11, "2D"), (366, "D"), (40, "7D"), (6, "30D")])
def test_days_without_a_year_are_not_taken_for_months(count, step, order):
    cells = month_and_number("2024-01-20", count, step, "%d")
    with pytest.raises(UserError, match="'Jan-20' in column 'x' may be a day without its year"):
        fitted(cells, order)


@pytest.mark.parametrize(
    ("start", "count", "step"),
    [("2024-01", 3, "MS"), ("2019-11", 60, "MS"), ("2015-01", 20, "QS"), ("1995-01", 9, "YS")],
)
def test_a_run_of_months_is_read_as_months(start, count, step):
    column, encoded = fitted(month_and_number(start, count, step, "%y"))
    meant = (pd.date_range(start, periods=count, freq=step) - pd.Timestamp("1970")).days
    assert encoded[:, 0].double() * column.spread + column.mean == pytest.approx(meant.tolist(), abs=0.01)


def test_new_rows_are_months_if_they_lie_near_the_training_dates():
    column, _ = fitted(month_and_number("2022-01", 36, "MS", "%y"))
    encoded = encode(Sheet({"x": ["Jan-25", "Jan-26"]}, ["x"]), [column], None)
    assert float(encoded[1] - encoded[0]) * column.spread == pytest.approx(365, abs=0.01)
    with pytest.raises(UserError, match="may be a day without its year"):
        encode(Sheet({"x": ["Jan-05", "Jan-06"]}, ["x"]), [column], None)


def test_dates_that_a_spreadsheet_half_converted_draw_a_remark(caplog):
    fitted([date(2024, 1, 13), "14/01/2024"])
    fitted([date(2024, 11, 1), date(2024, 12, 1)])
    assert not caplog.text
    fitted([date(2024, 11, 1), date(2024, 12, 1), "13/01/2024"])
    assert "line 1: '2024-11-01' in column 'x' is a date cell among dates as text" in caplog.text


@pytest.mark.parametrize("options", [(";", None), (None, "DD/MM")])
def test_an_unknown_mark_or_order_is_refused(options):
    with pytest.raises(UserError, match="decimal may be"):
        encode(Sheet({"x": [1]}, ["x"]), [Column("x")], *options)


def test_one_cell_settles_the_order_and_iso_dates_ignore_it():
    column, encoded = fitted(["01/02/2024", "13/02/2024", "2024-02-03"])
    assert (encoded[:, 0] * column.spread - encoded[0] * column.spread).tolist() == pytest.approx([0, 12, 2])


@pytest.mark.parametrize(
    ("cell", "order", "meant"),
    [
        (20240128, "ymd", DAY),
        (28012024, "dmy", DAY),
        (1282024, "mdy", DAY),
        (2024012814, "ymd", "2024-01-28T14"),
        (202401, "ymd", MONTH),
        ("01.2024", "dmy", MONTH),
        ("2024.01", "ymd", MONTH),
    ],
)
def test_digits_that_look_like_dates_draw_a_remark_until_an_order_is_given(cell, order, meant, caplog):
    assert fitted([cell])[0] == Column("x", float(cell))
    assert "looks like a date" in caplog.text
    assert moments([cell], order) == np.datetime64(meant)


@pytest.mark.parametrize("cells", [[1988, 1989], [20240128, 20249999], [45319, 45320], [0.5, 2], [2024.5, 2024.25]])
@pytest.mark.parametrize("order", ["ymd", "dmy", "mdy"])
def test_other_numbers_stay_numbers_whatever_the_order(cells, order, caplog):
    assert not fitted(cells, order)[0].date
    assert not caplog.text


@pytest.mark.parametrize(
    ("cells", "culprit"),
    [
        (["13/01/2024", "01/13/2024"], "01/13/2024"),
        (["2024-01-28", "2024-02-30"], "2024-02-30"),
        (["2024-01-28", "today"], "today"),
        (["2024-01-28", "45319"], "45319"),
        (["2024-01-28", "2024.5"], "2024.5"),
        (["2024-01-28", "14:30"], "14:30"),
        (["28-Jan", "29-Jan"], "28-Jan"),
        (["Jan 28", "Jan 29"], "Jan 28"),
        (["Jan-28 14:30", "Jan-28 15:30"], "Jan-28 14:30"),
        (["28-Okt-24", "29-Okt-24"], "28-Okt-24"),
        (["Do, 28.09.2023", "Fr, 29.09.2023"], "Do, 28.09.2023"),
        (["août-24", "déc.-24", "oct.-24"], "août-24"),
        (["<LOD", "BDL", "1.5", "BDL", "BDL"], "<LOD"),
        (["ND", "ND", "ND", "1", "2"], "ND"),
        (["2024-01-28", "2024-01-28 1-2-3"], "2024-01-28 1-2-3"),
        (["2024-01-28", "2024-01-28 (late)"], "2024-01-28 (late)"),
        (["R$ 5,00", "R$ 6,00"], "R$ 5,00"),
        (["EUR 5.50", "EUR 6.50"], "EUR 5.50"),
        (["5 mg", "10 mg"], "5 mg"),
        (["5%", "6%", "7"], "7"),
        (["$5", "€6"], "€6"),
    ],
)
def test_what_is_neither_is_named_unless_declared_a_category(cells, culprit):
    with pytest.raises(UserError) as refusal:
        fitted(cells)
    assert f"line {cells.index(culprit) + 1}: '{culprit}'" in str(refusal.value)
    assert sorted(fitted(cells, declared=["x"])[0].categories) == sorted(set(cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["March", "May"],
        ["S1", "S2"],
        ["USB 2.0", "USB 3.0"],
        ["Marker 1", "Marker 2"],
        ["lot-11", "lot-12"],
        ["-", "none"],
        ["3-CF3", "3-Cl", "PBSF"],
        ["1,4-dioxane", "2-MeTHF"],
        ["1st", "2nd"],
    ],
)
def test_words_are_categories(cells):
    assert fitted(cells)[0].categories == cells


def test_a_category_takes_its_commonest_spelling():
    assert fitted(["OZONE", "ozone", "ozone", "control"])[0].categories == ["control", "ozone"]


def test_a_number_among_words_draws_a_remark(caplog):
    assert fitted(["a", "b", "c", "1"])[0].width == 4
    assert "line 1: 'a'" in caplog.text


def test_a_name_is_the_same_from_any_program_and_keeps_a_known_spelling():
    sheet = Sheet({"x": ["7.0", 7, "1.10", pd.Timestamp(DAY)]}, ["x"])
    typed = Sheet({"x": ["7.00E+00", "\uff17", "007", "1E5", "1,000", "a", "a.", "b."]}, ["x"])
    assert labels(typed, "x") == ["7", "7", "007", "1E5", "1,000", "a", "a", "b."]
    assert labels(sheet, "x") == ["7", "7", "1.10", DAY]
    assert labels(sheet, "x", ["7.0", f"{DAY} 00:00:00"]) == ["7.0", "7.0", "1.10", f"{DAY} 00:00:00"]


def test_a_typed_number_finds_a_name_with_trailing_zeros_but_text_does_not():
    sheet = Sheet({"x": [0.5, "1.1", "7.000000", 2.2]}, ["x"])
    assert labels(sheet, "x", ["0.50", "1.10", "7", "2.2", "2.20"]) == ["0.50", "1.1", "7", "2.2"]


def test_stored_categories_that_look_like_dates_stay_categories():
    stored = Column("x", categories=["Feb-24", "Jan-24"])
    assert encode(Sheet({"x": ["jan-24", "Feb-24"]}, ["x"]), [stored], None).tolist() == [[0, 1], [1, 0]]

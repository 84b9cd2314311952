"""Tables as people save them give the clean table's values, or a message that names the cause."""

import csv
import io
import re
import zipfile
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mcl import UserError
from mcl_tasks.inputs.tables import reading
from mcl_tasks.inputs.tables.columns import Column, complete, encode
from mcl_tasks.inputs.tables.dates import days
from mcl_tasks.inputs.tables.reading import Sheet
from mcl_tasks.regression.measurements import check_named

NAMES = ["id", "t", "y"]
CLEAN = "id,t,y\na,0,1.5\na,2,1234.5\nb,-1,3\n"
ROWS = [NAMES, ["a", 0, 1.5], ["a", 2, 1234.5], ["b", -1, 3]]
VALUES = [["a", "a", "b"], [0, 2, -1], [1.5, 1234.5, 3]]
SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "aligned with spaces": "Growth by id\n" + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "quoted decimal commas": 'id,t,y\na,0,"1,5"\na,2,"1.234,5"\nb,-1,3\n',
    "spaces": CLEAN.replace(",", " , ").replace("1234", "1\u202f234").replace("-", "\u2212"),
    "space after a quote": CLEAN.replace("a,", '"a" ,'),
    "title": 'Growth, by "day\nsep=,\n\n' + CLEAN,
    "empty rows and columns": "," + CLEAN.replace("\n", ",\n,,,\n,"),
    "header spellings": CLEAN.replace("id,t,y", "# I_D, T ,\uff39"),
    "headings that differ in case": CLEAN.replace("\n", ",9\n").replace("y,9", "y,T"),
    "two files joined": CLEAN.replace("b,", "\ufeffid,t,y\nb,"),
    "R's row numbers": '"id" "t" "y"\n"1" "a" 0 1.5\n"2" "a" 2 1234.5\n"3" "b" -1 3\n',
    "a name twice in a title": "y by t and y by id\n" + CLEAN,
    "a name twice in a note": CLEAN.replace("y\n", "y,note\n").replace(",3", ",3,at t 0 or t 1"),
    "numpy's savetxt": "# " + CLEAN.replace(",", " "),
    "marks of direction": CLEAN.replace("t,", "\u200et,").replace("-1", "\u200e-1"),
    "a DOS end of file": CLEAN.rstrip() + "\x1a",
    "padded with NUL": CLEAN.replace("a,", "a\0\0,"),
}
REFUSED = {
    'id,t,y\na,0,"1,234"\n': "line 2.*--decimal",
    "id;t;y\na;0;1.234\n": "line 2.*--decimal",
    "id;t;y\na;0;1,5\na;1;2.5\n": "line 3: '2.5'.*the rest's decimal mark",
    "id,t,y\na,0,1,5\n": "line 2 has 4 cells",
    "id,t,y\n1,0,4,9\n2,0,5,9\n3,0,6,9\n1,2,7,9\n": "line 2 has 4 cells",
    "id t y\na   1\n": "line 2 has 2 cells",
    'id,t,y\n"a\nb",0,1\na,0,12 g\n': "line 4: '12 g' in column 'y' is not a number",
    "id,t,y,y\na,0,1,2\n": "2 columns named 'y'",
    "id,time,y\na,0,1\n": "no header with id, t, y. Found: id, time, y",
    'id,t,y,note\na,0,1,"about\na,1,2,"so"\n': "line 2 has a quote",
    '"id,t,y"\n"a,0,1"\n': "share one cell",
    'id,t,y\na,0,"1': "line 2 has a quote",
    "id,t,y\n": "no rows",
    "": "Found: nothing",
    "PK\3\4 and no more": "cannot be read",
}


def values(source, decimal=None, **options):
    sheet = Sheet(source, NAMES, **options)
    return [[*map(str, sheet.columns["id"])], *(each.tolist() for each in sheet.numbers(["t", "y"], decimal).values())]


def write(text, encoding="utf-8"):
    Path("table.csv").write_bytes(text.encode(encoding))
    return "table.csv"


def workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save("table.xlsx")
    return "table.xlsx"


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_variants_give_the_clean_values(text):
    assert values(write(text)) == VALUES


@pytest.mark.parametrize(("text", "message"), REFUSED.items())
def test_what_could_be_misread_is_refused_with_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        values(write(text))


def test_the_user_settles_an_ambiguous_mark():
    assert [values(write("id;t;y\na;0;1.234\n"), mark)[2] for mark in ".,"] == [[1.234], [1234]]


@pytest.mark.parametrize(
    ("text", "value"),
    {
        **{"1.25E+001": 12.5, "1e-300": 1e-300, "+.5": 0.5, "5.": 5, "007": 7, "\uff11\uff0e\uff15": 1.5},
        **{"1'234.5": 1234.5, "1\u2019234.5": 1234.5, "12,34,567.5": 1234567.5, "1.234.567": 1234567},
        **{"12.5%": 0.125, "12,5 %": 0.125, "-$1,234.50": -1234.5, "1.234,50 €": 1234.5, "($3.5)": -3.5},
        **{"3.5-": -3.5, "\u20133.5": -3.5, "#DIV/0!": np.nan, "<NA>": np.nan},
    }.items(),
)
def test_numbers_are_read_as_a_spreadsheet_would(text, value):
    np.testing.assert_equal(Sheet({"y": [text]}, ["y"]).numbers(["y"])["y"], [value])


@pytest.mark.parametrize(
    "text", ["inf", "1e999", "10²", "1 2", "1,23,4", "1_000", "--3", "(-3)", "3-4", "<5", "0x10", "$5%", "5$5", "1%2"]
)
def test_other_text_is_no_number(text):
    with pytest.raises(UserError, match="is not a number"):
        Sheet({"y": [text]}, ["y"]).numbers(["y"])


@pytest.mark.parametrize("word", ["\u22123", "±", "€5", "Łódź", "体重", "\x1b[31mé", "charset=cp1251 é"])
def test_utf_8_is_never_taken_for_another_encoding(word, caplog):
    assert Sheet(write("note\n" + f"{word}\n" * 50), ["note"]).cells["note"] == [word] * 50
    assert not caplog.text


def test_another_script_in_a_code_page_keeps_its_numbers_and_draws_a_remark(caplog):
    assert values(write(CLEAN.replace("\n", ",体重の測定\n"), "cp932")) == VALUES
    assert "save as UTF-8" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_the_first_character_does_not_decide_the_encoding(encoding):
    for first in bytes(range(1, 256)).decode("cp1252", "ignore"):
        assert Sheet(write(f"{first} A title\nnote\né €\n", encoding), ["note"]).cells == {"note": ["é €"]}


@given(st.binary(max_size=40))
def test_bytes_that_are_no_table_are_refused(content):
    Path("table.csv").write_bytes(content)
    with pytest.raises(UserError):
        values("table.csv")


def test_a_long_text_is_not_taken_for_many_columns():
    long = "so " * 100_001 + "long"
    assert Sheet(write(f"n,text\n1,{long}\n"), ["text"]).cells == {"text": [long]}


def test_case_is_overlooked_before_underscores_are():
    assert Sheet(write("A B,a_b\n1,2\n"), ["a b"]).cells == {"a b": ["1"]}


def test_a_lone_column_may_hold_separators():
    assert Sheet(write("t\n6,5\n\n8,5\n"), ["t"]).numbers(["t"], ",")["t"].tolist() == [6.5, 8.5]
    sheet = Sheet(write(f'text\nwell, no; why\n\n"a\n""b"""\ntext\n{"long " * 40_000}.\n\n'), ["text"], every_row=True)
    assert sheet.cells["text"] == ["well, no; why", "", 'a\n"b"', "text", "long " * 40_000 + "."]
    with pytest.raises(UserError, match=r"Found: t \(days\)"):
        Sheet(write("t (days)\n6\n"), ["t"])


def test_broken_rows_are_named_and_the_rest_go_on():
    sheet = Sheet(write('n,text\n1,"open\n2,a,b\n3,two  spaces\n4,\n'), ["text"], every_row=True)
    assert (sheet.cells, sheet.others) == ({"text": ["", "", "two  spaces", ""]}, {"n": ["", "", "3", "4"]})
    assert {index: fault[:23] for index, fault in sheet.faults.items()} == {
        0: "table.csv, line 2 has a",
        1: "table.csv, line 3 has 3",
    }


@pytest.mark.parametrize("cell", ["", "NA", "#N/A", "null"])
def test_a_name_that_stands_for_none_is_empty(cell):
    sheet = Sheet(write(CLEAN.replace("b,", f"{cell},")), NAMES)
    check_named(sheet, "id", np.array([True, True, False]))
    check_named(sheet, "id", np.ones(3, bool), known=[cell])
    with pytest.raises(UserError, match="line 4: column 'id' is empty"):
        check_named(sheet, "id", np.ones(3, bool))


def test_sizes_past_the_limits_are_refused_briefly(monkeypatch):
    with pytest.raises(UserError, match=r"^.{0,99}1,000,003, but the limit is 100,000.{0,99}$"):
        values(write("id,t,y" + ",x" * 10**6))
    with pytest.raises(UserError, match=r"^.{0,200}980 more.$"):
        values(write("x," * 1000))
    monkeypatch.setattr(reading, "MOST_ROWS", 2)
    with pytest.raises(UserError, match="limit of 2 rows"):
        values(write(CLEAN))


def test_the_first_visible_sheet_with_the_columns_is_read(caplog):
    old, more = [NAMES, ["old", 1, 1]], [NAMES, ["more", 2, 2]]
    path = workbook(["old"], old=old, notes=[["id"]], data=[["A title"], [], *ROWS], more=more)
    assert values(path) == VALUES
    assert "sheets 'notes', 'data', 'more'. Using 'data'" in caplog.text
    assert values(path, sheet="old") == [["old"], [1], [1]]
    with pytest.raises(UserError, match=r"absent.*--sheet"):
        values(path, sheet="absent")


def test_a_sheet_may_be_named_by_a_number():
    assert values(workbook(**{"2023": ROWS[:2], "2024": ROWS}), sheet=2024) == VALUES


def test_hidden_and_empty_sheets_draw_no_remark_unless_the_columns_are_missing(caplog):
    assert values(workbook(["old"], old=ROWS[:2], data=ROWS, empty=[])) == VALUES
    assert not caplog.text
    with pytest.raises(UserError, match="hidden sheet needs --sheet"):
        values(workbook(["data"], data=ROWS))


def test_a_table_away_from_the_corner_keeps_its_lines():
    path = workbook(data=[[], [], *([None, None, *row] for row in ROWS)])
    assert (values(path), Sheet(path, NAMES).lines) == (VALUES, [4, 5, 6])


def test_a_workbooks_numbers_need_no_decimal_mark_but_its_text_does():
    rows = [NAMES, [7.0, 0, 1.234], [7, "2", 1234.5]]
    assert values(workbook(data=rows)) == values("table.xlsx", ",") == [["7", "7"], [0, 2], [1.234, 1234.5]]
    with pytest.raises(UserError, match=r"line 4.*--decimal"):
        values(workbook(data=[*rows, [7, 3, "1,234"]]))


def test_a_workbooks_styles_stated_size_and_file_name_do_not_matter():
    with zipfile.ZipFile(workbook(data=ROWS)) as plain, zipfile.ZipFile("odd.csv", "w") as odd:
        for name in plain.namelist():
            odd.writestr(name, re.sub(rb"<patternFill ?/>", b"", plain.read(name)).replace(b'"A1:C4"', b'"A1:C2"'))
    assert values("odd.csv") == VALUES


def test_formulas_without_stored_values_are_named(caplog):
    with pytest.raises(UserError, match=r"column 'y' has no values\. If it holds formulas"):
        complete(Sheet(workbook(data=[NAMES, ["a", 0, "=1+1"]]), NAMES), NAMES[1:], [])
    complete(Sheet(workbook(data=[NAMES, ["a", 0, 1], ["a", "=B2+1", 1]]), NAMES), NAMES[1:], [])
    assert "column 't' is mostly empty. If it holds formulas" in caplog.text


@pytest.mark.parametrize(("calculated", "remark"), [(False, True), (True, False)])
def test_formulas_that_a_program_stored_as_zero_draw_a_remark(calculated, remark, caplog):
    with zipfile.ZipFile(workbook(data=[NAMES, ["a", 1, "=1-1"]])) as plain, zipfile.ZipFile("zero.xlsx", "w") as zero:
        for name in plain.namelist():
            part = re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", plain.read(name))
            zero.writestr(name, part.replace(b'fullCalcOnLoad="1"', b"") if calculated else part)
    encode(Sheet("zero.xlsx", NAMES), [Column("t"), Column("y")], None)
    assert ("formulas that read as 0. If they are in y," in caplog.text) == remark


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"id": "category", "t": "Int8", "y": "float32"}),
        lambda frame: frame.astype(object),
        lambda frame: frame.set_index(["id", "t"]),
        lambda frame: frame.set_index("id", drop=False).rename(columns=str.upper),
        lambda frame: frame.to_dict("list") | {"note": None, "short": [1], "T": [1]},
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.to_dict(),
        lambda frame: frame.assign(y=[Decimal("0.100"), None, Decimal("1.234")]),
        lambda frame: dict(frame) | {"y": torch.tensor(frame["y"].tolist(), dtype=torch.float64)},
    ],
)
def test_frames_keep_their_values_and_gaps(change):
    frame = pd.DataFrame({"id": [7, None, 8], "t": [0, None, -1], "y": [0.1, None, 1.234]})
    np.testing.assert_equal(values(change(frame), ","), [["7", "", "8"], [0, np.nan, -1], [0.1, np.nan, 1.234]])


def test_a_lone_value_is_one_row():
    assert values({"id": "a12", "t": "15", "y": 2}) == [["a12"], [15], [2]]
    with pytest.raises(UserError, match=r"lengths \[1, 3\]"):
        values({"id": "a12", "t": [1, 2, 3], "y": [1, 2, 3]})


def test_what_is_no_table_is_refused_by_its_type():
    with pytest.raises(UserError, match="polars frame, but got a bytes"):
        values(CLEAN.encode())


def test_columns_of_unequal_lengths_are_refused():
    with pytest.raises(UserError, match=r"lengths \[1, 2\]"):
        values({"id": ["a"], "t": [1, 2], "y": [1, 2]})


TEXTS = st.text("ab é,;|\t\"'\n€#", max_size=8).map(lambda text: f"x{text}".strip())
TABLES = st.lists(
    st.tuples(
        TEXTS,
        st.dates(date(1970, 1, 1), date(2060, 1, 1)),
        st.none() | st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    ),
    min_size=1,
    max_size=6,
)
DATE_FORMATS = {
    "%Y-%m-%d": None,
    "%d %b %Y": None,
    "%B %d, %Y": None,
    "%d.%m.%Y": "dmy",
    "%m/%d/%y": "mdy",
    "%Y%m%d": "ymd",
}


def check(source, table, order=None):
    sheet, (texts, dates, numbers) = Sheet(source, NAMES), zip(*table, strict=True)
    assert sheet.cells["id"] == list(texts)
    assert days(sheet, "t", order).tolist() == [(day - date(1970, 1, 1)) / timedelta(1) for day in dates]
    np.testing.assert_array_equal(sheet.numbers(["y"])["y"], np.array(numbers, float))


@settings(max_examples=150)
@given(TABLES, st.data())
def test_a_random_table_in_a_random_dialect_reads_back(table, data):
    def choose(*options):
        return data.draw(st.sampled_from(options))

    marks = str.maketrans(".,", choose(".,", ",.", ", ", ".'", ",\xa0"))
    spelling, gap, dates = choose(".2f", ",.2f", "+.2f", ".11E"), choose("", "NA", "#N/A"), choose(*DATE_FORMATS)
    rows = [[choose(name, name.upper(), f"{name} ") for name in (*NAMES, "note")]] + [
        [text, day.strftime(dates), gap if value is None else format(value, spelling).translate(marks), text[::-1]]
        for text, day, value in table
    ]
    separator, order, text = choose(*",;\t| "), data.draw(st.permutations(range(4))), io.StringIO()
    quoting = csv.QUOTE_ALL if separator == " " else choose(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(
        [row[place] for place in order] for row in rows
    )
    whole = (
        choose("", "A title\n\n", "Made on,a day\n", "# y by t, y by id\n")
        + text.getvalue()
        + choose("", "\n\n", separator * 3)
    )
    encoding = choose("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
    check(write(whole.replace("\n", choose("\n", "\r\n", "\r")), encoding), table, DATE_FORMATS[dates])


@given(TABLES)
def test_a_random_table_is_the_same_as_a_workbook_and_as_a_frame(table):
    check(workbook(data=[NAMES, *table]), table)
    frame = pd.DataFrame(table, columns=NAMES)
    check(frame.astype({"t": "datetime64[s]"}).convert_dtypes(), table)
    check(frame, table)

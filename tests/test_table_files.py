"""Tables as people save them give the clean table's values, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import re
import subprocess
import sys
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
from mcl_tasks.inputs.tables import files, reading
from mcl_tasks.inputs.tables.columns import Column, complete, encode
from mcl_tasks.inputs.tables.dates import days
from mcl_tasks.inputs.tables.reading import Sheet, is_table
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
    "copied out of Markdown": f"```csv\n{CLEAN}```\n",
    "padded with zeros": CLEAN + "\0" * 51,
    "a title with the names and another separator": "id; t; y\n" + CLEAN,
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
    'id\tt\ty\n"a\t0\t1\nb\t1\t2\n27"\t2\t3\n': "line 2 has a quote that closes only on line 4",
    "id,t,y\n1,0,1\nid,y,t\n2,5,0\n": "line 3 repeats the header in another order",
    "id,t,y\na\0\0,0,1\n": "line 2 has zero bytes",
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


def test_the_csv_modules_limit_is_left_as_it_was():
    program = "import csv; limit = csv.field_size_limit(); import mcl_tasks.inputs.tables.reading as reading; "
    program += "reading.Sheet('table.csv', ['text']); assert csv.field_size_limit() == limit"
    write(f"n,text\n1,{'long' * 50_000}\n")
    subprocess.run([sys.executable, "-c", program], check=True)
    limit = csv.field_size_limit()
    with pytest.raises(UserError):
        Sheet("table.csv", ["absent"])
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["plain", "I can\u2019t", "Где моя карта", "体重の測定", "é 🙂"])
@pytest.mark.parametrize("rows", [1, 500])
def test_wide_unicode_needs_no_byte_order_mark(encoding, text, rows):
    path = write("id,message\n" + f"1,{text}\n" * rows, encoding)
    assert Sheet(path, ["message"]).cells == {"message": [text] * rows}


def zipped(content, *others):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("table.csv", *others):
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("ending", "compress"), {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}.items()
)
def test_compressed_files_are_read_if_whole_and_within_the_limit(ending, compress, monkeypatch):
    path = Path(f"table.csv.{ending}")
    path.write_bytes(compress(CLEAN.encode()))
    assert is_table(path)
    assert values(path) == VALUES
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(UserError, match="cannot be unpacked"):
        values(path)
    monkeypatch.setattr(files, "MOST_MB", 1)
    path.write_bytes(compress(CLEAN.encode() * 40_000))
    with pytest.raises(UserError, match="unpacks to over the limit of 1 MB"):
        values(path)


def test_an_archive_of_several_files_is_refused():
    Path("tables.zip").write_bytes(zipped(CLEAN, "more.csv"))
    with pytest.raises(UserError, match=r"2 files \(table.csv, more.csv\)"):
        values("tables.zip")


def test_a_name_tells_a_table_from_a_picture():
    assert all(is_table(Path(name)) for name in ("a.CSV", "a.parquet", "a.b.xlsx", "a.tsv.gz"))
    assert not any(is_table(Path(name)) for name in ("a.jpg", "a.csv.png", "a.nii.gz", "csv", ".gz"))


def test_parquet_keeps_its_values_and_its_named_index():
    pytest.importorskip("pyarrow")
    pd.DataFrame(ROWS[1:], columns=NAMES).set_index("id").to_parquet("table.parquet")
    assert values("table.parquet") == VALUES
    pd.DataFrame({"id": pd.array([2**60 + 1, None]), "y": np.float32([0.1, 2])}).to_parquet("table.parquet")
    assert Sheet("table.parquet", ["id", "y"]).cells == {"id": [str(2**60 + 1), ""], "y": ["0.1", "2"]}
    Path("cut.parquet").write_bytes(Path("table.parquet").read_bytes()[:-20])
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        values("cut.parquet")


def test_parquet_without_pyarrow_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match=r"mcl-toolkit\[parquet\]"):
        values(write("PAR1\x15"))


@pytest.mark.parametrize(
    ("text", "messages"),
    {
        'id,message\n1,late\n2,"Name\nMessage\nstolen"\n3,lost\n': ["late", "Name\nMessage\nstolen", "lost"],
        'id;message\n1;"id,message\nx"\n2;lost\n': ["id,message\nx", "lost"],
        "Message\nid,message,customer\n1,late,Ann\n2,lost,Bo\n": ["late", "lost"],
        "Message,,\n,,\nid,message,customer\n1,late,Ann\n": ["late"],
        "Message,2024\nid,message\n1,late\n": ["late"],
        "Message\nmessage\tid\nlate, again\t1\n": ["late, again"],
        "message\nlate\nmessage, please\nlost\n": ["late", "message, please", "lost"],
        'message,label\nlate\n"Name\nMessage\nstolen"\nlost\n': ["late", "Name\nMessage\nstolen", "lost"],
        ",message\n0,message\n1,lost\n": ["message", "lost"],
        "id,message\n1,late\nmessage,lost\n": ["late", "lost"],
    }.items(),
)
def test_a_title_or_a_cell_that_spells_a_name_is_not_the_header(text, messages):
    assert Sheet(write(text), ["message"], every_row=True).cells == {"message": messages}


def test_nor_is_such_a_title_the_header_in_a_workbook():
    path = workbook(data=[["Message"], [], ["id", "message"], [1, "late"]])
    assert Sheet(path, ["message"], every_row=True).cells == {"message": ["late"]}


def test_two_possible_headers_with_rows_between_them_are_both_named():
    with pytest.raises(UserError, match="both line 1 and line 3"):
        Sheet(write("Message\nMarch\nid,message\n1,late\n"), ["message"])


def test_a_frames_header_is_its_column_names_and_never_a_row():
    with pytest.raises(UserError, match="no header with id, t, y"):
        values(pd.DataFrame([["b", 1, 2], *ROWS]))


@pytest.mark.parametrize(
    ("text", "remark"),
    {
        "1,first\n2,second\nid,text\n3,third\n": "header on line 3, so what stands above is passed over: line 1, 2.",
        "first\ntext\nthird\n": "passed over: line 1.",
        "id,text\n1,first\nid,text\n2,second\n": "repeats its header, which is passed over: line 3.",
        "id,text\n1,first\n,\n\n2,second\n,\n": "empty rows, which are passed over: line 3, 4.",
        'text\n"Never again\nlate\nof 27"\nlost\n': "join several lines into one row: line 2.",
    }.items(),
)
def test_lines_that_get_no_result_are_named(text, remark, caplog):
    Sheet(write(text), ["text"], every_row=True)
    assert remark in caplog.text


def test_a_title_draws_no_remark(caplog):
    assert values(write(f"Growth\n\n{CLEAN}\n\n")) == VALUES
    assert not caplog.text


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("text_first", [False, True])
def test_stray_quotes_never_join_rows(separator, text_first):
    texts = ['"Never again', "charged twice", "late", 'a screen of 27"', '"Soon" is what they said']
    rows = [["id", "text"], *([str(place), text] for place, text in enumerate(texts))]
    lines = [separator.join(row[::-1] if text_first else row) for row in rows]
    sheet = Sheet(write("\n".join(lines)), ["text"], every_row=True)
    assert sheet.cells["text"] == ["", *texts[1:]]
    assert list(sheet.faults) == [0]
    assert "line 2 has a quote that closes only on line 5" in sheet.faults[0]


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("text", ["Dear Ann,\nwell, no.\nBo", "Hello\nhi,there", "It cost\nover 1,000", "a\n\tb"])
def test_a_text_of_several_lines_stays_one_cell(separator, text):
    pd.DataFrame({"id": [1, 2], "text": [text, "late"]}).to_csv("table.csv", sep=separator, index=False)
    assert Sheet("table.csv", ["text"]).cells == {"text": [text, "late"]}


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


def test_a_sheet_with_a_header_alone_gives_way_to_one_with_rows():
    assert values(workbook(template=[NAMES], data=ROWS)) == VALUES
    with pytest.raises(UserError, match="no rows"):
        values("table.xlsx", sheet="template")


def test_a_password_is_named():
    manifest = (
        '<manifest:manifest xmlns:manifest="urn:oasis:names:tc:opendocument:xmlns:manifest:1.0">'
        '<manifest:file-entry manifest:full-path="content.xml"><manifest:encryption-data></manifest:encryption-data>'
        "</manifest:file-entry></manifest:manifest>"
    )
    with zipfile.ZipFile("table.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", manifest)
        book.writestr("content.xml", "ciphertext")
    with pytest.raises(UserError, match="protected by a password"):
        values("table.ods")


def test_a_sheet_that_is_cut_short_is_refused():
    with zipfile.ZipFile(workbook(data=ROWS)) as whole, zipfile.ZipFile("cut.xlsx", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name).partition(b'<row r="4"')[0])
    with pytest.raises(UserError, match="damaged"):
        values("cut.xlsx")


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

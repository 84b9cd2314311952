"""Printed predictions: one layout, in which users' text stays text."""

import csv
import io
import json

import pytest

from mcl_cli.records import emit_records

FIGURES = {"prediction": 1.5, "low": 0.0, "high": 2.0}
FILES = [
    {"prediction": None, "error": "gone.csv is absent."},
    {"line": 2, "inputs": {"t": "6"}, **FIGURES, "others": {"note": "a"}},
    {"line": 2, "inputs": {"t": "8", "id": "99"}, **FIGURES, "others": {"low": "b"}},
]


def photo(path, label="cat"):
    return {"path": path, "label": label, "best": label, "probability": 0.5, "familiarity": 1.0}


def parsed(capsys):
    return list(csv.reader(io.StringIO(capsys.readouterr().out, newline="")))


def test_files_with_different_columns_share_one_layout(capsys):
    assert emit_records(iter(FILES), "csv") == 1
    assert parsed(capsys) == [
        ["t", "id", "prediction", "low", "high", "note", "low_input"],
        ["6", "", "1.5", "0.0", "2.0", "a", ""],
        ["8", "99", "1.5", "0.0", "2.0", "", "b"],
    ]
    emit_records(FILES, "text")
    header, first, second = capsys.readouterr().out.splitlines()
    assert header.index("prediction") + len("prediction") == first.index("1.5") + 3 == second.index("1.5") + 3


@pytest.mark.parametrize("records", [[], FILES[:1], FILES])
def test_json_holds_every_record(records, capsys):
    emit_records(records, "json")
    assert json.loads(capsys.readouterr().out) == records


def test_texts_keep_their_own_label_column_apart(capsys):
    verdict = {"label": None, "best": "card", "probability": 0.25}
    records = [{"line": 2, "inputs": {"text": "lost,\nit"}, **verdict, "others": {"label": "true"}}]
    emit_records(records, "csv")
    assert parsed(capsys) == [["text", *verdict, "label_input"], ["lost,\nit", "", "card", "0.25", "true"]]
    emit_records(records, "text")
    assert capsys.readouterr().out.split() == ["unknown", "(nearest:", "card)", "lost,\\nit"]


@pytest.mark.parametrize(
    ("text", "cell"),
    {"a\rb": "a\rb", "=1+1": "'=1+1", " @x": "' @x", "-1+1": "'-1+1", "-1,5": "-1,5", "\x1b[2J": "\\x1b[2J"}.items(),
)
def test_csv_cells_stay_text(text, cell, capsys):
    emit_records([{"line": 2, "inputs": {text: text}}], "csv")
    assert parsed(capsys) == [[cell], [cell]]


def test_control_codes_never_reach_the_terminal(capsys):
    odd = "a\x1b[2J\r\n\x9b\udce9"
    emit_records([photo(odd, odd), photo(odd) | {"error": odd}], "text")
    emit_records([{"line": 2, "inputs": {odd: odd}, **FIGURES}], "text")
    lines = "".join(capsys.readouterr()).split("\n")
    assert len(lines) == 6
    assert all(line.isprintable() for line in lines)


def test_photos_are_printed_as_they_come(capsys):
    def photos():
        yield photo("a.png")
        assert "a.png" in capsys.readouterr().out
        yield photo("b.png")

    assert [emit_records(photos(), style) for style in ("text", "csv")] == [0, 0]

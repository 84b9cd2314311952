"""Predictions on standard output. Users' text stays text, whether a terminal or a spreadsheet shows it."""

import codecs
import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from mcl_cli.output import escaped

Record = dict[str, Any]
"""A photo's "path", or a row's "line", "inputs" and "others"; then the figures, and perhaps an "error"."""

FIGURES = ("path", "label", "labels", "best", "probability", "familiarity", "prediction", "low", "high", "spread")
WIDEST = 40


def arriving_lines() -> Iterator[list[str]]:
    """Standard input, as many whole lines at a time as have come. It waits only when there is none."""
    decoder, rest = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape"), ""
    while content := sys.stdin.buffer.read1():  # type: ignore[union-attr]
        *lines, rest = (rest + decoder.decode(content)).split("\n")
        if lines:
            yield [line.removesuffix("\r") for line in lines]
    if rest:
        yield [rest]


def emit_records(records: Iterable[Record], style: str, *, separator: str | None = None, at_once: bool = False) -> int:
    """Print the records as "json", "csv" or "text", and return how many hold an error.

    The `separator` stands between several labels. `at_once` prints each record as one line, as soon as it is there.
    """
    failures = 0

    def reported() -> Iterator[Record]:
        nonlocal failures
        for record in records:
            if "error" in record:
                failures += 1
                print(f"Error: {_shown(record['error'])}", file=sys.stderr)
            if style == "csv" and record.get("labels") is not None:
                record = record | {"labels": (separator or "").join(map(str, record["labels"]))}
            yield record

    for line in {"json": _json, "csv": _csv, "text": _text}[style](reported(), at_once):
        print(line, flush=at_once)
    return failures


def _json(records: Iterator[Record], at_once: bool) -> Iterator[str]:
    if at_once:
        yield from (json.dumps(record, default=str) for record in records)
        return
    last = "["
    for index, record in enumerate(records):
        yield last + "," * bool(index)
        last = json.dumps(record, default=str)
    yield "[]" if last == "[" else f"{last}\n]"


def _cells(record: Record) -> dict[tuple[int, str], Any]:
    """By their group and heading: the inputs, then the figures, then the other columns."""
    groups = (
        record.get("inputs", {}),
        {name: record[name] for name in FIGURES if name in record},
        record.get("others", {}),
    )
    return {(group, name): value for group, cells in enumerate(groups) for name, value in cells.items()}


def _rows(records: Iterator[Record]) -> Iterator[Record]:
    """A table that failed as a whole has no row."""
    return (record for record in records if "path" in record or "line" in record)


def _grid(records: Iterator[Record], at_once: bool) -> Iterator[list[Any]]:
    """The headings and the rows. Files may differ in their columns, so rows wait for all; photos come at once."""
    rows = _rows(records)
    if not (first := next(rows, None)):
        return
    held = [first] if at_once or "path" in first else [first, *rows]
    layout = sorted(dict.fromkeys(key for record in held for key in _cells(record)), key=lambda key: key[0])
    headings: dict[tuple[int, str], str] = {}
    taken = {name for group, name in layout if group == 1}
    for group, name in layout:
        heading = name
        while group != 1 and heading in taken:
            heading += "_input"
        headings[group, name] = heading
        taken.add(heading)
    yield list(headings.values())
    for cells in map(_cells, chain(held, rows)):
        yield [cells.get(key) for key in layout]


def _csv(records: Iterator[Record], at_once: bool) -> Iterator[str]:
    for number, row in enumerate(_grid(records, at_once)):
        line = io.StringIO()
        if number == 0 and sys.platform == "win32" and not sys.stdout.isatty():
            line.write("\ufeff")  # Without this mark, Excel reads a file in the local code page.
        csv.writer(line).writerow(map(_inert, row))  # With its own line end, the writer quotes both CR and LF.
        yield line.getvalue().removesuffix("\r\n")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, so that gets a leading apostrophe."""
    if not isinstance(value, str):
        return value
    formula = re.match(r"\s*[=+@-]|[\t\r]", value) and not re.fullmatch(r"[+-][\d.,' ]*([eE][+-]?\d+)?%?", value)
    return "'" * bool(formula) + escaped(value, breaks=not sys.stdout.isatty())


def _text(records: Iterator[Record], at_once: bool) -> Iterator[str]:
    records = _rows(records)
    if not (first := next(records, None)):
        return
    records = chain([first], records)
    if "path" in first or first.keys() & {"label", "labels"}:
        for record in records:
            item = [record["path"]] if "path" in record else record["inputs"].values()
            yield f"{_shown(_verdict(record)):<40} {' '.join(map(_shown, item))}"
    elif at_once:
        yield from (" ".join(_shown(value).rjust(12) for value in row) for row in _grid(records, at_once))
    else:
        rows = [[_shown(value) for value in row] for row in _grid(records, at_once)]
        widths = [min(WIDEST, max(12, *map(len, column))) for column in zip(*rows, strict=True)]
        yield from (" ".join(map(str.rjust, row, widths)) for row in rows)


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else escaped("" if value is None else str(value))


def _verdict(record: Record) -> str:
    if "error" in record:
        return "unreadable" if record["familiarity"] is None else "not copied"
    if "labels" in record:
        return ", ".join(f"{record['probabilities'][each]:.0%} {each}" for each in record["labels"]) or "no label"
    if record["label"] is None:
        return f"unknown (nearest: {record['best']})"
    return f"{record['probability']:>4.0%} {record['label']}"

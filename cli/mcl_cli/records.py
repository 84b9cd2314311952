"""Predictions on standard output, one record at a time."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from typing import Any


def emit_records(records: Iterable[dict[str, Any]], style: str) -> int:
    """Print each record as it comes, as "json", "csv" or "text", and return how many hold an error."""
    failures, printed = 0, 0
    for record in records:
        if "error" in record:
            failures += 1
            print(f"Error: {record['error']}", file=sys.stderr)
        if style == "json":
            print("," if printed else "[", json.dumps(record), sep="\n", end="")
        elif "path" in record or "line" in record:
            _print_row(record, style, header=not printed)
        else:  # A whole table failed, so there is no row to show.
            continue
        printed += 1
    if style == "json":
        print("\n]" if printed else "[]")
    return failures


def _print_row(record: dict[str, Any], style: str, *, header: bool) -> None:
    figures = ("path", "label", "best", "probability", "familiarity", "prediction", "low", "high")
    cells = [*record.get("inputs", {}).items(), *((name, record[name]) for name in figures if name in record)]
    rows = list(zip(*cells, strict=True))[not header :]
    if style == "csv":
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    elif "path" in record:
        print(f"{'unreadable' if 'error' in record else _label(record):<40} {record['path']}")
    else:
        for row in rows:
            print(*(f"{value:>12.6g}" if isinstance(value, float) else f"{value or '':>12}" for value in row))


def _label(record: dict[str, Any]) -> str:
    if record["label"] is None:
        return f"unknown (nearest: {record['best']})"
    return f"{record['probability']:>4.0%} {record['label']}"


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, so that gets a leading apostrophe."""
    formula = isinstance(value, str) and re.match(r"[=+@\t\r-]", value) and not re.fullmatch(r"[+-][\d.,eE]+", value)
    return f"'{value}" if formula else value

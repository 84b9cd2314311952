"""A regressor's answer for some rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor

from mcl import UserError
from mcl_tasks.inputs.tables.reading import Sheet
from mcl_tasks.regression.outputs import Figures, Values

FIGURES = Figures._fields


class Asked(NamedTuple):
    """Rows to predict, once they are read."""

    source: Any
    sheet: Sheet
    x: Tensor
    series: dict[str, list[int]]
    """The places of each one's rows, but for those that have a fault."""
    faults: dict[int, str]


@dataclass(frozen=True)
class Prediction:
    """One value per row, in the target's units, and NaN for a row that has a fault."""

    prediction: Values
    low: Values
    high: Values
    spread: Values
    """The standard deviation of a new value about the prediction."""
    rows: Sheet
    level: float
    """The share of rows that should lie from `low` to `high`."""
    faults: dict[int, str]
    """What is wrong with each row that has no prediction, by its position."""
    source: Any = field(repr=False)
    series: dict[str, Tensor] = field(repr=False)
    """The first few series' encoded inputs, for a plot."""

    def to_frame(self) -> pd.DataFrame:
        """The rows as they were given, with their index, and then `prediction`, `low`, `high` and `spread`."""
        if isinstance(self.source, pd.DataFrame):
            frame = self.source
        else:
            stored = isinstance(self.source, str | Path)
            frame = pd.DataFrame(self.rows.cells | self.rows.others if stored else _columns(self.source))
        kept = frame.rename(columns={name: f"{name}_input" for name in FIGURES})
        return kept.assign(**{name: getattr(self, name) for name in FIGURES})

    def records(self, places: Iterable[int] | None = None) -> Iterator[dict[str, Any]]:
        """Each row, or those at these places, as `mcl predict --json` prints it."""
        for at in range(len(self.prediction)) if places is None else places:
            fault = self.faults.get(at)
            yield {
                "line": self.rows.lines[at],
                "inputs": {name: cells[at] for name, cells in self.rows.columns.items()},
                **{name: None if fault else float(getattr(self, name)[at]) for name in FIGURES},
                "others": {name: cells[at] for name, cells in self.rows.others.items()},
                **({"error": fault} if fault else {}),
            }


def piped(
    batches: Iterable[list[str]], predict: Callable[[pd.DataFrame], Prediction], inputs: list[str]
) -> Iterator[dict[str, Any]]:
    """One record for each line under the header, whatever is wrong with it or with those that came with it."""
    header, separator, done = None, ",", 1

    def records(rows: list[list[str]], columns: list[str]) -> list[dict[str, Any]]:
        try:
            if any(len(row) > len(columns) for row in rows):
                raise UserError(f"The row has more cells than the header's {len(columns)}.")
            return list(
                predict(
                    pd.DataFrame([row + [""] * (len(columns) - len(row)) for row in rows], columns=columns)
                ).records()
            )
        except UserError as error:
            if len(rows) > 1:
                return [*records(rows[: len(rows) // 2], columns), *records(rows[len(rows) // 2 :], columns)]
            return [{"inputs": dict.fromkeys(inputs, ""), **dict.fromkeys(FIGURES), "error": str(error)}]

    for lines in batches:
        if header is None:
            separator = max(",;\t", key=lines[0].count)
            header, lines = next(csv.reader(lines[:1], delimiter=separator)), lines[1:]
        rows = [next(csv.reader([line], delimiter=separator), []) for line in lines]
        for record in records(rows, header) if rows else ():
            done += 1
            record["line"] = done
            if "error" in record:  # It counts lines within its own batch.
                record["error"] = f"Line {done}: {re.sub(r'^the table, line [0-9]+:? ', '', record['error'])}"
            yield record


def _columns(source: Any) -> Any:
    """Other libraries' frames become pandas' by way of a dict."""
    return source.to_dict() if hasattr(source, "to_dict") else source

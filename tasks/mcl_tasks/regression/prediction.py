"""A regressor's answer for some rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor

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


def _columns(source: Any) -> Any:
    """Other libraries' frames become pandas' by way of a dict."""
    return source.to_dict() if hasattr(source, "to_dict") else source

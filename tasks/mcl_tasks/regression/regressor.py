"""From a few rows of a new series to predictions, with intervals, for its other rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mcl import METHODS, Examples, UserError
from mcl.files import under
from mcl.progress import console
from mcl.runs import Run
from mcl_tasks.inputs.tables.columns import complete, encode
from mcl_tasks.inputs.tables.reading import DecimalMark, Sheet
from mcl_tasks.models import read_model, write_model
from mcl_tasks.regression.table import HALF_WIDTH_90, Table

Rows = str | Path | Mapping[str, Iterable[object]]
# A standardised input beyond this lies far outside what training saw, most often from another unit.
FAR = 6


@dataclass(frozen=True)
class Prediction:
    """One value per row, in the target's units, and NaN for a row with an empty input."""

    prediction: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    """The 90% interval."""
    rows: Sheet


class Regressor:
    """A run on a table, adapted to new series. Rows are a file, a dict of columns or a data frame.

    The task column may be left out when there is one series. With it, each series is adapted to by itself.
    """

    def __init__(self, design: dict[str, Any], weights: Mapping[str, Tensor]) -> None:
        """Use `from_run` or `load`."""
        self._design, options = design, dict(design["learner"])
        self._table = Table(Path("training table"), **design["table"])
        self._learner = METHODS[options.pop("method")](self._table.spec, **options).eval()
        self._learner.load_state_dict(weights)
        self._rows = torch.empty(0, self._table.spec.context)
        self._series: list[str] = []

    @classmethod
    def from_run(cls, run: str | Path) -> Self:
        config = Run(run).config
        if config["tasks"]["name"] != Table.name or config["learner"]["method"] not in METHODS:
            raise UserError(f"{run} is not a run on a table. Make one with: mcl regress --table FILE")
        table = {name: config["tasks"][name] for name in ("task", "x", "y", "columns")}
        return cls({"table": table, "learner": config["learner"]}, Run(run).best_weights())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        tensors, notes = read_model(Path(path), "regressor")
        self = cls(notes["design"], under("learner.", tensors))
        self._rows, self._series = tensors["rows"], notes["series"]
        return self

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        self._check_fitted()
        tensors = self._learner.state_dict(prefix="learner.")
        notes = {"design": self._design, "series": self._series}
        write_model(Path(path), "regressor", tensors | {"rows": self._rows}, notes, overwrite)

    @property
    def counts_(self) -> dict[str, int]:
        """How many rows of each series it knows. A series without a name is ""."""
        return {name: self._series.count(name) for name in dict.fromkeys(self._series)}

    def fit(self, rows: Rows, *, decimal: DecimalMark | None = None) -> Self:
        """Adapt to these rows, in place of any earlier ones."""
        self._rows, self._series = self._known(rows, decimal, "")
        return self

    def partial_fit(self, rows: Rows, *, decimal: DecimalMark | None = None) -> Self:
        """Adapt to further rows as well. Rows that it already has count once."""
        more, series = self._known(rows, decimal, self._only_series)
        earlier = self._series
        if set(earlier) == {""}:
            if len(set(series)) > 1:
                raise UserError(
                    f"The model's rows name no series, but these name several in '{self._table.task}'. Give one."
                )
            earlier = series[:1] * len(earlier)
        seen = {(name, *row) for name, row in zip(earlier, self._rows.tolist(), strict=True)}
        new = [index for index, row in enumerate(more.tolist()) if (series[index], *row) not in seen]
        self._rows, self._series = torch.cat([self._rows, more[new]]), earlier + [series[index] for index in new]
        return self

    @torch.no_grad()
    def predict(self, rows: Rows, *, decimal: DecimalMark | None = None) -> Prediction:
        self._check_fitted()
        *inputs, target = self._table.columns
        sheet = self._read(rows, self._table.x)
        x, series = self._encode(sheet, len(inputs), decimal), np.array(self._names(sheet, self._only_series))
        if set(self._series) == {""} and len(set(series)) == 1:
            series[:] = ""
        outputs = torch.empty(len(x), 2)
        for name in dict.fromkeys(series.tolist()):
            known = self._rows[None, np.array(self._series) == name]
            if not known.numel():
                raise UserError(
                    f"{sheet.path} asks about {self._table.task} '{name}', but the model knows rows of "
                    f"{', '.join(map(repr, self.counts_))} only. Adapt it to some rows of that series first."
                )
            predictor = self._learner(Examples.unpadded(known[..., :-1], known[..., -1:]))
            outputs[series == name] = predictor(x[None, series == name])[0]
        mean, log_spread = outputs.double().numpy().T
        mean, half = mean * target.spread + target.mean, HALF_WIDTH_90 * np.exp(log_spread) * target.spread
        return Prediction(mean, mean - half, mean + half, sheet)

    @property
    def _only_series(self) -> str | None:
        names = set(self._series) or {""}
        return names.pop() if len(names) == 1 else None

    def _check_fitted(self) -> None:
        if not self._series:
            raise UserError("This regressor has no rows yet. Call fit first.")

    def _read(self, rows: Rows, names: list[str]) -> Sheet:
        optional = [self._table.task]
        return (
            Sheet.read(Path(rows), names, optional) if isinstance(rows, str | Path) else Sheet.of(rows, names, optional)
        )

    def _names(self, sheet: Sheet, default: str | None) -> list[str]:
        task = self._table.task
        if task in sheet.columns:
            return sheet.text(task)
        if default is None:
            raise UserError(f"The model knows several series, so {sheet.path} needs a column '{task}'.")
        return [default] * len(sheet.lines)

    def _encode(self, sheet: Sheet, columns: int, decimal: DecimalMark | None) -> Tensor:
        encoded = encode(sheet, self._table.columns[:columns], decimal)
        if far := (encoded.abs() > FAR).any(1).nonzero().flatten().tolist():
            console.print(
                f"{sheet.path}, line {sheet.lines[far[0]]} lies far outside the training table. Check its units."
            )
        return encoded

    def _known(self, rows: Rows, decimal: DecimalMark | None, default: str | None) -> tuple[Tensor, list[str]]:
        names = [*self._table.x, self._table.y]
        sheet = self._read(rows, names)
        usable = complete(sheet, names, [column.name for column in self._table.columns if column.categories])
        if not usable.any():
            raise UserError(f"{sheet.path} has no row with a value in each of: {', '.join(names)}.")
        if self._table.task in sheet.columns:
            sheet.check_filled(self._table.task, usable)
        else:
            console.print(f"{sheet.path} has no column '{self._table.task}', so its rows are taken as one series.")
        if not usable.all():
            console.print(f"Left out rows with an empty cell: {(~usable).sum()}.")
        encoded, series = self._encode(sheet, len(names), decimal), np.array(self._names(sheet, default))
        return encoded[torch.from_numpy(usable)], series[usable].tolist()

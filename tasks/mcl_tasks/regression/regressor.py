"""From a few rows of a new series to predictions, with intervals, for its other rows."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from mcl import UserError
from mcl.errors import check_size, listed
from mcl.learners.processes.mixture import AMCLProcess
from mcl.storage.building import build_learner
from mcl.storage.models import ModelFile
from mcl.storage.runs import Run
from mcl_tasks.inputs.tables.dates import DateOrder
from mcl_tasks.inputs.tables.numbers import DecimalMark
from mcl_tasks.inputs.tables.reading import Sheet
from mcl_tasks.model import Model
from mcl_tasks.regression.export import export
from mcl_tasks.regression.gaps import filled, likeliest, predict_over, stand_ins
from mcl_tasks.regression.known import Known
from mcl_tasks.regression.layout import Layout
from mcl_tasks.regression.measurements import unnamed
from mcl_tasks.regression.outputs import LEVEL, Figures, check_level, interval, rounding, spec_for
from mcl_tasks.regression.prediction import FIGURES, Asked, Prediction, piped
from mcl_tasks.regression.series import MOST_KNOWN, grouped, predict_each, thinned
from mcl_tasks.regression.suggestion import MOST_SUGGESTED, SIGNS, Goal, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS = 12

Rows = Any
"""A file, a data frame or a dict of columns."""

logger = logging.getLogger(__name__)


class Regressor(Model):
    """A run on a table, adapted to new series. Rows are a file, a data frame or a dict of columns.

    The task column may be left out when there is one series. With it, each series is adapted to by itself.
    A series with no rows yet gets the prediction for any new series.
    """

    kind = "regressor"

    def __init__(self, design: dict[str, Any], weights: Mapping[str, Tensor], **code: Any) -> None:
        """Use `from_run` or `load`."""
        self._design, self._layout = design, TypeAdapter(Layout).validate_python(design["table"])
        spec = spec_for(self._layout.columns, self._layout.least)
        self._learner = build_learner(design["learner"], spec, weights, **code)
        self._known = Known(torch.empty(0, spec.context), [], [])
        self._stand_ins = stand_ins(self._layout.columns[:-1], self._layout.ranges)

    @classmethod
    def from_run(cls, run: str | Path, **code: Any) -> Self:
        config = Run(run).config
        if config["tasks"]["name"] != "table":
            raise UserError(f"{run} is not a run on a table. Make one with: mcl regress --table FILE")
        table = {name: value for name, value in config["tasks"].items() if name in Layout.__annotations__}
        return cls({"table": table, "learner": config["learner"]}, Run(run).best_weights(), **code)

    @classmethod
    def _restored(cls, stored: ModelFile, path: Path, **code: Any) -> Self:
        self = cls(stored.notes["design"], stored.weights, **code)
        series = stored.notes["series"]
        self._known = Known(stored.tensors["rows"], series, stored.notes.get("unseen", [""] * len(series)))
        return self

    def _stored(self, path: Path) -> ModelFile:
        notes = {"design": self._design, "series": self._known.series, "unseen": self._known.unseen}
        return ModelFile(self.kind, notes, self._learner.state_dict(), {"rows": self._known.rows})

    def _private(self) -> str | None:
        held = ["the rows that it adapted to"] if self._known.series else []
        if isinstance(self._learner, AMCLProcess) and self._learner.mixture:
            held.append("the smoothed curves of series that it was trained on")
        return " and ".join(held) or None

    def export(self, path: str | Path, *, series: str | None = None) -> None:
        """Write ONNX, from one series' inputs to its prediction and spread. Of several, name the `series`."""
        names = list(self.counts_) or [""]
        if series is None and len(names) == 1:
            series = names[0]
        if series is None or str(series) not in names:
            raise UserError(f"An ONNX file predicts one series. Choose one with --series: {listed(names)}.")
        known = self._without_gaps(self._supports([str(series)])[0])
        export(self._learner, known, self._layout.columns, self._least, Path(path))

    @property
    def counts_(self) -> dict[str, int]:
        """How many rows of each series it knows. A series without a name is ""."""
        return dict(Counter(self._known.series))

    def fit(
        self,
        rows: Rows,
        *,
        decimal: DecimalMark | None = None,
        dates: DateOrder | None = None,
        sheet: str | None = None,
    ) -> Self:
        """Adapt to these rows, in place of any earlier ones."""
        self._known = Known.read(self._with_target(rows, sheet), self._layout, [], decimal, dates)
        return self

    def partial_fit(
        self,
        rows: Rows,
        *,
        decimal: DecimalMark | None = None,
        dates: DateOrder | None = None,
        sheet: str | None = None,
    ) -> Self:
        """Adapt to further rows as well. Each row that it has already stands for one of these that equals it."""
        more = Known.read(self._with_target(rows, sheet), self._layout, list(self.counts_), decimal, dates)
        self._known = self._known.joined(more, self._layout)
        return self

    def predict(
        self,
        rows: Rows,
        *,
        level: float = LEVEL,
        decimal: DecimalMark | None = None,
        dates: DateOrder | None = None,
        sheet: str | None = None,
    ) -> Prediction:
        """Each row's prediction, with an interval that should hold a share `level` of such rows."""
        check_level(level)
        return self._predicted(self._asked(rows, decimal, dates, sheet), level)

    def suggest(
        self, candidates: Rows, count: int = 1, goal: Goal | Literal["auto"] | None = "auto", **reading: Any
    ) -> list[int]:
        """The places of the `count` candidates to try next, the best first. Of several series, that many for each.

        `goal` is "max", "min", or None for the rows that would teach the most. "auto" is "min" if the run aimed for
        that, and else "max". Rows that it knows are passed over. `reading` is as for `predict`.
        """
        if goal == "auto":
            goal = "min" if self._layout.goal == "min" else "max"
        return self._suggested(candidates, count, goal, **reading)[2]

    def suggestions(self, path: Path, count: int, goal: Goal | None, **reading: Any) -> list[dict[str, Any]]:
        """What `mcl suggest` prints: those rows, with their predictions."""
        model, asked, places = self._suggested(path, count, goal, **reading)
        if not goal:
            logger.info("With neither --maximise nor --minimise, these are the rows that would teach the most.")
        series = {name: [at for at in rows if at in places] for name, rows in asked.series.items()}
        return list(model._predicted(asked._replace(series=series), LEVEL).records(places))

    def _suggested(
        self, candidates: Rows, count: int, goal: Goal | None, **reading: Any
    ) -> tuple[Self, Asked, list[int]]:
        if goal not in (*SIGNS, None) or not (isinstance(count, Integral) and count > 0):
            raise UserError(
                f'Expected a count of 1 or more and the goal "max", "min" or None, not {count!r} and {goal!r}.'
            )
        check_size("The number of suggestions", count, MOST_SUGGESTED, "Ask for fewer.")
        model, asked = self, self._asked(candidates, **reading)
        if asked.faults:
            raise UserError(asked.faults[min(asked.faults)])
        results, target = self._layout.has_results(asked.sheet), self._layout.y
        if any(results) and not all(results):
            logger.warning(f"{asked.sheet.path} has some results in '{target}', so those rows count as tried.")
            model = copy(self).partial_fit(candidates, **reading)
            asked = model._asked(candidates, **reading)
        elif any(results):
            logger.warning(
                f"Every candidate has a '{target}' already, so that column is passed over. Add untried rows."
            )
        if goal and self._layout.goal == "min" != goal:
            logger.warning(f"The run was tested for the lowest '{target}', but these suggestions aim for the highest.")
        places, untried = [], model._known.untried(asked, self._layout)
        for known, rows in zip(model._supports(list(asked.series)), untried, strict=True):
            picks = suggest(model._predict, model._without_gaps(known), model._without_gaps(asked.x[rows]), count, goal)
            places += [rows[pick] for pick in picks]
        if len(places) < count:
            logger.warning(f"Only {len(places)} of the candidates have not been tried.")
        return model, asked, places

    def plot(self, *predictions: Prediction) -> "Figure":
        """Each series of these predictions (the first twelve), with its known rows and its band."""
        from mcl_tasks.regression.plots import Panel, along_time, draw_series

        asked: dict[str, list[Tensor]] = grouped(pair for each in predictions for pair in each.series.items())
        if not asked:
            raise UserError("No row could be predicted, so there is nothing to plot.")
        layout, level, names, panels = self._layout, predictions[0].level, list(asked)[:MOST_PANELS], []
        for name, known in zip(names, self._known.of_each(names), strict=True):
            rows, x = self._without_gaps(known), self._without_gaps(torch.cat(asked[name]))
            line = along_time(layout.columns, torch.cat([x, rows[:, :-1]]))
            title = f"{layout.task_name} {name}" if name else ""
            panels.append(Panel(title, rows, line, self._answer({name: line}, level)))
        return draw_series(layout.columns, panels, level)

    def records(
        self, paths: Iterable[Path], *, level: float = LEVEL, plot: Path | None = None, **reading: Any
    ) -> Iterator[dict[str, Any]]:
        """What `mcl predict` prints. A file that fails gives one record with its error, and the others go on."""
        check_level(level)
        if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise UserError(f"A plot is a .png, .svg or .pdf file, and {plot} is not. Choose another name.")
        if plot:
            from mcl_tasks import plotting  # It brings matplotlib, which other predictions need not wait for.

            plotting.check_replaceable(plot)
        predictions = []
        for path in paths:
            try:
                predictions.append(self.predict(path, level=level, **reading))
            except (UserError, OSError) as error:
                yield dict.fromkeys(FIGURES) | {"error": str(error)}
            else:
                yield from predictions[-1].records()
        if plot and any(each.series for each in predictions):
            plotting.save(self.plot(*predictions), plot)

    def answers(self, batches: Iterable[list[str]], **options: Any) -> Iterator[dict[str, Any]]:
        """The same for lines of CSV that come a few at a time. The first is the header."""
        check_level(options.get("level", LEVEL))
        return piped(batches, lambda rows: self.predict(rows, **options), self._layout.x)

    def _with_target(self, rows: Rows, sheet: str | None) -> Sheet:
        return Sheet(rows, [*self._layout.x, self._layout.y], self._layout.tasks, sheet)

    def _asked(
        self, rows: Rows, decimal: DecimalMark | None = None, dates: DateOrder | None = None, sheet: str | None = None
    ) -> Asked:
        layout, known = self._layout, self.counts_
        table = Sheet(rows, layout.x, layout.tasks, sheet, every_row=True)
        x, faults = layout.encode(table, layout.columns[:-1], decimal, dates)
        names = layout.series_of(table, list(known))
        faults |= unnamed(table, layout.task, known) | table.faults
        series = grouped((name, at) for at, name in enumerate(names) if at not in faults)
        if set(known) == {""} and len(series) > 1:
            raise UserError(
                f"The model's rows name no series, but {table.path} names several in '{layout.task_name}'. Give one."
            )
        if set(known) == {""} and series:
            series = {"": next(iter(series.values()))}
        return Asked(rows, table, x, series, faults)

    def _predicted(self, asked: Asked, level: float) -> Prediction:
        known, series = self.counts_, {name: asked.x[rows] for name, rows in asked.series.items() if rows}
        if new := [name for name in series if name not in known]:
            subject = f"{self._layout.task_name} {listed(new, 5)}" if any(new) else "this series"
            logger.warning(f"The model has no rows of {subject}, so it predicts what it would for any new series.")
        figures = np.full((len(FIGURES), len(asked.x)), np.nan)
        if series:
            figures[:, [at for rows in asked.series.values() for at in rows]] = self._answer(series, level)
        prediction, low, high, spread = figures
        panels = dict(list(series.items())[:MOST_PANELS])
        return Prediction(prediction, low, high, spread, asked.sheet, level, asked.faults, asked.source, panels)

    def _answer(self, asked: dict[str, Tensor], level: float) -> Figures:
        """At each series' encoded inputs, end to end."""
        pairs = list(zip(self._supports(list(asked)), asked.values(), strict=True))
        outputs = predict_over(self._predict, pairs, self._stand_ins)
        return interval(outputs, self._layout.columns[-1], self._least, level)

    def _predict(self, pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
        return predict_each(self._learner, pairs)

    def _without_gaps(self, rows: Tensor) -> Tensor:
        return filled(rows, self._stand_ins.mean(0))

    def _supports(self, names: list[str]) -> list[Tensor]:
        """The rows that each of these series is predicted from."""
        known = self._known.of_each(names)
        long = sum(len(rows) > MOST_KNOWN for rows in known)
        if long and isinstance(self._learner, AMCLProcess):  # Its cost is cubic in them.
            logger.warning(f"Series with over {MOST_KNOWN} known rows use that many, evenly spread: {long}.")
            known = [thinned(rows) if len(rows) > MOST_KNOWN else rows for rows in known]
        return [likeliest(self._predict, rows, self._stand_ins) for rows in known]

    @property
    def _least(self) -> float | None:
        """One negative value among the known rows shows that the target is not always positive."""
        target = self._layout.columns[-1]
        negative = (target.restore(self._known.rows[:, -1].numpy()) < -rounding(target)).any()
        return None if negative else self._layout.least

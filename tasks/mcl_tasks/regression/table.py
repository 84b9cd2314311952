"""Meta-learning from a table of many short series: devices, patients, batches."""

import logging
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from mcl import Examples, Given, Learner, Recipe, Score, Spec, TaskRandom, Tasks, UserError, evaluate, train
from mcl.errors import listed
from mcl.learners.processes.mixture import AMCLProcess
from mcl.protocol import Predictor
from mcl.random import Split
from mcl.runtime.progress import progress, shown
from mcl.settings import Count
from mcl_tasks.inputs.tables.columns import Column, encode, fit_columns, is_categorical
from mcl_tasks.inputs.tables.dates import DateOrder
from mcl_tasks.inputs.tables.numbers import DecimalMark
from mcl_tasks.inputs.tables.reading import Sheet
from mcl_tasks.regression.baselines import fit_rivals
from mcl_tasks.regression.folds import FOLDS, MANY_SERIES, divide, joined, shuffled
from mcl_tasks.regression.measurements import Measurements, check_named
from mcl_tasks.regression.outputs import gaussian_loss, interval, mean_error, rounding, spec_for
from mcl_tasks.regression.series import Series
from mcl_tasks.regression.strays import check_strays

FEW_SERIES = 100

Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]

logger = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class Table(Tasks):
    """Each series is a task: `shots` of its rows are known, and the rest are predicted.

    `table` is a file, a data frame or a dict of columns. The MSE is in the target's own units.
    """

    name = "table"
    metric = "mse"
    higher_is_better = False
    protocol = ("task", "x", "y", "shots", "forecast", "series", "digest")
    locations = ("table",)
    baselines = ("process", "mixed", "pooled")

    table: Path | None = None
    _: KW_ONLY
    task: str = ""
    x: Names = field(default_factory=list)
    y: str = ""
    shots: Count = 3
    categorical: Names = field(default_factory=list)
    """Inputs to read as categories although they look like numbers."""
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    sheet: str | None = None
    fold: Annotated[int, Field(ge=0, lt=FOLDS)] | Literal["all", "auto"] = 0
    """Which fifth of the series is the test set. With "all", a run is fitted on every series, and its test is a
    cross-validation. "auto" is that for few series, and else 0."""
    forecast: bool = False
    """Know the rows that come first by the first input, and not random ones."""
    keep_positive: bool = True
    """Keep predictions and intervals from going below 0, if no known value of the target does."""
    # These are found out on creation, and stored so that a run means the same everywhere.
    columns: list[Column] = field(default_factory=list)
    least: float | None = None
    """The target's least value in training, if it is kept positive."""
    ranges: list[tuple[float, float]] = field(default_factory=list)
    """The least and the greatest value in training of each encoded column."""
    series: dict[Split, list[str]] = field(default_factory=dict)
    digest: str = ""
    frame: Any = field(default=None, metadata={"setting": False})
    """Where `table` goes if it is no file. A run does not store it."""

    def __post_init__(self) -> None:
        if not isinstance(self.table, str | Path | None):
            self.table, self.frame = None, self.table
        super().__post_init__()
        names = [self.task, *self.x, self.y]
        if not (self.x and all(names)) or len(set(names)) < len(names):
            raise UserError("A table needs --table FILE and different columns for --task, --x and --y.")
        if strangers := set(self.categorical) - set(self.x):
            raise UserError(f"'{min(strangers)}' is named as categorical, but is not among the --x columns.")
        if not self.digest:
            self.table = self.table and self.table.resolve()
            if not self.columns:
                self.categorical = [name for name in self.x if is_categorical(self._sheet, name, self.categorical)]
                check_named(self._sheet, self.task, self._rows.complete)
                self.series = self.series or self._divide()
                self._fit_columns()
            fitted = self._encoded.numpy()[self._rows.rows(self._fitted_names)]
            self.ranges = list(zip(fitted.min(0).tolist(), fitted.max(0).tolist(), strict=True))
            self.digest = self._digest

    def _divide(self) -> dict[Split, list[str]]:
        usable = self._rows.longer(self.shots, self._rows.rows_of)
        if len(usable) < FOLDS:
            raise UserError(
                f"{self._sheet.path} has {len(usable)} series ('{self.task}') with over {self.shots} complete rows, "
                f"but training and testing need {FOLDS}. Add series, or lower --shots."
            )
        if self.fold == "auto":
            self.fold = "all" if len(usable) <= FEW_SERIES else 0
        return divide(shuffled(usable), None if self.fold == "all" else self.fold)

    def _fit_columns(self) -> None:
        sheet, training = self._sheet, self._rows.rows(self.series["train"])
        self.columns = fit_columns(sheet, [*self.x, self.y], self.categorical, training, self.decimal, self.dates)
        if self.columns[-1].date:
            raise UserError(f"The target '{self.y}' holds dates. Give a number, such as the days since a start.")
        plain = [each.name for each in self.columns if not (each.categories or each.date)]
        numbers = sheet.numbers(plain, self.decimal)
        for name, values in numbers.items():
            check_strays(sheet, name, values)
        if not np.ptp(numbers[self.y][self._rows.complete]):
            raise UserError(f"The target '{self.y}' has the same value on every row. Choose another --y.")
        least = float(numbers[self.y][self._rows.rows(self._fitted_names)].min())
        self.least = least if self.keep_positive and least >= 0 else None

    @cached_property
    def _sheet(self) -> Sheet:
        if self.table is None and self.frame is None:
            raise UserError("The table is missing. Give its path with --table, or table=... in Python.")
        if self.table and not self.table.is_file():
            raise UserError(f"There is no file {self.table}. Give the table's path with --table.")
        return Sheet(self.table or self.frame, [self.task, *self.x, self.y], sheet=self.sheet)

    @cached_property
    def _rows(self) -> Measurements:
        known = [name for names in self.series.values() for name in names]
        return Measurements(self._sheet, self.task, [*self.x, self.y], self.categorical, known)

    @cached_property
    def _encoded(self) -> Tensor:
        return encode(self._sheet, self.columns, self.decimal, self.dates)

    @cached_property
    def _digest(self) -> str:
        return self._rows.digest(self._encoded, self.columns)

    @cached_property
    def _splits(self) -> dict[Split, Series]:
        if self._digest != self.digest:
            raise UserError(
                f"{self._sheet.path} differs from the table that the run was made on. Give that one, or train anew."
            )
        if self.forecast and self.columns[0].categories:
            raise UserError(
                f"A forecast goes by the first --x, but '{self.x[0]}' holds categories, which have no order. "
                "Put a column of numbers or dates first."
            )
        splits = {}
        for split, among in self.series.items():
            if not (names := self._rows.longer(self.shots, among)):
                raise UserError(f"No {split} series in {self._sheet.path} has over {self.shots} rows. Lower --shots.")
            splits[split] = self._rows.series(self._encoded, names, forecast=self.forecast)
        return splits

    @cached_property
    def _fitted_names(self) -> list[str]:
        """A mixed model needs no episodes and no early stop, so it gets the validation and the short series too."""
        learned = self._rows.longer(0, self.series["train"] + self.series["val"])
        return shuffled({*learned, *set(self._rows.short(self.shots)).difference(self.series["test"])})

    @cached_property
    def _fitted(self) -> Examples:
        return self._rows.series(self._encoded, self._fitted_names).examples()

    @cached_property
    def _rivals(self) -> dict[str, Callable[[Examples], Predictor]]:
        return fit_rivals(self._fitted, self._splits["train"].rows, self._splits["val"].rows)

    @cached_property
    def spec(self) -> Spec:
        spec = spec_for(self.columns, self.least)
        return replace(spec, inputs={**spec.inputs, "trained_on": (self._origin, self.series["train"])})

    @property
    def _origin(self) -> tuple[Path | int, set[str]]:
        """The same for every fold of one table."""
        return self.table or id(self.frame), {name for names in self.series.values() for name in names}

    @property
    def recipe(self) -> Recipe:
        tested, trained = len(self.series["test"]), len(self.series["train"])
        episodes = tested * max(1, min(50, 5000 // tested))
        few = self.fold == "all" and tested <= FEW_SERIES
        return Recipe(
            steps=600,
            batch=32,
            weight_decay=0.1,
            validations=20,
            validation_episodes=100 if few else 300,
            keep="last" if trained > MANY_SERIES else "best",
            episodes=episodes,
        )

    @property
    def recipes(self) -> dict[str, dict[str, float]]:
        """`amcl-process` starts from a fitted model, so few series mean few steps. The others start from nothing."""
        tested, trained = len(self.series["test"]), len(self.series["train"])
        if self.fold == "all" and tested <= FEW_SERIES:
            steps = trained // 2
        else:
            steps = min(4 * trained, 3000) if trained > MANY_SERIES else 600
        return {"amcl-process": {"steps": steps, "rate": 1e-2, "weight_decay": 0.01, "validations": 4}}

    def names(self, split: Split) -> list[str]:
        """The split's series, in the order in which validation and test episodes cycle through them."""
        return self._splits[split].names

    def distinct(self, split: Split) -> int:
        return len(self.names(split))

    def tested_on(self, split: Split) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.protocol} | {"series": self.series["test"]}

    def seen_by(self, learner: Learner) -> Tasks:
        """The learner's columns are found by their names or, if all have other names, by their order."""
        theirs, names = learner.spec.inputs.get("columns"), [*self.x, self.y]
        if not theirs or theirs == self.columns:
            return super().seen_by(learner)
        if {each.name for each in theirs[:-1]} == set(self.x):
            names = [*(each.name for each in theirs[:-1]), self.y]
        if len(names) != len(theirs) or any(
            name != each.name and each.name in names for name, each in zip(names, theirs, strict=True)
        ):
            raise UserError(
                f"The learner was built for the columns {listed([each.name for each in theirs])}, "
                f"but this table has {listed(names)}. Give it the same inputs and target."
            )
        if self.forecast and names[0] != self.x[0]:
            raise UserError(
                f"A forecast goes by the first input, which for this learner is '{names[0]}'. Put it first."
            )
        if renamed := [f"{name} as {each.name}" for name, each in zip(names, theirs, strict=True) if name != each.name]:
            logger.warning(f"The learner has other names for its columns, so it reads {listed(renamed)}.")
        columns = [replace(each, name=name) for each, name in zip(theirs, names, strict=True)]
        categorical, least = [each.name for each in columns if each.categories], learner.spec.inputs["least"]
        return replace(self, x=names[:-1], categorical=categorical, columns=columns, least=least, digest="")

    def initialise(self, learner: Learner) -> None:
        if isinstance(learner, AMCLProcess):
            learner.start(self._fitted.to(learner.device))

    def prepared(self, learner: Learner, split: Split) -> "Table":
        self.distinct(split)  # This reads the file, so that a fault in it shows before a run is created.
        origin, trained = learner.spec.inputs.get("trained_on", (None, ()))
        if split == "test" and self.fold == "all":
            logger.warning(
                "These series were all trained on, so this score is too good. "
                "The cross-validated one is in the run's results, and 'mcl evaluate' repeats it."
            )
        elif split == "test" and origin == self._origin and (seen := set(trained).intersection(self.names(split))):
            logger.warning(f"The learner's fold trains on {len(seen)} of these test series, so this score is too good.")
        return self

    def sample(self, rng: TaskRandom) -> Given:
        return self._splits[rng.split].episode(rng, self.shots, self.forecast)

    def objective(self, outputs: Tensor, query: Examples) -> Tensor:
        return gaussian_loss(outputs, query)

    def measure(self, episode: Given, support: Examples, predictor: Predictor) -> dict[str, Tensor]:
        query, target = episode.asked, self.columns[-1]
        truth = target.restore(query.y[..., 0].numpy())
        mean, low, high = interval(predictor(query.x), target, self.least)
        inside = (low - rounding(target) <= truth) & (truth <= high + rounding(target))
        rivals = {name: rival(episode.known)(query.x) for name, rival in self._rivals.items()}
        return {
            "mse": query.mean(torch.from_numpy(mean - truth).square()),
            **{name: mean_error(outputs, query).double() * target.spread**2 for name, outputs in rivals.items()},
            "coverage": query.mean(torch.from_numpy(inside).double()),
        }

    def own_test(self, learner: Learner, recipe: Recipe, episodes: int, seed: int) -> Score | None:
        """Each fold's series are predicted by a fresh learner with the same settings, which never saw them."""
        if self.fold != "all":
            return None
        names, scores = self.names("test"), []
        with progress("Cross-validating", FOLDS) as advance:
            for fold in range(FOLDS):
                with shown(quiet=True):
                    tasks = replace(self, fold=fold, series=divide(names, fold), columns=[], digest="")
                    fresh = replace(learner, spec=tasks.spec)
                    train(fresh, tasks, recipe, device=str(learner.device))
                    count = tasks.distinct("test") * ceil(episodes / len(names))
                    scores.append(evaluate(fresh, tasks, count, seed=seed))
                advance(1)
        return joined(scores, episodes)

    def labels(self, learner: Learner) -> dict[str, str]:
        return {
            "process": "hierarchical Gaussian process",
            "mixed": "linear mixed model",
            "pooled": "one curve for all (pooled)",
            "coverage": "inside the 90% interval (coverage)",
        }

    def notes(self) -> list[str]:
        tested = f"The ± figures are over {self.distinct('test')} held-out series."
        if self.fold == "all":
            tested += f" They come from {FOLDS}-fold cross-validation, and the saved model is fitted on all the series."
        return [*(each.note for each in self.columns if each.note), *self._rows.notes(self.shots), tested]

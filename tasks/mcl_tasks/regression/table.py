"""Meta-learning from a table of many short series: devices, patients, batches."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from statistics import NormalDist
from typing import Annotated

import numpy as np
import torch.nn.functional as F
from pydantic import BeforeValidator, Field
from torch import Tensor

from mcl import MLP, Examples, Given, Learner, Recipe, Spec, TaskRandom, Tasks, UserError
from mcl.protocol import Predictor
from mcl.random import Split
from mcl.settings import Count
from mcl_tasks.inputs.tables.columns import Column, complete, encode, fit_columns, is_categorical
from mcl_tasks.inputs.tables.reading import DecimalMark, Sheet
from mcl_tasks.regression.pooled import fit_pooled
from mcl_tasks.regression.series import Series

FOLDS = 5
FEWEST_SERIES = 8
HALF_WIDTH_90 = NormalDist().inv_cdf(0.95)

Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]


def gaussian_loss(outputs: Tensor, examples: Examples) -> Tensor:
    """The negative log-likelihood of a mean and the log of a spread, which is what makes intervals honest."""
    mean, log_spread = outputs[..., 0], outputs[..., 1].clamp(-8, 8)
    return examples.mean(((mean - examples.y[..., 0]) / log_spread.exp()).square() / 2 + log_spread)


def mean_error(outputs: Tensor, examples: Examples) -> Tensor:
    return examples.mean((outputs[..., 0] - examples.y[..., 0]).square())


@dataclass(eq=False, repr=False)
class Table(Tasks):
    """Each series is a task: `shots` of its rows are known, and the rest are predicted.

    A fifth of the series test, a sixth of the others validate, and the MSE is in the target's own units.
    """

    name = "table"
    metric = "mse"
    higher_is_better = False
    protocol = ("task", "x", "y", "shots", "forecast", "series", "digest")

    table: Path | None = None
    _: KW_ONLY
    task: str = ""
    x: Names = field(default_factory=list)
    y: str = ""
    shots: Count = 3
    categorical: Names = field(default_factory=list)
    """Inputs to read as categories although they look like numbers."""
    decimal: DecimalMark | None = None
    fold: Annotated[int, Field(ge=0, lt=FOLDS)] = 0
    """Which fifth of the series is the test set."""
    forecast: bool = False
    """Know the rows that come first by the first input, and not random ones."""
    # These are found out on creation, and stored so that a run means the same everywhere.
    columns: list[Column] = field(default_factory=list)
    series: dict[Split, list[str]] = field(default_factory=dict)
    digest: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        names = [self.task, *self.x, self.y]
        if not (self.table and self.x and all(names)) or len({name.casefold() for name in names}) < len(names):
            raise UserError("A table needs --table FILE and different columns for --task, --x and --y.")
        if strangers := set(self.categorical) - set(self.x):
            raise UserError(f"'{min(strangers)}' is named as categorical, but is not among the --x columns.")
        if not self.columns:
            self.table = self.table.resolve()
            self.categorical = [name for name in self.x if is_categorical(self._sheet, name, self.categorical)]
            self.series = self.series or self._divide()
            training = self._complete & np.isin(self._sheet.text(self.task), self.series["train"])
            self.columns = fit_columns(self._sheet, [*self.x, self.y], self.categorical, training, self.decimal)
            self.digest = self._contents[1]

    @cached_property
    def _sheet(self) -> Sheet:
        if not (self.table and self.table.is_file()):
            raise UserError(f"There is no file {self.table}. Give the table's path with --table.")
        return Sheet.read(self.table, [self.task, *self.x, self.y])

    @cached_property
    def _complete(self) -> np.typing.NDArray[np.bool_]:
        rows = complete(self._sheet, [*self.x, self.y], self.categorical)
        self._sheet.check_filled(self.task, rows)
        return rows

    @cached_property
    def _rows_of(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for index in self._complete.nonzero()[0].tolist():
            rows.setdefault(self._sheet.text(self.task)[index], []).append(index)
        return rows

    def _divide(self) -> dict[Split, list[str]]:
        usable = [name for name, rows in self._rows_of.items() if len(rows) > self.shots]
        if len(usable) < FEWEST_SERIES:
            raise UserError(
                f"{self.table} has {len(usable)} series ('{self.task}') with over {self.shots} complete rows, but "
                f"training and testing need {FEWEST_SERIES}. Add series, or lower --shots."
            )
        usable.sort(key=lambda name: sha256(name.encode()).digest())
        test = usable[self.fold :: FOLDS]
        rest = [name for index, name in enumerate(usable) if index % FOLDS != self.fold]
        validation = max(2, len(rest) // 6)
        return {"train": rest[validation:], "val": rest[:validation], "test": test}

    @cached_property
    def _contents(self) -> tuple[Tensor, str]:
        """The encoded rows, and a digest of them that ignores their order."""
        encoded = encode(self._sheet, self.columns, self.decimal)
        whole = Series.of({name: encoded[rows] for name, rows in sorted(self._rows_of.items())})
        digest = sha256(repr((whole.names, self.columns)).encode() + whole.rows.numpy().tobytes())
        return encoded, digest.hexdigest()[:16]

    @cached_property
    def _splits(self) -> dict[Split, Series]:
        encoded, digest = self._contents
        if digest != self.digest:
            raise UserError(
                f"{self.table} differs from the table that the run was made on. Give that one, or train anew."
            )
        splits = {}
        for split, listed in self.series.items():
            names = [name for name in listed if len(self._rows_of.get(name, [])) > self.shots]
            if not names:
                raise UserError(f"No {split} series in {self.table} has over {self.shots} rows. Lower --shots.")
            splits[split] = Series.of({name: encoded[self._rows_of[name]] for name in names})
        return splits

    @cached_property
    def _pooled(self) -> Predictor:
        return fit_pooled(self._splits["train"].rows, self._splits["val"].rows)

    @cached_property
    def spec(self) -> Spec:
        inputs = sum(column.width for column in self.columns[:-1])
        return Spec(
            kind="values",
            encoder=lambda extra: MLP([inputs + extra, 32, 32], F.silu),
            features=(32,),
            outputs=2,
            loss=mean_error,
            context=inputs + 1,
            components=16,
        )

    @property
    def recipe(self) -> Recipe:
        tested = len(self.series["test"])
        episodes = tested * max(1, min(50, 5000 // tested))
        return Recipe(steps=600, batch=32, weight_decay=0.1, validations=20, validation_episodes=300, episodes=episodes)

    def names(self, split: Split) -> list[str]:
        """The split's series, in the order in which validation and test episodes cycle through them."""
        return self._splits[split].names

    def distinct(self, split: Split) -> int:
        return len(self.names(split))

    def prepared(self, learner: Learner, split: Split) -> "Table":
        self.distinct(split)  # This reads the file, so that a fault in it shows before a run is created.
        return self

    def sample(self, rng: TaskRandom) -> Given:
        return self._splits[rng.split].episode(rng, self.shots, self.forecast)

    def objective(self, outputs: Tensor, query: Examples) -> Tensor:
        return gaussian_loss(outputs, query)

    def measure(self, episode: Given, support: Examples, predictor: Predictor) -> dict[str, Tensor]:
        query, units = episode.asked, self.columns[-1].spread ** 2
        outputs = predictor(query.x)
        inside = (outputs[..., 0] - query.y[..., 0]).abs() <= HALF_WIDTH_90 * outputs[..., 1].exp()
        return {
            "mse": mean_error(outputs, query).double() * units,
            "pooled": mean_error(self._pooled(query.x), query).double() * units,
            "coverage": query.mean(inside.float()),
        }

    def notes(self) -> list[str]:
        notes = [
            f"Read {each.name} as categories: {', '.join(each.categories)}." for each in self.columns if each.categories
        ]
        if gaps := np.array(self._sheet.lines)[~self._complete].tolist():
            notes.append(f"Left out rows with an empty cell: {len(gaps)}, the first on line {gaps[0]}.")
        if short := [name for name, rows in self._rows_of.items() if len(rows) <= self.shots]:
            notes.append(f"Left out series with {self.shots} rows or fewer: {len(short)}, the first '{short[0]}'.")
        return [*notes, f"The ± figures are over {self.distinct('test')} held-out series."]

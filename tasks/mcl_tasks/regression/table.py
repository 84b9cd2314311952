"""Meta-learning from a table of related tasks: patients over time, or reactions over conditions."""

import logging
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mcl import Examples, Given, Learner, Recipe, Score, Spec, TaskRandom, Tasks, UserError
from mcl.errors import listed
from mcl.learners.processes.mixed import PlainProcess, has_time
from mcl.learners.processes.mixture import AMCLProcess
from mcl.learners.processes.surfaces import Surfaces
from mcl.protocol import Predictor, on_device
from mcl.random import Split
from mcl.training.results import figure, written
from mcl_tasks.inputs.tables.columns import Column
from mcl_tasks.regression import campaigns
from mcl_tasks.regression.baselines import LinearMixed, Rival, fit_pooled, fit_trees
from mcl_tasks.regression.data import Data
from mcl_tasks.regression.folds import FEW_SERIES, FOLDS, MANY_SERIES, cross_validate, divide, joined
from mcl_tasks.regression.outputs import gaussian_loss, interval, mean_error, rounding, spec_for
from mcl_tasks.regression.series import MOST_KNOWN
from mcl_tasks.regression.settings import TableSettings
from mcl_tasks.regression.suggestion import SIGNS

logger = logging.getLogger(__name__)


@dataclass(eq=False, repr=False, kw_only=True)
class Table(TableSettings, Tasks):
    """Each series is a task: `shots` of its rows are known, and the rest are predicted.

    `TableSettings` has the settings, and the fields here are what the table itself decides. They are stored, so that
    a run means the same everywhere. The MSE is in the target's own units.
    """

    name = "table"
    metric = "mse"
    higher_is_better = False
    protocol = ("task", "x", "y", "shots", "forecast", "series", "digest")
    baselines = ("process", "mixed", "trees", "pooled")

    columns: list[Column] = field(default_factory=list)
    least: float | None = None
    """The target's least value in training, if it is kept positive."""
    ranges: list[tuple[float, float]] = field(default_factory=list)
    """The least and the greatest value in training of each encoded column."""
    series: dict[Split, list[str]] = field(default_factory=dict)
    timed: bool = True
    """Whether the series run along an input, such as a time."""
    digest: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._regrets: dict[int, Tensor] = {}
        if not self.digest:  # A stored run's table is read only when it is needed.
            self._read()
        if self.goal == "auto":
            self.goal = "none" if self.timed else "max"

    def _read(self) -> None:
        self.table = self.table and self.table.resolve()
        data = self._data = Data(self, self.series, self.columns)
        if data.least_target is not None:
            self.least = data.least_target if self.keep_positive and data.least_target >= 0 else None
        self.categorical, self.fold, self.series = data.categorical, data.fold, data.series
        self.columns, self.ranges, self.digest = data.columns, data.ranges, data.digest
        self.timed = has_time(data.whole_series)

    @cached_property
    def _data(self) -> Data:
        data = Data(self, self.series, self.columns)
        if data.digest != self.digest:
            raise UserError(
                f"{data.sheet.path} differs from the table that the run was made on. Give that one, or train anew."
            )
        return data

    @cached_property
    def _rivals(self) -> dict[str, Rival]:
        data = self._data
        pooled = fit_pooled(data.splits["train"].rows, data.splits["val"].rows)
        mixed, trees = LinearMixed(data.whole_series), fit_trees(data.fitted.rows)
        return {"process": self._process, "mixed": mixed, "trees": trees, "pooled": lambda support: pooled}

    @cached_property
    def _process(self) -> PlainProcess:
        (process := PlainProcess()).fit(self._data.whole_series)
        return process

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
        """`amcl-process` starts from a fitted model, so few series mean few steps. With no time it has none to take."""
        tested, trained = len(self.series["test"]), len(self.series["train"])
        if not self.timed:
            return {"amcl-process": {"steps": 0, "validation_episodes": min(10 * len(self.series["val"]), 300)}}
        if self.fold == "all" and tested <= FEW_SERIES:
            steps = trained // 2
        else:
            steps = min(4 * trained, 3000) if trained > MANY_SERIES else 600
        return {"amcl-process": {"steps": steps, "rate": 1e-2, "weight_decay": 0.01, "validations": 4}}

    def names(self, split: Split) -> list[str]:
        """The split's series, in the order in which validation and test episodes cycle through them."""
        return self._data.splits[split].names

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
            learner.start(*(each.to(learner.device) for each in (self._data.whole_series, self._data.past_series)))
            if learner.mixture:  # It has just fitted this rival.
                self._process = deepcopy(learner.plain).cpu()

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
        self._regrets = {}
        return self

    def sample(self, rng: TaskRandom) -> Given:
        return self._data.splits[rng.split].episode(rng, self.shots, self.forecast)

    def objective(self, outputs: Tensor, query: Examples) -> Tensor:
        return gaussian_loss(outputs, query)

    def batch_figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        """A series' campaign is the same in each of its episodes, so it is played in the first alone."""
        figures = super().batch_figures(learner, rng)
        if rng.split != "test" or self.goal not in SIGNS:
            return figures
        places = [index % self.distinct("test") for index in rng.indices]
        if new := sorted(set(places) - self._regrets.keys()):

            def adapted(support: Examples) -> Predictor:
                return on_device(learner(support.to(learner.device)), learner.device)

            tasks = self._campaigns.map(lambda values: values[new])
            played = campaigns.regrets(adapted, self._alone, self._data.past_series, tasks, SIGNS[self.goal])
            self._regrets |= dict(zip(new, torch.stack([*played.values()], 1), strict=True))
        return figures | dict(zip(campaigns.LABELS, torch.stack([self._regrets[at] for at in places], 1), strict=True))

    @cached_property
    def _campaigns(self) -> Examples:
        return self._data.splits["test"].averaged().first(self.distinct("test"), MOST_KNOWN)

    @cached_property
    def _alone(self) -> Surfaces:
        (alone := Surfaces(self.spec.groups)).fit(self._data.past_series)
        return alone

    def measure(self, episode: Given, support: Examples, predictor: Predictor) -> dict[str, Tensor]:
        query, target = episode.asked, self.columns[-1]
        truth = target.restore(query.y[..., 0].numpy())
        mean, low, high, _ = interval(predictor(query.x), target, self.least)
        inside = (low - rounding(target) <= truth) & (truth <= high + rounding(target))
        rivals = {name: rival(episode.known)(query.x) for name, rival in self._rivals.items()}
        return {
            "mse": query.mean(torch.from_numpy(mean - truth).square()),
            **{name: mean_error(outputs, query).double() * target.spread**2 for name, outputs in rivals.items()},
            "coverage": query.mean(torch.from_numpy(inside).double()),
        }

    def own_test(self, learner: Learner, recipe: Recipe, episodes: int, seed: int) -> Score | None:
        if self.fold != "all":
            return None
        names = self.names("test")

        def fold(number: int) -> Table:
            return replace(self, fold=number, series=divide(names, number), columns=[], digest="")

        return joined(cross_validate(learner, fold, recipe, ceil(episodes / len(names)), seed), episodes)

    def labels(self, learner: Learner) -> dict[str, str]:
        return {
            "process": "hierarchical Gaussian process",
            "mixed": "linear mixed model",
            "trees": "boosted trees with the series' offset",
            "pooled": "one curve for all (pooled)",
            "coverage": "inside the 90% interval (coverage)",
        } | campaigns.LABELS

    def reported(self, score: Score, learner: Learner, recipe: Recipe) -> dict[str, Any]:
        if "regret" not in score.beside:
            return {}
        gaps = {name: figure(score.beside["regret"] - score.beside[name]) for name in ("fixed_list", "no_transfer")}
        listed_first, alone = (written(gap, "regret", "+") for gap in gaps.values())
        aim = f"the {'highest' if self.goal == 'max' else 'lowest'} {self.y}"
        said = (
            f"the suggestions aim for {aim}; their regret's paired difference is {listed_first} from the fixed list's"
        )
        return {"goal": self.goal, "regret_differences": gaps, "sentences": [f"{said}, and {alone} from the process's"]}

    def notes(self) -> list[str]:
        tested = f"The ± figures are over {self.distinct('test')} held-out series."
        if self.fold == "all":
            tested += f" They come from {FOLDS}-fold cross-validation, and the saved model is fitted on all the series."
        return [*(each.note for each in self.columns if each.note), *self._data.rows.notes(self.shots), tested]

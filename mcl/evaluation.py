"""Scores, with their intervals."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from mcl import distributed
from mcl.errors import UserError
from mcl.learners.base import Learner
from mcl.progress import progress
from mcl.protocol import Tasks
from mcl.random import Split, TaskRandom


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """A metric's value on each task. `a - b` is the paired difference of two scores on the same tasks."""

    metric: str
    values: NDArray[np.float64]
    beside: dict[str, "Score"] = field(default_factory=dict)
    """Other figures on the same tasks, such as a baseline's."""
    distinct: int | None = None
    """If the episodes cycle through this many tasks, the interval is over those, not over the episodes."""

    @property
    def episodes(self) -> int:
        return len(self.values)

    @property
    def _independent(self) -> NDArray[np.float64]:
        task = np.arange(self.episodes) % (self.distinct or self.episodes)
        return np.bincount(task, self.values) / np.bincount(task)

    @property
    def mean(self) -> float:
        return float(self._independent.mean())

    @property
    def ci95(self) -> float:
        """Half the width of the mean's 95% interval, by Student's t. One task gives NaN."""
        values = self._independent
        if len(values) < 2:
            return float("nan")
        return float(_student_975(len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5)

    def __sub__(self, other: "Score") -> "Score":
        return Score(self.metric, self.values - other.values, distinct=self.distinct)

    def __repr__(self) -> str:
        return f"{self.metric} {self.mean:.4g} ± {float(f'{self.ci95:.2g}'):g} (95% interval, {self.episodes} episodes)"


def _student_975(freedom: int) -> float:
    """The 97.5% point of Student's t. With t = sqrt(freedom) tan(a), the density of a is cos(a)^(freedom-1)."""
    edges = np.linspace(0, min(np.pi / 2, 10 / freedom**0.5), 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return float(freedom**0.5 * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))


def evaluate(
    learner: Learner, tasks: Tasks, episodes: int | None = None, *, seed: int = 0, split: Split = "test"
) -> Score:
    """Score a learner on unseen tasks. The same `seed` gives every learner the same tasks."""
    with closing(tasks):
        return measure(learner, tasks, tasks.recipe.episodes if episodes is None else episodes, seed, split)


@torch.no_grad()
def measure(learner: Learner, tasks: Tasks, episodes: int, seed: int, split: Split) -> Score:
    if episodes < 1 or not 0 <= seed < 2**63:
        raise UserError(f"Expected at least 1 episode and a seed of 0 or more, but got {episodes} and {seed}.")
    device, was_training = learner.device, learner.training
    distributed.join(device)
    columns: dict[str, list[float]] = defaultdict(list)
    mine = distributed.share(episodes)
    learner.eval()
    try:
        tasks = tasks.prepared(learner, split)
        with progress("Testing" if split == "test" else "Validating", len(mine)) as advance:
            for start in range(0, len(mine), tasks.at_once):
                rng = TaskRandom(mine[start : start + tasks.at_once], split=split, seed=seed)
                for name, each in tasks.batch_figures(learner, rng).items():
                    columns[name] += each.tolist()
                advance(len(rng))
    finally:
        learner.train(was_training)
    parts = distributed.gather(dict(columns))
    joined = {name: np.concatenate([part.get(name, []) for part in parts]) for name in parts[-1]}
    values, distinct = joined.pop(tasks.metric), tasks.distinct(split)
    reported = {name: np.nan_to_num(column) for name, column in joined.items() if not np.isnan(column).all()}
    beside = {name: Score(name, column, distinct=distinct) for name, column in reported.items()}
    return Score(tasks.metric, values, beside, distinct)

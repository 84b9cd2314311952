"""Scoring a learner on a split's tasks."""

from collections import defaultdict
from contextlib import closing
from typing import Any

import numpy as np
import torch

from mcl.errors import UserError, check_size
from mcl.intervals import Score
from mcl.learners.base import Learner
from mcl.random import SPLITS, Split, TaskRandom
from mcl.recipe import MOST_EPISODES, Recipe
from mcl.runtime import distributed
from mcl.runtime.progress import progress, shown
from mcl.tasks import Tasks


def evaluate(
    learner: Learner,
    tasks: Tasks,
    episodes: int | None = None,
    *,
    seed: int = 0,
    split: str = "test",
    quiet: bool = False,
) -> Score:
    """Score a learner on unseen tasks. The same `seed` gives every learner the same tasks."""
    tasks = tasks if split in SPLITS else tasks.named_split(split)
    drawn: Split = next((each for each in SPLITS if each == split), "test")
    with shown(quiet=quiet), closing(tasks), closing(tasks.seen_by(learner)) as seen:
        score = measure(learner, seen, tasks.recipe.episodes if episodes is None else episodes, seed, drawn)
        return score.on(_tested_on(tasks, seed, drawn))


def final_test(learner: Learner, tasks: Tasks, recipe: Recipe, episodes: int | None = None, seed: int = 0) -> Score:
    """The score that a run reports."""
    episodes = recipe.episodes * recipe.draws if episodes is None else episodes
    _check(episodes, seed)
    if score := tasks.own_test(learner, recipe, episodes, seed):
        return score.on(_tested_on(tasks, seed, "test"))
    return evaluate(learner, tasks, episodes, seed=seed)


def _tested_on(tasks: Tasks, seed: int, split: Split) -> dict[str, Any]:
    return tasks.tested_on(split) | {"seed": seed} | ({} if split == "test" else {"split": split})


def _check(episodes: int, seed: int) -> None:
    if episodes < 1 or not 0 <= seed < 2**63:
        raise UserError(f"Expected at least 1 episode and a seed of 0 or more, but got {episodes} and {seed}.")
    check_size("The number of test episodes", episodes, MOST_EPISODES, "Ask for fewer.")


@torch.no_grad()
def measure(learner: Learner, tasks: Tasks, episodes: int, seed: int, split: Split) -> Score:
    _check(episodes, seed)
    device, was_training = learner.device, learner.training
    distributed.join(device)
    columns: dict[str, list[Any]] = defaultdict(list)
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
    joined = {name: np.array([each for part in parts for each in part.get(name, [])], float) for name in parts[-1]}
    if tasks.metric not in joined or joined[tasks.metric].shape != (episodes,):
        raise UserError(f"{type(tasks).__name__}.measure must return '{tasks.metric}', with one value for each task.")
    values, distinct = joined.pop(tasks.metric), tasks.distinct(split)
    reported = {name: np.nan_to_num(column) for name, column in joined.items() if not np.isnan(column).all()}
    beside = {name: Score(name, column, distinct=distinct) for name, column in reported.items() if column.ndim == 1}
    curves = {
        name: [Score(name, point, distinct=distinct) for point in column.T]
        for name, column in reported.items()
        if column.ndim == 2
    }
    return Score(tasks.metric, values, beside, distinct, curves)

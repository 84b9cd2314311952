"""Cross-validation: dividing series into folds, scoring each, and joining the scores."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from hashlib import sha256

import numpy as np

from mcl import Learner, Recipe, Score, Tasks, evaluate, train
from mcl.random import Split
from mcl.runtime.progress import progress, shown

FOLDS = 5
FEW_SERIES = 100
"""Up to this many are cross-validated, since a fifth of them would be too few to judge by."""
MANY_SERIES = 240
"""Past this many to learn from, training keeps its last weights, and validation only shows its course."""
WATCHED_SERIES = 10
"""How many validate then."""


def shuffled(names: Iterable[str]) -> list[str]:
    """In an order that looks random, and depends on the names alone."""
    return sorted(names, key=lambda name: sha256(name.encode()).digest())


def divide(names: list[str], fold: int | None) -> dict[Split, list[str]]:
    """A fifth of the series test, or with no fold all. A sixth of the others validate, or ten of many."""
    rest = [name for index, name in enumerate(names) if index % FOLDS != fold]
    validation = WATCHED_SERIES if len(rest) - WATCHED_SERIES > MANY_SERIES else max(2, len(rest) // 6)
    return {"train": rest[validation:], "val": rest[:validation], "test": names if fold is None else names[fold::FOLDS]}


def cross_validate(
    learner: Learner, fold: Callable[[int], Tasks], recipe: Recipe, draws: int, seed: int
) -> list[Score]:
    """Each fold's series are predicted `draws` times, by a fresh learner with these settings that never saw them."""
    scores = []
    with progress("Cross-validating", FOLDS) as advance:
        for number in range(FOLDS):
            with shown(quiet=True):
                tasks = fold(number)
                fresh = replace(learner, spec=tasks.spec)
                train(fresh, tasks, recipe, device=str(learner.device))
                scores.append(evaluate(fresh, tasks, (tasks.distinct("test") or 1) * draws, seed=seed))
            advance(1)
    return scores


def joined(scores: list[Score], episodes: int) -> Score:
    """One score that cycles through all the series in their order, from each fold's whole cycles."""
    first, count = scores[0], sum(score.distinct or 0 for score in scores)
    values = np.empty((first.episodes // (first.distinct or 1), count))
    for fold, score in enumerate(scores):
        values[:, fold::FOLDS] = score.values.reshape(len(values), -1)
    beside = {name: joined([score.beside[name] for score in scores], episodes) for name in first.beside}
    return Score(first.metric, values.ravel()[:episodes], beside, count)

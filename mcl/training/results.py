"""A test's results as plain data. docs/formats.md lists the keys."""

import math
from typing import Any

import numpy as np

from mcl.intervals import Score, differences
from mcl.learners.base import Learner
from mcl.recipe import Recipe
from mcl.storage.runs import Run
from mcl.tasks import Tasks

Results = dict[str, Any]
SHARES = ("accuracy", "success", "coverage")


def written(value: dict[str, Any], metric: str, sign: str = "") -> str:
    """A mean and its interval as people write them. Shares become percentages."""
    mean, interval = (math.nan if value[key] is None else value[key] for key in ("mean", "ci95"))
    if metric in SHARES:
        return f"{100 * mean:{sign}.2f} ± {100 * interval:.2f}%"
    return f"{mean:{sign}.{4 if abs(mean) >= 100 else 3}g} ± {float(f'{interval:.2g}'):g}"


def figure(score: Score) -> dict[str, float | None]:
    """JSON has no NaN, so what could not be measured is null."""
    return {"mean": finite(score.mean), "ci95": finite(score.ci95)}


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def summarise(score: Score, tasks: Tasks, learner: Learner, recipe: Recipe, run: Run) -> Results:
    labels = tasks.labels(learner)
    results: Results = {"metric": score.metric, **figure(score), "episodes": score.episodes}
    results |= {"method": learner.method, "run": str(run.folder), "notes": [*tasks.notes()]}
    results["protocol"] = {"tasks": tasks.name, **(score.tested_on or {})}
    if not run.trained:
        results["notes"].append("Training is unfinished, so these are its best weights so far.")
    results |= {name: row[name] for row in run.history[-1:] for name in tasks.tally() if name in row}
    results["beside"] = {
        name: figure(other)
        | ({"difference": figure(score - other)} if name in tasks.baselines else {})
        | ({"label": labels[name]} if name in labels else {})
        for name, other in score.beside.items()
    }
    if recipe.draws > 1 and score.episodes == recipe.draws * recipe.episodes:
        means = score.values.reshape(recipe.draws, -1).mean(1)
        best, worst = (means.max(), means.min()) if tasks.higher_is_better else (means.min(), means.max())
        results["draws"] = {"count": recipe.draws, "best": best, "mean": means.mean(), "worst": worst}
    results |= tasks.reported(score, learner, recipe)
    return results | {"distinct": score.distinct, "values": [finite(float(f"{value:.7g}")) for value in score.values]}


def score_of(results: Results) -> Score:
    return Score(results["metric"], np.array(results["values"], float), distinct=results["distinct"])


def same_tasks(one: Results, other: Results) -> bool:
    """The domains' names may differ: pre-training is tested on the same episodes as the methods are."""
    alike = all(one[key] == other[key] for key in ("metric", "episodes", "distinct"))
    return alike and set(differences(one["protocol"], other["protocol"])) <= {"tasks"}


def over_seeds(score: Score, *groups: list[float]) -> dict[str, float | None]:
    """A figure whose interval covers both the draw of tasks and the spread of each group of seeds' means."""
    spreads = [Score(score.metric, np.array(means, float)).ci95 for means in groups if len(means) > 1]
    return figure(score) | {"ci95": finite(math.hypot(score.ci95, *spreads))}


def paired(results: Results, reference: Results) -> dict[str, float | None] | None:
    """The difference from the reference on the same tasks, or None if their tasks differ."""
    if not same_tasks(results, reference):
        return None
    return over_seeds(score_of(results) - score_of(reference), results.get("seeds", []), reference.get("seeds", []))

"""A test's results as plain data."""

import math
from hashlib import sha256
from typing import Any

import numpy as np

from mcl import Learner, Recipe, Score, Tasks
from mcl.runs import Run
from mcl_tasks.experiments.published import published

Results = dict[str, Any]
# These stand beside the score in its own units, so a paired difference means something.
BASELINES = ("cosine", "pooled", "optimal", "before")


def figure(score: Score) -> dict[str, float | None]:
    """JSON has no NaN, so what could not be measured is null."""
    return {
        name: value if math.isfinite(value) else None for name, value in (("mean", score.mean), ("ci95", score.ci95))
    }


def summarise(score: Score, tasks: Tasks, learner: Learner, recipe: Recipe, run: Run, seed: int = 0) -> Results:
    """docs/formats.md lists the keys."""
    protocol: Results = {"tasks": tasks.name} | {name: tasks.settings[name] for name in tasks.protocol} | {"seed": seed}
    if "classes" in protocol:
        protocol["classes"] = sha256(repr(protocol["classes"]["test"]).encode()).hexdigest()[:12]
    if "series" in protocol:
        protocol["series"] = protocol["series"]["test"]
    results: Results = {"metric": score.metric, **figure(score), "episodes": score.episodes}
    results |= {"method": learner.method, "run": str(run.folder), "protocol": protocol, "notes": tasks.notes()}
    if learner.spec.kind == "classes":
        results["norm"] = learner.norm
    if paper := published(tasks, learner):
        results["published"] = paper
    if "optimal" in score.beside:
        results["optimal"] = score.beside["optimal"].mean
    results["beside"] = {
        name: figure(other) | ({"difference": figure(score - other)} if name in BASELINES else {})
        for name, other in score.beside.items()
    }
    if recipe.draws > 1 and score.episodes == recipe.draws * recipe.episodes:
        means = score.values.reshape(recipe.draws, -1).mean(1)
        results["draws"] = {"count": recipe.draws, "best": means.max(), "mean": means.mean(), "worst": means.min()}
    return results | {"distinct": score.distinct, "values": [float(f"{value:.7g}") for value in score.values]}


def paired(results: Results, reference: Results) -> Score | None:
    """The difference from the reference on the same tasks, or None if their tasks differ."""

    def tested_on(each: Results) -> tuple[Any, ...]:
        return each["metric"], each["episodes"], {**each["protocol"], "tasks": None}

    if tested_on(results) != tested_on(reference):
        return None
    return Score(results["metric"], np.subtract(results["values"], reference["values"]), distinct=results["distinct"])


def pooled_over_seeds(runs: list[Results]) -> Results:
    """Each task's mean over runs on the same tasks. The interval is over tasks; `seeds` has each run's mean."""
    first = runs[0]
    score = Score(first["metric"], np.mean([each["values"] for each in runs], 0), distinct=first["distinct"])
    kept = {name: first[name] for name in ("metric", "episodes", "method", "protocol", "notes", "distinct")}
    return kept | figure(score) | {"seeds": [each["mean"] for each in runs], "values": score.values.tolist()}

"""A test's results as plain data, and the comparison of several."""

import math
from hashlib import sha256
from typing import Any

import numpy as np

from mcl import Learner, Recipe, Score, Tasks, UserError
from mcl.runs import Run
from mcl_tasks.published import published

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


def written(value: dict[str, Any], metric: str, sign: str = "") -> str:
    """A mean and its interval as people write them. Shares become percentages."""
    mean, interval = (math.nan if value[key] is None else value[key] for key in ("mean", "ci95"))
    if metric in ("accuracy", "success", "coverage"):
        return f"{100 * mean:{sign}.2f} ± {100 * interval:.2f}%"
    return f"{mean:{sign}.{4 if abs(mean) >= 100 else 3}g} ± {float(f'{interval:.2g}'):g}"


def sentences(results: Results) -> list[str]:
    metric = results["metric"]
    lines = [
        f"{results['method']}: {metric} {written(results, metric)} (95% interval, {results['episodes']} test episodes)"
    ]
    for name, other in results["beside"].items():
        line = f"  {name}: {written(other, metric if name in BASELINES else name)}"
        if "difference" in other:
            line += f"; paired difference {written(other['difference'], metric, '+')}"
        lines.append(line)
    if paper := results.get("published"):
        lines.append(f"  the paper, on this test protocol: {f'{paper:.2%}' if metric == 'accuracy' else paper}")
    if draws := results.get("draws"):
        lines.append("  over {count} draws: best {best:.2%}, mean {mean:.2%}, worst {worst:.2%}".format(**draws))
    return [*lines, *results["notes"]]


def comparison(runs: list[Results]) -> list[list[str]]:
    """A table, header first, with each run's paired difference from the first."""
    metric = runs[0]["metric"]
    if any(results["metric"] != metric for results in runs):
        raise UserError("These runs measure different things. Compare runs of one kind of task.")
    table = [["run", "method", metric, "episodes", "paired difference"]]
    for results in runs:
        difference = paired(results, runs[0])
        gap = written(figure(difference), metric, "+") if difference else "other tasks"
        row = [results["run"], results["method"], written(results, metric), str(results["episodes"])]
        if len(results.get("seeds", ())) > 1:
            row[2] += f" ({len(results['seeds'])} seeds)"
        table.append([*row, "" if results is runs[0] else gap])
    return table


def as_text(table: list[list[str]], style: str) -> str:
    """A table as "text", "markdown" or "latex"."""
    if style == "latex":
        escapes = {char: f"\\{char}" for char in "&%$#_{}"} | {"±": r"$\pm$", "\\": r"\textbackslash{}"}
        escapes |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}", ">": r"\textgreater{}"}
        head, *rows = (" & ".join(cell.translate(str.maketrans(escapes)) for cell in row) + r" \\" for row in table)
        return "\n".join([rf"\begin{{tabular}}{{{'l' * len(table[0])}}}", head, r"\hline", *rows, r"\end{tabular}"])
    if style == "markdown":
        marks = str.maketrans({char: f"\\{char}" for char in "\\|*_`<[$"})
        rows = [[cell.translate(marks) for cell in row] for row in table]  # type: ignore[misc]
        return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)

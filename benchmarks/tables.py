"""The default for tables beside its rivals, cross-validated over each table's tasks.

python benchmarks/tables.py FOLDER [campaigns] [series] [forecasts] [generated]

FOLDER has the subfolders `campaigns` and `tables`, with the files that docs/results/regression.md credits.
"""

import logging
import sys
from pathlib import Path
from statistics import fmean, geometric_mean
from time import process_time

import generated_campaigns
import pandas as pd

from mcl.runtime.hardware import keep_freed_memory
from mcl_tasks import plan

REACTIONS = ("deoxyfluorination", "ni_borylation", "amidation", "buchwald_hartwig")
SERIES = {
    "chick-weight": ("Chick", "Time", "weight"),
    "sitka": ("tree", "Time", "size"),
    "sleep-study": ("Subject", "Days", "Reaction"),
    "soybean": ("Plot", "Time", "weight"),
    "theophylline": ("Subject", "Time", "conc"),
}
folder = Path(sys.argv[1])


def campaign(table, goal):
    """The first column is the task, and the last the target."""
    task, *x, y = table.columns if isinstance(table, pd.DataFrame) else pd.read_csv(table, nrows=0).columns
    return {"table": table, "task": task, "x": x, "y": y, "shots": 5, "goal": goal}


def campaigns():
    for name in (*REACTIONS, "computer_survey"):
        yield name, campaign(folder / "campaigns" / f"{name}.csv", "max" if name in REACTIONS else "none")


def generated():
    for family in generated_campaigns.FAMILIES:
        yield family.__name__, campaign(generated_campaigns.table(family), "max")


def series(forecast=False):
    for name, (task, x, y) in SERIES.items():
        yield name, {"table": folder / "tables" / f"{name}.csv", "task": task, "x": x, "y": y, "forecast": forecast}


def compare(tables, rival):
    ratios, inside = {}, []
    for name, settings in tables:
        started = process_time()
        score = plan("regress", **settings, fold="all").test()
        print(f"{name}: {score.distinct} tasks, {process_time() - started:.0f} s")
        for each in (score, *score.beside.values()):
            print("   ", each)
        pairs = {rival: score} | dict.fromkeys(
            {"fixed_list", "no_transfer"} & score.beside.keys(), score.beside.get("regret")
        )
        for other, ours in pairs.items():
            ratios.setdefault(other, []).append(ours.mean / score.beside[other].mean)
            print(f"    {ratios[other][-1]:.3f} of {other}; the difference is {ours - score.beside[other]}", flush=True)
        inside.append(score.beside["coverage"].mean)
    means = ", ".join(f"{geometric_mean(each):.3f} of {other}" for other, each in ratios.items())
    print(f"Geometric means: {means}; {fmean(inside):.1%} of rows inside the 90% interval\n")


GROUPS = {
    "campaigns": (campaigns(), "trees"),
    "series": (series(), "process"),
    "forecasts": (series(forecast=True), "process"),
    "generated": (generated(), "trees"),
}
keep_freed_memory()
logging.disable(logging.WARNING)
for group in sys.argv[2:] or ("campaigns", "series", "forecasts"):
    compare(*GROUPS[group])

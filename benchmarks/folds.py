"""Five-fold cross-validation by series, so that every series is tested once.

python benchmarks/folds.py TABLE TASK X Y
"""

import sys

import numpy as np

import mcl
from mcl_tasks.experiments.experiment import DOMAINS, Experiment

settings = dict(zip(("table", "task", "x", "y"), sys.argv[1:], strict=True))
for forecast in (False, True):
    per_series = {}
    for fold in range(5):
        run = Experiment.plan(DOMAINS["table"], settings | {"fold": fold, "forecast": forecast})
        mcl.train(run.learner, run.tasks, run.recipe)
        score = run.test()
        for name, each in {"mse": score, **score.beside}.items():
            per_series.setdefault(name, []).extend(each.values.reshape(-1, score.distinct).mean(0))
    print("first rows known" if forecast else "random rows known", f"({len(per_series['mse'])} series)")
    for name, values in per_series.items():
        print(" ", mcl.Score(name, np.array(values)))

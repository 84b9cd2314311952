"""The table of few steps and logs. Called again, it goes on where it stopped.

python benchmarks/budget.py OUT [--problems pendulum grid] [--seeds 0 1 2] [--times 10]

A run's own test is short, so each is tested again on more trials.
"""

import argparse
import sys
from pathlib import Path

from timed import EXAMPLES, measured

import mcl
from mcl_tasks import load

PENDULUM = {"env": "pendulum:make_env", "rollouts": 1}
PROBLEMS = {
    "pendulum": PENDULUM | {"budget": 40_000},
    "pendulum-log": PENDULUM,
    "pendulum-15k": PENDULUM | {"budget": 15_000},
    "blind-pendulum": {"env": "pendulum:make_blind_env", "rollouts": 1, "budget": 40_000},
    "cheetah": {"env": "half_cheetah:make_env", "rollouts": 1, "budget": 100_000},
    "grid": {"env": "mcl/Grid-v0", "budget": 50_000},
    "grid-ppo": {"env": "mcl/Grid-v0", "budget": 50_000, "replay": "false"},
    "tastes": {"env": "mcl/Tastes-v0", "budget": 50_000},
    "tastes-ppo": {"env": "mcl/Tastes-v0", "budget": 50_000, "replay": "false"},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
parser.add_argument("--times", type=int, default=1, help="Multiply each budget, to see how time and memory grow.")
arguments = parser.parse_args()
sys.path.insert(0, str(EXAMPLES))


def run(problem, seed):
    settings = PROBLEMS[problem] | {"seed": seed}
    folder = arguments.out.resolve() / f"{problem}-{seed}-x{arguments.times}"
    if "budget" in settings:
        settings |= {"budget": settings["budget"] * arguments.times, "save_logs": f"{folder}.csv"}
    else:
        settings["logs"] = f"{run('pendulum', seed)[0]}.csv"
    return folder, measured(settings, folder)


for problem in arguments.problems:
    for seed in arguments.seeds:
        folder, results = run(problem, seed)
        learner, tasks = load(folder, env=PROBLEMS[problem]["env"])
        score = mcl.evaluate(learner, tasks, 100 if problem == "cheetah" else 1000, quiet=True)
        cost = f"{results['environment_steps']:,} steps, {results['seconds']:.0f} s, {results['gigabytes']:.2f} GB"
        print(f"{problem} seed {seed}: {score.mean:.4g} ± {score.ci95:.2g}; {cost}", flush=True)

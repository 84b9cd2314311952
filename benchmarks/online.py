"""The online mode's table. Called again, it goes on where it stopped.

python benchmarks/online.py OUT [--families grid bandit] [--methods amcl rl2] [--seeds 0 1 2]

`amcl` has its default recipe. Each other method gets as many steps as fit into the CPU time of `amcl`'s seed 0.
"""

import argparse
from itertools import product
from pathlib import Path

from timed import line, measured

FAMILIES = {
    "offers": {"env": "mcl/Offers-v0"},
    "tastes": {"env": "mcl/Tastes-v0"},
    "drift": {"env": "mcl/Drift-v0"},
    "blind-pendulum": {"env": "pendulum:make_blind_env", "rollouts": 1},
    "repeat-easy": {"env": "popgym:popgym-RepeatPreviousEasy-v0"},
    "repeat-medium": {"env": "popgym:popgym-RepeatPreviousMedium-v0"},
    "count-recall": {"env": "popgym:popgym-CountRecallEasy-v0"},
    "grid": {"env": "mcl/Grid-v0"},
    "bandit": {"env": "mcl/Bandit-v0"},
    "semicircle": {"env": "mcl/Semicircle-v0"},
    "dark-room": {"env": "mcl/DarkRoom-v0"},
    "pendulum": {"env": "pendulum:make_env", "rollouts": 1},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
parser.add_argument("--methods", nargs="+", default=["amcl", "mcl", "concat", "rl2"])
parser.add_argument("--seeds", nargs="+", type=int, default=[0])
arguments = parser.parse_args()


def run(family, method, seed):
    seconds = None if method == "amcl" else run(family, "amcl", 0)["seconds"]
    settings = FAMILIES[family] | {"method": method, "seed": seed}
    return measured(settings, arguments.out / f"{family}-{method}-{seed}", seconds)


for family, method, seed in product(arguments.families, arguments.methods, arguments.seeds):
    print(f"{family} {method} seed {seed}: {line(run(family, method, seed))}", flush=True)

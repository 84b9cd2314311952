"""One seed of every POPGym environment of the Easy level, at a fixed CPU time. It goes on where it stopped.

python benchmarks/memory.py OUT [--methods amcl rl2] [--seconds 180]

The two labyrinths need `pip install "popgym[navigation]"`.
"""

import argparse
from pathlib import Path
from statistics import fmean

import gymnasium
import popgym  # noqa: F401 (it registers its environments)
from timed import line, measured

LENGTHENING = 2.5
"""A cart-pole's episodes grow as it learns, so its batches come to take this many times as long as the first ones."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--methods", nargs="+", default=["amcl", "rl2"])
parser.add_argument("--seconds", type=float, default=180)
arguments = parser.parse_args()

names = sorted(name for name in gymnasium.registry if name.startswith("popgym-") and name.endswith("Easy-v0"))
for method in arguments.methods:
    means = []
    for name in names:
        settings = {"env": f"popgym:{name}", "method": method}
        seconds = arguments.seconds / (LENGTHENING if "cartpole" in name.lower() else 1)
        results = measured(settings, arguments.out / f"{name}-{method}", seconds)
        means.append(results["mean"])
        print(f"{name} {method}: {line(results)}", flush=True)
    print(f"The mean of {len(names)} environments, {method}: {fmean(means):.3f}", flush=True)

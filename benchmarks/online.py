"""The online mode's table: each run's return, CPU time and peak memory. Called again, it goes on where it stopped.

python benchmarks/online.py OUT [--families grid bandit] [--methods mcl rl2] [--seeds 0 1 2]
"""

import argparse
import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

FAMILIES = {
    "grid": "--env mcl/Grid-v0 --rollouts 4",
    "bandit": "--env mcl/Bandit-v0 --rollouts 1",
    "semicircle": "--env mcl/Semicircle-v0 --rollouts 2",
    "dark-room": "--env mcl/DarkRoom-v0 --rollouts 10",
    "pendulum": "--env pendulum:make_env --rollouts 1",
    "cheetah": "--env half_cheetah:make_direction_env --rollouts 1 --steps 100 --set episodes=100",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
parser.add_argument("--methods", nargs="+", default=["mcl", "concat", "rl2", "pooled"])
parser.add_argument("--seeds", nargs="+", default=["0"])
arguments = parser.parse_args()

for family, method, seed in product(arguments.families, arguments.methods, arguments.seeds):
    run = (arguments.out / f"{family}-{method}-{seed}").resolve()
    if not (run / "cost.json").exists():
        command = f"-m mcl_cli navigate --online {FAMILIES[family]} --method {method} --seed {seed} --out".split()
        child = subprocess.Popen(
            [sys.executable, *command, run],
            cwd=Path(__file__).parents[1] / "examples",
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=sys.stderr,
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{run} failed. Remove it, and start again.")
        cost = {"seconds": usage.ru_utime + usage.ru_stime, "gigabytes": usage.ru_maxrss / 1e6}
        (run / "cost.json").write_text(json.dumps(cost))
    results, cost = (json.loads((run / f"{name}.json").read_text()) for name in ("results", "cost"))
    print(
        f"{family} {method} seed {seed}: {results['mean']:.2f} ± {results['ci95']:.2f};",
        f"by episode {', '.join(f'{each:.1f}' for each in results['by_episode'])};",
        f"{results['environment_steps'] / 1e6:.1f}M steps, {cost['seconds']:.0f} s, {cost['gigabytes']:.2f} GB",
        flush=True,
    )

"""All that a first run on a GPU should try. It prints a table for docs/speed.md.

MCL_DATA_DIR=DATA python benchmarks/gpu.py OUT [--minutes 10] [--device cuda] [--steps N] [--tests PATH]

It runs the tests, the three training commands, and then L2AE-D's Omniglot preset for as long as it is given. Called
again, it goes on where it stopped. `--device cpu` tries the script itself, and `--steps` shortens all training.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

import mcl
from mcl.runtime.hardware import pick_device
from mcl.storage.runs import Run
from mcl.training.results import written
from mcl_tasks import plan
from mcl_tasks.experiments.prose import as_lines

ROOT = Path(__file__).resolve().parents[1]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--device", default="cuda")
parser.add_argument("--steps", type=int)
parser.add_argument("--tests", default="tests")
arguments = parser.parse_args()
device = pick_device(arguments.device)


def tests():
    words = [sys.executable, "-m", "pytest", "-q", "-n", "auto", arguments.tests]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    print(done.stdout, file=sys.stderr)
    return done.stdout.splitlines()[-1].partition(" in ")[0]


def command(name):
    run = Run(arguments.out / name)
    words = ["resume", run.folder] if run.config_file.exists() else [name, "--out", run.folder]
    words += ["--steps", str(arguments.steps)] if arguments.steps else []
    subprocess.run([sys.executable, "-m", "mcl_cli", *words, "--device", str(device)], stdout=sys.stderr, check=True)
    return f"{run.results['metric']} {written(run.results, run.results['metric'])}"


def omniglot():
    """Training stops at the first validation after the time is up."""
    brief = {"steps": arguments.steps, "validation_episodes": 10, "episodes": 10} if arguments.steps else {}
    run = plan("classify", dataset="omniglot", preset="paper", method="l2ae-d", ways=20, shots=1, **brief)
    end = time.monotonic() + 60 * arguments.minutes
    options = {"out": arguments.out / "omniglot", "resume": True, "device": str(device)}
    history = mcl.train(run.learner, run.tasks, run.recipe, callbacks=[lambda _: time.monotonic() < end], **options)
    results = Run(options["out"]).results
    return f"accuracy {written(results, 'accuracy')} after {history[-1]['step']:,} of {run.recipe.steps:,} steps"


work = {"The tests": tests}
work |= {f"mcl {name}": lambda name=name: command(name) for name in ("regress", "navigate", "classify")}
work["Omniglot, 20-way 1-shot, L2AE-D's preset"] = omniglot
table = [["Work", "Result", "Seconds"]]
for title, do in work.items():
    started = time.monotonic()
    table.append([title, do(), f"{time.monotonic() - started:.0f}"])
print(
    f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else 'The CPU'}, with torch {torch.__version__}:\n"
)
print(*as_lines(table, "markdown"), sep="\n")

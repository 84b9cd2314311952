"""Online runs with their CPU time and peak memory, each in a process of its own. A finished one is not run again."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import mcl
from mcl.runtime.hardware import keep_freed_memory
from mcl_tasks import plan

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
PROBE_STEPS = 6
OVERHEAD = 8
"""About so many seconds of a run go to starting, validating, testing and plotting."""


def measured(settings, run, seconds=None):
    """The run's results, with its `seconds` and `gigabytes`. Given `seconds`, it takes as many steps as fit in them."""
    if not (run / "cost.json").exists():
        if seconds:
            settings = settings | {"steps": _steps_within(seconds, settings)}
        flags = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
        command = [sys.executable, "-m", "mcl_cli", "navigate", "--online", *flags, "--out", run.resolve()]
        child = subprocess.Popen(command, cwd=EXAMPLES, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=sys.stderr)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{run} failed. Remove it, and start again.")
        cost = {"seconds": usage.ru_utime + usage.ru_stime, "gigabytes": usage.ru_maxrss / 1e6}
        (run / "cost.json").write_text(json.dumps(cost))
    return json.loads((run / "results.json").read_text()) | json.loads((run / "cost.json").read_text())


def line(results):
    cost = f"{results['environment_steps'] / 1e6:.1f}M steps, {results['seconds']:.0f} s, {results['gigabytes']:.2f} GB"
    return f"{results['mean']:.4g} ± {results['ci95']:.2g}; {cost}"


def _steps_within(seconds, settings):
    """From the time of a few steps. Where episodes grow longer as the policy learns, the run will take longer."""
    sys.path.insert(0, str(EXAMPLES))
    keep_freed_memory()
    torch.set_num_threads(1)
    probe, times = plan("navigate", online=True, **settings), []
    recipe = replace(probe.recipe, steps=PROBE_STEPS, validations=1, validation_episodes=2)
    mcl.train(probe.learner, probe.tasks, recipe, watchers=[lambda _: times.append(time.process_time())], quiet=True)
    return max(1, round((seconds - OVERHEAD) / np.median(np.diff(times))))

"""Time and memory at ten times each size, start-up time, and training's share of the matrix-multiply peak.

python benchmarks/scale.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import in_turn, timed
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import mcl
from mcl.runtime.hardware import has_fast_bf16, keep_freed_memory
from mcl.training.engine import Trainer
from mcl_tasks import Images
from mcl_tasks.inputs.images.preprocessing import Preprocessing

USUAL = {"tasks": 8, "ways": 5, "shots": 5, "components": 64, "images": 10_000}
CLASSES = 150


def kilobytes(name):
    return next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if name in line)


def folder_of(images):
    """Links to one picture stand in for many files."""
    folder = Path(os.environ["MCL_CACHE_DIR"]) / str(images)
    if not folder.exists():
        for label in range(CLASSES):
            (folder / str(label)).mkdir(parents=True)
            first = folder / str(label) / "0.bmp"
            Image.fromarray(np.random.default_rng(label).integers(0, 255, (8, 8, 3), np.uint8)).save(first)
            for index in range(1, images // CLASSES):
                first.with_stem(str(index)).hardlink_to(first)
    return folder


def measure(sizes):
    """One AMCL step on cached 640-d features: seconds, and the peak megabytes that training adds."""
    backbone, names = nn.Sequential(nn.Flatten(), nn.Linear(192, 640)), [str(label) for label in range(CLASSES)]
    tasks = Images(
        folder_of(sizes["images"]),
        ways=sizes["ways"],
        shots=sizes["shots"],
        classes={"train": names[:50], "val": names[50:100], "test": names[100:]},
        backbone=backbone,
        freeze=True,
        preprocessing=Preprocessing(8),
    )
    learner = mcl.AMCL(tasks.spec, components=sizes["components"])
    trainer = Trainer(learner, tasks, mcl.Recipe(batch=sizes["tasks"], optimizer="adam"))
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = kilobytes("VmRSS")
    return in_turn([trainer.step], 15)[0], (kilobytes("VmHWM") - before) / 1024


def share_of_peak():
    """The peak is a matrix product's, in the precision that training uses here."""
    matrix = torch.randn(1024, 1024, dtype=torch.bfloat16 if has_fast_bf16(torch.device("cpu")) else torch.float32)
    peak = 2 * 1024**3 / min(timed(lambda: matrix @ matrix)[0] for _ in range(10))
    tasks = Images(preprocessing=Preprocessing(84))
    trainer = Trainer(mcl.ProtoNet(tasks.spec), tasks, mcl.Recipe(batch=1, optimizer="adam"))
    with FlopCounterMode(display=False) as counter:
        trainer.step(0)
    rate = counter.get_total_flops() / in_turn([trainer.step], 5)[0]
    print(f"Conv4 training at 84 pixels: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the peak of {peak / 1e9:.0f}")


torch.set_num_threads(1)
keep_freed_memory()
if len(sys.argv) > 1:  # Each size gets a process of its own, so that its memory is its own.
    print(json.dumps(measure(json.loads(sys.argv[1]))))
else:
    with tempfile.TemporaryDirectory() as os.environ["MCL_CACHE_DIR"]:
        for name, sizes in {"usual": USUAL, **{f"10x {n}": USUAL | {n: 10 * v} for n, v in USUAL.items()}}.items():
            output = subprocess.check_output([sys.executable, __file__, json.dumps(sizes)])
            seconds, megabytes = json.loads(output)
            print(f"{name}: {1000 * seconds:.1f} ms a step, {megabytes:.0f} MB", flush=True)
        share_of_peak()
    show_help = [sys.executable, "-m", "mcl_cli", "--help"]
    print(f"mcl --help: {in_turn([lambda turn: subprocess.check_output(show_help)], 9)[0]:.2f} s")

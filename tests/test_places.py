"""benchmarks/from_scratch/places.py, the last stages of the miniImageNet results' backbone."""

import runpy
from pathlib import Path

import pytest
import torch

import mcl
from mcl.storage.runs import Run

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "from_scratch" / "places.py"))


def test_the_margin_favours_the_right_class():
    tasks = SCRIPT["Lenient"](backbone="conv4-small", grid=0, group=6)
    query = tasks.sample(mcl.TaskRandom(range(1), split="train")).asked
    cosines = torch.rand(query.y.shape, generator=torch.Generator().manual_seed(0))
    losses = []
    for row, label in zip(cosines[0], query.y[0].argmax(1), strict=True):
        right = (15 * (row[label] + 0.1)).exp()
        wrong = sum((15 * cosine).exp() for other, cosine in enumerate(row) if other != label)
        losses.append(-(right / (right + wrong)).log())
    torch.testing.assert_close(tasks.objective(cosines, query), torch.stack(losses).mean()[None])


@pytest.mark.parametrize("covariance", [False, True])
def test_only_the_last_two_blocks_change(cli, covariance):
    cli("pretrain --backbone conv4-small --steps 2 --out first --set validation_episodes=2 --set episodes=2")
    SCRIPT["main"]("first", augmentation=0, steps=2, seed=1, out="placed", covariance=covariance)
    cli("classify --backbone placed --steps 0 --set validation_episodes=2 --set episodes=2 --out head")
    before, after = (Run(name).best_weights() for name in ("first", "head"))
    blocks = [name for name in before if name.startswith("encoder.backbone.blocks.")]
    changed = {name for name in blocks if not torch.equal(before[name], after[name])}
    assert changed == {name for name in blocks if name.split(".")[3] in "23"} != set()

"""benchmarks/from_scratch/distil.py, which trains the FC100 result's backbone."""

import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import mcl
from mcl.storage.runs import Run

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "from_scratch" / "distil.py"))
BRIEF = "--set validations=1 --set validation_episodes=2 --set episodes=2 --set group=8"


@pytest.fixture
def teachers(cli):
    for seed, name in enumerate(names := ["first", "second"]):
        cli(f"pretrain --backbone conv4-small --steps 2 --seed {seed} --out {name}", BRIEF)
    return names


def test_each_picture_is_taught_its_own_class_and_features(teachers):
    tasks = SCRIPT["Taught"](backbone="conv4-small", group=6, augmentation=0, teachers=teachers)
    rows, query = tasks.rows("train"), tasks.sample(mcl.TaskRandom(range(1), split="train")).asked
    shown = [
        next(row for row, pixels in enumerate(rows.values) if pixels.equal(x) or pixels.flip(1).equal(x))
        for x in query.x[0]
    ]
    outputs = torch.randn(query.y.shape, generator=torch.Generator().manual_seed(0))
    logits, *said = outputs[0].split([len(rows.names), 128, 128], 1)
    expected = F.cross_entropy(logits, rows.labels[shown])
    for features, teacher in zip(said, teachers, strict=True):
        expected += 10 * F.cosine_embedding_loss(features, tasks.directions(teacher)[shown], torch.ones(6))
    torch.testing.assert_close(tasks.objective(outputs, query), expected[None])


def test_a_distilled_run_serves_as_a_backbone(cli, teachers):
    SCRIPT["main"](teachers, backbone="second", steps=2, small_steps=1, out="taught")
    cli("classify --backbone taught --steps 0 --set validation_episodes=2 --set episodes=2 --out head")
    taught, head = (Run(name).best_weights()["encoder.backbone.blocks.3.kernel"] for name in ("taught", "head"))
    assert Run("taught").trained
    assert torch.equal(head, taught)

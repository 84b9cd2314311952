import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mcl import TaskRandom
from mcl.random import _split_mix


def test_the_generator_is_split_mix_64():
    assert _split_mix(np.zeros(1, np.uint64), [0, 1]).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_a_task_depends_on_seed_split_step_and_index_alone():
    def draw(indices=range(8), **where):
        return TaskRandom(indices, **{"split": "train", **where}).normal(5)

    assert torch.equal(draw()[3:5], draw(range(3, 5)))
    draws = torch.cat([draw(), draw(seed=1), draw(step=1), draw(split="val"), draw(split="test")])
    assert len(draws.unique()) == draws.numel()


def test_distributions():
    rng = TaskRandom(range(1000), split="train")
    uniform, normal = rng.uniform(100, low=-1, high=3), rng.normal(100)
    assert (uniform.mean(), uniform.var(), uniform.min(), uniform.max()) == pytest.approx((1, 4 / 3, -1, 3), abs=0.02)
    assert (normal.mean(), normal.var(), normal.pow(4).mean() / 3) == pytest.approx((0, 1, 1), abs=0.03)


@given(st.integers(1, 12), st.integers(0, 5))
def test_distinct_draws_are_distinct_and_in_range(count, spare):
    below = count + spare + torch.arange(20)
    for row, bound in zip(TaskRandom(range(20), split="val").distinct(count, below=below), below, strict=True):
        assert len(set(row.tolist()) & set(range(bound))) == count


def test_every_ordered_draw_is_as_likely_as_another():
    draws = TaskRandom(range(24_000), split="val").distinct(3, below=torch.full((24_000,), 4))
    counts = draws.unique(dim=0, return_counts=True)[1]
    assert len(counts) == 24
    assert (counts - 1000).abs().max() < 130

"""L2AE's attention on supports of another size than it was built for."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mcl.learners.l2ae import ChannelAttention
from mcl_tasks.classification.episodes import class_spec

COUNTS = st.lists(st.integers(1, 8), min_size=2, max_size=6)


def attention(shots, *, trained):
    torch.manual_seed(0)
    pool = ChannelAttention(class_spec(None, (2, 2, 3), 4, shots))
    if trained:
        torch.nn.init.normal_(pool.output.weight, std=0.1)
    return pool


def support(counts):
    labels = torch.repeat_interleave(torch.tensor(counts))[torch.randperm(sum(counts))]
    return torch.randn(1, len(labels), 12), F.one_hot(labels).T[None].bool()


@pytest.mark.parametrize("shots", [1, 3])
@given(COUNTS)
def test_even_attention_is_each_classes_mean(shots, counts):
    pool = attention(shots, trained=False)
    items, members = support(counts)
    torch.testing.assert_close(pool(items, members)[0], torch.stack([items[0, own].mean(0) for own in members[0]]))


@pytest.mark.parametrize("shots", [1, 3])
@given(COUNTS)
def test_neither_padding_nor_a_larger_task_beside_it_changes_a_class(shots, counts):
    pool = attention(shots, trained=True)
    items, members = support(counts)
    padded = torch.cat([items, torch.full((1, 9, 12), 50.0)], 1).repeat(2, 1, 1)
    both = F.pad(members, (0, 9)).repeat(2, 1, 1)
    both[1, 0, -9:] = True
    torch.testing.assert_close(pool(padded, both)[:1], pool(items, members), atol=1e-4, rtol=1e-4)


def test_every_example_of_a_large_class_counts():
    items, members = support([7, 2])
    attention(3, trained=True)(items.requires_grad_(), members).sum().backward()
    assert items.grad.abs().amax(-1).min() > 0.01

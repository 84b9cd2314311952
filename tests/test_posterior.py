"""The posterior's three forms, against each other and against the textbook's formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from mcl import posterior


def problem(examples, components, outputs, seed=0, tasks=2):
    generator = torch.Generator().manual_seed(seed)
    shapes = (examples, components), (examples, outputs), (examples, 3, components)
    return [torch.randn(tasks, *shape, generator=generator, dtype=torch.float64) for shape in shapes]


def textbook(rows, errors, asked):
    """Bayesian linear regression (Bishop, eq. 3.53, 3.54 and 3.59) with unit prior and noise, for one task."""
    rows, errors, asked = (each.numpy() for each in (rows, errors, asked))
    covariance = np.linalg.inv(np.eye(rows.shape[1]) + rows.T @ rows)
    likelihood = multivariate_normal(cov=rows @ rows.T + np.eye(len(rows)))
    evidence = sum(likelihood.logpdf(column) for column in errors.T) + errors.size * np.log(2 * np.pi) / 2
    return covariance @ rows.T @ errors, np.diag(asked @ covariance @ asked.T), evidence


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-7, atol=1e-9)


def check_the_three_forms(rows, errors, asked, at):
    prefixes = posterior.prefixes(rows, errors, asked)
    belief = posterior.Belief.prior(rows.shape[-1], errors.shape[-1], rows)
    for last in range(rows.shape[1]):
        belief = posterior.step(belief, rows[:, last], errors[:, last])
        if last in at:
            known, here = (rows[:, : last + 1], errors[:, : last + 1]), asked[:, last]
            whole = posterior.whole(*known)
            expected = [np.stack(each) for each in zip(*map(textbook, *known, here), strict=True)]
            assert_same((whole.scores, whole.variance(here), whole.evidence), expected)
            assert_same((belief.scores, belief.variance(here), belief.evidence), expected)
            assert_same([each[:, last] for each in prefixes], expected)


@given(st.integers(1, 9), st.integers(1, 6), st.integers(1, 3), st.integers(0, 1000))
def test_the_three_forms_are_the_textbooks_posterior(examples, components, outputs, seed):
    check_the_three_forms(*problem(examples, components, outputs, seed), at=range(examples))


def test_they_still_are_across_chunks():
    edge = posterior.CHUNK
    check_the_three_forms(*problem(2 * edge + 5, 4, 2), at=[edge - 1, edge, 2 * edge, 2 * edge + 4])


@pytest.mark.parametrize("examples", [3, 7])
def test_rows_of_zeros_are_padding(examples):
    rows, errors, asked = problem(examples, 5, 2)
    padded = [torch.cat([torch.zeros_like(each), each], 1) for each in (rows, errors)]
    plain, other = posterior.whole(rows, errors), posterior.whole(*padded)
    assert_same(*((each.scores, each.variance(asked[:, 0]), each.evidence) for each in (plain, other)))


def test_leaving_out_is_solving_without_each_example():
    rows, errors, _ = problem(6, 4, 2, tasks=1)
    others = [torch.arange(6) != out for out in range(6)]
    expected = [rows[0, ~kept] @ posterior.whole(rows[0, kept], errors[0, kept]).scores for kept in others]
    assert_same(posterior.left_out(rows @ rows.mT + torch.eye(6), errors), [torch.cat(expected)])
    assert_same(posterior.left_out_by_rows(posterior.whole(rows, errors), rows, errors), [torch.cat(expected)])


@pytest.mark.parametrize("examples", [2, 5])
def test_gradients_match_finite_differences(examples):
    def forms(rows, errors, asked):
        whole = posterior.whole(rows, errors)
        return whole.scores, whole.variance(asked[:, 0]), whole.evidence, *posterior.prefixes(rows, errors, asked)

    assert torch.autograd.gradcheck(forms, [each.requires_grad_() for each in problem(examples, 3, 1, tasks=1)])

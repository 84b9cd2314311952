"""`amcl-ridge` for classes, against kernel ridge regression written out plainly."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge

from mcl import MLP, AMCLRidge, Examples, Spec, kernels
from mcl.discriminant import Discriminant


def task(count=24, seed=0):
    """Of three layers, only the second tells the classes apart."""
    generator, y = torch.Generator().manual_seed(seed), torch.eye(3)[torch.arange(count) % 3]
    x = torch.randn(count, 3, 6, generator=generator)
    x[:, 1, :3] += 4 * y
    return Examples.unpadded(x[None], y[None])


def test_the_head_and_its_left_out_answers_are_kernel_ridge_regressions():
    support, queries, scores = task(), task(5, seed=1).x, [0.2, 0.5, 0.3]
    x, y = support.x[0].numpy(), support.y[0].numpy()

    def kernel(a, b):
        return np.exp(-((a[:, None] - b) ** 2).sum(-1) / (2 * x.var(0).sum(-1))) @ scores

    def plain(rows, asked):
        model = KernelRidge(kernels.RIDGE, kernel="precomputed").fit(kernel(x[rows], x[rows]), y[rows] - 1 / 3)
        return model.predict(kernel(asked, x[rows])) + 1 / 3

    head, left_out = kernels.solve(support, torch.tensor([scores]), 1, "ridge")
    np.testing.assert_allclose(head(queries)[0], plain(slice(None), queries[0].numpy()), atol=1e-3)
    np.testing.assert_allclose(left_out()[0], [plain(np.arange(24) != n, x[[n]])[0] for n in range(24)], atol=5e-3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_examples_find_the_layer_that_matters(mode):
    with mode():
        support = task()
        assert kernels.scores(support)[0, 1] > 0.5  # Its prior is 0.25.


def test_one_example_of_each_class_leaves_the_prior():
    support = task(3)
    np.testing.assert_allclose(kernels.scores(support), [[0.5, 0.25, 0.25]], atol=1e-6)


def test_padding_changes_nothing():
    whole, queries = task(), task(5, seed=1).x.flatten(2)
    padded, short = Examples(whole.x, whole.y, torch.arange(24)[None] < 15), whole.map(lambda each: each[:, :15])
    spec = Spec(kind="classes", encoder=lambda extra: MLP([]), features=(3, 6), layers=3, outputs=3, loss=None)
    answers = [AMCLRidge(spec)(each)(queries).detach() for each in (padded, short)]
    np.testing.assert_allclose(*answers, atol=1e-4)


def test_a_few_anchors_stand_for_many_examples(monkeypatch):
    monkeypatch.setattr(kernels, "MOST_ANCHORS", 40)
    support, queries = task(900), task(60, seed=1)
    rare = (support.y[0, :, 2] > 0) & (torch.arange(900) > 9)
    support = support.map(lambda values: values[:, ~rare])
    head = kernels.solve(support, torch.tensor([[0.0, 1.0, 0.0]]), 1, "discriminant")[0]
    assert (head(queries.x).argmax(-1) == queries.y.argmax(-1)).float().mean() > 0.9


def test_with_many_examples_the_discriminant_is_scikit_learns():
    rng, y = np.random.default_rng(0), np.arange(30_000) % 3
    x = (rng.normal(size=(3, 4))[y] + rng.normal(size=(len(y), 4))) @ rng.normal(size=(4, 4))
    solved = Discriminant(torch.tensor(x)[None], torch.eye(3).double()[y][None], torch.zeros(1, len(y)).double())
    ours = (torch.tensor(x) @ solved.weights + solved.bias)[0].argmax(1).numpy()
    assert np.mean(ours == LinearDiscriminantAnalysis().fit(x, y).predict(x)) > 0.98


def test_the_discriminants_left_out_answers_are_those_of_fitting_again():
    generator, y = torch.Generator().manual_seed(0), torch.eye(3).double()[[0] * 20 + [1] * 9 + [2] * 6]
    rows = (torch.randn(35, 30, generator=generator) + 3 * torch.eye(3, 30)[y.argmax(1)]).double() / 3

    def without(place):
        others = torch.arange(35) != place
        solved = Discriminant(rows[None, others], y[None, others], torch.zeros(1, 34).double())
        return (rows[place] @ solved.weights + solved.bias)[0, 0]

    left_out, again = (
        Discriminant(rows[None], y[None], torch.zeros(1, 35).double()).left_out()[0],
        torch.stack([*map(without, range(35))]),
    )
    # They differ in the classes' weights and the pooled spread, which the closed form keeps.
    assert np.corrcoef(left_out.flatten(), again.flatten())[0, 1] > 0.98
    assert (left_out.argmax(1) == again.argmax(1)).float().mean() > 0.9

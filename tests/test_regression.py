import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import mcl
from mcl_tasks import Sinusoid, plan
from mcl_tasks.regression.presets import SINUSOID


def test_test_tasks_follow_the_papers_protocol():
    episode = Sinusoid(shots=10).sample(mcl.TaskRandom(range(300), split="test"))
    x, y = (torch.cat([getattr(episode.known, name), getattr(episode.asked, name)], 1) for name in "xy")
    assert episode.known.x.shape == (300, 10, 1)
    # Together they are each grid point once, so support and query do not overlap.
    assert torch.equal(x[..., 0].sort().values, torch.linspace(-5, 5, 1000).expand(300, -1))
    fit = torch.linalg.lstsq(torch.cat([x.sin(), -x.cos()], -1), y).solution[..., 0]
    amplitude, phase = fit.norm(dim=1), torch.atan2(fit[:, 1], fit[:, 0])
    torch.testing.assert_close(y[..., 0], amplitude[:, None] * (x[..., 0] - phase[:, None]).sin(), atol=1e-4, rtol=0)
    assert (amplitude.min(), amplitude.max(), phase.min(), phase.max()) == pytest.approx((0.1, 5, 0, math.pi), abs=0.1)


def test_noise_reaches_the_support_but_not_the_test_queries():
    clean, noisy = (Sinusoid(noise=noise).sample(mcl.TaskRandom(range(400), split="test")) for noise in (0, 0.3))
    assert (noisy.known.y - clean.known.y).std() == pytest.approx(0.3, abs=0.02)
    assert torch.equal(noisy.asked.y, clean.asked.y)


def test_varying_frequencies_span_more_than_two_dimensions():
    def rank(spread):
        episode = Sinusoid(frequency_spread=spread).sample(mcl.TaskRandom(range(20), split="test"))
        x, y = (torch.cat([getattr(episode.known, name), getattr(episode.asked, name)], 1) for name in "xy")
        return torch.linalg.matrix_rank(y.gather(1, x.argsort(1))[..., 0], rtol=1e-3)

    assert rank(0) == 2 < rank(0.5)


def test_a_score_does_not_depend_on_how_many_tasks_are_evaluated():
    tasks = Sinusoid()
    learner = mcl.AMCL(tasks.spec)
    np.testing.assert_allclose(
        mcl.evaluate(learner, tasks, 130).values[:7], mcl.evaluate(learner, tasks, 7).values, 1e-4
    )


@pytest.mark.parametrize("method", [name for name in SINUSOID.methods if name != "pooled"])
def test_every_method_beats_the_best_curve_that_ignores_the_support(method):
    run = plan("regress", method=method, shots=10, batch=20, rate=0.01)
    steps = 10 if method == "amcl-process" else 150 if "mcl" in method else 400
    mcl.train(
        run.learner,
        run.tasks,
        replace(run.recipe, steps=steps, validations=1, validation_episodes=20),
    )
    # The mean curve leaves E[A^2] / 2 - E[A]^2 (2 / pi)^2 E[cos(x)^2], which is 3.0.
    assert run.test(40 if method == "amcl-process" else 200).mean < 2.0

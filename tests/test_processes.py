"""The Gaussian processes, against their equations written out plainly and against statsmodels."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from statsmodels.regression.mixed_linear_model import MixedLM

import mcl
from mcl.learners.processes.mixed import PlainProcess
from mcl.learners.processes.mixture import AMCLProcess
from mcl.learners.processes.warps import Warp
from mcl.processes import Process, Weighed
from mcl_tasks import Table
from mcl_tasks.regression.baselines import LinearMixed
from mcl_tasks.regression.gp import GaussianCurves


def ragged(series=20):
    rng = np.random.default_rng(0)
    t = np.tile(np.linspace(-1.5, 1.5, 7), (series, 1))
    y = np.sin(2 * t) + rng.normal(0, 0.5, (series, 1)) * (1 + t / 2) + rng.normal(0, 0.3, (series, 1)) * t
    y += 0.3 * np.sin(2 * t + rng.uniform(0, 7, (series, 1))) + rng.normal(0, 0.1, t.shape)
    mask = np.arange(7) < rng.integers(3, 8, (series, 1))
    return mcl.Examples(torch.tensor(t)[..., None], torch.tensor(y)[..., None], torch.tensor(mask))


def flat(examples):
    return examples.mask.nonzero()[:, 0].numpy(), *(
        part[examples.mask][:, 0].numpy() for part in (examples.x, examples.y)
    )


def test_the_process_is_one_big_normal_distribution_at_its_likeliest():
    series = ragged()
    model, (group, t, y) = PlainProcess(), flat(series)
    left_out = model.fit(series)

    def covariance(group, t, curve, curve_length, length, intercept, slope, bend, noise):
        gaps = (t[:, None] - t) ** 2
        own = intercept**2 + slope**2 * t[:, None] * t + bend**2 * np.exp(-gaps / 2 / length**2)
        shared = curve**2 * np.exp(-gaps / 2 / curve_length**2)
        return shared + (group[:, None] == group) * own + noise**2 * np.eye(len(t))

    def likelihood(rows=slice(None), **hyper):
        matrix = covariance(group[rows], t[rows], **hyper)
        return -(y[rows] @ np.linalg.solve(matrix, y[rows]) + np.linalg.slogdet(matrix)[1]) / 2

    found = {name: math.exp(value) for name, value in vars(model.hyper).items()}
    nearby = [likelihood(**found | {name: found[name] * factor}) for name in found for factor in (0.8, 1.25)]
    assert max(nearby) < likelihood(**found) + 0.02
    given_the_others = [likelihood(**found) - likelihood(group != each, **found) for each in range(20)]
    np.testing.assert_allclose(left_out, given_the_others, atol=0.01)

    new_t, new_y = np.array([-1.0, 0.0, 0.3, 1.2]), np.array([0.2, 0.9])
    whole = covariance(np.r_[group, [-1] * 4], np.r_[t, new_t], **found)
    gain = np.linalg.solve(whole[:-2, :-2], whole[:-2, -2:]).T
    x = torch.tensor(new_t).view(1, 4, 1)
    outputs = model(mcl.Examples.unpadded(x[:, :2], torch.tensor(new_y).view(1, 2, 1)))(x[:, 2:])[0]
    np.testing.assert_allclose(outputs[:, 0], gain @ np.r_[y, new_y], atol=2e-3)
    np.testing.assert_allclose(outputs[:, 1].exp() ** 2, np.diag(whole[-2:, -2:] - gain @ whole[:-2, -2:]), rtol=1e-2)


def test_the_linear_mixed_model_is_statsmodels():
    series = ragged(40)
    model, (group, t, y) = LinearMixed(series), flat(series)
    theirs = MixedLM(y, model.design(torch.tensor(t)[:, None]).numpy(), group, np.c_[np.ones_like(t), t]).fit()
    x = torch.tensor([[0.0], [1.0]]).double()
    around = model.around(x, model.hyper)
    lines = np.array([[1, 0], [1, 1]])
    np.testing.assert_allclose(around.covariance(around), lines @ theirs.cov_re @ lines.T, rtol=0.02)
    np.testing.assert_allclose(around.noise**2, theirs.scale, rtol=0.01)
    curve = model.features(x, model.hyper) @ model.weights
    np.testing.assert_allclose(curve, model.design(x).numpy() @ theirs.fe_params, atol=2e-3)


def test_a_warps_slope_and_moments_match_numerical_ones():
    warp, grid = Warp(torch.linspace(-1, 3, 9).double(), torch.tensor(-1.0).double()), torch.linspace(-30, 200, 40_001)
    grid = grid.double()
    density = stats.norm.pdf(warp(grid), 0.7, 0.5) * warp.log_slope(grid).exp().numpy()
    mass, first, second = (integrate.trapezoid(density * grid.numpy() ** power, grid) for power in range(3))
    moments = warp.moments(torch.tensor(0.7).double(), torch.tensor(0.25).double())
    assert (1, *map(float, moments)) == pytest.approx((mass, first, second - first**2), rel=1e-4)


def test_weighed_components_are_a_mixture_of_students_distributions():
    rng = torch.Generator().manual_seed(0)
    basis, means, y = (torch.randn(*shape, generator=rng).double() for shape in ((1, 5, 3), (1, 5, 2), (1, 5, 1)))
    sizes, freedom = torch.tensor([0.5, 2.0]).double(), torch.tensor(6.0).double()

    def process(rows):
        return Process(0 * y[:, rows, 0], 0.3 + 0 * y[:, rows, 0], (basis[:, rows],))

    def density(values):
        count = values.shape[-1]
        shape = (basis[0] @ basis[0].T + 0.09 * torch.eye(5))[:count, :count]
        each = [stats.multivariate_t(means[0, :count, at], shape * sizes[at] ** 2, 6).pdf(values) for at in range(2)]
        return np.mean(each, 0)

    weighed = Weighed(process(slice(4)), (y - means)[:, :4], torch.ones(1, 4).bool(), freedom, sizes)
    known, grid = y[0, :4, 0].numpy(), np.linspace(-60, 60, 6001)
    assert float(weighed.evidence) - 2 * math.log(math.tau) == pytest.approx(np.log(density(known)), abs=1e-3)
    last = density(np.c_[np.tile(known, (len(grid), 1)), grid]) / density(known)
    first, second = (integrate.trapezoid(last * grid**power, grid) for power in (1, 2))
    moments = weighed.at(process(slice(4, 5)), means[:, 4:])
    assert tuple(map(float, moments)) == pytest.approx((first, second - first**2), rel=1e-3)


def generated(draw, series, tested=60):
    rng, t = np.random.default_rng(0), np.arange(10.0)
    names = [f"s{index}" for index in range(series + tested)]
    rows = {"id": np.repeat(names, 10), "t": np.tile(t, len(names)), "y": np.concatenate([draw(rng, t) for _ in names])}
    split = {"train": names[series // 6 : series], "val": names[: series // 6], "test": names[series:]}
    return Table(rows, task="id", x="t", y="y", series=split)


def against_the_process(tasks, steps, **settings):
    learner = AMCLProcess(tasks.spec, components=6, **settings)
    mcl.train(learner, tasks, mcl.Recipe(steps=steps, rate=0.03, validations=1, validation_episodes=50), quiet=True)
    score = mcl.evaluate(learner, tasks, 300, quiet=True)
    return score.mean / score.beside["process"].mean, score.beside["coverage"].mean


def test_with_few_series_it_is_as_good_as_the_process_on_lines_and_better_on_growth():
    ratio, inside = against_the_process(generated(lambda rng, t: rng.normal(rng.normal(2) * t, 1), 12), 0)
    assert ratio < 1.05
    assert 0.83 < inside < 0.97
    growth = generated(lambda rng, t: np.exp(rng.normal(0.4, 0.05) * t + rng.normal(0, 0.02, 10)), 12)
    assert against_the_process(growth, 0)[0] < 0.5


def test_training_learns_kinds_of_series_that_no_one_process_holds():
    tasks = generated(lambda rng, t: np.sin(t * rng.choice([0.4, 0.9, 1.5]) + 1) + rng.normal(0, 0.02, 10), 48)
    untrained = against_the_process(tasks, 0, mixture=False)[0]
    assert against_the_process(tasks, 80, mixture=False)[0] < untrained / 2
    assert against_the_process(tasks, 0)[0] < untrained / 2  # The past series' own curves hold those kinds too.


def test_the_shares_follow_what_training_does_to_the_kinds():
    tasks = generated(lambda rng, t: np.exp(rng.normal(0.4, 0.05) * t + rng.normal(0, 0.02, 10)), 12)
    tasks.initialise(learner := AMCLProcess(tasks.spec))
    assert learner.eval().shares[0] > 0.5
    learner.train().bank.components.detach().mul_(100)
    assert learner.eval().shares[0] < 0.1


def test_it_is_never_far_behind_the_plain_process():
    tasks = generated(lambda rng, t: rng.normal(rng.normal(10, 2) + rng.normal(1, 0.3) * t, 0.001), 8)
    assert against_the_process(tasks, 0)[0] < 3


def test_a_crowd_of_components_trains_in_part_and_answers_in_whole():
    tasks = generated(lambda rng, t: rng.normal(t, 1), 12)
    learner, episode = (
        AMCLProcess(tasks.spec, components=60, mixture=False),
        tasks.sample(mcl.TaskRandom(range(4), split="train")),
    )

    def reached():
        (gradient,) = torch.autograd.grad(learner(episode.known)(episode.asked.x).sum(), learner.traits)
        return gradient.any(0).nonzero().flatten().tolist()

    first, second = reached(), reached()
    assert len(first) == len(second) < 60
    assert first != second
    learner.eval()
    assert reached() == list(range(60))


@pytest.mark.parametrize("series", [60, 300, 400, 1000])
def test_most_series_train_and_few_validating_ones_choose_no_checkpoint(series):
    rows = {"id": np.repeat(range(series), 4), "t": [0, 1, 2, 3] * series, "y": np.sin(range(4 * series))}
    tasks = Table(rows, task="id", x="t", y="y")
    sizes = {split: len(names) for split, names in tasks.series.items()}
    assert sum(sizes.values()) == series
    assert sizes["train"] > 0.6 * series
    assert sizes["test"] == series // 5
    assert sizes["val"] > 0
    if series > 300:
        assert sizes["train"] > 0.75 * series
        assert tasks.recipe.keep == "last"


def test_the_benchmark_follows_the_neural_processes_protocol():
    tasks = GaussianCurves()
    episode = tasks.sample(mcl.TaskRandom(range(2000), split="test"))
    known, asked = episode.known.mask.sum(1), episode.asked.mask.sum(1)
    assert (known.min(), known.max(), asked.min(), (known + asked).max()) == (3, 46, 3, 49)
    assert not episode.known.y[~episode.known.mask].any()
    assert torch.equal(episode.asked.x[:, 0], episode.known.x[range(2000), known])
    assert episode.known.y[:, 0].square().mean() == pytest.approx((1 - 0.1**3) / 2.7, rel=0.15)
    figures = tasks.measure(episode, episode.known, lambda x: torch.zeros(*x.shape[:2], 2))
    assert figures["true_process"].mean() == pytest.approx(1.53, abs=0.06)
    standard = stats.norm.logpdf(episode.asked.y[0, episode.asked.mask[0]]).mean()
    assert figures["log_likelihood"][0] == pytest.approx(standard, rel=1e-5)

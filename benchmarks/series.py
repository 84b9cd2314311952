"""Tables of generated series.

python benchmarks/series.py families     each family's MSE over the process's, from 12 and from 50 series
python benchmarks/series.py nonlinear    the same from 1,000 series whose shapes vary, and the least MSE possible
python benchmarks/series.py scale        the CPU time of 2,000 and of 20,000 series
"""

import sys
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory
from time import process_time

import generated
import numpy as np

import mcl
from mcl_tasks import Regressor, plan

COLUMNS = {"task": "id", "x": "t", "y": "y"}


def trained(rows, **settings):
    run = plan("regress", table=rows, **COLUMNS, **settings)
    mcl.train(run.learner, run.tasks, run.recipe, quiet=True)
    return run


def families():
    for count in (12, 50):
        ratios, inside, names = [], [], [f"s{index}" for index in range(count + 200)]
        series = {"train": names[count // 6 : count], "val": names[: count // 6], "test": names[count:]}
        for family in generated.FAMILIES:
            run = trained(generated.table(family, len(names), seed=1), series=series, fold=0, steps=count * 5 // 12)
            score = run.test(600)
            ratios.append(score.mean / score.beside["process"].mean)
            inside.append(score.beside["coverage"].mean)
            print(f"{count} series of {family.__name__}: {ratios[-1]:.2f}")
        print(f"  geometric mean {geometric_mean(ratios):.3f}; {fmean(inside):.1%} of rows inside the 90% interval")


def least_error(tasks, episodes):
    """The MSE of Bayes' rule with the generator itself as the prior, by importance sampling."""
    curves = generated.onset_curves(np.random.default_rng(1), 30_000)
    episode, (time, target) = tasks.sample(mcl.TaskRandom(range(episodes), split="test")), tasks.columns
    for task in range(episodes):
        (known_t, known_y), (t, y) = (
            (time.restore(rows[:, 0]).round().astype(int), target.restore(rows[:, 1]))
            for rows in (part.context[task, part.mask[task]].numpy() for part in (episode.known, episode.asked))
        )
        misfit = np.square((curves[:, known_t] - known_y) / generated.ONSET_NOISE).sum(1) / 2
        weights = np.exp(misfit.min() - misfit)
        yield np.square((weights @ curves / weights.sum())[t] - y).mean()


def nonlinear():
    run = trained(generated.table(generated.onsets, 1000))
    score = run.test()
    least = mcl.Score("least", np.fromiter(least_error(run.tasks, score.episodes), float), distinct=score.distinct)
    for each in (score, least, score.beside["process"], score.beside["mixed"]):
        print(f"{each}: {each.mean / score.beside['process'].mean:.3f} of the process's")
    print(score.beside["coverage"], f"and {process_time():.0f} CPU seconds in all")


def scale():
    for count in (2000, 20_000):
        rows, times = generated.table(generated.heights, count), [process_time()]
        run = plan("regress", table=rows, **COLUMNS, steps=5, validations=1, episodes=count // 5)
        with TemporaryDirectory() as folder:
            mcl.train(run.learner, run.tasks, run.recipe, out=folder, quiet=True)
            model = Regressor.from_run(folder)
        times.append(process_time())
        model.fit(rows[rows.t < 10])
        times.append(process_time())
        model.predict(rows[rows.t > 10])
        steps = np.diff([*times, process_time()])
        print("{:,} series: read, start and test {:.2f} s, adapt {:.2f} s, predict {:.2f} s".format(count, *steps))


{"families": families, "nonlinear": nonlinear, "scale": scale}[sys.argv[1]]()

"""Generated tables of related tasks with no time. The defaults for such tables are chosen on these.

Each family maps a NumPy generator to a data frame: the task, the inputs, and then `y`, which is to be maximised.
"""

from itertools import product

import numpy as np
import pandas as pd


def _grid(*levels):
    return pd.DataFrame(product(*([f"c{each}" for each in range(count)] for count in levels))).add_prefix("x")


def _effects(rng, grid, count, joint=0.6):
    """Random functions on a grid, each with an effect of every input and of every pair: [count, rows]."""
    codes = [pd.factorize(grid[name])[0] for name in grid]
    total = sum(rng.normal(0, 1, (count, code.max() + 1))[:, code] for code in codes)
    for at, one in enumerate(codes):
        for other in codes[:at]:
            total += rng.normal(0, joint, (count, one.max() + 1, other.max() + 1))[:, one, other]
    return total / total.std()


def _table(inputs, values):
    return pd.concat([inputs.assign(task=f"t{at}", y=y) for at, y in enumerate(values)])[["task", *inputs, "y"]]


def _yields(rng, logits, noise=4):
    return (100 / (1 + np.exp(-logits)) + rng.normal(0, noise, logits.shape) * (logits > -3)).clip(0, 100)


def screens(rng, more):
    """Yields on a small grid, with a few hidden traits of each task."""
    grid, tasks = _grid(5, 6), 30 + more
    logits = rng.normal(-0.5, 1.2, (tasks, 1)) + _effects(rng, grid, 1)
    logits += rng.normal(0, 0.45, (tasks, 3)) @ _effects(rng, grid, 3) + 0.4 * _effects(rng, grid, tasks)
    return _table(grid, _yields(rng, logits))


def clusters(rng, more):
    """A few kinds of task, each with its own best settings and its own ceiling."""
    grid, tasks = _grid(12, 3), 25 + more
    logits = 0.8 * _effects(rng, grid, 1) + 1.2 * _effects(rng, grid, 3)[rng.integers(3, size=tasks)]
    return _table(grid, _yields(rng, logits + 0.5 * _effects(rng, grid, tasks, 1.5), 6) * rng.beta(2, 1.2, (tasks, 1)))


def few_tasks(rng, more):
    """Ten tasks that share little, on a larger grid."""
    grid, tasks = _grid(6, 5, 4), 10 + more
    logits = rng.normal(-1, 1, (tasks, 1)) + 0.9 * _effects(rng, grid, 1) + 1.1 * _effects(rng, grid, tasks)
    return _table(grid, _yields(rng, logits, 7))


def scaled(rng, more):
    """One response that each task scales, on a wide grid."""
    grid, tasks = _grid(4, 4, 15), 14 + more
    logits = 1.5 * _effects(rng, grid, 1) + rng.normal(0, 0.5, (tasks, 2)) @ _effects(rng, grid, 2)
    return _table(grid, _yields(rng, logits + 0.3 * _effects(rng, grid, tasks)) * rng.uniform(0.1, 1, (tasks, 1)))


def ratings(rng, more):
    """People rate the same few products, which differ in switches."""
    inputs, tasks = pd.DataFrame(rng.choice([-1, 1], (18, 10))).add_prefix("x"), 120 + more
    tastes = rng.normal(0, 0.5, 10) + rng.normal(0, 0.25, (tasks, 10))
    tastes += rng.normal(0, 0.25, (tasks, 2)) @ rng.normal(size=(2, 10))
    values = rng.normal(5, 1.2, (tasks, 1)) + tastes @ inputs.to_numpy().T + rng.normal(0, 1.2, (tasks, 18))
    return _table(inputs, values.round().clip(0, 10))


def purchases(rng, more):
    """Each customer has bought a few of many products, in amounts that multiply."""
    grid, tasks = _grid(60), 150 + more
    logs = rng.normal(2, 0.6, (tasks, 1)) + 0.6 * _effects(rng, grid, 1) + rng.normal(0, 0.3, (tasks, 60))
    logs += rng.normal(0, 0.35, (tasks, 2)) @ _effects(rng, grid, 2)
    return _table(grid, np.exp(logs)).groupby("task").sample(15, random_state=rng)


def settings(rng, more):
    """Each data set was tried with settings of its own, and has its best somewhere near the others'."""
    tables = []
    for task in range(25 + more):
        x = rng.uniform(-1, 1, (50, 3))
        distance = (np.square(x - rng.normal([0.3, -0.2, 0], 0.25)) * [3, 1.5, 0.2]).sum(1)
        y = rng.uniform(0.7, 0.98) - rng.uniform(0.1, 0.5) * (1 - np.exp(-distance)) + rng.normal(0, 0.01, 50)
        tables.append(
            pd.DataFrame({"task": f"t{task}", "x0": 10 ** (2 * x[:, 0] - 3), "x1": x[:, 1], "x2": x[:, 2], "y": y})
        )
    return pd.concat(tables)


FAMILIES = (screens, clusters, few_tasks, scaled, ratings, purchases, settings)


def table(family, seed=0, more=0):
    """With `more` tasks than the family usually has."""
    return family(np.random.default_rng(seed), more).reset_index(drop=True)

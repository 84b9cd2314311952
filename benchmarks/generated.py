"""Generated families of short series, of the kinds that analysts meet. The defaults for tables are chosen on these.

Each family maps a NumPy generator to one series: its times and its values.
"""

import numpy as np
import pandas as pd


def lines(rng):
    t = np.arange(8.0)
    return t, 50 + rng.normal(0, 5) + rng.normal(2, 1) * t + rng.normal(0, 3, 8)


def process(rng):
    """Just what the hierarchical process assumes, so that nothing can beat it."""
    t = np.arange(10.0)
    smooth = rng.multivariate_normal(0 * t, np.exp(-((t - t[:, None]) ** 2) / 12))
    return t, 2 * np.sin(t / 2) + rng.normal() + rng.normal(0, 0.15) * (t - 4.5) + 0.6 * smooth + rng.normal(0, 0.3, 10)


def growth(rng):
    t = np.sort(rng.choice(np.arange(1.0, 25), rng.integers(7, 12), replace=False))
    curve = rng.lognormal(3, 0.25) / (1 + np.exp(-(t - rng.normal(13, 1.3)) / rng.lognormal(1, 0.12)))
    return t, curve * rng.lognormal(0, 0.12, len(t))


def compound(rng):
    """Growth at a rate that wanders, with some series ending early."""
    t = np.arange(float(rng.choice([12, 12, 12, 7])))
    rate = 0.2 * np.exp(-t / 12) + rng.normal(0, 0.02) + rng.normal(0, 0.012, len(t)).cumsum()
    return t, rng.normal(30, 1.5) * np.exp(rate.cumsum()) * rng.lognormal(0, 0.015, len(t))


def absorption(rng):
    t = np.array([0.2, 0.5, 1, 1.5, 2, 4, 6, 8, 12, 18, 30]) * rng.lognormal(0, 0.04, 11)
    curve = rng.lognormal(2, 0.2) * (np.exp(-rng.lognormal(-2.2, 0.3) * t) - np.exp(-rng.lognormal(0.2, 0.5) * t))
    return t, curve * rng.lognormal(0, 0.08, 11) + rng.normal(0, 0.15, 11)


def decay(rng):
    t = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8])
    fast, slow = rng.lognormal([1, -0.7], 0.25), rng.lognormal([0.6, -1.2], 0.25)
    return t, (fast[0] * np.exp(-slow[0] * t) + fast[1] * np.exp(-slow[1] * t)) * rng.lognormal(0, 0.1, 10)


def saturation(rng):
    dose = 10 * 2.0 ** np.arange(7)
    return dose, rng.normal(rng.choice([25, 40]), 4) * dose / (dose + rng.lognormal(3.8, 0.3)) + rng.normal(0, 1.5, 7)


SHOCKS = np.random.default_rng(0).normal(0, 0.04, 16).cumsum()


def panel(rng):
    """Firms of very different sizes, which share each year's shock."""
    t = np.arange(16.0)
    return 1990 + t, np.exp(rng.normal(4, 0.7) + SHOCKS + rng.normal(0.03, 0.06, 16).cumsum())


def walks(rng):
    t = np.arange(12.0)
    return t, 3 * np.exp(-t / 2) + rng.normal(0, 1.5) + rng.normal(0, 0.5, 12).cumsum() + rng.normal(0, 0.4, 12)


def seasons(rng):
    t = np.sort(rng.uniform(0, 18, 16))
    return t, rng.normal(12, 2) + rng.normal(4, 1) * np.sin(t / 1.9 + rng.normal(0, 0.3)) + rng.normal(0, 1.2, 16)


def outliers(rng):
    t = np.arange(6.0)
    return t, rng.normal(20, 2) + rng.normal(1, 0.4) * t + rng.lognormal(0, 0.5) * rng.standard_t(4, 6)


def heights(rng):
    t = np.array([2.0, 4, 7, 11, 16, 22])
    return t, rng.normal(60, 3) * (1 - np.exp(-rng.lognormal(-2.6, 0.06) * t)) ** 1.5 + rng.normal(0, 0.4, 6)


ONSET_NOISE = 0.1


def onset_curves(rng, count):
    onset, rate, plateau = rng.uniform([3, 0.6, 5], [12, 2.5, 15], (count, 3)).T[..., None]
    return plateau / (1 + np.exp(-rate * (np.arange(16) - onset)))


def onsets(rng):
    """Shapes that vary far from linearly: in onset, rate and plateau."""
    return np.arange(16.0), rng.normal(onset_curves(rng, 1)[0], ONSET_NOISE)


FAMILIES = (lines, process, growth, compound, absorption, decay, saturation, panel, walks, seasons, outliers, heights)


def table(family, series, seed=0):
    """A data frame with the columns id, t and y."""
    rng = np.random.default_rng(seed)
    drawn = [family(rng) for _ in range(series)]
    names = np.repeat([f"s{index}" for index in range(series)], [len(t) for t, _ in drawn])
    t, y = np.concatenate(drawn, 1)
    return pd.DataFrame({"id": names, "t": t, "y": y})

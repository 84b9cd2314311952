"""Fits on test tasks (MCL, Figure 4), the components as basis functions, and series with their bands."""

from copy import deepcopy
from math import ceil
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from torch import Tensor

from mcl import MCL, AMCLRidge, Given, Learner, TaskRandom
from mcl.learners.ridge import ValuesHead
from mcl.runtime.progress import printable
from mcl_tasks.inputs.tables.columns import Column
from mcl_tasks.plotting import literal, panels
from mcl_tasks.regression.gp import GaussianCurves
from mcl_tasks.regression.outputs import LEVEL, Figures, interval
from mcl_tasks.regression.sinusoid import LIMIT, Sinusoid
from mcl_tasks.regression.table import Table


@torch.no_grad()
def sinusoid_plots(tasks: Sinusoid, learner: Learner) -> dict[str, Figure]:
    learner = deepcopy(learner).cpu()
    episode = tasks.sample(TaskRandom(range(6), split="test"))
    support, query = episode.known, episode.asked
    predictions = learner(support)(query.x)
    figure, axes = panels(2, 3)
    for task, each in enumerate(axes):
        order = query.x[task, :, 0].argsort()
        each.plot(query.x[task, order], query.y[task, order], color="0.8", lw=4, label="truth")
        each.plot(query.x[task, order], predictions[task, order], label=learner.method)
        each.plot(support.x[task], support.y[task], "k^", label="support")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figures = {"fits": figure}
    linear = learner.head if isinstance(learner, AMCLRidge) else learner
    if isinstance(linear, MCL | ValuesHead):
        x = torch.linspace(-LIMIT, LIMIT, 200).view(1, -1, 1)
        figures["components"], (each,) = panels(1, 1, 6, 3.6)
        each.plot(x[0], linear.basis(learner.encoder(x, learner.scope()))[0, :, :, 0], lw=1)
        each.set(xlabel="x", ylabel="each component's prediction")
    return figures


class Panel(NamedTuple):
    """One series. Rows are encoded: their inputs, then their target."""

    title: str
    known: Tensor
    line: Tensor
    """The inputs at which `band` has the prediction and the interval's ends."""
    band: Figures
    truth: Tensor | None = None


def _time(columns: list[Column]) -> tuple[Column, int]:
    """The first input that is no category, if there is one, and its place in an encoded row."""
    index = next((index for index, column in enumerate(columns[:-1]) if not column.categories), 0)
    return columns[index], sum(column.width for column in columns[:index])


def _is_along_time(columns: list[Column], x: Tensor) -> bool:
    """Whether the time tells these inputs apart. Otherwise they are drawn in the order of their predictions."""
    column, place = _time(columns)
    return not column.categories and len(x[:, place].unique()) == len(x.unique(dim=0))


def along_time(columns: list[Column], x: Tensor) -> Tensor:
    """Where to draw a series with these inputs: on a fine grid if they differ in time alone, else at each."""
    column, place = _time(columns)
    times, own = x[:, place], slice(place, place + column.width)
    grid = x[:1].repeat(100, 1)
    if column.categories or (x != x[0]).any(0).index_fill(0, torch.arange(own.start, own.stop), False).any():
        different: Tensor = x.unique(dim=0)
        return different[different[:, place].argsort(stable=True)]
    standardised = torch.linspace(times.min(), times.max(), len(grid)).double()
    grid[:, own] = column.encoded(standardised * column.spread + column.mean).float()
    return grid


def draw_series(columns: list[Column], series: list[Panel], level: float) -> Figure:
    (column, place), target = _time(columns), columns[-1]
    across = min(3, len(series))
    figure, axes = panels(ceil(len(series) / across), across, *((6.0, 4.0) if across == 1 else (3.4, 2.8)))
    for each, (title, known, line, band, truth) in zip(axes, series, strict=False):
        timed = _is_along_time(columns, line)
        order = torch.arange(len(line)) if timed else torch.from_numpy(band.prediction.argsort(kind="stable"))
        mean, low, high, _ = (values[order.numpy()] for values in band)
        spots = column.restore(line[:, place].numpy()) if timed else np.arange(1, len(line) + 1)
        each.fill_between(spots, low, high, alpha=0.25, color="C0", label=f"{100 * level:g}% interval")
        each.plot(spots, mean, marker="_" if len(line) == 1 else "", label="prediction")
        for rows, style, label in ((known, "k^", "known"), (truth, "C1.", "truth")):
            if rows is not None:
                nearest = torch.cdist(rows[:, :-1], line[order]).argmin(1).numpy()
                at = column.restore(rows[:, place].numpy()) if timed else spots[nearest]
                each.plot(at, target.restore(rows[:, -1].numpy()), style, label=label)
        if timed and column.date:
            dates = ConciseDateFormatter(each.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
            each.xaxis.set_major_formatter(dates)
        words = {"title": title, "xlabel": column.name if timed else "rows, by prediction", "ylabel": target.name}
        each.set(**{part: literal(printable(text)) for part, text in words.items()})
    for each in axes[len(series) :]:
        each.remove()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _fits(learner: Learner, episode: Given, titles: list[str], columns: list[Column], least: float | None) -> Figure:
    learner, series = deepcopy(learner).cpu(), []
    for task, title in enumerate(titles):
        known, truth = (part.context[task, part.mask[task]] for part in (episode.known, episode.asked))
        line = along_time(columns, torch.cat([known, truth])[:, :-1])
        # The episode's own support says which past curve, if any, is this series' and must be left out.
        with torch.no_grad():
            outputs = learner(episode.known.map(itemgetter([task])))(line[None])[0]
        band = interval(outputs, columns[-1], least)
        series.append(Panel(title, known, line, band, truth))
    return draw_series(columns, series, LEVEL)


def table_plots(tasks: Table, learner: Learner) -> dict[str, Figure]:
    """A report shows these, so they do not name the series."""
    titles = [f"test series {number + 1}" for number in range(min(6, tasks.distinct("test")))]
    episode = tasks.sample(TaskRandom(range(len(titles)), split="test"))
    return {"fits": _fits(learner, episode, titles, tasks.columns, tasks.least)}


def gp_plots(tasks: GaussianCurves, learner: Learner) -> dict[str, Figure]:
    episode = tasks.sample(TaskRandom(range(6), split="test"))
    return {"fits": _fits(learner, episode, [""] * 6, [Column("x"), Column("y")], None)}

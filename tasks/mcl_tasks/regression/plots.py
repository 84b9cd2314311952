"""Fits on test tasks (MCL, Figure 4), and the components as basis functions."""

from copy import deepcopy

import torch
from matplotlib.figure import Figure

from mcl import MCL, Learner, TaskRandom
from mcl_tasks.plotting import literal, panels
from mcl_tasks.regression.sinusoid import LIMIT, Sinusoid
from mcl_tasks.regression.table import HALF_WIDTH_90, Table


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
    if isinstance(learner, MCL):
        x = torch.linspace(-LIMIT, LIMIT, 200).view(1, -1, 1)
        figures["components"], (each,) = panels(1, 1, 6, 3.6)
        each.plot(x[0], learner.basis(learner.encoder(x, learner.scope()))[0, :, :, 0], lw=1)
        each.set(xlabel="x", ylabel="each component's prediction")
    return figures


@torch.no_grad()
def table_plots(tasks: Table, learner: Learner) -> dict[str, Figure]:
    """Held-out series against their first numeric input, with 90% intervals."""
    learner = deepcopy(learner).cpu()
    episode = tasks.sample(TaskRandom(range(min(6, tasks.distinct("test"))), split="test"))
    support, rows = episode.known, episode.asked
    outputs = learner(support)(rows.x)
    *inputs, target = tasks.columns
    index = next((index for index, column in enumerate(inputs) if not column.categories), 0)
    x = rows.x[..., sum(column.width for column in inputs[:index])] * inputs[index].spread + inputs[index].mean
    y, mean = (values[..., 0] * target.spread + target.mean for values in (rows.y, outputs))
    half = HALF_WIDTH_90 * outputs[..., 1].exp() * target.spread
    figure, axes = panels(2, 3)
    for task, name in enumerate(tasks.names("test")[:6]):
        each, asked, known = axes[task], rows.mask[task], slice(tasks.shots)
        each.errorbar(x[task, asked], mean[task, asked], half[task, asked], fmt="_", label="prediction, 90% interval")
        each.plot(x[task, asked], y[task, asked], ".", color="C1", label="truth")
        each.plot(x[task, known], y[task, known], "k^", label="known")
        each.set(title=literal(f"{tasks.task} {name}"), xlabel=literal(inputs[index].name), ylabel=literal(target.name))
    for each in axes[len(x) :]:
        each.remove()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return {"fits": figure}

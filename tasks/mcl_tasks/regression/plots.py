"""Fits on test tasks (MCL, Figure 4), and the components as basis functions."""

import torch
from matplotlib.figure import Figure

from mcl import MCL, Learner, TaskRandom
from mcl_tasks.plotting import panels
from mcl_tasks.regression.sinusoid import LIMIT, Sinusoid


@torch.no_grad()
def sinusoid_plots(tasks: Sinusoid, learner: Learner) -> dict[str, Figure]:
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

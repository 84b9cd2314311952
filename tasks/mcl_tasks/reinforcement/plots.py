"""What a learner does on test tasks (MCL, Figure 5's setting)."""

from contextlib import closing
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import unflatten
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from mcl import Learner, Score, TaskRandom
from mcl_tasks.plotting import Animation, panels
from mcl_tasks.reinforcement.online.filming import filmed
from mcl_tasks.reinforcement.tasks import Reinforcement

SHOWN_TASKS, SHOWN_ROLLOUTS = 4, 5


@torch.no_grad()
def reinforcement_plots(tasks: Reinforcement, learner: Learner) -> dict[str, Figure | Animation]:
    """Paths in the plane where the family is spatial; the reward gathered so far for any other environment.

    Under a budget there are none, since they would take further steps.
    """
    if tasks.budget is not None:
        return {}
    learner = deepcopy(learner).cpu()
    with closing(tasks):
        if tasks.online:
            film = filmed(tasks.trainer, learner)
            plots = {"trajectories": _trials(tasks, learner), "episodes": _by_episode(tasks, learner)}
            return {**plots, **({"trial": film} if film else {})}
        return {"trajectories": _before_and_after(tasks, learner)}


def _draw(axes: Axes, tasks: Reinforcement, observations: Tensor, rewards: Tensor, goal: Any, colour: Any) -> None:
    """One episode. A spatial family's observation and task are each a point in the plane."""
    env = tasks.family.env
    if env.metadata.get("spatial") and tasks.family.has_tasks:
        places = np.array([unflatten(env.observation_space, each) for each in observations.numpy()], float)
        if np.issubdtype(env.observation_space.dtype or float, np.integer):
            places += (len(axes.lines) // 3 % 10 - 4.5) / 30  # Paths over the same cells stay apart.
        axes.plot(*places.T, color=colour, lw=1.2, alpha=0.8)
        axes.plot(*places[0], "ko", *goal, "r*", markersize=7, zorder=3)
        axes.set_aspect("equal")
    else:
        axes.plot(rewards.cumsum(0), ".-", color=colour, lw=1, markevery=[-1])
        axes.set(xlabel="step", ylabel="reward so far")


def _shared_panels(rows: int, title: str) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(rows, SHOWN_TASKS, 2.8, 2.7)
    for each in axes[1:]:
        each.sharex(axes[0])
        each.sharey(axes[0])
    figure.suptitle(title, fontsize=10)
    return figure, axes


def _before_and_after(tasks: Reinforcement, learner: Learner) -> Figure:
    batch = tasks.sample(TaskRandom(range(SHOWN_TASKS), split="test"))
    batch.play(learner(batch.support(learner.prior)), SHOWN_ROLLOUTS)
    figure, axes = _shared_panels(2, "One test task per column")
    for row, (title, rollouts) in enumerate(zip(("exploring", "adapted"), batch.played, strict=True)):
        for task, goal in enumerate(batch.hidden_tasks):
            each = axes[row * SHOWN_TASKS + task]
            each.set_title(f"{title}: return {rollouts.returns[task].mean():.3g}", fontsize=10)
            for index, length in enumerate(rollouts.acted[task, :SHOWN_ROLLOUTS].sum(1).tolist()):
                seen, earned = rollouts.observations[task, index], rollouts.rewards[task, index]
                _draw(each, tasks, seen[: length + 1], earned[:length], goal, f"C{row}")
    return figure


def _trials(tasks: Reinforcement, learner: Learner) -> Figure:
    batch = tasks.sample(TaskRandom(range(SHOWN_TASKS), split="test"))
    trials = batch.play(learner)
    figure, axes = _shared_panels(1, "One trial of each of four test tasks")
    episodes = trials.returns.shape[1]
    colours = colormaps["viridis"].resampled(episodes + 1)
    for task, (each, goal) in enumerate(zip(axes, batch.hidden_tasks, strict=True)):
        each.set_title(f"return {trials.returns[task].sum():.4g}", fontsize=10)
        for episode in range(episodes):
            rows = trials.episode[task] == episode
            seen, earned = trials.observations[task, rows], trials.rewards[task, rows & trials.acted[task]]
            _draw(each, tasks, seen, earned, goal, colours(episode))
    if episodes > 1:
        scale = ScalarMappable(BoundaryNorm(np.arange(episodes + 1) + 0.5, episodes), colours)
        figure.colorbar(scale, ax=axes, label="episode", ticks=MaxNLocator(integer=True), shrink=0.7)
    return figure


def _by_episode(tasks: Reinforcement, learner: Learner) -> Figure:
    count = tasks.at_once
    trials = tasks.sample(TaskRandom(range(count), split="test")).play(learner)
    curve = [Score("return", each.numpy()) for each in trials.returns.T]
    figure, (axes,) = panels(1, 1, 5, 3.2)
    axes.errorbar(range(1, len(curve) + 1), [each.mean for each in curve], [each.ci95 for each in curve], marker="o")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="episode of the trial", ylabel="return")
    axes.set_title(f"Mean of {count} test trials, with 95% intervals", fontsize=10)
    return figure

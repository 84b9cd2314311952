"""Behaviour before and after adaptation, on test tasks (MCL, Figure 5's setting)."""

from contextlib import closing
from copy import deepcopy

import torch
from matplotlib.figure import Figure

from mcl import Learner, TaskRandom
from mcl_tasks.plotting import panels
from mcl_tasks.reinforcement.tasks import NAVIGATION, Reinforcement

SHOWN_TASKS, SHOWN_ROLLOUTS = 4, 5


@torch.no_grad()
def reinforcement_plots(tasks: Reinforcement, learner: Learner) -> dict[str, Figure]:
    """Paths in the plane for navigation; the reward gathered so far for any other environment."""
    learner = deepcopy(learner).cpu()
    with closing(tasks):
        trial = tasks.sample(TaskRandom(range(SHOWN_TASKS), split="test"))
        adapted = trial.play(learner(trial.support(learner.prior)), SHOWN_ROLLOUTS)
    figure, axes = panels(2, SHOWN_TASKS, 2.8, 2.7)
    for row, (title, rollouts) in enumerate({"before": trial.explored, "after": adapted}.items()):
        for task in range(SHOWN_TASKS):
            each = axes[row * SHOWN_TASKS + task]
            each.set_title(f"{title}: return {rollouts.returns[task]:.3g}", fontsize=10)
            for rollout, length in enumerate(rollouts.lengths[task, :SHOWN_ROLLOUTS].tolist()):
                if tasks.env == NAVIGATION:
                    each.plot(*rollouts.observations[task, rollout, : length + 1].T, color=f"C{row}", lw=1, alpha=0.7)
                else:
                    each.plot(rollouts.rewards[task, rollout, :length].cumsum(0), f"C{row}.-", lw=1, markevery=[-1])
            if tasks.env == NAVIGATION:
                each.plot(0, 0, "ko", *trial.hidden_tasks[task], "r*", markersize=7)
                each.set(xlim=(-0.7, 0.7), ylim=(-0.7, 0.7), aspect="equal")
            else:
                each.set(xlabel="step", ylabel="reward so far")
                if row:
                    each.sharey(axes[task])
    figure.suptitle("One test task per column: exploring above, adapted below", fontsize=10)
    return {"trajectories": figure}

"""The one rollout loop, and its record of what was played.

A trial is one or more episodes of a task, as a sequence of rows: one per observation. An episode's last observation
has a row too, in which no action is taken. That is how Gymnasium's vector environments count steps.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcl_tasks.inputs.spaces import blaming
from mcl_tasks.reinforcement.actions import Actions, check_choice_left
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.running import Row, Running

Behaviour = Callable[[Row, Tensor], tuple[Tensor, Tensor]]
"""A row and the noise to sample with -> the policy's outputs, and the actions. It sees no task."""


@dataclass(frozen=True)
class Trials:
    """Trials, padded to the longest. They lie along [tasks], or along [tasks, rollouts] if a task has several."""

    observations: Tensor
    """[..., rows, observation], flat and unscaled."""
    outputs: Tensor
    """[..., rows, outputs]: what the actions were sampled from."""
    actions: Tensor
    """[..., rows, action]"""
    rewards: Tensor
    """[..., rows]: what the row's action earned, or zero."""
    acted: Tensor
    """[..., rows]: true where the action went to the environment."""
    ended: Tensor
    """[..., rows]: true in an episode's last row."""
    terminated: Tensor
    """[..., rows]: true where that is a terminal state, and the episode was not only cut short."""
    info: Tensor
    """[..., episodes, keys], as in `Running.info`."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Trials":
        return Trials(**{name: change(tensor) for name, tensor in vars(self).items()})

    def take(self, tasks: slice) -> "Trials":
        return self.map(lambda tensor: tensor[tasks])

    @property
    def episode(self) -> Tensor:
        """[..., rows]: how many episodes had ended before each row."""
        return self.ended.cumsum(-1) - self.ended.long()

    @property
    def step(self) -> Tensor:
        """[..., rows]: how many rows of its episode came before each row."""
        row = torch.arange(self.ended.shape[-1], device=self.ended.device)
        starts = F.pad(self.ended, (1, -1)) * row
        return row - starts.cummax(-1).values

    @property
    def returns(self) -> Tensor:
        """[..., episodes], undiscounted."""
        totals = self.rewards.new_zeros(self.info.shape[:-1], dtype=torch.float64)
        return totals.scatter_add(-1, self.episode.clamp(max=totals.shape[-1] - 1), self.rewards.double())

    @staticmethod
    def join(parts: Sequence["Trials"]) -> "Trials":
        """The same tasks' rollouts from several turns, each along [tasks, rollouts]."""
        if len(parts) == 1:
            return parts[0]
        longest = max(part.rewards.shape[2] for part in parts)

        def padded(part: Trials, name: str) -> Tensor:
            tensor: Tensor = getattr(part, name)
            missing = 0 if name == "info" else longest - tensor.shape[2]
            return F.pad(tensor, [0, 0] * (tensor.dim() - 3) + [0, missing])

        return Trials(**{name: torch.cat([padded(part, name) for part in parts], 1) for name in vars(parts[0])})


@torch.no_grad()
def play(running: Running, actions: Actions, behaviour: Behaviour, noise: Iterable[Tensor]) -> Trials:
    """Play until every copy has finished its trial. `noise` gives one draw [copies, action] for each row."""
    rows, all_outputs, all_chosen = [running.row], [], []
    for draw in noise:
        if running.row.mask is not None:
            check_choice_left(actions, running.row.mask[running.row.acting], f"after {len(rows) - 1} steps")
        outputs, chosen = behaviour(running.row, draw)
        running.step(actions.to_env(chosen.cpu()))
        rows.append(running.row)
        all_outputs.append(outputs)
        all_chosen.append(chosen)
        if running.over:
            break

    def stacked(field: str) -> Tensor:
        return torch.from_numpy(np.stack([getattr(row, field) for row in rows], 1))

    def with_last_row(values: list[Tensor]) -> Tensor:
        return torch.stack([*values, torch.zeros_like(values[0])], 1).cpu()

    return Trials(
        observations=stacked("observation"),
        outputs=with_last_row(all_outputs),
        actions=with_last_row(all_chosen),
        rewards=F.pad(stacked("reward"), (-1, 1)),
        acted=stacked("acting"),
        ended=stacked("ended"),
        terminated=stacked("terminated"),
        info=torch.from_numpy(running.info),
    )


@dataclass
class Player:
    """Plays a family's tasks, and counts the environment's steps."""

    family: Family
    horizon: int
    steps_taken: int = 0

    def play(self, tasks: list[Any], seeds: Tensor, episodes: int, behaviour: Behaviour, noise: Tensor) -> Trials:
        """One trial of each task. `seeds` is [tasks], and `noise` is [tasks, rows, action]."""
        with blaming():
            running = self.family.start(tasks, seeds.tolist(), self.horizon, episodes)
            trials = play(running, self.family.actions, behaviour, noise.unbind(1))
        self.steps_taken += int(trials.acted.sum())
        return trials

"""Playing whole trials, for all tasks at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import TaskRandom
from mcl.learners.online import Online
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.online.acting import Actor


@dataclass(frozen=True)
class Trials:
    """Trials, padded to the longest. Every field but the last starts with [tasks, rows]."""

    observations: Tensor
    """Flat and unscaled."""
    counts: Tensor
    """As in `State`, before the row was read."""
    clock: Tensor
    ended: Tensor
    """True in an episode's last row."""
    acted: Tensor
    """True where the action went to the environment."""
    outputs: Tensor
    actions: Tensor
    rewards: Tensor
    """What the row's action earned, or zero."""
    info: Tensor
    """[tasks, episodes, keys], as in `Running.info`."""

    def take(self, tasks: slice) -> "Trials":
        return Trials(**{name: tensor[tasks] for name, tensor in vars(self).items()})

    def to(self, device: torch.device) -> "Trials":
        return Trials(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    @property
    def returns(self) -> Tensor:
        """[tasks, episodes]"""
        episodes = self.info.shape[1]
        episode = self.counts[..., 1].long().clamp(max=episodes - 1)
        return torch.zeros(len(episode), episodes, dtype=torch.float64).scatter_add(1, episode, self.rewards.double())

    def recall(self, learner: Online) -> tuple[Tensor, Tensor]:
        """The policy's inputs and the summaries that the learner's present weights give at every row."""
        scaffold = learner.scaffold
        features = scaffold.see(self.observations)
        flags = torch.stack([earlier(self.acted), self.ended], -1).float()
        transitions = scaffold.transition(
            earlier(features), earlier(self.actions), earlier(self.rewards), features, flags
        )
        x = torch.cat([features, self.clock], -1)
        return x, learner.summaries(x, transitions)


def earlier(values: Tensor) -> Tensor:
    """Each row gets the values of the row before it, and the first gets zeros."""
    return F.pad(values, [0, 0] * (values.dim() - 2) + [1, -1])


@torch.no_grad()
def play(actor: Actor, family: Family, tasks: list[Any], rng: TaskRandom, horizon: int, episodes: int) -> Trials:
    """One trial of each task. Training samples its actions, and a test takes the most likely ones."""
    count, device, actions = len(tasks), actor.learner.device, actor.actions
    longest = episodes * (horizon + 1)
    running = family.start(tasks, rng.integers().tolist(), horizon, episodes)
    noise = (actions.noise(rng, longest) * (rng.split == "train")).to(device)
    observations = np.zeros((count, longest, running.observations.shape[1]), np.float32)
    rewards = np.zeros((longest + 1, count), np.float32)
    ended, acted = np.zeros((longest + 1, count), bool), np.zeros((longest, count), bool)
    info = np.full((count, episodes, running.info.shape[1]), np.nan, np.float32)
    state, steps, finished, record = actor.start(count), np.zeros(count, int), np.zeros(count, int), []
    for row in range(longest):
        observations[:, row] = running.observations
        given = (running.observations, rewards[row], ended[row].astype(np.float32))
        before = state
        with torch.inference_mode():
            state, outputs = actor(state, *(torch.from_numpy(each).to(device) for each in given), noise[:, row])
        record.append((before.counts, outputs, state.action))
        if (finished == episodes).all():
            break
        acted[row] = ~ended[row] & (finished < episodes)
        rewards[row + 1], terminated, truncated = running.step(actions.to_env(state.action.cpu()), acted[row])
        steps += acted[row]
        ended[row + 1] = over = terminated | truncated | (steps == horizon)
        if over.any():
            info[over, finished[over]], running.info[over], steps[over] = running.info[over], np.nan, 0
            finished += over
    family.steps_taken += int(acted.sum())
    counts, outputs, taken = (torch.stack(each, 1).cpu() for each in zip(*record, strict=True))
    ends, acts, earned = (torch.from_numpy(each[: row + 1].T.copy()) for each in (ended, acted, rewards[1:]))
    seen = torch.from_numpy(observations[:, : row + 1])
    return Trials(seen, counts, actor.clock(counts), ends, acts, outputs, taken, earned, torch.from_numpy(info))

"""Playing episodes, for all tasks at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import TaskRandom
from mcl.protocol import Predictor
from mcl_tasks.reinforcement.actions import Actions
from mcl_tasks.reinforcement.family import Family


@dataclass(frozen=True)
class Rollouts:
    """Episodes, padded to the longest. Every field starts with [tasks, rollouts]."""

    observations: Tensor
    """[..., steps + 1, observation], flat and unscaled."""
    actions: Tensor
    """[..., steps, action]"""
    outputs: Tensor
    """[..., steps, outputs]: what the actions were sampled from."""
    rewards: Tensor
    """[..., steps], and zero after the end."""
    lengths: Tensor
    terminated: Tensor
    """True if the episode reached a terminal state, false if it was only cut short."""
    info: Tensor
    """[..., keys], as in `Running.info`."""

    @property
    def alive(self) -> Tensor:
        return torch.arange(self.rewards.shape[2]) < self.lengths[..., None]

    @property
    def returns(self) -> Tensor:
        """Each task's mean undiscounted return."""
        return self.rewards.sum(2).mean(1)

    @staticmethod
    def join(parts: list["Rollouts"]) -> "Rollouts":
        """The same tasks' rollouts from several turns."""
        if len(parts) == 1:
            return parts[0]
        longest = max(part.rewards.shape[2] for part in parts)

        def padded(part: Rollouts, name: str) -> Tensor:
            tensor: Tensor = getattr(part, name)
            missing = longest - part.rewards.shape[2]
            return (
                tensor
                if name in ("lengths", "terminated", "info")
                else F.pad(tensor, [0, 0] * (tensor.dim() - 3) + [0, missing])
            )

        return Rollouts(**{name: torch.cat([padded(part, name) for part in parts], 1) for name in vars(parts[0])})


@dataclass(frozen=True)
class Player:
    family: Family
    actions: Actions
    horizon: int
    copies: int
    """Copies of a plain environment take time and memory, so rollouts beyond this many are played in turns."""

    @torch.no_grad()
    def play(self, policy: Predictor, tasks: list[Any], count: int, rng: TaskRandom) -> Rollouts:
        """`count` episodes of each task. The policy maps flat observations to outputs, and sees no task."""
        seeds, noise = rng.integers(count), self.actions.noise(rng, count, self.horizon)
        turn = count if self.family.native else max(1, self.copies // len(tasks))
        turns = zip(seeds.split(turn, 1), noise.split(turn, 1), strict=True)
        return Rollouts.join([self._turn(policy, tasks, *each) for each in turns])

    def _turn(self, policy: Predictor, tasks: list[Any], seeds: Tensor, noise: Tensor) -> Rollouts:
        shape, used = seeds.shape, seeds.numel()
        each_copy = [task for task in tasks for _ in range(shape[1])]
        running = self.family.start(each_copy, seeds.flatten().tolist(), self.horizon)
        observations = np.empty((self.horizon + 1, *running.observations.shape), np.float32)
        observations[0] = running.observations
        seen = torch.from_numpy(observations).unflatten(1, shape)
        actions, outputs, rewards = [], [], []
        playing, terminated, lengths = np.ones(used, bool), np.zeros(used, bool), np.zeros(used, np.int64)
        for step in range(self.horizon):
            outputs.append(policy(seen[step]))
            actions.append(self.actions.sample(outputs[-1], noise[:, :, step]))
            reward, ended, cut = running.step(self.actions.to_env(actions[-1]), playing)
            observations[step + 1] = running.observations
            rewards.append(reward)
            lengths += playing
            terminated |= ended
            playing &= ~(ended | cut)
            if not playing.any():
                break
        self.family.steps_taken += int(lengths.sum())
        return Rollouts(
            seen[: step + 2].movedim(0, 2).contiguous(),
            torch.stack(actions, 2),
            torch.stack(outputs, 2),
            torch.from_numpy(np.stack(rewards, 1)).float().view(*shape, -1),
            *(torch.from_numpy(values).unflatten(0, shape) for values in (lengths, terminated, running.info)),
        )

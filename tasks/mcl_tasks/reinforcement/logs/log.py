"""Logged episodes, and how they become trials."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from statistics import median_low
from typing import Any

import torch
import torch.nn.functional as F
from gymnasium import Space
from torch import Tensor

from mcl import UserError
from mcl_tasks.reinforcement.actions import actions_of, masked
from mcl_tasks.reinforcement.play import Trials

Spaces = tuple[Space[Any], Space[Any]]
"""The observations' and the actions'."""
FEWEST_STEPS, FEWEST_TRIALS = 200, 5
LONGEST_TRIAL = 1000
"""In steps, where nothing but the log says how long a trial is."""


@dataclass(frozen=True)
class Episode:
    task: object
    observations: Tensor
    """[steps + 1, size], flat."""
    actions: Tensor
    """[steps, size], as a policy gives them."""
    rewards: Tensor
    terminated: bool | None
    """None if the log does not say. An episode has then terminated if it stops short of the horizon."""
    masks: Tensor | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    def pieces(self, horizon: int) -> Iterator["Episode"]:
        for start in range(0, len(self), horizon):
            steps = slice(start, start + horizon)
            yield replace(
                self,
                observations=self.observations[start : steps.stop + 1],
                actions=self.actions[steps],
                rewards=self.rewards[steps],
                terminated=steps.stop > len(self)
                if self.terminated is None
                else self.terminated and steps.stop >= len(self),
                masks=None if self.masks is None else self.masks[steps],
            )


@dataclass(frozen=True)
class Log:
    name: str
    """For messages."""
    spaces: Spaces
    episodes: list[Episode]
    categories: dict[str, list[str]] = field(default_factory=dict)
    """For each column of names, those that its numbers 0, 1 and so on stand for."""

    @property
    def steps(self) -> int:
        return sum(map(len, self.episodes))

    @property
    def horizon(self) -> int:
        return min(max(map(len, self.episodes)), LONGEST_TRIAL)

    @cached_property
    def digest(self) -> str:
        """It changes with any number, and with how the steps are grouped."""
        digest, places = sha256(), {task: place for place, task in enumerate(self._by_task(self.steps))}
        for episode in self.episodes:
            digest.update(f"{places[episode.task]} {episode.terminated}".encode())
            for values in (episode.observations, episode.actions, episode.rewards):
                digest.update(values.numpy().tobytes())
        return digest.hexdigest()[:12]

    def usual_episodes(self, horizon: int) -> int:
        """How many episodes a trial can have, so that most tasks fill one."""
        return min(median_low(map(len, self._by_task(horizon).values())), max(LONGEST_TRIAL // horizon, 1))

    def trials(self, horizon: int, episodes: int) -> list[list[Trials]]:
        """Each task's trials. An episode that outlasts the horizon counts as several."""
        outputs = actions_of(self.spaces[1]).outputs
        return [
            [_trial(ones[first : first + episodes], outputs) for first in range(0, len(ones), episodes)]
            for ones in self._by_task(horizon).values()
        ]

    def check_enough(self, horizon: int, episodes: int) -> None:
        """For an agent that learns from nothing else."""
        tasks = self._by_task(horizon).values()
        trials = sum(-(-len(ones) // episodes) for ones in tasks)
        if self.steps < FEWEST_STEPS or trials < FEWEST_TRIALS:
            raise UserError(
                f"{self.name} is too thin to learn from. It has {self.steps:,} steps in {trials:,} trials, and the "
                f"least is {FEWEST_STEPS} steps in {FEWEST_TRIALS}. Log more, or cut long ones with a lower 'horizon'."
            )
        actions = torch.cat([each.actions for each in self.episodes])
        rewards = torch.cat([each.rewards for each in self.episodes])
        if (actions == actions[0]).all():
            raise UserError(f"{self.name} has the same action in every step, so it cannot tell a better one. Vary it.")
        ends_early = any(each.terminated and len(each) < horizon for ones in tasks for each in ones)
        if (rewards == rewards[0]).all() and not (ends_early and rewards[0]):
            raise UserError(
                f"{self.name} has the reward {rewards[0]:g} in every step, so no action earned more than another. "
                "Check which column holds the reward, and which says that an episode has terminated."
            )

    def _by_task(self, horizon: int) -> dict[object, list[Episode]]:
        tasks: dict[object, list[Episode]] = defaultdict(list)
        for episode in self.episodes:
            tasks[episode.task] += episode.pieces(horizon)
        return tasks


def _trial(episodes: Sequence[Episode], outputs: int) -> Trials:
    def rows(episode: Episode) -> dict[str, Tensor]:
        ended = torch.arange(len(episode) + 1) == len(episode)
        return {
            "observations": episode.observations,
            "outputs": F.pad(masked(torch.zeros(len(episode), outputs), episode.masks), (0, 0, 0, 1)),
            "actions": F.pad(episode.actions, (0, 0, 0, 1)),
            "rewards": F.pad(episode.rewards, (0, 1)),
            "acted": ~ended,
            "ended": ended,
            "terminated": ended & bool(episode.terminated),
        }

    parts = [*map(rows, episodes)]
    joined = {name: torch.cat([part[name] for part in parts])[None] for name in parts[0]}
    return Trials(**joined, info=torch.zeros(1, len(episodes), 0))

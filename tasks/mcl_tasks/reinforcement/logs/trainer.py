"""Replay that starts from a log, in an environment or with none."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import ceil
from typing import Any

import gymnasium
import torch
from gymnasium import Space
from torch import Tensor

from mcl import Learner, Score, TaskRandom, UserError
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.play import Trials
from mcl_tasks.reinforcement.replay.losses import foreseen
from mcl_tasks.reinforcement.replay.trainer import ReplayTrainer
from mcl_tasks.reinforcement.store import Store

HELD_OUT, FEWEST_HELD, MOST_HELD = 0.1, 2, 200
NO_RETURN = (
    "With no environment, no return can be measured. This is the share of the rewards' variance that the agent "
    "predicts in held-out {}, which does not say how well it acts. To measure that, train with --env."
)


@dataclass
class Absent(gymnasium.Env[Any, Any]):
    """Stands for the environment of a log, and has only its spaces."""

    observation_space: Space[Any]
    action_space: Space[Any]

    def reset(self, **_: Any) -> Any:
        raise UserError("These tasks come from a log, and have no environment to play. Give one as env.")


class LogTrainer(ReplayTrainer):
    """With no environment. Some tasks are held out, and the test is how well their rewards are foreseen."""

    @cached_property
    def _units(self) -> list[list[Trials]]:
        """The tasks in a fixed random order or, where they are too few to spare any, their trials."""
        assert self.tasks.log
        tasks = self.tasks.log.trials(self.design.horizon, self.design.rollouts)
        units = [[trial] for trial in chain(*tasks)] if self._few_tasks else tasks
        return [units[place] for place in TaskRandom(range(len(units)), split="test").uniform().argsort()]

    @property
    def _few_tasks(self) -> bool:
        assert self.tasks.log
        return len({episode.task for episode in self.tasks.log.episodes}) <= 2 * FEWEST_HELD

    @property
    def test_trials(self) -> int:
        return min(max(ceil(HELD_OUT * len(self._units)), FEWEST_HELD), MOST_HELD)

    @property
    def logged(self) -> list[Trials]:
        return [*chain(*self._units[self.test_trials :])]

    @property
    def at_once(self) -> int:
        return 1

    def figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        """Each is 1 less a task's mean squared error over the variance of the training rewards."""
        if rng.split != "test":
            raise UserError(f"A log has held-out tasks for a test, and no split '{rng.split}'.")
        actor, held = Actor(learner), Store()
        scaffold = actor.learner.scaffold
        held.add(self._units[rng.indices[0] % self.test_trials], logged=True)
        trials = held.take(torch.arange(len(held))).map(lambda tensor: tensor.to(learner.device))
        x, transitions = actor.recall(trials)
        summaries = actor.learner.summaries(x, transitions)
        predicted = foreseen(actor, x, summaries, trials.actions)[0]
        rewards = (trials.rewards - scaffold.rewards.mean) * scaffold.rewards.gain * trials.acted
        so_far = (rewards.cumsum(1) - rewards) / (trials.acted.cumsum(1) - 1).clamp(min=1)
        guesses = {"reward_r2": predicted, "running_mean": so_far}
        return {name: 1 - (each - rewards)[trials.acted].square().mean()[None] for name, each in guesses.items()}

    def reported(self, score: Score) -> dict[str, Any]:
        return self.accounts()

    def notes(self) -> list[str]:
        return [NO_RETURN.format("trials of the same tasks" if self._few_tasks else "tasks")]

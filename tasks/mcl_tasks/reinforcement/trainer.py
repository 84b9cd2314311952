"""What a way of training gives `Reinforcement`: the networks' design, a recipe, and a batch's losses and figures."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import torch
from gymnasium.spaces import flatdim
from torch import Tensor

from mcl import Learner, Recipe, Score, TaskRandom
from mcl_tasks.reinforcement.design import Design
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.play import Player, Trials
from mcl_tasks.reinforcement.settings import Settings
from mcl_tasks.reinforcement.store import Store

# How many numbers the observations may hold: of one task, of a training batch, and of a test batch.
MOST_NUMBERS, BATCH_NUMBERS, TEST_NUMBERS = 2**31, 2**26, 2**25


class Trainer(ABC):
    """It holds all that is worked out from the settings, and all that is measured."""

    usual_copies: ClassVar[int]
    idle_settings: ClassVar[tuple[str, ...]] = ()
    """The settings of the protocol that have no part in this trainer's tests."""
    recipes: ClassVar[dict[str, dict[str, Any]]] = {}
    """As `Tasks.recipes`."""

    def __init__(self, tasks: Settings, family: Family) -> None:
        # `Reinforcement` has filled these in.
        assert tasks.horizon and tasks.rollouts and tasks.hidden  # noqa: PT018
        assert tasks.discount is not None and tasks.smoothing is not None  # noqa: PT018
        self.tasks, self.family = tasks, family
        self.horizon, self.rollouts = tasks.horizon, tasks.rollouts
        self.discount, self.smoothing = tasks.discount, tasks.smoothing
        self.copies = tasks.copies or self.usual_copies
        self.player = Player(family, self.horizon)
        self.latest: dict[str, float] = {}
        """As `Tasks.training_figures`."""

    @cached_property
    def store(self) -> Store:
        """The trials that training keeps, if it keeps any."""
        return Store()

    @staticmethod
    def defaults(family: Family) -> dict[str, Any]:
        """The values of the settings that the user leaves as None."""
        return {"training_rollouts": 4, "transitions": 256}

    @property
    @abstractmethod
    def design(self) -> Design: ...

    @property
    @abstractmethod
    def recipe(self) -> Recipe: ...

    @property
    @abstractmethod
    def test_episodes(self) -> int:
        """How many episodes a test plays of each task."""

    @abstractmethod
    def sample(self, rng: TaskRandom) -> Any:
        """A batch of tasks, ready to be played. Its `hidden_tasks` go to the environment alone."""

    @abstractmethod
    def losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        """As `Tasks.batch_losses`."""

    @abstractmethod
    def figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        """As `Tasks.batch_figures`."""

    @abstractmethod
    def reported(self, score: Score) -> dict[str, Any]:
        """As `Tasks.reported`."""

    def check_recipe(self, recipe: Recipe) -> None:  # noqa: B027
        """As `Tasks.check_recipe`."""

    def notes(self) -> list[str]:
        """As `Tasks.notes`."""
        pool = self.family.pool("test")
        if callable(pool) or pool is not self.family.pool("train"):
            return []
        return ["The test tasks are the listed training tasks, so the result says nothing of others."]

    @property
    def numbers(self) -> int:
        """What one test task's observations hold."""
        return self.test_episodes * self.horizon * flatdim(self.family.env.observation_space)

    @property
    def at_once(self) -> int:
        return self._fitting(100)

    def _fitting(self, tasks: int) -> int:
        """As many of these test tasks as the copies and the memory allow."""
        return max(1, min(tasks, self.copies, TEST_NUMBERS // self.numbers))

    @property
    def _networks(self) -> dict[str, Any]:
        """The fields of any `Design`. A learner that is tested on longer trials keeps the size of its training's."""
        env, tasks = self.family.env, self.tasks
        trial = tasks.layout or {"horizon": self.horizon, "rollouts": self.rollouts, "masked": self.family.masked}
        return {
            "observation_space": env.observation_space,
            "action_space": env.action_space,
            "hidden": tasks.hidden,
            "extractor": tasks.extractor,
            "horizon": trial["horizon"],
            "rollouts": trial["rollouts"],
            "masked": trial["masked"],
        }


def info_figures(trials: Trials, family: Family) -> dict[str, Tensor]:
    """Each reported key's mean over a task's episodes, or NaN if none of them had it."""
    info = trials.info.flatten(1, -2)
    means = info.nan_to_num().mean(1).where(~info.isnan().all(1), torch.nan)
    return dict(zip(family.info_keys, means.T, strict=True))

"""Families in which finding out the task takes skill. Each states its rules once, for one copy or for many."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


class World(gymnasium.Env[Any, Any], ABC):
    """Every episode begins at `start` and lasts until the time limit."""

    horizon: ClassVar[int]
    trial_episodes: ClassVar[int]
    """The episodes of a trial in the family's usual protocol."""
    start: ClassVar[Array]
    task: Array

    @abstractmethod
    def sample_tasks(self, count: int) -> list[Array]: ...

    @abstractmethod
    def move(self, place: Array, action: Array, task: Array, chance: Array) -> tuple[Array, Array]:
        """The next observation and the reward, for any leading axes. `chance` is uniform in [0, 1)."""

    def set_task(self, task: ArrayLike) -> None:
        self.task = np.asarray(task)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = self.start
        return self.place.copy()[()], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.place, reward = self.move(self.place, np.asarray(action), self.task, np.asarray(self.np_random.random()))
        return self.place.copy()[()], float(reward), False, False, {}


class Bandit(World):
    """Ten Bernoulli arms, each with a chance uniform in [0, 1] (Duan et al., 2016). There is nothing to observe."""

    horizon, trial_episodes, start = 100, 1, np.array(0)

    def __init__(self) -> None:
        self.observation_space, self.action_space = Discrete(1), Discrete(10)
        self.task = np.full(10, 0.5)

    def sample_tasks(self, count: int) -> list[Array]:
        return list(self.np_random.random((count, 10)))

    def move(self, place: Array, action: Array, task: Array, chance: Array) -> tuple[Array, Array]:
        return place, 1.0 * (chance < np.take_along_axis(task, action[..., None], -1)[..., 0])


class Grid(World):
    """5x5 cells, from a corner, with a goal outside the 2x2 block there (Zintgraf et al., 2020).

    The actions are to stay, or to go up, right, down or left. A step earns 1 on the goal and -0.1 elsewhere.
    """

    metadata = {"render_modes": [], "spatial": True}  # noqa: RUF012
    horizon, trial_episodes, start = 15, 4, np.array([0, 0])
    side, free_corner, miss = 5, 2, -0.1
    MOVES = np.array([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0]])

    def __init__(self) -> None:
        self.observation_space, self.action_space = MultiDiscrete([self.side] * 2), Discrete(5)
        self.goals = np.array([cell for cell in np.ndindex(self.side, self.side) if max(cell) >= self.free_corner])
        self.task = self.goals[-1]

    def sample_tasks(self, count: int) -> list[Array]:
        return list(self.np_random.choice(self.goals, count))

    def move(self, place: Array, action: Array, task: Array, chance: Array) -> tuple[Array, Array]:
        place = np.minimum(np.maximum(place + self.MOVES[action], 0), self.side - 1)
        return place, np.where((place == task).all(-1), 1.0, self.miss)


class DarkRoom(Grid):
    """9x9 cells, from the middle, with a goal anywhere (Laskin et al., 2022). A step earns 1 on the goal."""

    horizon, trial_episodes, start = 20, 10, np.array([4, 4])
    side, free_corner, miss = 9, 0, 0.0


class Semicircle(World):
    """A point leaves the origin at up to 0.1 per axis, and earns 1 a step within 0.2 of a goal on the upper unit
    half circle (after Zintgraf et al., 2020)."""

    metadata = {"render_modes": [], "spatial": True}  # noqa: RUF012
    horizon, trial_episodes, start = 60, 2, np.zeros(2, np.float32)
    SPEED, RADIUS = 0.1, 0.2

    def __init__(self) -> None:
        reach = self.SPEED * (self.horizon + 1)
        self.observation_space, self.action_space = Box(-reach, reach, (2,)), Box(-self.SPEED, self.SPEED, (2,))
        self.task = np.array([0.0, 1.0])

    def sample_tasks(self, count: int) -> list[Array]:
        angles = self.np_random.uniform(0, np.pi, count)
        return list(np.stack([np.cos(angles), np.sin(angles)], 1))

    def move(self, place: Array, action: Array, task: Array, chance: Array) -> tuple[Array, Array]:
        place = place + action.astype(np.float32).clip(-self.SPEED, self.SPEED)
        return place, 1.0 * (np.square(place - task).sum(-1) <= self.RADIUS**2)


class WorldVector(VectorEnv[Array, Array, Array]):
    """Many copies of a world, each with its own task and seed, stepped as arrays."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "seed_per_copy": True}  # noqa: RUF012

    def __init__(self, world: type[World], num_envs: int = 1, max_episode_steps: int | None = None) -> None:
        self.world, self.num_envs, self.horizon = world(), num_envs, max_episode_steps or world.horizon
        self.single_observation_space, self.single_action_space = self.world.observation_space, self.world.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.set_tasks([self.world.task] * num_envs)
        self.generators = np.random.default_rng().spawn(num_envs)

    def set_tasks(self, tasks: Sequence[ArrayLike]) -> None:
        """One task for each copy."""
        self.tasks = np.asarray(tasks).reshape(self.num_envs, -1)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if seed is not None:
            seeds = seed if isinstance(seed, Sequence) else range(seed, seed + self.num_envs)
            self.generators = [np.random.default_rng(each) for each in seeds]
        self.places, self.age = np.stack([self.world.start] * self.num_envs), 0
        self.chances = np.stack([generator.random(self.horizon) for generator in self.generators], 1)
        return self.places.copy(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        never = np.zeros(self.num_envs, bool)
        if self.age == self.horizon:
            return self.reset()[0], np.zeros(self.num_envs), never, never.copy(), {}
        self.places, rewards = self.world.move(self.places, np.asarray(actions), self.tasks, self.chances[self.age])
        self.age += 1
        return self.places.copy(), rewards, never, never | (self.age == self.horizon), {}


WORLDS = (Bandit, Grid, Semicircle, DarkRoom)
BanditVector, GridVector, SemicircleVector, DarkRoomVector = (partial(WorldVector, world) for world in WORLDS)

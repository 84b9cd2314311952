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
    """Every episode lasts until the time limit. The rules take any leading axes, and all their luck from `chance`."""

    horizon: ClassVar[int]
    trial_episodes: ClassVar[int] = 1
    """The episodes of a trial in the family's usual protocol."""
    start: ClassVar[Array]
    task: Array

    @abstractmethod
    def sample_tasks(self, count: int) -> list[Array]: ...

    @abstractmethod
    def move(self, place: Array, action: Array, task: Array, chance: Array) -> tuple[Array, Array]:
        """The next place and the reward."""

    def chances(self, generator: np.random.Generator, steps: int) -> Array:
        """The luck of each step. By default it is one number, uniform in [0, 1)."""
        return generator.random(steps)

    def begin(self, task: Array, generator: np.random.Generator) -> Array:
        """One episode's first place."""
        return self.start

    def see(self, place: Array) -> Array:
        """What is observed of a place."""
        return place.copy()

    def set_task(self, task: ArrayLike) -> None:
        self.task = np.asarray(task)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = self.begin(self.task, self.np_random)
        return self.see(self.place)[()], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.place, reward = self.move(self.place, np.asarray(action), self.task, self.chances(self.np_random, 1)[0])
        return self.see(self.place)[()], float(reward), False, False, {}


def _chosen(values: Array, action: Array) -> Array:
    """[..., actions], [...] -> [...]"""
    return np.take_along_axis(values, action[..., None], -1)[..., 0]


class Bandit(World):
    """Ten Bernoulli arms, each with a chance uniform in [0, 1] (Duan et al., 2016). There is nothing to observe."""

    horizon, start = 100, np.array(0)

    def __init__(self) -> None:
        self.observation_space, self.action_space = Discrete(1), Discrete(10)
        self.task = np.full(10, 0.5)

    def sample_tasks(self, count: int) -> list[Array]:
        return list(self.np_random.random((count, 10)))

    def move(self, place: Array, action: Array, task: Array, chance: Array) -> tuple[Array, Array]:
        return place, 1.0 * (chance < _chosen(task, action))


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


class Offers(World):
    """Each step has a customer with 8 features. Each of 6 offers earns a hidden, noisy linear function of them."""

    horizon = 100
    FEATURES, OFFERS, NOISE = 8, 6, 0.3
    task_size = OFFERS * FEATURES

    def __init__(self) -> None:
        self.observation_space, self.action_space = Box(-10, 10, (self.FEATURES,)), Discrete(self.OFFERS)
        self.task = np.zeros(self.task_size)

    def sample_tasks(self, count: int) -> list[Array]:
        return list(self.np_random.normal(size=(count, self.task_size)) / np.sqrt(self.FEATURES))

    def expected(self, customer: Array, task: Array) -> Array:
        """Each offer's mean reward."""
        weights = task.reshape(*task.shape[:-1], self.OFFERS, self.FEATURES)
        return np.asarray((weights * customer[..., None, :]).sum(-1))

    def chances(self, generator: np.random.Generator, steps: int) -> Array:
        """The reward's noise, and the next customer."""
        return generator.standard_normal((steps, 1 + self.FEATURES), np.float32)

    def begin(self, task: Array, generator: np.random.Generator) -> Array:
        return generator.standard_normal(self.FEATURES, np.float32)

    def move(self, place: Array, action: Array, task: Array, chance: Array) -> tuple[Array, Array]:
        return chance[..., 1:], _chosen(self.expected(place, task), action) + self.NOISE * chance[..., 0]


class Tastes(Offers):
    """As Offers, but a task is a hidden mix of 6 nonlinear tastes. All tasks share those, so they can be learned."""

    task_size = 6
    WAVES = np.random.default_rng(5).normal(size=(Offers.FEATURES, 24)) / 2
    TASTES = np.random.default_rng(6).normal(size=(task_size, Offers.OFFERS, 24)) / np.sqrt(12)

    def sample_tasks(self, count: int) -> list[Array]:
        return list(self.np_random.normal(size=(count, self.task_size)) / np.sqrt(self.task_size))

    def expected(self, customer: Array, task: Array) -> Array:
        by_taste = np.tensordot(np.sin(customer @ self.WAVES), self.TASTES, (-1, -1))
        return np.asarray((task[..., None] * by_taste).sum(-2))


class Drift(World):
    """Five Bernoulli arms, whose chances are all drawn again with probability 0.03 a step. A task is the first ones."""

    horizon = 128
    ARMS, CHANGE = 5, 0.03

    def __init__(self) -> None:
        self.observation_space, self.action_space = Discrete(1), Discrete(self.ARMS)
        self.task = np.full(self.ARMS, 0.5)

    def sample_tasks(self, count: int) -> list[Array]:
        return list(self.np_random.random((count, self.ARMS)))

    def chances(self, generator: np.random.Generator, steps: int) -> Array:
        """For the reward, for whether the arms change, and for what they change to."""
        return generator.random((steps, 2 + self.ARMS))

    def begin(self, task: Array, generator: np.random.Generator) -> Array:
        return task

    def see(self, place: Array) -> Array:
        return np.zeros(place.shape[:-1], np.int64)

    def move(self, place: Array, action: Array, task: Array, chance: Array) -> tuple[Array, Array]:
        reward = 1.0 * (chance[..., 0] < _chosen(place, action))
        return np.where(chance[..., 1:2] < self.CHANGE, chance[..., 2:], place), reward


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
        self.places, self.age = np.stack([*map(self.world.begin, self.tasks, self.generators)]), 0
        self.chances = np.stack([self.world.chances(generator, self.horizon) for generator in self.generators], 1)
        return self.world.see(self.places), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        never = np.zeros(self.num_envs, bool)
        if self.age == self.horizon:
            return self.reset()[0], np.zeros(self.num_envs), never, never.copy(), {}
        self.places, rewards = self.world.move(self.places, np.asarray(actions), self.tasks, self.chances[self.age])
        self.age += 1
        return self.world.see(self.places), rewards, never, never | (self.age == self.horizon), {}


WORLDS = (Bandit, Grid, Semicircle, DarkRoom, Offers, Tastes, Drift)
BanditVector, GridVector, SemicircleVector, DarkRoomVector, OffersVector, TastesVector, DriftVector = (
    partial(WorldVector, world) for world in WORLDS
)

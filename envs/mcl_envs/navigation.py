"""2D navigation, as in MAML (Finn et al., 2017). The task is a goal, which only the reward reveals.

A point starts at the origin and moves up to 0.1 per axis. The reward is minus its distance to the goal after
the move. The episode ends within 0.01 of the goal on both axes, or after 100 steps.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

HORIZON = 100
SPEED = 0.1
TOLERANCE = 0.01
GOAL_RANGE = 0.5

Array = NDArray[Any]


def _spaces(horizon: int = HORIZON) -> tuple[Box, Box]:
    reach = SPEED * (horizon + 1)
    return Box(-reach, reach, (2,)), Box(-SPEED, SPEED, (2,))


def _move(position: Array, action: Array, goal: Array) -> tuple[Array, Array, Array]:
    """The new position, the reward and whether the goal is reached, for any leading axes."""
    position = position + np.asarray(action, np.float32).clip(-SPEED, SPEED)
    error = np.abs(position - goal)
    across, up = error[..., 0], error[..., 1]
    return position, -np.sqrt(across * across + up * up), np.maximum(across, up) < TOLERANCE


class Navigation(gymnasium.Env[Array, Array]):
    metadata = {"render_modes": [], "spatial": True}  # noqa: RUF012

    def __init__(self) -> None:
        self.observation_space, self.action_space = _spaces()
        self.goal = np.zeros(2, np.float32)
        self.position = np.zeros(2, np.float32)

    def sample_tasks(self, count: int) -> list[Array]:
        return list(self.np_random.uniform(-GOAL_RANGE, GOAL_RANGE, (count, 2)).astype(np.float32))

    def set_task(self, goal: ArrayLike) -> None:
        self.goal = np.asarray(goal, np.float32)

    @staticmethod
    def optimal_return(goal: ArrayLike, horizon: int = HORIZON) -> float:
        """The return of full speed toward the goal on each axis, which is closest at every step."""
        left = np.abs(np.asarray(goal)) - SPEED * np.arange(1, horizon + 1)[:, None]
        return -float(np.linalg.norm(left.clip(min=0), axis=1).sum())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = np.zeros(2, np.float32)
        return self.position.copy(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self.position, reward, reached = _move(self.position, action, self.goal)
        return self.position.copy(), float(reward), bool(reached), False, {}


class NavigationVector(VectorEnv[Array, Array, Array]):
    """Many copies of `Navigation`, each with its own goal, stepped as arrays."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, max_episode_steps: int = HORIZON) -> None:
        self.num_envs, self.max_episode_steps = num_envs, max_episode_steps
        self.single_observation_space, self.single_action_space = _spaces(max_episode_steps)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.goals = np.zeros((num_envs, 2), np.float32)
        self.reset()

    def set_tasks(self, goals: Sequence[ArrayLike]) -> None:
        """One goal for each copy."""
        self.goals = np.asarray(goals, np.float32).reshape(self.num_envs, 2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.positions = np.zeros((self.num_envs, 2), np.float32)
        self.ages = np.zeros(self.num_envs, np.int32)
        self.ended = np.zeros(self.num_envs, bool)
        return self.positions.copy(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        self.positions, rewards, reached = _move(self.positions, actions, self.goals)
        self.ages += 1
        restarted = self.ended.nonzero()[0]
        if len(restarted):
            for values in (self.positions, self.ages, rewards, reached):
                values[restarted] = 0
        truncated = self.ages >= self.max_episode_steps
        self.ended = reached | truncated
        return self.positions.copy(), rewards, reached, truncated, {}

"""One copy of an environment inside a vector. Worker processes import this, so it stays free of torch."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import flatten, flatten_space

Env = gymnasium.Env[Any, Any]


def make(factory: Callable[[], Any]) -> Any:
    """The factory's environment, converted by Shimmy if it is written for the old Gym, as learn2learn's are."""
    env = factory()
    if any(base.__module__ == "gym.core" for base in type(env).__mro__):
        return importlib.import_module("shimmy").GymV21CompatibilityV0(env=env)
    return env


def method_of(env: Env, name: str) -> Any:
    """A method of the environment or of any wrapper around it, or None."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


class OneEpisode(gymnasium.Wrapper[Any, Any, Any, Any]):
    """One copy in a vector: it plays its assigned task once, with flat observations, then costs nothing."""

    def __init__(self, factory: Callable[[], Any], set_task: Callable[[Any, Any], object] | None) -> None:
        super().__init__(make(factory))
        self.observation_space = flatten_space(self.env.observation_space)
        self.assignment: tuple[Any] | None = None
        self._set_task = partial(set_task, self.env) if set_task else method_of(self.env, "set_task")
        self._blank = np.zeros(self.observation_space.shape or (), self.observation_space.dtype)
        self._playing = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        assignment, self.assignment = self.assignment, None
        self._playing = assignment is not None
        if assignment is None:
            return self._blank, {}
        self._set_task(*assignment)
        return flatten(self.env.observation_space, self.env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._playing:
            return self._blank, 0.0, False, False, {}
        observation, reward, terminated, truncated, info = self.env.step(action)
        kept = {"success": float(info["success"])} if "success" in info else {}
        return flatten(self.env.observation_space, observation), reward, terminated, truncated, kept

"""One copy of an environment inside a vector. Worker processes import this, so it stays free of torch."""

import importlib
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, flatdim
from numpy.typing import NDArray

from mcl_envs.spaces import ContractError, allowed, as_array, read_alike, rows

Env = gymnasium.Env[Any, Any]
Setter = Callable[[Any, Any], object] | Literal["options"]
RESET = ("observation", "info")
STEP = ("observation", "reward", "terminated", "truncated", "info")
MASK = "action_mask"
NO_TASK = ...
"""The one task of an environment that draws its own at each reset, or has none."""


def make(factory: Callable[..., Any], *task: Any) -> Any:
    """The factory's environment, converted by Shimmy if it is written for the old Gym, as learn2learn's are."""
    env = factory(*task)
    if any(base.__module__ == "gym.core" for base in type(env).__mro__):
        return importlib.import_module("shimmy").GymV21CompatibilityV0(env=env)
    return env


@dataclass(frozen=True)
class Registered:
    """The factory for an ID. A worker process has a registry of its own, so it is sent the spec itself."""

    spec: EnvSpec
    module: str
    """Any module that the user named with the ID. It may register further IDs that the environment makes."""

    def __call__(self) -> Env:
        if self.module:
            importlib.import_module(self.module)
        return gymnasium.make(self.spec, disable_env_checker=True)


def takes_task(factory: Callable[..., Any]) -> bool:
    """Whether the factory cannot be called without an argument, which is then the task."""
    try:
        inspect.signature(factory).bind()
    except (TypeError, ValueError) as error:
        return isinstance(error, TypeError)
    return False


def method_of(env: Env, name: str) -> Any:
    """A method or attribute of the environment or of any wrapper around it, or None."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _layers(env: Env) -> list[Env]:
    """An environment's wrappers from the outside in, and then itself."""
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def masking_layer(env: Env) -> Env | None:
    """The outermost one that has `action_masks`. It is not read here, since a property may need a reset first."""
    return next((each for each in _layers(env) if "action_masks" in dir(each)), None)


def own_masks(env: Any) -> Any:
    """What `action_masks` gives, whether it is a method or an attribute, or None."""
    masks = getattr(env, "action_masks", None)
    return masks() if callable(masks) else masks


def time_limit(env: Env) -> int | None:
    """The shortest of the time limits around an environment, if it has any."""
    limits = [getattr(layer, "_max_episode_steps", None) for layer in _layers(env)]
    return min((int(limit) for limit in limits if limit), default=None)


def number(name: str, value: Any) -> float:
    """A reward or a flag, which may come as any kind of number, or as an array or tensor of one."""
    try:
        return float(value if isinstance(value, float | int | np.generic) else as_array(value).item())
    except (TypeError, ValueError):
        raise ContractError(f"the {name} is {value!r:.80}, and not one number") from None


def flag(name: str, value: Any) -> bool:
    return value is not None and bool(number(f"flag '{name}'", value))


def results(call: Callable[..., Any], names: Sequence[str], *arguments: Any, **options: Any) -> Sequence[Any]:
    """What `reset` or `step` returns, which must be one value for each name."""
    expected = f"{call.__name__}() must return ({', '.join(names)})"
    try:
        result = call(*arguments, **options)
    except ContractError:
        raise
    except (TypeError, ValueError) as error:
        # One of Gymnasium's wrappers may be the first to unpack the result.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        caller = frame.f_globals["__name__"].startswith(("gymnasium.", __name__))
        if caller and "unpack" in str(error):
            raise ContractError(f"{expected}, and did not: {error}") from None
        if caller and "unexpected keyword" in str(error):
            raise ContractError(f"reset() must take seed and options, but {error}") from None
        raise
    if not isinstance(result, tuple | list) or len(result) != len(names):
        found = f"{len(result)} values" if isinstance(result, tuple | list) else type(result).__name__
        raise ContractError(f"{expected}, and returned {found}")
    return result


@dataclass(frozen=True)
class Assignment:
    task: Any
    horizon: int
    episodes: int = 1


class Copy(gymnasium.Env[Any, Any]):
    """Plays the episodes of its assignment with flat observations, and then costs nothing.

    Whatever the environment returns passes through here, so this is where its contract is checked.
    """

    def __init__(
        self, factory: Callable[..., Any], set_task: Setter | None, info_keys: Sequence[str], first_task: Any
    ) -> None:
        self.factory, self.set_task, self.info_keys = factory, set_task, info_keys
        self.remade = takes_task(factory)
        self._make(first_task)
        self.masked = False
        """Whether the environment has given an action mask so far."""
        self.steps_taken = 0
        self.space, self.action_space = self.env.observation_space, self.env.action_space
        self.observation_space = Box(-np.inf, np.inf, (flatdim(self.space),))
        self.assignment: Assignment | None = None
        self._blank = np.zeros(flatdim(self.space), np.float32)
        self._options: dict[str, Any] = {}
        self._episodes_left = self._steps_left = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """A seed begins the assignment. Without one, this is the vector's own reset after an episode."""
        if seed is not None and self.assignment:
            self._take(self.assignment.task)
            self._episodes_left = self.assignment.episodes
        if not (self.assignment and self._episodes_left):
            self._steps_left = 0
            return self._blank, {}
        self._episodes_left -= 1
        self._steps_left = self.assignment.horizon
        given = {"options": dict(self._options)} if self.set_task == "options" else {}
        observation, info = results(self.env.reset, RESET, seed=seed, **given)
        return self._flat(observation), self._mask(info if isinstance(info, Mapping) else {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._steps_left:
            return self._blank, 0.0, False, False, {}
        self._steps_left -= 1
        self.steps_taken += 1
        observation, reward, terminated, truncated, info = results(self.env.step, STEP, action)
        info = info if isinstance(info, (dict, Mapping)) else {}
        noted = {key: number(f"info '{key}'", info[key]) for key in self.info_keys if info.get(key) is not None}
        terminated, truncated = flag("terminated", terminated), flag("truncated", truncated) or not self._steps_left
        if not (terminated or truncated):  # After an episode, an environment may have no mask to give.
            noted |= self._mask(info)
        return self._flat(observation), number("reward", reward), terminated, truncated, noted

    def close(self) -> None:
        self.env.close()

    def _make(self, task: Any) -> None:
        self.env: Env = make(self.factory, task) if self.remade else make(self.factory)
        self._masker = masking_layer(self.env)

    def _mask(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """The entry of our own info that says which actions are allowed now, if the environment tells."""
        mask = info.get(MASK)
        if mask is None and self._masker is not None:
            mask = own_masks(self._masker)
        if mask is None:
            return {}
        self.masked = True
        return {MASK: allowed(self.action_space, mask)[0]}

    def _flat(self, observation: Any) -> NDArray[np.float32]:
        flat: NDArray[np.float32] = rows(self.space, observation)[0]
        return flat

    def _take(self, task: Any) -> None:
        if self.remade:
            self.env.close()
            self._make(task)
            if not read_alike(self.env.observation_space, self.space) or self.env.action_space != self.action_space:
                raise ContractError(f"the spaces of task {task!r:.80} are not those of the other tasks")
        elif self.set_task == "options":
            self._options = dict(task) if isinstance(task, Mapping) else {"task": task}
        elif self.set_task:
            self.set_task(self.env, task)
        elif task is not NO_TASK:
            method_of(self.env, "set_task")(task)

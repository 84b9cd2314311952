"""An environment and its tasks: how to make it, draw a task, set one, and run many copies."""

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from mcl import TaskRandom, UserError
from mcl.errors import quoted
from mcl.random import SPLITS
from mcl.runtime.plugins import module_named
from mcl_envs.copies import Assignment, Copy, Env, Setter, make, method_of, takes_task
from mcl_tasks.inputs.spaces import blaming
from mcl_tasks.reinforcement.running import Running, Vector

Pool = Callable[[np.random.Generator], Any] | Sequence[Any] | np.ndarray[Any, Any]
"""A function that draws a task, or the tasks to draw from."""


def _find(source: str) -> Callable[..., Any]:
    """The factory for a registered ID, "module:ID" or "module:function"."""
    module_name, _, name = source.rpartition(":")
    if module_name and callable(factory := getattr(module_named(module_name), name, None)):
        return factory  # type: ignore[no-any-return]
    if name not in gymnasium.registry:
        raise UserError(
            f"'{source}' is neither a registered environment nor a function in a module. "
            "Give an ID such as mcl/Navigation-v0, or module:function."
        )
    return partial(gymnasium.make, name, disable_env_checker=True)


class _ByValue(pickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        """A tensor's own pickle holds its address."""
        return obj.tolist() if isinstance(obj, Tensor) else None


def identity_of(task: Any) -> bytes:
    """Equal for equal tasks, whatever their type."""
    try:
        _ByValue(file := io.BytesIO()).dump(task)
        return file.getvalue()
    except (pickle.PicklingError, TypeError, AttributeError):
        return repr(task).encode()


@dataclass
class Family:
    source: str | Callable[..., Any]
    sample_task: Pool | dict[str, Pool] | None
    set_task: Setter | None
    parallel: bool
    info_keys: Sequence[str] = ("success",)
    test_split: str = "test"
    """The split that test tasks are drawn from."""

    def __post_init__(self) -> None:
        self.factory = _find(self.source) if isinstance(self.source, str) else self.source
        self.remade = takes_task(self.factory)
        if self.remade and (self.sample_task is None or self.set_task):
            raise UserError(
                "The environment's factory takes an argument, so it is given each task. "
                "Pass the tasks as sample_task=, and no set_task."
            )
        self._copies: Vector | None = None
        self.steps_taken = 0

    def __getstate__(self) -> dict[str, Any]:
        """Simulators and processes are made again when needed."""
        return {name: value for name, value in vars(self).items() if name != "env"} | {"_copies": None}

    @cached_property
    def env(self) -> Env:
        """One copy, to ask about spaces and tasks."""
        env = make(self.factory, self._first_task) if self.remade else make(self.factory)
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"Expected a gymnasium.Env from the factory, but it returned {type(env).__name__}.")
        if not (hasattr(env, "observation_space") and hasattr(env, "action_space")):
            raise UserError("The environment lacks an observation_space or an action_space. Set both in __init__.")
        return env

    @cached_property
    def pools(self) -> dict[str, Pool]:
        """Where each split's tasks come from."""
        given = method_of(self.env, "task_splits") if self.sample_task is None else self.sample_task
        if given is None and not method_of(self.env, "sample_tasks"):
            raise UserError("The environment has no tasks. Give it a sample_tasks(count) method, or pass sample_task=.")
        usual = self._own_task if given is None or isinstance(given, Mapping) else given
        pools: dict[str, Pool] = dict.fromkeys(SPLITS, usual)
        if isinstance(given, Mapping):
            if "train" in given:
                pools = dict.fromkeys(SPLITS, given["train"])
            elif self.remade or not method_of(self.env, "sample_tasks"):
                raise UserError(f"The splits are {', '.join(given)}, but training needs one named 'train'. Add it.")
            pools |= given
        for name, pool in pools.items():
            if not (callable(pool) or (isinstance(pool, list | tuple | range | np.ndarray) and len(pool))):
                raise UserError(
                    f"The tasks of the split '{name}' are {quoted(pool)}. Give a list of one or more, or a function."
                )
        if self.test_split not in pools:
            raise UserError(f"There is no split '{self.test_split}'. Choose one of: {', '.join(pools)}.")
        return pools

    def pool(self, split: str) -> Pool:
        return self.pools[self.test_split if split == "test" else split]

    def draw(self, rng: TaskRandom) -> list[Any]:
        pool = self.pool(rng.split)
        if callable(pool):
            return rng.each(pool)
        # A test goes through a list in order, so that all its tasks count alike.
        places = rng.integers(below=len(pool)).tolist() if rng.split == "train" else rng.indices
        return [pool[place % len(pool)] for place in places]

    def _own_task(self, generator: np.random.Generator) -> Any:
        inner = self.env.unwrapped
        getattr(inner, "gym_env", inner).np_random = generator
        return method_of(self.env, "sample_tasks")(1)[0]

    @cached_property
    def _first_task(self) -> Any:
        return self.draw(TaskRandom(range(1), split="train"))[0] if self.remade else None

    def copy(self) -> Copy:
        return Copy(self.factory, self.set_task, self.info_keys, self._first_task)

    @cached_property
    def _native_mode(self) -> AutoresetMode | None:
        """How the registered vector environment starts new episodes, if there is one that takes a task per copy."""
        spec = self.env.spec
        if not (isinstance(self.source, str) and spec and self.source.endswith(spec.id)):
            return None
        if self.set_task or not spec.vector_entry_point or not hasattr(copies := self._make_native(1), "set_tasks"):
            return None
        return AutoresetMode(copies.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    @property
    def native(self) -> bool:
        return self._native_mode not in (None, AutoresetMode.SAME_STEP)

    def _make_native(self, count: int) -> Vector:
        assert self.env.spec
        return gymnasium.make_vec(self.env.spec.id, count, vectorization_mode="vector_entry_point")

    def start(self, tasks: list[Any], seeds: list[int], horizon: int, episodes: int = 1) -> Running:
        """Copies, reset with one task and seed each. Any further copies idle."""
        # A native vector begins a next episode by itself, and only when its own rules end the last.
        goes_on = self._native_mode == AutoresetMode.NEXT_STEP and horizon == method_of(self.env, "_max_episode_steps")
        native = self.native and (episodes == 1 or goes_on)
        copies, count = self._vector(len(tasks), native), len(tasks)
        with blaming():
            if isinstance(copies, SyncVectorEnv | AsyncVectorEnv):
                idle: list[Any] = [None] * (copies.num_envs - count)
                copies.set_attr("assignment", [Assignment(task, horizon, episodes) for task in tasks] + idle)
                return Running(copies, count, seeds + idle, self.info_keys)
            copies.set_tasks(tasks)  # type: ignore[attr-defined]
            return Running(copies, count, seeds if copies.metadata.get("seed_per_copy") else seeds[0], self.info_keys)

    def _vector(self, count: int, native: bool) -> Vector:
        copies = self._copies
        plain = isinstance(copies, SyncVectorEnv | AsyncVectorEnv)
        if copies is not None and plain != native and (copies.num_envs >= count if plain else copies.num_envs == count):
            return copies
        self.close()
        makers = [partial(Copy, self.factory, self.set_task, self.info_keys, self._first_task)] * count
        if native:
            self._copies = self._make_native(count)
        else:
            self._copies = AsyncVectorEnv(makers, context="spawn") if self.parallel else SyncVectorEnv(makers)
        return self._copies

    def close(self) -> None:
        if self._copies is not None:
            self._copies.close(**({"terminate": True} if isinstance(self._copies, AsyncVectorEnv) else {}))
            self._copies = None

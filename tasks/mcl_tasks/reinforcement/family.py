"""An environment and its tasks: how to make it, draw a task, set one, and run many copies."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from mcl import TaskRandom, UserError
from mcl.random import Split
from mcl_envs.copies import Env, OneEpisode, make, method_of

Sampler = Callable[[np.random.Generator], Any]
Vector = VectorEnv[Any, Any, Any]


def _find(source: str) -> Callable[[], Any]:
    """The factory for a registered ID, "module:ID" or "module:function"."""
    module_name, _, name = source.rpartition(":")
    if module_name.endswith(".py") or (module_name and not all(map(str.isidentifier, module_name.split(".")))):
        raise UserError(
            f"'{module_name}' is not a module's name. From its folder, give {Path(module_name).stem}:{name}."
        )
    if module_name:
        if str(Path.cwd()) not in sys.path:
            sys.path.insert(0, str(Path.cwd()))
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            raise UserError(
                f"Cannot import '{module_name}' from {Path.cwd()}: {error}. Run from the folder that holds it."
            ) from None
        if callable(factory := getattr(module, name, None)):
            return factory  # type: ignore[no-any-return]
    if name not in gymnasium.registry:
        raise UserError(
            f"'{source}' is neither a registered environment nor a function in a module. "
            "Give an ID such as mcl/Navigation-v0, or module:function."
        )
    return partial(gymnasium.make, name, disable_env_checker=True)


@dataclass
class Family:
    source: str | Callable[[], Any]
    sample_task: Sampler | dict[Split, Sampler] | None
    set_task: Callable[[Any, Any], object] | None
    parallel: bool

    def __post_init__(self) -> None:
        self.factory = _find(self.source) if isinstance(self.source, str) else self.source
        self._copies: Vector | None = None

    @cached_property
    def env(self) -> Env:
        """One copy, to ask about spaces and tasks."""
        env = make(self.factory)
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"Expected a gymnasium.Env from the factory, but it returned {type(env).__name__}.")
        return env

    def draw(self, rng: TaskRandom) -> list[Any]:
        sample = self.sample_task[rng.split] if isinstance(self.sample_task, dict) else self.sample_task
        return rng.each(sample or self._own_task)

    def _own_task(self, generator: np.random.Generator) -> Any:
        inner = self.env.unwrapped
        getattr(inner, "gym_env", inner).np_random = generator
        return method_of(self.env, "sample_tasks")(1)[0]

    @cached_property
    def native(self) -> bool:
        """Whether a registered vector environment can take a task per copy."""
        spec = self.env.spec
        if not (isinstance(self.source, str) and spec and self.source.endswith(spec.id)):
            return False
        if self.set_task or not spec.vector_entry_point or len(self.env.observation_space.shape or ()) != 1:
            return False
        copies = self._make_native(1)
        return hasattr(copies, "set_tasks") and copies.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP

    def _make_native(self, count: int) -> Vector:
        assert self.env.spec
        return gymnasium.make_vec(self.env.spec.id, count, vectorization_mode="vector_entry_point")

    def start(self, tasks: list[Any], seeds: list[int]) -> tuple[Vector, NDArray[Any]]:
        """Copies, reset with one task and seed each, and their observations. Any further copies idle."""
        copies, count = self._copies, len(tasks)
        if copies is None or copies.num_envs < count or (self.native and copies.num_envs > count):
            self.close()
            makers = [partial(OneEpisode, self.factory, self.set_task)] * count
            if self.native:
                copies = self._make_native(count)
            else:
                copies = AsyncVectorEnv(makers, context="spawn") if self.parallel else SyncVectorEnv(makers)
            self._copies = copies
        if isinstance(copies, SyncVectorEnv | AsyncVectorEnv):
            idle: list[Any] = [None] * (copies.num_envs - count)
            copies.set_attr("assignment", [(task,) for task in tasks] + idle)
            return copies, copies.reset(seed=seeds + idle)[0]
        copies.set_tasks(tasks)  # type: ignore[attr-defined]
        return copies, copies.reset(seed=seeds[0])[0]

    def close(self) -> None:
        if self._copies is not None:
            self._copies.close(**({"terminate": True} if self.parallel and not self.native else {}))
            self._copies = None

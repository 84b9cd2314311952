"""An environment and its tasks: how to make it, draw a task, set one, and run many copies."""

import inspect
import io
import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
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
from mcl_envs.copies import NO_TASK, Assignment, Copy, Env, Registered, Setter, make, method_of, takes_task, time_limit
from mcl_envs.spaces import read_alike
from mcl_envs.workers import Workers
from mcl_tasks.reinforcement.actions import Actions, actions_of
from mcl_tasks.reinforcement.running import Running, Vector, autoreset_mode, mask_of

Pool = Callable[[np.random.Generator], Any] | Sequence[Any] | np.ndarray[Any, Any]
"""A function that draws a task, or the tasks to draw from."""

logger = logging.getLogger(__name__)


def _find(source: str) -> Callable[..., Any]:
    """The factory for a registered ID, "module:ID" or "module:function"."""
    module_name, _, name = source.rpartition(":")
    factory = getattr(module_named(module_name), name, None) if module_name else None
    if callable(factory):
        return factory  # type: ignore[no-any-return]
    if name not in gymnasium.registry:
        raise UserError(
            f"'{source}' is neither a registered environment nor a function in a module. "
            "Give an ID such as mcl/Navigation-v0, or module:function."
        )
    spec = gymnasium.spec(name)
    if spec.entry_point is None:
        raise UserError(f"'{name}' has only a vector form. Register an entry_point too, which makes a single copy.")
    return Registered(spec, module_name)


def _no_task(generator: np.random.Generator) -> Any:
    return NO_TASK


class _ByValue(pickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        """A tensor's own pickle holds its address."""
        return obj.tolist() if isinstance(obj, Tensor) else None


def identity_of(task: Any) -> bytes:
    """Equal for equal tasks, whatever their type."""
    file = io.BytesIO()
    try:
        _ByValue(file).dump(task)
        return file.getvalue()
    except (pickle.PicklingError, TypeError, AttributeError):
        return repr(task).encode()


@dataclass
class Family:
    source: str | Callable[..., Any]
    sample_task: Pool | dict[str, Pool] | None
    set_task: Setter | None
    processes: int
    """How many processes share the plain copies. With 0 they run in this one."""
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
        self._copies_are_native = False
        self.masked = False
        """Whether the checker met action masks."""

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
    def actions(self) -> Actions:
        return actions_of(self.env.action_space)

    @cached_property
    def has_tasks(self) -> bool:
        """Whether anything is there to draw or set a task with. If not, each reset draws its own, or there is none."""
        if self.sample_task is not None or self.set_task:
            return True
        return any(method_of(self.env, name) is not None for name in ("sample_tasks", "task_splits", "set_task"))

    @cached_property
    def pools(self) -> dict[str, Pool]:
        """Where each split's tasks come from."""
        given = method_of(self.env, "task_splits") if self.sample_task is None else self.sample_task
        # An environment that is made for each task cannot be asked before there are tasks.
        draws_its_own = not self.remade and method_of(self.env, "sample_tasks") is not None
        if not self.has_tasks:
            given = _no_task
        elif given is None and not draws_its_own:
            raise UserError("The environment has no tasks. Give it a sample_tasks(count) method, or pass sample_task=.")
        if isinstance(given, Mapping):
            if "train" not in given and not draws_its_own:
                raise UserError(f"The splits are {', '.join(given)}, but training needs one named 'train'. Add it.")
            pools: dict[str, Pool] = dict.fromkeys(SPLITS, given.get("train", self._own_task)) | dict(given)
        else:
            pools = dict.fromkeys(SPLITS, self._own_task if given is None else given)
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
        inner = getattr(inner, "gym_env", inner)  # Shimmy keeps an environment of the old Gym there.
        inner.np_random = generator
        return method_of(self.env, "sample_tasks")(1)[0]

    @cached_property
    def _first_task(self) -> Any:
        return self.draw(TaskRandom(range(1), split="train"))[0] if self.remade else None

    def optimal_return(self, horizon: int) -> Callable[[Any], float] | None:
        """The environment's own function of a task, if it holds for this horizon."""
        optimal = method_of(self.env, "optimal_return")
        if optimal and "horizon" in inspect.signature(optimal).parameters:
            return partial(optimal, horizon=horizon)
        return optimal if time_limit(self.env) in (None, horizon) else None

    @property
    def copy(self) -> partial[Copy]:
        """Makes one copy, here or in another process."""
        return partial(Copy, self.factory, self.set_task, self.info_keys, self._first_task)

    @cached_property
    def _native_mode(self) -> AutoresetMode | None:
        """How the registered vector form starts new episodes, if there is one that can stand for plain copies."""
        if not isinstance(self.factory, Registered) or self.set_task:
            return None
        env, spec = self.env, self.factory.spec
        if not spec.vector_entry_point or spec.additional_wrappers:
            return None
        with closing(self._make_native(1)) as vector:
            if self.has_tasks and not hasattr(vector, "set_tasks"):
                return None
            same_observations = read_alike(vector.single_observation_space, env.observation_space)
            if not same_observations or vector.single_action_space != env.action_space:
                logger.warning("The vector form of %s has other spaces, so plain copies are played instead.", spec.id)
                return None
            if self.masked and mask_of(vector, vector.reset()[1]) is None:
                logger.warning("The vector form of %s gives no masks, so plain copies are played instead.", spec.id)
                return None
            return autoreset_mode(vector)

    @property
    def native(self) -> bool:
        """Whether the vector form can play single episodes. Resetting in the same step hides their end."""
        return self._native_mode in (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED)

    def _native_goes_on(self, horizon: int) -> bool:
        """Whether it can play whole trials. For that it must end each episode, and spend the next step on the reset."""
        if self._native_mode != AutoresetMode.NEXT_STEP:
            return False
        assert isinstance(self.factory, Registered)
        return horizon == (self.factory.spec.max_episode_steps or time_limit(self.env))

    def _make_native(self, count: int) -> Vector:
        assert isinstance(self.factory, Registered)
        return gymnasium.make_vec(self.factory.spec, count, vectorization_mode="vector_entry_point")

    def start(self, tasks: list[Any], seeds: list[int], horizon: int, episodes: int = 1) -> Running:
        """Copies, reset with one task and seed each."""
        native = self.native if episodes == 1 else self._native_goes_on(horizon)
        copies: Any = self._vector(len(tasks), native)
        if native:
            if self.has_tasks:
                copies.set_tasks(tasks)
            per_copy = copies.metadata.get("seed_per_copy") or isinstance(copies, SyncVectorEnv | AsyncVectorEnv)
            seed: Any = seeds if per_copy else seeds[0]
        else:
            idle = [None] * (copies.num_envs - len(tasks))
            copies.set_attr("assignment", [*(Assignment(task, horizon, episodes) for task in tasks), *idle])
            seed = [*seeds, *idle]
        return Running(copies, len(tasks), seed, horizon, episodes, self.info_keys)

    def _vector(self, count: int, native: bool) -> Vector:
        """The open vector, if it fits. Plain copies can idle, so there may be more of them than are needed."""
        if self._copies is not None and self._copies_are_native == native:
            spare = self._copies.num_envs - count
            if spare == 0 or (spare > 0 and not native):
                return self._copies
        self.close()
        if native:
            self._copies = self._make_native(count)
        elif self.processes:
            self._copies = Workers(self.copy, count, self.processes)
        else:
            self._copies = SyncVectorEnv([self.copy] * count)
        self._copies_are_native = native
        return self._copies

    def close(self) -> None:
        if self._copies is not None:
            self._copies.close()
        self._copies = None

"""Many copies of an environment in a few processes. They give just what they would give in one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from mcl_envs.copies import Copy


@dataclass
class _Call:
    """A method of a vector, and what it is called with."""

    name: str
    arguments: dict[str, Any]


class _Block(gymnasium.Env[Any, Any]):
    """One process's copies. Gymnasium's workers serve an environment, so this poses as one whose action is a call."""

    observation_space = action_space = Discrete(1)

    def __init__(self, copy: Callable[[], Copy], count: int) -> None:
        # The parent makes the first block too, only to read its spaces, so copies wait until they are needed.
        self.make = partial(SyncVectorEnv, [copy] * count)
        self.copies: SyncVectorEnv | None = None

    def step(self, action: _Call) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.copies = self.copies or self.make()
        return 0, 0.0, False, False, {"result": (getattr(self.copies, action.name)(**action.arguments),)}

    def close(self) -> None:
        if self.copies:
            self.copies.close()


class Workers(VectorEnv[Any, Any, Any]):
    """Copies are dealt to the processes in turn, so that all have work even if the last copies idle."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, copy: Callable[[], Copy], count: int, processes: int) -> None:
        self.num_envs, processes = count, min(processes, count)
        self.shares = [slice(first, None, processes) for first in range(processes)]
        blocks = [partial(_Block, copy, len(range(count)[share])) for share in self.shares]
        self.blocks = AsyncVectorEnv(blocks, shared_memory=False, context="spawn")
        self.single_observation_space, self.single_action_space = (
            self._each([_Call("get_attr", {"name": name})] * processes)[0][0]
            for name in ("observation_space", "action_space")
        )

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        self._each([_Call("set_attr", {"name": name, "values": values[share]}) for share in self.shares])

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """`seed` is a list, with one for each copy."""
        return self._joined(self._each([_Call("reset", {"seed": seed[share]}) for share in self.shares]))

    def step(self, actions: NDArray[Any]) -> Any:
        return self._joined(self._each([_Call("step", {"actions": actions[share]}) for share in self.shares]))

    def close_extras(self, **options: Any) -> None:
        self.blocks.close(terminate=True)

    def _each(self, calls: list[_Call]) -> list[Any]:
        return [result for (result,) in self.blocks.step(calls)[-1]["result"]]

    def _joined(self, results: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        *fields, infos = zip(*results, strict=True)
        info = {key: self._dealt([each.get(key) for each in infos]) for key in set().union(*infos)}
        return *map(self._dealt, fields), info

    def _dealt(self, parts: Sequence[NDArray[Any] | None]) -> NDArray[Any]:
        """The blocks' arrays as one, in the copies' order. A block that gave none has zeros, as in Gymnasium's info."""
        given = [(share, part) for share, part in zip(self.shares, parts, strict=True) if part is not None]
        joined = np.zeros((self.num_envs, *given[0][1].shape[1:]), given[0][1].dtype)
        for share, part in given:
            joined[share] = part
        return joined

"""Copies of an environment in play, with all that they give as checked arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from mcl import UserError
from mcl_envs.copies import MASK, RESET, STEP, own_masks, results
from mcl_envs.spaces import ContractError, allowed, as_array, rows

Vector = VectorEnv[Any, Any, Any]
Array = NDArray[Any]
# Sums of squares of larger numbers overflow in float32.
LARGEST = 1e15


def check_finite(name: str, values: Any, where: str) -> None:
    if not np.abs(values).max() < LARGEST:
        worst = np.ravel(values)[np.abs(np.ravel(values)).argmax()]
        raise UserError(
            f"The environment's {name} {where} is {worst:g}. Make it finite, and under {LARGEST:g} in size."
        )


def autoreset_mode(copies: Vector) -> AutoresetMode:
    return AutoresetMode(copies.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def mask_of(copies: Vector, info: dict[str, Any]) -> Array | None:
    """The actions that each copy allows now. One that does not tell allows all."""
    mask = info[MASK] if MASK in info else own_masks(copies)
    if mask is None:
        return None
    silent = ~np.asarray(info.get(f"_{MASK}", True))
    return np.asarray(allowed(copies.single_action_space, mask, copies.num_envs) | silent[..., None])


class Row(NamedTuple):
    """What the copies show at one moment. Each field starts with [copies]."""

    observation: Array
    """Flat and unscaled."""
    reward: Array
    """What came with the observation, or zero."""
    ended: Array
    """Whether this is an episode's last observation."""
    terminated: Array
    """Whether it ended in a terminal state, and was not only cut short."""
    acting: Array
    """Whether the next action counts. It does not in an episode's last row, or after the trial."""
    mask: Array | None
    """[copies, choices]: true for the actions that are allowed. None allows all."""


class Running:
    """One trial in each of a vector's first `used` copies. What breaks Gymnasium's contract raises ContractError."""

    def __init__(
        self, copies: Vector, used: int, seed: Any, horizon: int, episodes: int, info_keys: Sequence[str]
    ) -> None:
        self.copies, self.used = copies, used
        self.horizon, self.episodes, self.info_keys = horizon, episodes, info_keys
        self._resets_itself = autoreset_mode(copies) != AutoresetMode.DISABLED
        self._steps = 0
        self._ages, self._finished = np.zeros(used, int), np.zeros(used, int)
        self._unfinished = np.ones(used, bool)
        self.over = False
        """Whether every copy has played all its episodes."""
        self.info = np.full((used, episodes, len(info_keys)), np.nan, np.float32)
        """Each key's last value in each episode, or NaN. "success" keeps its highest."""

        observation, info = results(copies.reset, RESET, seed=seed)
        observation = self._flat(observation)
        check_finite("observation", observation, "after a reset")
        never = np.zeros(used, bool)
        self.row = Row(observation, np.zeros(used, np.float32), never, never, self._unfinished, self._mask(info))

    def step(self, moves: Array) -> None:
        """Move on to the next row."""
        acting = self.row.acting
        if self.copies.num_envs > self.used:
            moves = np.resize(moves, (self.copies.num_envs, *moves.shape[1:]))
        observation, reward, terminated, truncated, info = results(self.copies.step, STEP, moves)
        observation = self._flat(observation)
        reward = np.where(acting, self._one_each("reward", reward), 0)
        terminated = self._one_each("terminated", terminated)
        stopped = np.logical_or(terminated, self._one_each("truncated", truncated))
        self._steps += 1
        self._check_finite(observation, reward, moves)
        self._note(info, acting)
        mask = self._mask(info)

        self._ages += acting
        ended = acting & (stopped | (self._ages == self.horizon))
        if ended.any():
            self._end_episodes(ended, stopped)
        if not (self._resets_itself or self.over) and stopped.any():
            self._reset(stopped, observation)
        terminated = np.logical_and(terminated, acting)
        self.row = Row(observation, reward.astype(np.float32), ended, terminated, self._unfinished & ~ended, mask)

    def _end_episodes(self, ended: Array, stopped: Array) -> None:
        self._ages[ended] = 0
        self._finished += ended
        self._unfinished = self._finished < self.episodes
        self.over = not self._unfinished.any()
        if (ended & ~stopped & self._unfinished).any():
            raise ContractError(f"its vector form went on past the time limit of {self.horizon} steps")

    def _reset(self, stopped: Array, observation: Array) -> None:
        """A vector without autoreset refuses to step a copy that has stopped, even if that copy only idles."""
        after = self._flat(results(self.copies.reset, RESET, options={"reset_mask": stopped.copy()})[0])
        if not np.array_equal(after[~stopped], observation[~stopped]):
            raise ContractError("its vector form has no autoreset, and resets copies that 'reset_mask' leaves out")

    def _check_finite(self, observation: Array, reward: Array, moves: Array) -> None:
        # After an action that is not finite, the fault is training's, and the engine reports it.
        if not np.abs(observation).max() + np.abs(reward).max() < LARGEST and np.isfinite(moves).all():
            check_finite("observation", observation, f"at step {self._steps}")
            check_finite("reward", reward, f"at step {self._steps}")

    def _mask(self, info: dict[str, Any]) -> Array | None:
        mask = mask_of(self.copies, info)
        return None if mask is None else mask[: self.used]

    def _note(self, info: dict[str, Any], acting: Array) -> None:
        for index, key in enumerate(self.info_keys):
            if key in info:
                given = np.flatnonzero(acting & info.get(f"_{key}", acting)[: self.used])
                place = given, self._finished[given], index
                values = self._one_each(key, info[key])[given].astype(np.float32)
                self.info[place] = np.fmax(values, self.info[place]) if key == "success" else values

    def _one_each(self, name: str, values: Any) -> Array:
        array = as_array(values)
        if array.size != self.copies.num_envs:
            raise ContractError(f"'{name}' has shape {array.shape} for {self.copies.num_envs} copies, and not one each")
        return array.ravel()[: self.used]

    def _flat(self, observations: Any) -> Array:
        return rows(self.copies.single_observation_space, observations, self.copies.num_envs)[: self.used]

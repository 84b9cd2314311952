"""Copies of an environment in play, with all that they give as checked arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from mcl import UserError
from mcl_envs.copies import STEP, results
from mcl_envs.spaces import ContractError, as_array, rows
from mcl_tasks.inputs.spaces import blaming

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


class Running:
    """The first `used` copies of a vector environment, from a reset on."""

    def __init__(self, copies: Vector, used: int, seed: Any, info_keys: Sequence[str]) -> None:
        self.copies, self.used, self.info_keys, self.steps = copies, used, info_keys, 0
        self.observations = self._flat(copies.reset(seed=seed)[0])
        check_finite("observation", self.observations, "after a reset")
        self.info = np.full((used, len(info_keys)), np.nan, np.float32)
        """The last value of each key, or NaN. The first key is "success", which keeps its highest."""

    def step(self, moves: Array, playing: Array) -> tuple[Array, Array, Array]:
        """The rewards, and which copies were terminated and truncated. Only those `playing` count."""
        copies, used = self.copies, self.used
        if copies.num_envs > used:
            moves = np.resize(moves, (copies.num_envs, *moves.shape[1:]))
        try:
            observations, rewards, terminated, truncated, info = results(copies.step, STEP, moves)
            self.observations = self._flat(observations)
            rewards = self._one_each("reward", rewards)
            terminated, truncated = self._one_each("terminated", terminated), self._one_each("truncated", truncated)
        except ContractError:
            with blaming():
                raise
        self.steps += 1
        rewards = np.where(playing, rewards, 0)
        # After an action that is not finite, the fault is training's, and the engine reports it.
        if not np.abs(self.observations).max() + np.abs(rewards).max() < LARGEST and np.isfinite(moves).all():
            check_finite("observation", self.observations, f"at step {self.steps}")
            check_finite("reward", rewards, f"at step {self.steps}")
        for index, key in enumerate(self.info_keys):
            if key in info:
                given = playing & info.get(f"_{key}", playing)[:used]
                values = info[key][:used] if index else np.fmax(info[key][:used], self.info[:, 0])
                self.info[given, index] = values[given]
        return rewards, np.logical_and(terminated, playing), np.logical_and(truncated, playing)

    def _one_each(self, name: str, values: Any) -> Array:
        if (array := as_array(values)).size != self.copies.num_envs:
            raise ContractError(f"'{name}' has shape {array.shape} for {self.copies.num_envs} copies, and not one each")
        return array.ravel()[: self.used]

    def _flat(self, observations: Any) -> Array:
        return rows(self.copies.single_observation_space, observations, self.copies.num_envs)[: self.used]

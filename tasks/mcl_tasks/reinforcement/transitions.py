"""The examples that a learner reads when it adapts once, and the numbers that scale them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mcl import Examples
from mcl_tasks.reinforcement.play import Trials
from mcl_tasks.reinforcement.units import Units, varies

LIMIT = 10.0
"""Standardised observations and changes are clipped to this size."""


@dataclass(frozen=True)
class Transitions(Examples):
    """x is the scaled observation and y the action."""

    reward: Tensor
    change: Tensor
    """The next observation less this one. Tasks that differ in their dynamics show here."""
    advantage: Tensor
    behaviour: Tensor
    """The outputs that the action was sampled from."""

    @property
    def context(self) -> Tensor:
        """Eq. 10's observation, action and reward, and the change."""
        return torch.cat([self.x, self.y.clamp(-1, 1), self.reward[..., None], self.change], -1)


@dataclass(frozen=True)
class Scaling:
    """Means and spreads under random actions, as a run stores them. Saved PPO files name this class here."""

    observation_mean: list[float]
    observation_spread: list[float]
    change_spread: list[float]
    reward_mean: float
    reward_spread: float

    @staticmethod
    def of(trials: Trials) -> "Scaling":
        def spread(values: Tensor, size: Tensor) -> Tensor:
            """What random actions never changed keeps its own units, since a policy may yet change it."""
            deviation = values.std(0, correction=0)
            return torch.where(varies(deviation, size), deviation, 1)

        acted = trials.acted[..., :-1]
        before, after = trials.observations[..., :-1, :][acted], trials.observations[..., 1:, :][acted]
        rewards = trials.rewards[trials.acted]
        return Scaling(
            observation_mean=after.mean(0).tolist(),
            observation_spread=spread(after, after.mean(0)).tolist(),
            # A change has the rounding of the observations that it lies between.
            change_spread=spread(after - before, after.abs().mean(0)).tolist(),
            reward_mean=rewards.mean().item(),
            reward_spread=spread(rewards, rewards.mean()).item(),
        )

    def observation_units(self) -> Units:
        return Units.fixed(self.observation_mean, self.observation_spread, LIMIT)

    def change_units(self) -> Units:
        return Units.fixed(0.0, self.change_spread, LIMIT)

    def reward_units(self) -> Units:
        return Units.fixed(self.reward_mean, self.reward_spread)

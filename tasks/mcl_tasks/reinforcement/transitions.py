"""From rollouts to the examples that learners read, scaled and with their advantages."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mcl import Examples
from mcl_tasks.reinforcement.ppo import advantages
from mcl_tasks.reinforcement.rollouts import Rollouts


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
    """Means and spreads under random actions. They are fixed before training, and stored with the run."""

    observation_mean: list[float]
    observation_spread: list[float]
    change_spread: list[float]
    reward_mean: float
    reward_spread: float

    @staticmethod
    def of(rollouts: Rollouts) -> "Scaling":
        def spread(values: Tensor) -> Tensor:
            deviation = values.std(0, correction=0)
            return torch.where(deviation > 1e-4, deviation, 1)

        alive = rollouts.alive
        after, change = rollouts.observations[:, :, 1:][alive], rollouts.observations.diff(dim=2)[alive]
        rewards = rollouts.rewards[alive]
        return Scaling(
            after.mean(0).tolist(),
            spread(after).tolist(),
            spread(change).tolist(),
            rewards.mean().item(),
            spread(rewards).item(),
        )

    @cached_property
    def _tensors(self) -> tuple[Tensor, ...]:
        return tuple(map(torch.tensor, (self.observation_mean, self.observation_spread, self.change_spread)))

    def observations(self, raw: Tensor) -> Tensor:
        mean, spread, _ = self._tensors
        return ((raw - mean.to(raw.device)) / spread.to(raw.device)).clamp(-10, 10)

    def changes(self, raw: Tensor) -> Tensor:
        return (raw / self._tensors[2]).clamp(-10, 10)

    def rewards(self, raw: Tensor) -> Tensor:
        return (raw - self.reward_mean) / self.reward_spread


def transitions(
    rollouts: Rollouts, scaling: Scaling, discount: float, smoothing: float, priority: Tensor, limit: int | None
) -> Transitions:
    """Each task's transitions, with advantages standardised per task.

    At most `limit` are kept, those of highest `priority` [tasks, rollouts, steps], which must be positive.
    """
    observations = scaling.observations(rollouts.observations)
    alive = rollouts.alive
    advantage = advantages(rollouts, observations, discount, smoothing)
    count = alive.sum((1, 2), keepdim=True)
    advantage = (advantage - advantage.sum((1, 2), keepdim=True) / count) * alive
    advantage = advantage / (advantage.square().sum((1, 2), keepdim=True) / count + 1e-12).sqrt()
    steps, most = alive.shape[2], int(count.max())
    kept = (priority[..., :steps] * alive).flatten(1).topk(min(limit or most, most)).indices
    task, rollout, step = torch.arange(len(kept))[:, None], kept // steps, kept % steps
    now, then = (task, rollout, step), (task, rollout, step + 1)
    return Transitions(
        x=observations[now],
        y=rollouts.actions[now],
        mask=alive[now],
        reward=scaling.rewards(rollouts.rewards[now]),
        change=scaling.changes(rollouts.observations[then] - rollouts.observations[now]),
        advantage=advantage[now],
        behaviour=rollouts.outputs[now],
    )

"""From rollouts to the examples that learners read: scaling, a linear value function and advantages."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Examples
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


def discounted(values: Tensor, factor: float) -> Tensor:
    """Each step's sum of the values from there on, along the last axis."""
    sums = np.moveaxis(values.numpy(), -1, 0).copy()
    for step in range(len(sums) - 2, -1, -1):
        sums[step] += factor * sums[step + 1]
    return torch.from_numpy(sums).movedim(0, -1)


def advantages(rollouts: Rollouts, observations: Tensor, discount: float, smoothing: float) -> Tensor:
    """GAE (Schulman et al., 2016), from a value function fitted to each task: [tasks, rollouts, steps].

    The value is linear in the scaled observation and its square. A truncated episode's return goes on with
    the value of its last observation, and a terminated one's does not.
    """
    alive, steps = rollouts.alive, torch.arange(rollouts.rewards.shape[2])
    features = F.pad(torch.cat([observations, observations.square()], -1), (0, 1), value=1.0)
    last = features.take_along_dim(rollouts.lengths[..., None, None], 2) * ~rollouts.terminated[..., None, None]
    weight_of_last = discount ** (rollouts.lengths[..., None] - steps).clamp(min=0)
    # value(now) - weight_of_last * value(last) should equal the discounted rewards in between.
    rows = ((features[:, :, :-1] - weight_of_last[..., None] * last) * alive[..., None]).flatten(1, 2).double()
    returns = discounted(rollouts.rewards, discount).flatten(1)[..., None].double()
    gram = rows.mT @ rows + 1e-3 * torch.eye(rows.shape[2])
    weights = torch.linalg.solve_ex(gram, rows.mT @ returns).result.float()
    values = (features.flatten(1, 2) @ weights).view(features.shape[:3])
    terminal = rollouts.terminated[..., None] & (steps + 1 == rollouts.lengths[..., None])
    errors = rollouts.rewards + discount * values[..., 1:] * ~terminal - values[..., :-1]
    return discounted(errors * alive, discount * smoothing)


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

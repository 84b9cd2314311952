"""The estimates behind PPO (Schulman et al., 2017), which both modes train with."""

from importlib import import_module
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcl_tasks.reinforcement.rollouts import Rollouts


def clipped_gain(new: Tensor, old: Tensor, advantage: Tensor, clip_ratio: float) -> Tensor:
    """The estimate of eq. 11 at each step, from the action's log-probability now and when it was taken."""
    ratio = (new - old).clamp(max=20).exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip_ratio, 1 + clip_ratio) * advantage)


def discounted(values: Tensor, factor: float | Tensor) -> Tensor:
    """Each step's sum of the values from there on, along the last axis. Each step may have its own factor."""
    sums = np.moveaxis(values.numpy(), -1, 0).copy()
    factors = np.moveaxis(torch.as_tensor(factor).expand_as(values).numpy(), -1, 0)
    for step in range(len(sums) - 2, -1, -1):
        sums[step] += factors[step] * sums[step + 1]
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
    weights = _ridge(rows, discounted(rollouts.rewards, discount).flatten(1)[..., None].double()).float()
    values = (features.flatten(1, 2) @ weights).view(features.shape[:3])
    terminal = rollouts.terminated[..., None] & (steps + 1 == rollouts.lengths[..., None])
    errors = rollouts.rewards + discount * values[..., 1:] * ~terminal - values[..., :-1]
    return discounted(errors * alive, discount * smoothing)


def _ridge(rows: Tensor, targets: Tensor) -> Tensor:
    """By whichever system is smaller, so that wide observations cost in proportion to their width."""
    ridge = 1e-3 * torch.eye(min(rows.shape[1:]))
    weights: Tensor
    if rows.shape[1] < rows.shape[2]:
        weights = rows.mT @ torch.linalg.solve_ex(rows @ rows.mT + ridge, targets).result
    else:
        weights = torch.linalg.solve_ex(rows.mT @ rows + ridge, rows.mT @ targets).result
    return weights


def __getattr__(name: str) -> Any:
    """Saved PPO files name `Features` in this module."""
    if name != "Features":
        raise AttributeError(name)
    return import_module("mcl_tasks.reinforcement.sb3").Features

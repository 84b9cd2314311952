"""A value function that needs no training, since it is fitted to each task's own rollouts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import posterior
from mcl_tasks.reinforcement.play import Trials
from mcl_tasks.reinforcement.ppo import discounted

RIDGE = 1e-3


def fitted_values(rollouts: Trials, observations: Tensor, discount: float) -> Tensor:
    """Each row's value, linear in the scaled observation and its square: [tasks, rollouts, rows].

    A truncated episode's return goes on with the value of its last observation. A terminal state is worth nothing.
    """
    features = F.pad(torch.cat([observations, observations.square()], -1), (0, 1), value=1.0)
    features = features * ~rollouts.terminated[..., None]
    lengths = rollouts.acted.sum(-1, keepdim=True)
    last = features.take_along_dim(lengths[..., None], 2)
    weight_of_last = discount ** (lengths - torch.arange(features.shape[2])).clamp(min=0)
    # value(now) - weight_of_last * value(last) should equal the discounted rewards in between.
    rows = (features - weight_of_last[..., None] * last) * rollouts.acted[..., None]
    targets = discounted(rollouts.rewards, discount)[..., None]
    rows, targets = (each.flatten(1, 2).double() / RIDGE**0.5 for each in (rows, targets))
    weights = posterior.whole(rows, targets).scores.float()
    return (features.flatten(1, 2) @ weights).view(features.shape[:3])

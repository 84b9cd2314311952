"""The estimates behind PPO (Schulman et al., 2017), which both modes train with."""

from importlib import import_module
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcl_tasks.reinforcement.play import Trials


def clipped_gain(new: Tensor, old: Tensor, advantage: Tensor, clip_ratio: float) -> Tensor:
    """The estimate of eq. 11 at each step, from the action's log-probability now and when it was taken."""
    ratio = (new - old).clamp(max=20).exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip_ratio, 1 + clip_ratio) * advantage)


def discounted(values: Tensor, factor: float | Tensor) -> Tensor:
    """Each step's sum of the values from there on, along the last axis. Each step may have its own factor."""
    # So many small operations are fastest in NumPy.
    sums = np.moveaxis(values.numpy(force=True), -1, 0).copy()
    factors = np.moveaxis(torch.as_tensor(factor).expand_as(values).numpy(force=True), -1, 0)
    for step in range(len(sums) - 2, -1, -1):
        sums[step] += factors[step] * sums[step + 1]
    return torch.from_numpy(sums).movedim(0, -1).to(values.device)


def advantages(trials: Trials, values: Tensor, discount: float | Tensor, smoothing: float) -> Tensor:
    """GAE (Schulman et al., 2016): [..., rows].

    In an episode's last row, `values` holds what the rest is worth. `discount` leads from each row to the next.
    """
    errors = trials.rewards + discount * F.pad(values, (-1, 1)) - values
    # No action is taken in an episode's last row, so it has no error, and passes the later ones on unsmoothed.
    return discounted(errors * trials.acted, discount * torch.where(trials.ended, 1, smoothing))


def __getattr__(name: str) -> Any:
    """Saved PPO files name `Features` in this module."""
    if name != "Features":
        raise AttributeError(name)
    return import_module("mcl_tasks.reinforcement.sb3").Features

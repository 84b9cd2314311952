"""The weights that the online mode adds to any learner: the units of its inputs, and a value function."""

from copy import deepcopy

import torch
from gymnasium import Space
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from mcl.learners.online import lively
from mcl.runtime import distributed
from mcl_envs.spaces import leaves
from mcl_tasks.inputs.spaces import Sight, is_picture
from mcl_tasks.reinforcement.encoder import OnFlat

CLOCK = 3


def moments(values: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The mean and variance over the first axis, and over all processes. `share` is this one's part of the batch."""
    variance, mean = (each.double() for each in torch.var_mean(values, 0, correction=0))
    count = mean.new_tensor(len(values) / share)
    sums = [count, mean * count, (variance + mean.square()) * count]
    distributed.average(sums, share)
    mean = sums[1] / count
    return mean, (sums[2] / count - mean.square()).clamp(min=0)


class Units(nn.Module):
    """Standardises by what training has seen. What has never varied is read as zero, so no unit is assumed."""

    mean: Tensor
    spread: Tensor
    gain: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        for name in ("mean", "spread", "gain"):
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.gain

    def restore(self, values: Tensor) -> Tensor:
        return values * self.spread + self.mean

    @torch.no_grad()
    def follow(self, values: Tensor, weight: float, share: float) -> None:
        """Mix in a batch, which then makes up `weight` of all that was seen."""
        mean, variance = moments(values, share)
        variance = self.spread.double().square().lerp(variance, weight)
        self.spread.copy_((variance + weight * (1 - weight) * (mean - self.mean).square()).sqrt())
        self.mean.copy_(self.mean.double().lerp(mean, weight))
        self.gain.copy_(torch.where(self.spread > 1e-6 * self.mean.abs() + 1e-30, 1 / self.spread, 0))


def sight_of(space: Space[object], extractor: nn.Module | None) -> tuple[nn.Module, int]:
    """The network from a flat observation to its features, and their count."""
    sight: nn.Module = nn.Identity()
    if extractor is not None:
        sight = OnFlat(space, deepcopy(extractor).cpu())
    elif any(map(is_picture, leaves(space))):
        sight = Sight(space)
    return sight, sight.eval()(torch.zeros(1, flatdim(space))).shape[1]


class Scaffold(nn.Module):
    LIMIT = 5.0
    """Standardised inputs are clipped to this size."""

    def __init__(self, space: Space[object], extractor: nn.Module | None, summary: int, width: int = 64) -> None:
        super().__init__()
        self.sight, self.features = sight_of(space, extractor)
        self.observations, self.changes = Units(flatdim(space)), Units(self.features)
        self.rewards, self.returns = Units(), Units()
        hidden = nn.Linear(self.features + summary, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        self.critic = nn.Sequential(*map(lively, hidden), nn.Linear(width, 1))

    def train(self, mode: bool = True) -> "Scaffold":
        """An extractor stays in eval mode, since its BatchNorm would leak between tasks and from later steps."""
        return self

    def see(self, observations: Tensor) -> Tensor:
        """[..., observation] -> [..., features]"""
        scaled = self.observations(observations).clamp_(-self.LIMIT, self.LIMIT)
        features: Tensor = self.sight(scaled.flatten(0, -2))
        return features.view(*observations.shape[:-1], self.features)

    def transition(self, before: Tensor, action: Tensor, reward: Tensor, now: Tensor, flags: Tensor) -> Tensor:
        """What the memory reads of a row (eq. 10). `flags` say if an action led to it, and if it ends an episode.

        The products with the reward say where it came and after what, which a network is slow to work out.
        """
        change, earned = self.changes(now - before), self.rewards(reward)[..., None]
        change, earned = change.clamp(-self.LIMIT, self.LIMIT), earned.clamp(-self.LIMIT, self.LIMIT)
        action = action.clamp(-1, 1)
        step = torch.cat([action, change, earned, earned * action, earned * now], -1)
        return torch.cat([step * flags[..., :1], now, flags], -1)

    def value(self, x: Tensor, summary: Tensor) -> Tensor:
        """The rest of the trial's discounted return, standardised by `returns`."""
        values: Tensor = self.critic(torch.cat([x[..., :-CLOCK], summary], -1))
        return values[..., 0]

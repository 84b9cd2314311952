"""The weights that the online mode adds to any learner: the units of its inputs, and a value function."""

import torch
from gymnasium import Space
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from mcl.learners.online import Outcome, lively
from mcl_envs.spaces import leaves
from mcl_tasks.inputs.spaces import Sight, is_picture
from mcl_tasks.reinforcement.actions import Actions
from mcl_tasks.reinforcement.encoder import OnFlat
from mcl_tasks.reinforcement.replay.critics import Critics
from mcl_tasks.reinforcement.units import Units

CLOCK = 3
LIMIT = 5.0
"""Standardised inputs are clipped to this size."""


def sight_of(space: Space[object], extractor: nn.Module | None) -> tuple[nn.Module, int]:
    """The network from a flat observation to its features, and their count."""
    sight: nn.Module = nn.Identity()
    if extractor is not None:
        sight = OnFlat(space, extractor)
    elif any(map(is_picture, leaves(space))):
        sight = Sight(space)
    return sight, sight.eval()(torch.zeros(1, flatdim(space))).shape[1]


def transition_size(features: int, action: int) -> int:
    """The size of what `Scaffold.transition` gives."""
    return 3 * features + 2 * action + 3


def outcome(features: int, action: int, transition: Tensor) -> Outcome:
    """Finds again what `Scaffold.transition` put in."""
    taken, _, earned, _, now, acted, _ = transition.split([action, features, 1, action + features, features, 1, 1], -1)
    return Outcome(taken, earned[..., 0], now, acted[..., 0])


class Scaffold(nn.Module):
    inherited: Tensor
    """Whether the units were measured in an earlier training than the present one."""
    met_masks: Tensor
    """Whether training met a mask. One that only good play reaches is unknown to the checker, and so to the design."""

    def __init__(
        self, space: Space[object], extractor: nn.Module | None, replayed: Actions | None, summary: int, width: int = 64
    ) -> None:
        """Given the actions that are `replayed`, it has replay's critics too."""
        super().__init__()
        self.sight, self.features = sight_of(space, extractor)
        self.observations = Units(flatdim(space), limit=LIMIT)
        self.changes = Units(self.features, limit=LIMIT)
        self.rewards = Units(limit=LIMIT)
        self.returns = Units()
        for name in ("inherited", "met_masks"):
            self.register_buffer(name, torch.tensor(False))
        hidden = nn.Linear(self.features + summary, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        self.critic = nn.Sequential(*map(lively, hidden), nn.Linear(width, 1))
        if replayed:
            self.critics = Critics(self.features, CLOCK, summary, replayed)

    def train(self, mode: bool = True) -> "Scaffold":
        """An extractor stays in eval mode, since its BatchNorm would leak between tasks and from later steps."""
        return self

    def see(self, observations: Tensor) -> Tensor:
        """[..., observation] -> [..., features]"""
        features: Tensor = self.sight(self.observations(observations).flatten(0, -2))
        return features.view(*observations.shape[:-1], self.features)

    def transition(self, before: Tensor, action: Tensor, reward: Tensor, now: Tensor, flags: Tensor) -> Tensor:
        """What the memory reads of a row (eq. 10). `flags` say if an action led to it, and if it ends an episode.

        The products with the reward say where it came and after what, which a network is slow to work out.
        """
        change, earned = self.changes(now - before), self.rewards(reward)[..., None]
        action = action.clamp(-1, 1)
        step = torch.cat([action, change, earned, earned * action, earned * now], -1)
        return torch.cat([step * flags[..., :1], now, flags], -1)

    def value(self, x: Tensor, summary: Tensor) -> Tensor:
        """The rest of the trial's discounted return, standardised by `returns`."""
        values: Tensor = self.critic(torch.cat([x[..., :-CLOCK], summary], -1))
        return values[..., 0]

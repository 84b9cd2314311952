"""How a policy climbs a critic's slope, for each kind of action.

Both kinds sample as widely as they are told: `spread` is 1 for an untrained policy, and 0 for one that is sure.
"""

from math import log

import numpy as np
import torch
from torch import Tensor

from mcl_tasks.reinforcement.actions import NO_BOUND, Actions, Categorical, Gaussian

FIRMNESS = 1.0
"""What it costs to miss the spread, or to pass a bound. Slopes and costs are in spreads of the reward."""
NARROWEST_HABIT = 0.1
UNSUPPORTED = 4.5
"""A log does not support an action whose log-probability is this far below the most usual one's."""


class Quantities:
    def __init__(self, actions: Gaussian) -> None:
        self.actions, space = actions, actions.space
        bounds = (np.stack([space.low, space.high]) - actions.centre) / actions.radius * (space.low < space.high)
        self.bounds = torch.tensor(bounds.clip(-NO_BOUND, NO_BOUND), dtype=torch.float32).view(2, -1)

    def executed(self, actions: Tensor) -> Tensor:
        """What the environment gets of them."""
        return actions.clamp(*self.bounds.to(actions))

    def proposed(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The action to ask a critic about."""
        return self.executed(self.actions.sample(outputs, noise))

    def loss(self, outputs: Tensor, slope: Tensor, spread: float) -> Tensor:
        """The mean follows the slope at what it proposed."""
        mean, log_std = outputs.chunk(2, -1)
        strays = (mean - self.executed(mean).detach()).square() + (log_std - log(spread)).square()
        return (FIRMNESS * strays - mean * slope).sum(-1)

    def strangeness(self, outputs: Tensor, habit: Tensor, slope: Tensor, tried: Tensor) -> Tensor:
        """The mean's squared distance from the usual action. Where the log ends, a rise outweighs the slope."""
        mean, (usual, log_std) = self.actions.split(outputs)[0], self.actions.split(habit)
        distance, executed = (mean - usual).abs(), self.executed(mean)
        beyond: Tensor = (distance - (2 * UNSUPPORTED) ** 0.5 * log_std.exp().clamp(min=NARROWEST_HABIT)).relu()
        beyond = beyond + (executed - executed.clamp(*tried.to(mean))).abs()
        return (distance.square() + 3 * slope.abs() * beyond).sum(-1)


class Choices:
    def __init__(self, actions: Categorical) -> None:
        self.actions = actions

    def executed(self, actions: Tensor) -> Tensor:
        return actions

    def proposed(self, outputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """The probabilities, which are the mean of the one-hot codes."""
        return torch.cat([each.softmax(-1) for each in outputs.split(self.actions.counts, -1)], -1)

    def loss(self, outputs: Tensor, slope: Tensor, spread: float) -> Tensor:
        """The entropy bonus grows as a trial's entropy falls short of that share of what its masks allow."""
        actions = self.actions
        with torch.no_grad():
            uniform = actions.masked_as(torch.zeros_like(outputs), outputs)
            entropy, most = (actions.entropy(each).mean(1, keepdim=True) + 1e-6 for each in (outputs, uniform))
            temperature = FIRMNESS * (spread * most / entropy).log().clamp(min=0.01)
        return -(self.proposed(outputs) * slope).sum(-1) - temperature * actions.bonus(outputs)

    def strangeness(self, outputs: Tensor, habit: Tensor, slope: Tensor, tried: Tensor) -> Tensor:
        """How unusual its choices are, on average."""
        nats = torch.cat([each.amax(-1, True) - each for each in habit.split(self.actions.counts, -1)], -1)
        nats = nats.clamp(max=30)
        return (self.proposed(outputs) * (nats + 10 * (nats - UNSUPPORTED).relu())).sum(-1)


Climbing = Quantities | Choices


def climbing_for(actions: Actions) -> Climbing:
    return Quantities(actions) if isinstance(actions, Gaussian) else Choices(actions)

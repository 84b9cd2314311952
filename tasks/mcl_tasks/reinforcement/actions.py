"""How a predictor's outputs become actions. Inside, a continuous action's bounds are -1 and 1."""

from math import log, pi
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import NDArray
from torch import Tensor

from mcl import TaskRandom, UserError
from mcl_envs.spaces import choices, one_hot

# People write "no bound" as 1e8, 1e10 or their dtype's largest number.
NO_BOUND = 1e8
MASKED = -1e9
"""A masked action's logit. Recorded outputs so tell which actions were allowed."""


class Gaussian:
    """The outputs are a mean and the log of a standard deviation for each action dimension."""

    def __init__(self, space: Box) -> None:
        self.space, self.size = space, int(np.prod(space.shape))
        self.outputs = 2 * self.size
        huge = min(NO_BOUND, float(np.finfo(space.low.dtype.name).max))
        bounded = (space.low > -huge) & (space.high < huge) & (space.low < space.high)
        low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2
        rules_out_zero = (space.low > 0) | (space.high < 0)
        self.off_centre = bool((~bounded & (space.low < space.high) & rules_out_zero).any())

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[..., : self.size], outputs[..., self.size :].clamp(-5, 2)

    def exploring(self, outputs: Tensor) -> Tensor:
        """The same means with unit spread. The support needs that, however sure the policy has become."""
        return F.pad(outputs[..., : self.size], (0, self.size))

    def masked_as(self, outputs: Tensor, recorded: Tensor) -> Tensor:
        return outputs

    def noise(self, rng: TaskRandom, *shape: int) -> Tensor:
        return rng.normal(*shape, self.size)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """Zero noise gives the most likely action."""
        mean, log_std = self.split(outputs)
        return torch.addcmul(mean, log_std.exp(), noise)

    def log_probability(self, outputs: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self.split(outputs)
        standardised = (actions - mean) / log_std.exp()
        return -(standardised.square() / 2 + log_std + log(2 * pi) / 2).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """Per dimension."""
        return self.split(outputs)[1].mean(-1) + (1 + log(2 * pi)) / 2

    def bonus(self, outputs: Tensor) -> Tensor:
        """The entropy, but for a constant. A spread past the bounds explores no more, so it counts no more."""
        return self.split(outputs)[1].clamp(max=0).mean(-1)

    def to_env(self, actions: Tensor) -> NDArray[Any]:
        values = actions.numpy().reshape(-1, *self.space.shape) * self.radius + self.centre
        return np.asarray(values.clip(self.space.low, self.space.high), self.space.dtype)

    def to_env_tensor(self, actions: Tensor) -> Tensor:
        """`to_env` in torch's operations, for export."""
        radius, centre, low, high = map(actions.new_tensor, (self.radius, self.centre, self.space.low, self.space.high))
        return (actions.view(-1, *self.space.shape) * radius + centre).maximum(low).minimum(high)

    def from_env(self, actions: NDArray[Any]) -> Tensor:
        values = (actions.reshape(-1, *self.space.shape) - self.centre) / self.radius
        return torch.as_tensor(values, dtype=torch.float32).view(-1, self.size)


class Categorical:
    """One choice or several independent ones. The outputs are their logits, and an action their one-hot codes."""

    BARRIER = 0.5

    def __init__(self, space: Discrete[Any] | MultiDiscrete | MultiBinary) -> None:
        self.space, self.shape = space, space.shape or ()
        self.counts, self.starts = (each.tolist() for each in choices(space))
        self.size = self.outputs = sum(self.counts)

    def exploring(self, outputs: Tensor) -> Tensor:
        return outputs

    def masked_as(self, outputs: Tensor, recorded: Tensor) -> Tensor:
        """New outputs, with the mask under which the `recorded` ones were played."""
        return masked(outputs, recorded > MASKED)

    def noise(self, rng: TaskRandom, *shape: int) -> Tensor:
        """Gumbel noise: the largest noisy logit is a sample of the softmax."""
        return -(-rng.uniform(*shape, self.size).log()).log()

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        groups = (outputs + noise).split(self.counts, -1)
        return torch.cat([torch.zeros_like(each).scatter(-1, each.argmax(-1, True), 1.0) for each in groups], -1)

    def log_probability(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return (self._normalised(outputs) * actions).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """Per choice."""
        return self._entropy(self._normalised(outputs))

    def bonus(self, outputs: Tensor) -> Tensor:
        """The entropy with a log barrier. Entropy alone has no gradient for an action that is never taken, so a search
        that once gave up on a place would never return to it."""
        logs = self._normalised(outputs)
        return self._entropy(logs) + self.BARRIER * (logs * (outputs > MASKED)).mean(-1)

    def to_env(self, actions: Tensor) -> NDArray[Any]:
        return np.asarray(self.to_env_tensor(actions).numpy(), self.space.dtype)

    def to_env_tensor(self, actions: Tensor) -> Tensor:
        groups = zip(actions.split(self.counts, -1), self.starts, strict=True)
        return torch.stack([each.argmax(-1) + start for each, start in groups], -1).view(-1, *self.shape)

    def from_env(self, actions: NDArray[Any]) -> Tensor:
        return torch.from_numpy(one_hot(self.space, actions.reshape(-1, len(self.counts))))

    def _entropy(self, logs: Tensor) -> Tensor:
        return -(logs.exp() * logs).sum(-1) / len(self.counts)

    def _normalised(self, outputs: Tensor) -> Tensor:
        return torch.cat([each.log_softmax(-1) for each in outputs.split(self.counts, -1)], -1)


Actions = Gaussian | Categorical


def masked(outputs: Tensor, mask: Tensor | NDArray[Any] | None) -> Tensor:
    """Logits under which an action is taken only where `mask` is true."""
    return outputs if mask is None else torch.where(torch.as_tensor(mask, device=outputs.device), outputs, MASKED)


def check_choice_left(actions: Actions, mask: NDArray[Any], where: str) -> None:
    """Each of the masks [count, choices] must allow something for each entry of an action."""
    assert isinstance(actions, Categorical)
    if not np.logical_or.reduceat(mask, np.cumsum([0, *actions.counts[:-1]]), axis=1).all():
        raise UserError(f"The action mask {where} allows no action. Allow one, or end the episode there.")


def actions_of(space: Space[Any]) -> Actions:
    if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        return Categorical(space)
    if isinstance(space, Box) and np.issubdtype(space.dtype or int, np.floating):
        return Gaussian(space)
    raise UserError(
        f"The action space must be Discrete, MultiDiscrete, MultiBinary or a Box of floats, but it is {space}. "
        "Convert it with a gymnasium.ActionWrapper."
    )

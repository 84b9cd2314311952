"""How a predictor's outputs become actions. Inside, a continuous action's bounds are -1 and 1."""

from math import log, pi
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium import Space
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor

from mcl import TaskRandom, UserError


class Gaussian:
    """The outputs are a mean and the log of a standard deviation for each action dimension."""

    def __init__(self, space: Box) -> None:
        self.space, self.size = space, int(np.prod(space.shape))
        self.outputs = 2 * self.size
        bounded = space.bounded_below & space.bounded_above & (space.low < space.high)
        low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[..., : self.size], outputs[..., self.size :].clamp(-5, 2)

    def exploring(self, outputs: Tensor) -> Tensor:
        """The same means with unit spread. The support needs that, however sure the policy has become."""
        return F.pad(outputs[..., : self.size], (0, self.size))

    def noise(self, rng: TaskRandom, *shape: int) -> Tensor:
        return rng.normal(*shape, self.size)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = self.split(outputs)
        return torch.addcmul(mean, log_std.exp(), noise)

    def log_probability(self, outputs: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self.split(outputs)
        return -(((actions - mean) / log_std.exp()).square() / 2 + log_std + log(2 * pi) / 2).sum(-1)

    def to_env(self, actions: Tensor, *, clip: bool = True) -> NDArray[Any]:
        values = actions.numpy().reshape(-1, *self.space.shape) * self.radius + self.centre
        return np.asarray(values.clip(self.space.low, self.space.high) if clip else values, self.space.dtype)

    def from_env(self, actions: NDArray[Any]) -> Tensor:
        values = (actions.reshape(-1, *self.space.shape) - self.centre) / self.radius
        return torch.as_tensor(values, dtype=torch.float32).view(-1, self.size)


class Categorical:
    """The outputs are logits, and an action is one-hot."""

    def __init__(self, space: Discrete[Any]) -> None:
        self.size = self.outputs = int(space.n)
        self.start = int(space.start)

    def exploring(self, outputs: Tensor) -> Tensor:
        return outputs

    def noise(self, rng: TaskRandom, *shape: int) -> Tensor:
        """Gumbel noise: the largest noisy logit is a sample of the softmax."""
        return -(-rng.uniform(*shape, self.size).log()).log()

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return F.one_hot((outputs + noise).argmax(-1), self.size).float()

    def log_probability(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return (outputs.log_softmax(-1) * actions).sum(-1)

    def to_env(self, actions: Tensor, *, clip: bool = True) -> NDArray[Any]:
        return (actions.argmax(-1).flatten() + self.start).numpy()

    def from_env(self, actions: NDArray[Any]) -> Tensor:
        return F.one_hot(torch.as_tensor(actions.reshape(-1) - self.start).long(), self.size).float()


Actions = Gaussian | Categorical


def actions_of(space: Space[Any]) -> Actions:
    if isinstance(space, Discrete):
        return Categorical(space)
    if isinstance(space, Box) and np.issubdtype(space.dtype or int, np.floating):
        return Gaussian(space)
    raise UserError(
        f"The action space must be Discrete or a Box of floats, but it is {space}. "
        "Convert it with a gymnasium.ActionWrapper."
    )

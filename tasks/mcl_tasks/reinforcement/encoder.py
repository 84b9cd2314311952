"""The policy's encoder when the user brings a features extractor. Saved PPO files name the classes here."""

from copy import deepcopy
from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from mcl import MLP, Encoder, Scope
from mcl.encoders.base import Folded
from mcl_tasks.inputs.spaces import unflatten


class OnFlat(nn.Module):
    """A copy of an extractor, on flat observations. A learner is built on the CPU, wherever the user's module is."""

    def __init__(self, space: Space[Any], extractor: nn.Module) -> None:
        super().__init__()
        self.space, self.extractor = space, deepcopy(extractor).cpu()

    def forward(self, flat: Tensor) -> Tensor:
        features: Tensor = self.extractor(unflatten(self.space, flat))
        return features.flatten(1)


_OnFlat = OnFlat  # Some of them use this name.


class Extracted(Encoder):
    """The extractor on the scaled observation, then a perceptron on its features and any extra inputs."""

    def __init__(self, space: Space[Any], extractor: nn.Module, hidden: list[int], extra: int) -> None:
        super().__init__()
        self.size = spaces.flatdim(space)
        self.extractor = Folded(OnFlat(space, extractor))
        features = self.extractor(torch.zeros(1, 1, self.size), Scope()).shape[-1]
        self.mlp = MLP([features + extra, *hidden])

    def forward(self, x: Tensor, scope: Scope) -> Tensor:
        features = self.extractor(x[..., : self.size], scope)
        return self.mlp(torch.cat([features, x[..., self.size :]], -1), scope)

"""The encoders' contract, the perceptron, and the wrapper that makes any module an encoder."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.encoders.scope import Scope


class Encoder(nn.Module):
    """[tasks, examples, ...] -> [tasks, examples, *features], with no task affecting another.

    An encoder must also run with weights that have a leading task axis, which is how MAML calls it.
    """

    if TYPE_CHECKING:

        def __call__(self, x: Tensor, scope: Scope) -> Tensor: ...


def device_of(module: nn.Module) -> torch.device:
    """Where a module's inputs must be. A user's own module may be anywhere."""
    return next(chain(module.parameters(), module.buffers()), torch.empty(0)).device


class Dense(nn.Linear):
    """A linear layer whose weights may have a leading task axis."""

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.dim() == 2:
            return F.linear(input, self.weight, self.bias)
        return torch.baddbmm(self.bias[:, None], input, self.weight.mT)


class MLP(Encoder):
    """A perceptron with the given layer sizes, input first, and an activation after every layer."""

    def __init__(self, sizes: Sequence[int], activation: Callable[[Tensor], Tensor] = F.relu) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Dense(inputs, outputs) for inputs, outputs in pairwise(sizes))
        self.activation = activation

    def forward(self, x: Tensor, scope: Scope) -> Tensor:
        for layer in self.layers:
            x = scope.drop(layer, self.activation(layer(x)))
        return x


class Folded(Encoder):
    """A copy of any module that takes a plain batch, with tasks folded into that batch.

    The module stays in eval mode, since its BatchNorm would otherwise leak between tasks.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = deepcopy(module).eval()
        self.ranks = [weight.dim() for weight in self.module.parameters()]

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, x: Tensor, scope: Scope) -> Tensor:
        pairs = zip(self.module.named_parameters(), self.ranks, strict=True)
        per_task = {name: weight for (name, weight), rank in pairs if weight.dim() > rank}
        if not per_task:
            features = self.module(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        elif len(x) == 1:  # A deployed policy has one task, and vmap cannot be exported.
            features = self._with({name: weight[0] for name, weight in per_task.items()}, x[0])[None]
        else:
            features = torch.vmap(self._with)(per_task, x)
        return scope.drop(self, features)

    def _with(self, weights: Mapping[str, Tensor], batch: Tensor) -> Tensor:
        features: Tensor = torch.func.functional_call(self.module, dict(weights), (batch,))
        return features

"""bf16 for a frozen network, where it is faster and the features stay the same."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mcl.runtime.hardware import has_fast_bf16

FEWEST_WEIGHTS, FEWEST_ITEMS = 5_000_000, 8
TOLERANCE = 0.1
"""The error that bf16 may make in any layer, as a share of how much the items differ there."""


@dataclass
class Precision:
    """The first sizeable batch is embedded both ways, and decides for the rest."""

    allowed: bool
    device: torch.device
    bf16: bool | None = None

    @property
    def possible(self) -> bool:
        return self.allowed and has_fast_bf16(self.device)

    def run(self, embed: Callable[[bool], Tensor], network: nn.Module) -> Tensor:
        """`embed(bf16)` gives features [items, layers, width]."""
        features = embed(bool(self.bf16))
        if self.bf16 is None and self.possible and len(features) >= FEWEST_ITEMS:
            self.bf16 = sum(each.numel() for each in network.parameters()) >= FEWEST_WEIGHTS and bool(
                ((embed(True) - features).norm(dim=(0, 2)) <= TOLERANCE * _spread(features)).all()
            )
        return features


def _spread(features: Tensor) -> Tensor:
    spread: Tensor = (features - features.mean(0)).norm(dim=(0, 2))
    return spread

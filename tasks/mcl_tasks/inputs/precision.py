"""Where a frozen network runs, and whether in bf16: only if that is faster, and the features stay the same."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from mcl import UserError
from mcl.runtime.hardware import has_fast_bf16, pick_device

FEWEST_WEIGHTS, FEWEST_ITEMS = 5_000_000, 8
TOLERANCE = 0.1
"""The error that bf16 may make in any layer, as a share of how much the items differ there."""


class Precision:
    """The first sizeable batch is embedded both ways, and decides for the rest."""

    def __init__(self, allowed: bool, device: str) -> None:
        self.allowed, self.wanted_device = allowed, device
        self.device = pick_device(device)
        self.bf16: bool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may be opened on other hardware, so it holds what was asked for and not what was found."""
        return _on_this_machine, (self.allowed, self.wanted_device)

    @property
    def possible(self) -> bool:
        return self.allowed and has_fast_bf16(self.device)

    def run(self, embed: Callable[[bool], Tensor], network: nn.Module) -> Tensor:
        """`embed(bf16)` gives features [items, layers, width]."""
        features = embed(bool(self.bf16))
        if self.bf16 is None and self.possible and len(features) >= FEWEST_ITEMS:
            large = sum(weights.numel() for weights in network.parameters()) >= FEWEST_WEIGHTS
            self.bf16 = large and _close_enough(embed(True), features)
        return features


def _on_this_machine(allowed: bool, device: str) -> Precision:
    try:
        return Precision(allowed, device)
    except UserError:
        return Precision(allowed, "auto")


def _close_enough(rough: Tensor, exact: Tensor) -> bool:
    error = (rough - exact).norm(dim=(0, 2))
    spread = (exact - exact.mean(0)).norm(dim=(0, 2))
    return bool((error <= TOLERANCE * spread).all())

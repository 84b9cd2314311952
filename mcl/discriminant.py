"""Discriminant analysis in which every class counts alike, however few examples it has.

Distances are whitened by the scatter within classes. The mean of a few examples lies further from the other classes
than its class does, and plain discriminant analysis would then seldom choose it. So that noise is taken out, and a
length that few examples tell badly is drawn toward the classes' usual one.

Examples are `rows` [tasks, examples, features] in units of the ridge, and `y` their one-hot classes, with zeros for
padding. A typical member's output is about 1 higher for its own class than for others.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mcl import posterior

TRUST = 0.25
"""A class's own length gives way to the usual one by this power of the share of it that is noise."""
LEAST_SIGNAL = 0.05


class Reading(NamedTuple):
    """output = scale * (an example's product with each class's direction) + offset."""

    scale: Tensor
    offset: Tensor


def _reading(lengths: Tensor, doubts: Tensor, usual: Tensor) -> Reading:
    """From the directions' squared `lengths`, and the variances of the class means: both [..., ways]."""
    ways = lengths.shape[-1]
    noise = _noise(doubts)
    giving_way = (noise / (noise + usual)) ** TRUST
    true = torch.lerp(lengths - noise, usual, giving_way)
    scale = ((true + noise).clamp(min=0) / lengths.clamp(min=1e-12) + 1e-12).sqrt()
    by_chance = (doubts.mean(-1, keepdim=True) - doubts) / ways  # The centre shares each mean's noise.
    lead = usual / (1 - 1 / ways)  # Half the usual squared distance between two classes.
    return Reading(scale / lead, 0.5 - (scale * by_chance + true / 2) / lead)


def _noise(doubts: Tensor) -> Tensor:
    """What noise adds to the squared length from the means' centre to each."""
    ways = doubts.shape[-1]
    return (1 - 2 / ways) * doubts + doubts.mean(-1, keepdim=True) / ways


class Discriminant:
    def __init__(self, rows: Tensor, y: Tensor, unseen: Tensor) -> None:
        """`unseen` [tasks, examples] is the squared length of each example that its row leaves out."""
        self.y, self.counts = y, y.sum(1, keepdim=True).clamp(min=1)
        size = (y * self.counts).sum(-1, keepdim=True).clamp(min=1)
        means = (y / self.counts).mT @ rows
        residuals = (rows - y @ means) * y.sum(-1, keepdim=True)

        # Each class weighs as one of the harmonic mean size, so a large one does not decide the scatter.
        weights = 1 / (size * (1 / self.counts).mean(-1, keepdim=True))
        factor = posterior.cholesky((residuals * weights).mT @ residuals + posterior.identity(rows.shape[-1], rows))
        centre = means.mean(1, keepdim=True)
        whitened = posterior.whiten(factor, (means - centre).mT)
        directions: Tensor = torch.linalg.solve_triangular(factor.mT, whitened, upper=True)
        self.products, self.along = whitened.mT @ whitened, residuals @ directions

        # Leaving an example out changes its class's mean, and the scatter by rank one (Sherman and Morrison).
        self.others = (size - 1).clamp(min=1)
        self.leverage = posterior.whiten(factor, residuals.mT).square().sum(1)[..., None]
        removed = weights * size / self.others
        self.restored = removed / (1 - removed * self.leverage).clamp(min=1e-9)

        # How far a new example lies from its class. With no class of two, half of what lies between classes is assumed.
        lengths, tells = self.products.diagonal(0, -2, -1)[:, None], size > 1
        each = self.leverage * self.restored / weights + unseen[..., None]
        measured = (each * tells).sum(1, keepdim=True) / tells.sum(1, keepdim=True).clamp(min=1)
        spread = torch.where(tells.any(1, keepdim=True), measured, lengths.mean(-1, keepdim=True) / 2)
        self.spreads = (spread - unseen[:, None] @ y / self.counts).clamp(min=1e-9)
        signal = (lengths - _noise(self.spreads / self.counts)).mean(-1, keepdim=True)
        self.usual = signal.maximum(LEAST_SIGNAL * lengths.mean(-1, keepdim=True)).clamp(min=1e-9)

        scale, offset = _reading(lengths, self.spreads / self.counts, self.usual)
        self.weights = directions * scale
        """[tasks, features, ways]. The outputs are `rows @ weights + bias`."""
        self.bias = offset - centre @ self.weights

    def left_out(self) -> Tensor:
        """The outputs for each example, had it been left out. They mean nothing for the only one of its class."""
        y, along, leverage, ways = self.y, self.along, self.leverage, self.y.shape[-1]
        # Each direction moves by this many times the example's residual, and so does the centre.
        moved, centre_moved = (y - 1 / ways) / self.others, 1 / ways / self.others
        own = (1 + centre_moved) * leverage + (along * y).sum(-1, keepdim=True)
        shared = along - moved * leverage
        products = (1 + centre_moved) * along + y @ self.products - moved * own + self.restored * own * shared
        lengths = (
            self.products.diagonal(0, -2, -1)[:, None] - moved * (along + shared) + self.restored * shared.square()
        )
        scale, offset = _reading(lengths, self.spreads / (self.counts - y).clamp(min=1), self.usual)
        return scale * products + offset

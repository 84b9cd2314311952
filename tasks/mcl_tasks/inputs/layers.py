"""Several of a network's layers as one tensor of features."""

import torch
import torch.nn.functional as F
from torch import Tensor


def stacked_layers(layers: list[Tensor]) -> Tensor:
    """Each [items, its own width] -> [items, layers, width]. Zeros pad the narrower ones."""
    width = max(layer.shape[1] for layer in layers)
    return torch.stack([F.pad(layer, (0, width - layer.shape[1])) for layer in layers], 1)

"""A convolution as one matrix product."""

import torch
import torch.nn.functional as F
from torch import Tensor


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`plain.convolve` for a 3x3 weight that all tasks share: each place's nine neighbours, side by side, times it."""
    height, width = maps.shape[2:4]
    padded = F.pad(maps, (0, 0, 1, 1, 1, 1))
    patches = [padded[:, :, top : top + height, left : left + width] for top in range(3) for left in range(3)]
    return F.linear(torch.cat(patches, -1), weight.to(maps.dtype).movedim(1, -1).flatten(1), bias)

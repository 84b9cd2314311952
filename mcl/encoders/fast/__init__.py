"""Quicker ways to the results of `plain`. Each falls back on it wherever it would not be quicker.

No reader of the methods needs this package. MCL_PLAIN_KERNELS=1 in the environment turns all of it off.
"""

import torch
from torch import Tensor

from mcl.encoders import plain
from mcl.encoders.fast import patches, pooling, winograd
from mcl.encoders.fast.first_layer import output_statistics
from mcl.runtime.hardware import on_cpu

CACHE = 2**20


def halve_and_rectify(maps: Tensor) -> Tensor:
    even = maps.shape[2] % 2 == maps.shape[3] % 2 == 0
    return pooling.halve_and_rectify(maps) if even and on_cpu(maps) else plain.halve_and_rectify(maps)


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    side, channels = maps.shape[-2:]
    if weight.shape[2:] != (3, 3) or not on_cpu(maps):
        return plain.convolve(maps, weight, bias)
    bf16 = torch.is_autocast_enabled("cpu")
    # On many tiny maps, torch's bf16 convolution is several times slower than a matrix product (with AMX).
    if bf16 and channels > 64 and side <= 4:
        return patches.convolve(maps, weight, bias)
    # On thinner or smaller maps, Winograd's transforms cost more in memory traffic than they save in products.
    if not bf16 and channels >= 64 and side * channels >= 7 * 64:
        result = winograd.convolve(maps.flatten(0, 1), weight, bias)
        return result.view(*maps.shape[:2], *result.shape[1:])
    return plain.convolve(maps, weight, bias)


def convolve_and_pool(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A few images at a time, so that the large maps never leave the cache."""
    groups = zip(maps.split(1), weight, bias, strict=True) if weight.dim() == 5 else [(maps, weight, bias)]
    parts = [
        halve_and_rectify(convolve(part, kernel, shift))
        for images, kernel, shift in groups
        for part in _in_cache(images, len(kernel))
    ]
    return torch.cat(parts, 1).view(*maps.shape[:2], *parts[0].shape[2:])


def statistics(maps: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return output_statistics(maps, weight) if maps.shape[-1] <= 3 else plain.moments(convolve(maps, weight).to(weight))


def _in_cache(maps: Tensor, channels: int) -> tuple[Tensor, ...]:
    """The examples in parts that, at this many channels, stay in a CPU's cache. A GPU takes them whole."""
    each = len(maps) * maps.shape[2] * maps.shape[3] * channels
    return maps.split(max(1, CACHE // each), 1) if on_cpu(maps) else (maps,)

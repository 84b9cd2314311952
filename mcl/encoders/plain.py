"""Operations on feature maps [tasks, examples, height, width, channels], as torch gives them.

Channels come last because that is the fast layout on CPUs and on tensor cores alike.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def per_image(operation: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Apply one of torch's [batch, channels, height, width] operations, with no copy."""
    result = operation(maps.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return result.reshape(*maps.shape[:2], *result.shape[1:])


def halve(maps: Tensor) -> Tensor:
    return per_image(lambda images: F.max_pool2d(images, 2), maps)


def halve_and_rectify(maps: Tensor) -> Tensor:
    """ReLU commutes with max-pooling, and has a quarter of the work after it."""
    return F.relu(halve(maps))


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A convolution that keeps the maps' size. The weight is [out, in, k, k]; with the bias, it may be one per task."""
    padding = weight.shape[-1] // 2
    if weight.dim() == 4:
        return per_image(lambda images: F.conv2d(images, weight, bias, padding=padding), maps)
    tasks, weight, bias = len(weight), weight.flatten(0, 1), None if bias is None else bias.flatten()
    side_by_side = maps.movedim(0, 3).flatten(3)[None]
    result = per_image(lambda images: F.conv2d(images, weight, bias, padding=padding, groups=tasks), side_by_side)
    return result[0].reshape(*result.shape[1:4], tasks, -1).movedim(3, 0)


def convolve_and_pool(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return halve_and_rectify(convolve(maps, weight, bias))


def statistics(maps: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of `convolve(maps, weight)` in each task and channel: [tasks, out]."""
    return moments(convolve(maps, weight).to(weight))


def moments(maps: Tensor, real: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each task's and channel's mean and variance, over all examples or those that are `real` [tasks, examples]."""
    if real is None:
        variance, mean = torch.var_mean(maps, (1, 2, 3), correction=0)
        return mean, variance
    real, count = real[..., None, None, None], real.sum(1, keepdim=True).clamp(min=1)
    mean = maps.where(real, 0).mean((2, 3)).sum(1) / count
    return mean, (maps - mean[:, None, None, None]).where(real, 0).square().mean((2, 3)).sum(1) / count

"""Convolutional layers on feature maps [tasks, examples, height, width, channels].

Channels come last because that is the fast layout on CPUs and on tensor cores alike.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.encoders import pooling, winograd
from mcl.encoders.scope import Scope
from mcl.hardware import on_cpu

CACHE = 2**20


def per_image(operation: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Apply one of torch's [batch, channels, height, width] operations, with no copy."""
    result = operation(maps.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return result.reshape(*maps.shape[:2], *result.shape[1:])


def halve(maps: Tensor) -> Tensor:
    return per_image(lambda images: F.max_pool2d(images, 2), maps)


def in_cache(maps: Tensor, channels: int) -> tuple[Tensor, ...]:
    """The examples in parts that, at this many channels, stay in a CPU's cache. A GPU takes them whole."""
    each = len(maps) * maps.shape[2] * maps.shape[3] * channels
    return maps.split(max(1, CACHE // each), 1) if on_cpu(maps) else (maps,)


def halve_and_rectify(maps: Tensor) -> Tensor:
    """ReLU commutes with max-pooling, and has a quarter of the work after it."""
    even = maps.shape[2] % 2 == maps.shape[3] % 2 == 0
    return pooling.halve_and_rectify(maps) if even and on_cpu(maps) else F.relu(halve(maps))


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A convolution that keeps the maps' size. The weight is [out, in, k, k]; with the bias, it may be one per task."""
    padding = weight.shape[-1] // 2
    if weight.dim() == 5:
        tasks, weight, bias = len(weight), weight.flatten(0, 1), None if bias is None else bias.flatten()
        side_by_side = maps.movedim(0, 3).flatten(3)[None]
        result = per_image(lambda images: F.conv2d(images, weight, bias, padding=padding, groups=tasks), side_by_side)
        return result[0].reshape(*result.shape[1:4], tasks, -1).movedim(3, 0)
    # On thinner or smaller maps, Winograd's transforms cost more in memory traffic than they save in products.
    large = maps.shape[-1] >= 64 and maps.shape[-2:].numel() >= 7 * 64
    if padding == 1 and large and on_cpu(maps) and not torch.is_autocast_enabled("cpu"):
        result = winograd.convolve(maps.flatten(0, 1), weight, bias)
        return result.view(*maps.shape[:2], *result.shape[1:])
    return per_image(lambda images: F.conv2d(images, weight, bias, padding=padding), maps)


def convolve_and_pool(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`halve_and_rectify(convolve(...))`, a few images at a time, so that the large maps never leave the cache."""
    groups = zip(maps.split(1), weight, bias, strict=True) if weight.dim() == 5 else [(maps, weight, bias)]
    parts = [
        halve_and_rectify(convolve(part, kernel, shift))
        for images, kernel, shift in groups
        for part in in_cache(images, len(kernel))
    ]
    return torch.cat(parts, 1).view(*maps.shape[:2], *parts[0].shape[2:])


def output_statistics(maps: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of `convolve(maps, weight)`, each [tasks, out], without making that tensor.

    A convolution is linear in its input patches, so their mean and covariance settle the output's. With an
    image's few channels the patches are much the smaller tensor, and need no gradient.
    """
    size, height, count = weight.shape[-1], maps.shape[2], maps.shape[1:4].numel()
    with torch.autocast(maps.device.type, enabled=False):
        # A patch is `size` strips, one above the other. Each strip is in several patches, but is multiplied once.
        padded = F.pad(maps.permute(0, 2, 4, 1, 3).to(weight.dtype), [size // 2] * 2 + [0] * 4 + [size // 2] * 2)
        strips = padded.unfold(-1, size, 1).movedim(-1, 2).flatten(2, 3).flatten(3)  # [tasks, rows, values, places]
        apart = [strips[:, : height + size - 1 - gap] @ strips[:, gap:].mT for gap in range(size)]

        def block(upper: int, lower: int) -> Tensor:
            return apart[lower - upper][:, upper : upper + height].sum(1) if upper <= lower else block(lower, upper).mT

        products = torch.cat([torch.cat([block(i, j) for j in range(size)], 2) for i in range(size)], 1) / count
        centre = strips.sum(-1).unfold(1, height, 1).sum(-1).flatten(1)[..., None] / count
        covariance = products - centre * centre.mT
        kernels = weight.movedim(-3, -1).flatten(-3)
        return (kernels @ centre)[..., 0], ((kernels @ covariance) * kernels).sum(-1).clamp(min=0)


class ConvNorm(nn.Module):
    """A convolution, BatchNorm and, if asked, max-pooling and ReLU. Each task keeps its statistics to itself."""

    MOMENTUM, EPSILON = 0.1, 1e-5
    running_mean: Tensor
    running_variance: Tensor

    def __init__(self, inputs: int, outputs: int, size: int = 3) -> None:
        super().__init__()
        self.kernel = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(outputs, inputs, size, size), 5**0.5))
        self.gain = nn.Parameter(torch.ones(outputs))
        self.shift = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("running_mean", torch.zeros(outputs))
        self.register_buffer("running_variance", torch.ones(outputs))

    def forward(self, maps: Tensor, scope: Scope, *, pool: bool = False) -> Tensor:
        if scope.norm == "frozen" and not self.training:
            mean, variance = self.running_mean, self.running_variance
        elif self in scope.statistics:
            mean, variance = scope.statistics[self]
        elif maps.shape[-1] <= 3:
            mean, variance = self._note(scope, *output_statistics(maps, self.kernel))
        elif scope.norm == "support":
            variance, mean = torch.var_mean(convolve(maps, self.kernel).to(self.gain), (1, 2, 3), correction=0)
            mean, variance = self._note(scope, mean, variance)
        else:
            maps = self._normalised(convolve(maps, self.kernel), scope)
            return halve_and_rectify(maps) if pool else maps
        # With the statistics known, BatchNorm is part of the convolution.
        scale = self.gain * (variance + self.EPSILON).rsqrt()
        kernel, bias = self.kernel * scale[..., None, None, None], self.shift - mean * scale
        return (convolve_and_pool if pool else convolve)(maps, kernel, bias)

    def _normalised(self, maps: Tensor, scope: Scope) -> Tensor:
        """One call of the fused kernel serves all tasks, with each task's channels as further channels."""
        tasks, count = len(maps), maps.shape[1:4].numel()
        side_by_side = maps.movedim(0, 3).contiguous()
        images = side_by_side.flatten(3).permute(0, 3, 1, 2)
        gain, shift = (each.expand(tasks, -1).flatten() for each in (self.gain, self.shift))
        mean, variance = torch.zeros_like(gain), torch.ones_like(gain)
        result = torch.batch_norm(images, gain, shift, mean, variance, True, 1.0, self.EPSILON, True)
        self._note(scope, mean.view(tasks, -1), variance.view(tasks, -1) * (1 - 1 / count))
        return result.permute(0, 2, 3, 1).reshape(side_by_side.shape).movedim(3, 0)

    def _note(self, scope: Scope, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        if scope.norm == "support":
            scope.statistics[self] = mean, variance
        if self.training:
            self.running_mean.lerp_(mean.detach().mean(0), self.MOMENTUM)
            self.running_variance.lerp_(variance.detach().mean(0), self.MOMENTUM)
        return mean, variance

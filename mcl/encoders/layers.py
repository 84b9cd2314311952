"""The convolutional layer, on feature maps [tasks, examples, height, width, channels]."""

import os
from collections.abc import Callable

import torch
from torch import Tensor, nn

from mcl.encoders import fast, plain
from mcl.encoders.scope import Scope
from mcl.runtime.hardware import on_cpu

# The one switch between the fast kernels and torch's own operations.
kernels = plain if os.environ.get("MCL_PLAIN_KERNELS") else fast
halve_and_rectify: Callable[[Tensor], Tensor] = kernels.halve_and_rectify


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
        elif scope.padded:
            outputs = kernels.convolve(maps, self.kernel).to(self.gain)
            mean, variance = self._note(scope, *plain.moments(outputs, scope.real))
        elif scope.norm == "support" or (maps.shape[-1] <= 3 and on_cpu(maps)):
            mean, variance = self._note(scope, *kernels.statistics(maps, self.kernel))
        else:
            maps = self._normalised(kernels.convolve(maps, self.kernel), scope)
            return halve_and_rectify(maps) if pool else maps
        # With the statistics known, BatchNorm is part of the convolution.
        scale = self.gain * (variance + self.EPSILON).rsqrt()
        kernel, bias = self.kernel * scale[..., None, None, None], self.shift - mean * scale
        result: Tensor = (kernels.convolve_and_pool if pool else kernels.convolve)(maps, kernel, bias)
        return result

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

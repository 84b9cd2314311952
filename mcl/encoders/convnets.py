"""The papers' backbones: images [tasks, examples, height, width, channels] -> feature maps."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.encoders.base import Encoder
from mcl.encoders.layers import ConvNorm, halve_and_rectify
from mcl.encoders.plain import halve, per_image
from mcl.encoders.scope import Scope


class Chain(Encoder):
    """A backbone of blocks in a row. Its features are the last block's maps, or with `all_blocks` every block's."""

    all_blocks = False

    def stages(self, maps: Tensor, scope: Scope) -> Iterator[Tensor]:
        """The maps after each block."""
        raise NotImplementedError

    def forward(self, maps: Tensor, scope: Scope) -> Tensor:
        *earlier, last = self.stages(maps, scope)
        if not self.all_blocks:
            return last
        shrink = partial(F.adaptive_avg_pool2d, output_size=(last.shape[2], last.shape[3]))
        return torch.cat([*(per_image(shrink, each) for each in earlier), last], -1)

    def extra_repr(self) -> str:
        """The cache of features tells backbones with equal weights apart by this."""
        return f"all_blocks={self.all_blocks}"


class Conv4(Chain):
    """Four blocks of 3x3 convolution, BatchNorm, ReLU and 2x2 max-pooling (L2AE-D, section 3.3).

    Dropout acts in the middle two blocks, before the pooling. A map under 4 pixels wide is not pooled, so
    28-pixel images end as 3x3 maps, and 84-pixel images as 5x5.
    """

    def __init__(self, channels: int, width: int = 64) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ConvNorm(inputs, width) for inputs in (channels, width, width, width))

    def stages(self, maps: Tensor, scope: Scope) -> Iterator[Tensor]:
        for index, block in enumerate(self.blocks):
            pool = maps.shape[2] >= 4
            if scope.dropout and index in (1, 2):
                maps = scope.drop(block, block(maps, scope))
                maps = halve_and_rectify(maps) if pool else F.relu(maps)
            else:
                maps = block(maps, scope, pool=True) if pool else F.relu(block(maps, scope))
            yield maps


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(ConvNorm(width, outputs) for width in (inputs, outputs, outputs))
        self.shortcut = ConvNorm(inputs, outputs, size=1)

    def forward(self, maps: Tensor, scope: Scope) -> Tensor:
        inner = self.layers[0](maps, scope)
        for layer in self.layers[1:]:
            inner = layer(F.leaky_relu(inner, 0.1), scope)
        return F.leaky_relu(halve(inner + self.shortcut(maps, scope)), 0.1)


class ResNet12(Chain):
    """Four residual blocks of 64, 160, 320 and 640 channels, with DropBlock after the last two."""

    DROP_RATE, DROP_SIZE = 0.1, 5

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(map(Residual, (channels, 64, 160, 320), (64, 160, 320, 640)))

    def stages(self, maps: Tensor, scope: Scope) -> Iterator[Tensor]:
        for index, block in enumerate(self.blocks):
            maps = block(maps, scope)
            if index in (1, 2):
                maps = scope.drop(block, maps)
            if index in (2, 3) and self.training:
                maps = maps * self._drop_block(maps)
            yield maps

    def _drop_block(self, maps: Tensor) -> Tensor:
        """A mask with square holes (Ghiasi et al., 2018) that keeps each image's mean activation."""
        side = maps.shape[2]
        size = min(self.DROP_SIZE, side)
        places = side - size + 1
        corners = torch.rand(*maps.shape[:2], places, places, maps.shape[-1], device=maps.device)
        corners = (corners < self.DROP_RATE * (side / size / places) ** 2).to(maps.dtype)
        kept = 1 - per_image(lambda x: F.max_pool2d(F.pad(x, [size - 1] * 4), size, stride=1), corners)
        return kept / kept.mean((2, 3, 4), keepdim=True)

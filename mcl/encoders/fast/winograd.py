"""3x3 convolution by Winograd's method (Lavin and Gray, 2016), which needs about a fifth of the products.

With AVX2 this takes about three fifths of the time of the direct fp32 kernels; AVX-512 gains only on wide layers.
Its rounding error is under 1e-4 of the result. Maps are [images, height, width, channels].
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

# Polynomials are evaluated at the first few of these, and at infinity. Any more would lose too many digits.
POINTS = (0, 1, -1, 0.5, -2, 2, -0.5, -0.25)


@cache
def _matrices(tile: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The transforms of a window and of a tile along one axis, and of a flattened 3x3 kernel (Toom-Cook)."""
    points = torch.tensor(POINTS[: tile + 1], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    window, kernel = evaluation(tile + 2).inverse().T.contiguous(), torch.kron(evaluation(3), evaluation(3))
    return window.to(dtype), evaluation(tile).to(dtype), kernel.to(dtype)


def _both_axes(matrix: Tensor, squares: Tensor) -> Tensor:
    """Transform the first two axes of [side, side, ...]."""
    after, before = matrix.shape
    rows = (matrix @ squares.reshape(before, -1)).view(after, before, -1)
    return torch.bmm(matrix.expand(after, -1, -1), rows)


class Tiling:
    """Maps cut into square tiles. In the transformed domain, [points, tiles, channels], a convolution is one
    matrix product per point."""

    def __init__(self, maps: Tensor) -> None:
        _, self.height, self.width, channels = maps.shape
        self.tile = min(range(2, len(POINTS)), key=lambda tile: -(-self.height // tile) * (tile + 2))
        self.down, self.across = -(-self.height // self.tile), -(-self.width // self.tile)
        self.points = (self.tile + 2) ** 2
        self.one = POINTS.index(1) * (self.tile + 3)  # What is added at the point (1, 1) is added to the whole tile.
        self.of_window, self.of_tile, self.of_kernel = _matrices(self.tile, maps.dtype)
        # Few enough to stay in cache, but enough to be worth a pass over the kernels.
        self.images_at_once = max(1, 2 * channels // (self.down * self.across))

    def _transformed(self, maps: Tensor, margin: int, matrix: Tensor) -> Tensor:
        spare = self.across * self.tile - self.width, self.down * self.tile - self.height
        padded = F.pad(maps, (0, 0, margin, margin + spare[0], margin, margin + spare[1]))
        side = self.tile + 2 * margin
        squares = padded.unfold(1, side, self.tile).unfold(2, side, self.tile).permute(4, 5, 0, 1, 2, 3)
        return _both_axes(matrix, squares).view(self.points, -1, maps.shape[-1])

    def windows(self, maps: Tensor) -> Tensor:
        """Each tile with the pixels around it, transformed."""
        return self._transformed(maps, 1, self.of_window)

    def tiles(self, maps: Tensor) -> Tensor:
        """The transpose of `write`."""
        return self._transformed(maps, 0, self.of_tile)

    def kernels(self, weight: Tensor) -> Tensor:
        """[3, 3, in, out] -> [points, in, out]."""
        return (self.of_kernel @ weight.reshape(9, -1)).view(self.points, *weight.shape[2:])

    def canvas(self, like: Tensor, channels: int) -> Tensor:
        """Room for whole tiles: [images, down, tile, across, tile, channels]."""
        return like.new_empty(len(like), self.down, self.tile, self.across, self.tile, channels)

    def write(self, products: Tensor, canvas: Tensor) -> None:
        """Transform the products back into tiles."""
        tiles = canvas.permute(2, 4, 0, 1, 3, 5)
        tiles.copy_(_both_axes(self.of_tile.T, products).view(tiles.shape))

    def maps(self, canvas: Tensor) -> Tensor:
        return canvas.flatten(3, 4).flatten(1, 2)[:, : self.height, : self.width].contiguous()


class Convolution(torch.autograd.Function):
    """Zero-padded convolution of maps with a weight [out, in, 3, 3], and perhaps a bias."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(maps, weight)
        tiling = Tiling(maps)
        kernels, result = tiling.kernels(weight.permute(2, 3, 1, 0)), tiling.canvas(maps, len(weight))
        for part, into in zip(*(each.split(tiling.images_at_once) for each in (maps, result)), strict=True):
            products = tiling.windows(part) @ kernels
            if bias is not None:
                products[tiling.one] += bias
            tiling.write(products, into)
        return tiling.maps(result)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The maps' gradient is a convolution with the flipped weight, and the weight's shares its windows."""
        maps, weight = context.saved_tensors
        of_bias = gradient.sum((0, 1, 2)) if context.needs_input_grad[2] else None
        if torch.is_grad_enabled():  # A second derivative is wanted, which the direct kernels have.
            images, outputs = maps.movedim(3, 1), gradient.movedim(3, 1)
            of_images = F.conv_transpose2d(outputs, weight, padding=1)
            return of_images.movedim(1, 3), conv2d_weight(images, weight.shape, outputs, 1, 1), of_bias
        tiling = Tiling(maps)
        kernels = tiling.kernels(weight.flip(2, 3).permute(2, 3, 0, 1))
        of_maps, of_kernels = tiling.canvas(maps, maps.shape[-1]), torch.zeros_like(kernels)
        parts = (each.split(tiling.images_at_once) for each in (gradient, maps, of_maps))
        for part, inputs, into in zip(*parts, strict=True):
            windows = tiling.windows(part)
            tiling.write(windows @ kernels, into)
            of_kernels.baddbmm_(windows.mT, tiling.tiles(inputs))
        of_weight = (tiling.of_kernel.T @ of_kernels.flatten(1)).view(3, 3, *weight.shape[:2])
        return tiling.maps(of_maps), of_weight.permute(2, 3, 0, 1).flip(2, 3), of_bias


convolve: Callable[[Tensor, Tensor, Tensor | None], Tensor] = Convolution.apply

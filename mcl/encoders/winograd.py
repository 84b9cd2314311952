"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), which needs a quarter of the products.

On a CPU without bf16 instructions this beats the library's direct kernels, most of all in the backward
pass. It is made of gathers and matrix products alone, so autograd differentiates it to any order.
"""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TILE = 4
WINDOW = TILE + 2


@lru_cache
def _transforms(dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The two-dimensional transforms of a window [36, 36], a kernel [36, 9] and the products [16, 36].

    A polynomial product is evaluated at these points and at infinity, then interpolated (Toom-Cook).
    """
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    window, kernel, output = (
        torch.kron(matrix.contiguous(), matrix.contiguous()).to(dtype)
        for matrix in (evaluation(WINDOW).inverse().T, evaluation(3), evaluation(TILE).T)
    )
    return window, kernel, output


@lru_cache(maxsize=32)
def _window_pixels(images: int, down: int, across: int) -> Tensor:
    """Each window's pixels in the padded images, ordered [36, images, down, across]."""
    pixels = torch.arange(images * (down * TILE + 2) * (across * TILE + 2)).view(images, down * TILE + 2, -1)
    return pixels.unfold(1, WINDOW, TILE).unfold(2, WINDOW, TILE).permute(3, 4, 0, 1, 2).flatten()


def _windows(x: Tensor) -> tuple[Tensor, int, int]:
    """The transformed windows [36, images * down * across, channels], and `down` and `across`."""
    images, height, width, channels = x.shape
    down, across = -(-height // TILE), -(-width // TILE)
    padded = F.pad(x, (0, 0, 1, across * TILE + 1 - width, 1, down * TILE + 1 - height))
    windows = padded.reshape(-1, channels).index_select(0, _window_pixels(images, down, across))
    return (_transforms(x.dtype)[0] @ windows.view(WINDOW**2, -1)).view(WINDOW**2, -1, channels), down, across


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """Zero-padded convolution of x [images, height, width, in] with weight [out, in, 3, 3]."""
    images, height, width, channels = x.shape
    (windows, down, across), (_, kernel, output) = _windows(x), _transforms(x.dtype)
    kernels = (kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(WINDOW**2, channels, -1)
    tiles = (output @ (windows @ kernels).flatten(1)).view(TILE, TILE, images, down, across, -1)
    return tiles.permute(2, 3, 0, 4, 1, 5).reshape(images, down * TILE, across * TILE, -1)[:, :height, :width]


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """`convolve`'s steps, transposed."""
    images, height, width, outputs = gradient.shape
    (windows, down, across), (_, kernel, output) = _windows(x), _transforms(x.dtype)
    padded = F.pad(gradient, (0, 0, 0, across * TILE - width, 0, down * TILE - height))
    tiles = padded.reshape(images, down, TILE, across, TILE, outputs).permute(2, 4, 0, 1, 3, 5).reshape(TILE**2, -1)
    products = windows.mT @ (output.T @ tiles).view(WINDOW**2, -1, outputs)
    return (kernel.T @ products.flatten(1)).view(3, 3, -1, outputs).permute(3, 2, 0, 1)


def _direct(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(x.permute(0, 3, 1, 2), weight, padding=1).permute(0, 2, 3, 1)


class Hybrid(torch.autograd.Function):
    """The same convolution, by the direct kernel but for the weights' gradient, at which that is slowest."""

    PIXELS_IN_CACHE = 3000

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _direct(x, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = context.saved_tensors
        images = max(1, Hybrid.PIXELS_IN_CACHE // x.shape[1:3].numel())
        parts = map(_weight_gradient, x.split(images), gradient.split(images))
        return _direct(gradient, weight.transpose(0, 1).flip(2, 3)), reduce(torch.add, parts)


hybrid: Callable[[Tensor, Tensor], Tensor] = Hybrid.apply

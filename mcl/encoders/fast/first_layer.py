"""BatchNorm's statistics for a first layer, from its input."""

import torch
import torch.nn.functional as F
from torch import Tensor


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

"""Second-order pooling: which channels of a feature map rise and fall together (Li et al., 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor

ITERATIONS = 3
LENGTH = 28
"""Of every image's features, as their own lengths mislead a distance. A trained Conv4's 2x2 maps are about as long."""


def rough_root(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps toward the square root of covariance matrices [..., n, n].

    Stopped early, they reach the large eigenvalues' roots and leave the small ones, mostly noise, damped. Unlike an
    exact root they have a finite gradient where a matrix is singular, as one from fewer places than channels is.
    """
    trace = matrices.diagonal(0, -2, -1).sum(-1).clamp(min=1e-12)[..., None, None]
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    root = remainder = matrices / trace
    for left in reversed(range(ITERATIONS)):
        step = 1.5 * identity - 0.5 * remainder
        root = root @ step
        if left:
            remainder = remainder @ step @ step
    return root * trace.sqrt()


def with_covariance(pooled: Tensor, maps: Tensor) -> Tensor:
    """`pooled` maps, then the root of the covariance of `maps`' channels over their places: [..., rows, 1, channels].

    Added row k pairs each channel with the k-th after it, so half as many rows hold the whole symmetric root. They
    are scaled to keep its Frobenius norm, and to weigh as much as one mean per pooled place, which has the same unit.
    """
    pooled, places, channels = pooled.flatten(-3, -2), maps.flatten(-3, -2), maps.shape[-1]
    places = places - places.mean(-2, keepdim=True)
    root = rough_root(places.mT @ places / places.shape[-2])
    own = torch.arange(channels, device=maps.device)
    offsets = own[: channels // 2 + 1, None]
    copies = torch.where(2 * offsets % channels == 0, 1, 2)
    rows = root.gather(-2, ((own + offsets) % channels).expand(*root.shape[:-2], -1, -1))
    features = torch.cat([pooled, rows * (copies * pooled.shape[-2]).sqrt()], -2)
    return LENGTH * F.normalize(features.flatten(-2), dim=-1).view_as(features).unsqueeze(-2)

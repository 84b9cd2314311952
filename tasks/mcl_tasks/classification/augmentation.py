"""Random changes to training pictures."""

from math import log

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import TaskRandom


def augmented(pixels: Tensor, rng: TaskRandom, size: int, strength: float) -> Tensor:
    """[tasks, examples, height, width, channels], each picture changed in its own way and brought to `size`."""
    chance = rng.uniform(pixels.shape[1], 8).flatten(0, 1).to(pixels.device, non_blocking=True)
    changed = augment(pixels.flatten(0, 1), chance, size, strength)
    return changed.view(*pixels.shape[:2], *changed.shape[1:])


def quarter_turned(pixels: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Each task's pictures with the last `share` of them turned, and each one's number of turns [examples]."""
    each = int(share * pixels.shape[1] / 3)
    counts = [pixels.shape[1] - 3 * each, each, each, each]
    parts = [part.rot90(turns, (2, 3)) for turns, part in enumerate(pixels.split(counts, 1))]
    return torch.cat(parts, 1), torch.repeat_interleave(torch.tensor(counts))


def augment(pixels: Tensor, chance: Tensor, size: int, strength: float = 1.0) -> Tensor:
    """Random crop, flip and colour jitter of [images, height, width, channels], by `chance` [images, 8].

    Drawings (one channel) are only moved and stretched a little, since a mirrored letter is another letter.
    """
    photos = pixels.shape[-1] == 3
    signed = chance * 2 - 1
    side = 1 - 0.45 * strength * chance[:, 0] if photos else 1 + 0.1 * strength * signed[:, 0]
    stretch = (signed[:, 1] * strength * log(4 / 3) / 2).exp()
    extent = torch.stack([side * stretch, side / stretch], 1)
    shift = signed[:, 2:4] * ((1 - extent).clamp(min=0) if photos else 0.12 * strength)
    if photos:
        extent = extent.clamp(max=1)
        extent[:, 0] *= signed[:, 4].sign()
    transform = torch.cat([extent.diag_embed(), shift[..., None]], 2)
    grid = F.affine_grid(transform, [len(pixels), 1, size, size], align_corners=False)
    images = F.grid_sample(pixels.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False)
    if photos:
        brightness, contrast, saturation = (1 + 0.4 * strength * signed[:, 5:]).T[..., None, None, None]
        images = images * brightness
        images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)
        images = images.mean(1, keepdim=True).lerp(images, saturation)
    return images.round().clamp(0, 255).permute(0, 2, 3, 1).to(torch.uint8, memory_format=torch.contiguous_format)

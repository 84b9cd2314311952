"""The supervised first stage (MCL, section 5.1.1): all training classes at once, with augmentation."""

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from mcl import Examples, Given, Recipe, Spec, TaskRandom
from mcl.distributed import world_size
from mcl.settings import Natural, Width
from mcl_tasks.classification.tasks import Images


@dataclass(eq=False, repr=False, kw_only=True)
class Pretraining(Images):
    """A training "task" is a group of labelled images with no support. Validation and tests are few-shot."""

    name = "pretraining"

    group: Width = 64
    """Images per task, and so per set of BatchNorm statistics."""
    small_steps: Natural = 0
    """The first steps that see images at four sevenths of their size, for a third of the cost."""
    augmentation: Annotated[float, Field(ge=0, le=1)] = 1.0
    """How far pictures are cropped, stretched and recoloured. At 0, photos are only mirrored."""

    @cached_property
    def spec(self) -> Spec:
        classes = len(self.source.counts("train", self.class_names["train"]))
        return self.spec_for(classes, self.shots)

    @property
    def recipe(self) -> Recipe:
        return Recipe(steps=3000, batch=world_size(), rate=4e-3, weight_decay=0.05, validations=3, episodes=2000)

    def sample(self, rng: TaskRandom) -> Given:
        if rng.split != "train":
            return super().sample(rng)
        feed = self.feed("train")
        rows = feed.rows
        places = rng.integers(self.group, below=len(rows.order))
        labels = torch.searchsorted(rows.counts.cumsum(0), places, right=True)
        size = self.preprocess.size * 4 // 7 if rng.step < self.small_steps else self.preprocess.size
        chance = rng.uniform(self.group, 8).flatten(0, 1)
        pixels = augment(feed.take(rows.order[places].flatten()), chance, size, self.augmentation)
        y = F.one_hot(labels, len(rows.names)).float()
        return Given.divide(Examples.unpadded(pixels.unflatten(0, places.shape), y), 0)


def augment(pixels: Tensor, chance: Tensor, size: int, strength: float = 1.0) -> Tensor:
    """Random crop, flip and colour jitter of [images, height, width, channels], by `chance` [images, 8].

    Drawings (one channel) are only moved and stretched a little, since a mirrored letter is another letter.
    """
    chance = chance.to(pixels.device)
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

"""The supervised first stage (MCL, section 5.1.1): all training classes at once, with augmentation."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Examples, Given, Recipe, Spec, TaskRandom
from mcl.runtime.distributed import world_size
from mcl.settings import Natural, Share, Width
from mcl_tasks.classification.augmentation import augmented, quarter_turned
from mcl_tasks.classification.episodes import image_spec
from mcl_tasks.classification.tasks import Images, Strength


@dataclass(eq=False, repr=False, kw_only=True)
class Pretraining(Images):
    """A training "task" is a group of labelled images with no support. Validation and tests are few-shot."""

    name = "pretraining"
    STEPS = 3000

    group: Width = 64
    """Images per task, and so per set of BatchNorm statistics."""
    small_steps: Natural = 0
    """The first steps that see images at four sevenths of their size, for a third of the cost."""
    augmentation: Strength = 1.0
    """At 0, photos are still mirrored."""
    turned: Share = 0.0
    """The share of pictures that get one to three quarter turns. Each turn of a class is a class of its own."""

    @cached_property
    def spec(self) -> Spec:
        classes = len(self.source.counts("train", self.class_names["train"]))
        return image_spec(self.network, classes * (4 if self.turned else 1), self.shots)

    @property
    def recipe(self) -> Recipe:
        return Recipe(steps=self.STEPS, batch=world_size(), rate=4e-3, weight_decay=0.05, validations=3, episodes=2000)

    def sample(self, rng: TaskRandom) -> Given:
        if rng.split != "train":
            return super().sample(rng)
        feed = self.feed("train")
        rows = feed.rows
        places = rng.integers(self.group, below=len(rows.order))
        labels = torch.searchsorted(rows.counts.cumsum(0), places, right=True)
        size = self.preprocess.size * 4 // 7 if rng.step < self.small_steps else self.preprocess.size
        chosen = rows.order[places]
        pixels = feed.take(chosen.flatten()).unflatten(0, places.shape)
        pixels = augmented(pixels, rng, size, self.augmentation)
        if self.turned:
            pixels, turns = quarter_turned(pixels, self.turned)
            labels = labels + len(rows.names) * turns
        y = self.answers(chosen, labels.to(pixels.device, non_blocking=True))
        return Given.divide(Examples.unpadded(pixels, y), 0)

    def answers(self, rows: Tensor, labels: Tensor) -> Tensor:
        """What the classifier should say of these training rows: [tasks, group, outputs]."""
        return F.one_hot(labels, self.spec.outputs).float()

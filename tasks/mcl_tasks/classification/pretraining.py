"""The supervised first stage (MCL, section 5.1.1): all training classes at once, with augmentation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from mcl import Examples, Given, Recipe, Spec, TaskRandom, UserError
from mcl.distributed import world_size
from mcl.settings import Natural, Share, Width
from mcl_tasks.classification.augmentation import augmented, quarter_turned
from mcl_tasks.classification.episodes import draw_rows
from mcl_tasks.classification.tasks import Images, Strength
from mcl_tasks.inputs.cache import Rows


@dataclass(eq=False, repr=False, kw_only=True)
class Pretraining(Images):
    """A training "task" is a group of labelled images. Validation and tests are few-shot."""

    name = "pretraining"
    STEPS = 3000

    group: Width = 64
    """Images per task, and so per set of BatchNorm statistics."""
    per_class: Annotated[int, Field(ge=2)] | None = None
    """Makes a group of this many images from each of some classes. It is then its own support."""
    small_steps: Natural = 0
    """The first steps that see images at `small_size`."""
    small_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    """None is four sevenths of the full size, for a third of the cost."""
    augmentation: Strength = 1.0
    """At 0, photos are still mirrored."""
    turned: Share = 0.0
    """The share of pictures that get one to three quarter turns. Each turn of a class is a class of its own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per_class and (self.turned or self.group % self.per_class or self.group == self.per_class):
            raise UserError(
                "With 'per_class', make 'group' a multiple of it, at least twice it, and leave 'turned' at 0."
            )

    @cached_property
    def spec(self) -> Spec:
        classes = len(self.source.counts("train", self.class_names["train"]))
        return self.spec_for(classes * (4 if self.turned else 1), self.shots)

    @property
    def recipe(self) -> Recipe:
        return Recipe(steps=self.STEPS, batch=world_size(), rate=4e-3, weight_decay=0.05, validations=3, episodes=2000)

    def sample(self, rng: TaskRandom) -> Given:
        if rng.split != "train":
            return super().sample(rng)
        feed = self.feed("train")
        rows = feed.rows
        chosen, size = self._draw(rows, rng), self.preprocess.size
        if rng.step < self.small_steps:
            size = self.small_size or size * 4 // 7
        pixels, labels = feed.take(chosen.flatten()).unflatten(0, chosen.shape), rows.labels[chosen]
        pixels = augmented(pixels, rng, size, self.augmentation)
        if self.turned:
            pixels, turns = quarter_turned(pixels, self.turned)
            labels = labels + len(rows.names) * turns
        y = F.one_hot(labels.to(pixels.device, non_blocking=True), self.spec.outputs).float()
        group = Examples.unpadded(pixels, y)
        return Given(group, group) if self.per_class else Given.divide(group, 0)

    def _draw(self, rows: Rows, rng: TaskRandom) -> Tensor:
        if not self.per_class:
            return rows.order[rng.integers(self.group, below=len(rows.order))]
        ways = self.group // self.per_class
        if len(rows.names) < ways or rows.counts.min() < self.per_class:
            raise UserError(
                f"A group needs {ways} classes of {self.per_class} images, but {self.dataset} has {len(rows.names)} "
                f"to train on, and the smallest has {int(rows.counts.min())}. Lower 'group' or 'per_class'."
            )
        return draw_rows(rows, rng, ways, self.per_class).flatten(1)

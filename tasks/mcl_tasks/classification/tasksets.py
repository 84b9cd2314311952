"""learn2learn's task sets as a task family."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl import Examples, Given, Scope, Spec, TaskRandom, Tasks, UserError
from mcl.encoders.base import Folded, device_of
from mcl.protocol import Predictor
from mcl.settings import Count
from mcl_tasks.classification.episodes import accuracy, class_spec


@dataclass(eq=False, repr=False)
class TaskSets(Tasks):
    """Three objects whose `sample()` gives one task's (inputs, labels), with as many examples of each class.

    The first `shots` of each class are the support. `encoder` is any module that takes a batch of inputs.
    """

    metric = "accuracy"

    train: Any
    val: Any
    test: Any
    _: KW_ONLY
    encoder: nn.Module
    shots: Count = 1

    @cached_property
    def spec(self) -> Spec:
        support = self.sample(TaskRandom(range(1), split="train")).known
        encoder = Folded(self.encoder)
        with torch.no_grad():
            width = encoder(support.x.to(device_of(encoder)), Scope())[0, 0].numel()
        return class_spec(partial(_folded, self.encoder), (width,), support.y.shape[-1], self.shots)

    def sample(self, rng: TaskRandom) -> Given:
        tasks = rng.each(lambda _: self._by_shot(*getattr(self, rng.split).sample()))
        x, y = (torch.stack(part) for part in zip(*tasks, strict=True))
        return Given.divide(Examples.unpadded(x, y), self.shots * y.shape[-1])

    def _by_shot(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Every class's first example, then every class's second, and so on."""
        _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
        if counts.min() != counts.max() or counts[0] <= self.shots:
            raise UserError(
                f"A task needs as many examples of each class, and over {self.shots} so that queries are left, "
                f"but this one has {counts.tolist()}. Raise the task set's k, or lower 'shots'."
            )
        order = classes.argsort(stable=True).view(len(counts), -1).T.flatten()
        return x[order], F.one_hot(classes[order]).float()

    def measure(self, episode: Given, support: Examples, predictor: Predictor) -> dict[str, Tensor]:
        return {"accuracy": accuracy(predictor(episode.asked.x), episode.asked)}


def _folded(module: nn.Module, extra_inputs: int) -> Folded:
    return Folded(module)

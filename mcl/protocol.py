"""The contract between the core and a domain.

    episode   = tasks.sample(rng)
    support   = episode.support(learner.prior)
    predictor = learner(support)
    query     = episode.query(predictor)
    loss      = tasks.objective(predictor(query.x), query).mean() + learner.penalty()

Every tensor has a leading task axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

import torch
from torch import Tensor

from mcl.encoders.base import Encoder
from mcl.random import Split, TaskRandom
from mcl.recipe import Recipe
from mcl.settings import Configurable

if TYPE_CHECKING:
    from mcl.learners.base import Learner

Predictor = Callable[[Tensor], Tensor]
"""Inputs [tasks, examples, ...] -> outputs [tasks, examples, outputs]."""

Kind = Literal["classes", "values", "actions"]


def on_device(predictor: Predictor, device: torch.device) -> Predictor:
    """A predictor that takes inputs from wherever they are, and answers there."""
    return lambda x: predictor(x.to(device)).to(x.device)


@dataclass(frozen=True)
class Examples:
    """A support or query set for each task. Every field is [tasks, examples, ...]."""

    x: Tensor
    y: Tensor
    """One-hot classes, target values or actions."""
    mask: Tensor
    """False where a ragged set is padded. Padding may hold any finite values."""

    @classmethod
    def unpadded(cls, x: Tensor, y: Tensor) -> "Examples":
        return Examples(x, y, x.new_ones(x.shape[:2], dtype=torch.bool))

    @property
    def context(self) -> Tensor:
        """What the context encoder reads of each example (eq. 8)."""
        return torch.cat([self.x, self.y], -1)

    @property
    def members(self) -> Tensor:
        """Which examples belong to each class: [tasks, ways, examples]."""
        return (self.y.mT > 0) & self.mask[:, None]

    def mean(self, values: Tensor) -> Tensor:
        """Each task's mean over its real examples: [tasks, examples] -> [tasks]."""
        return torch.where(self.mask, values, 0).sum(1) / self.mask.sum(1).clamp(min=1)

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{name: change(tensor) for name, tensor in vars(self).items()})

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def part(self, index: int, parts: int) -> Self:
        """One of `parts` minibatches, each with a share of every task's examples."""
        return self if parts == 1 else self.map(lambda tensor: tensor[:, index::parts].contiguous())


@dataclass(frozen=True, kw_only=True)
class Spec:
    """All that a learner knows of a domain."""

    kind: Kind
    encoder: Callable[[int], Encoder]
    """Builds phi. The argument counts inputs that the learner appends to x (CAVIA's context; mostly 0)."""
    features: tuple[int, ...]
    """The shape of phi's output: (features,) or, for feature maps, (height, width, channels)."""
    outputs: int
    """The size of a prediction. For classes, the ways."""
    loss: Callable[[Tensor, Any], Tensor]
    """The support loss that learners adapt on: (outputs, examples) -> [tasks]."""
    context: int = 0
    """The size of `Examples.context`. Classes are summarised by their features, and need none."""
    shots: int = 1
    components: int | None = None
    """The default count of meta-components. None means one per feature."""

    @property
    def width(self) -> int:
        return prod(self.features)


class Episode(Protocol):
    """A batch of tasks, met once. In RL each call rolls out the predictor that it is given."""

    def support(self, prior: Predictor, /) -> Examples: ...

    def query(self, predictor: Predictor, /) -> Examples: ...


@dataclass(frozen=True)
class Given:
    """A supervised episode: both sets are there from the start."""

    known: Examples
    asked: Examples

    @staticmethod
    def divide(examples: Examples, known: int) -> "Given":
        """Each task's first `known` examples are its support, and the rest its queries."""
        return Given(examples.map(lambda t: t[:, :known]), examples.map(lambda t: t[:, known:]))

    def support(self, prior: Predictor, /) -> Examples:
        return self.known

    def query(self, predictor: Predictor, /) -> Examples:
        return self.asked


@dataclass(eq=False, repr=False)
class Tasks(Configurable, ABC):
    """A family of tasks. Subclass it as a dataclass; its fields are stored with a run."""

    name: ClassVar[str] = "custom"
    metric: ClassVar[str]
    higher_is_better: ClassVar[bool] = True
    protocol: ClassVar[tuple[str, ...]] = ()
    """The settings that decide the test tasks. Two scores can be paired only if these agree."""

    @property
    @abstractmethod
    def spec(self) -> Spec: ...

    @property
    def recipe(self) -> Recipe:
        """How `train` trains on these tasks unless it is told otherwise."""
        return Recipe()

    @property
    def at_once(self) -> int:
        """How many tasks to evaluate in one batch. It sets speed and memory, not results."""
        return 100

    @abstractmethod
    def sample(self, rng: TaskRandom) -> Episode:
        """One task of `rng.split` for each of `rng`'s streams."""

    def objective(self, outputs: Tensor, query: Any) -> Tensor:
        """The query loss that training minimises: [tasks]."""
        return self.spec.loss(outputs, query)

    @abstractmethod
    def measure(self, episode: Any, support: Any, predictor: Predictor) -> dict[str, Tensor]:
        """Each task's `metric`, and any figures to report beside it: name -> [tasks].

        In those, NaN means not reported. That counts as 0, and a figure that no task reports is dropped.
        """

    def batch_losses(self, learner: "Learner", rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        """Gather a training batch, and give the losses [tasks] of each update on it, at the weights of the moment."""
        device, episode = learner.device, self.sample(rng)
        support = episode.support(on_device(learner.prior, device)).to(device)
        predictor = learner(support)
        query = episode.query(on_device(predictor, device)).to(device)
        for update in range(recipe.epochs * recipe.minibatches):
            if update:
                predictor = learner(support)
            part = query.part(update % recipe.minibatches, recipe.minibatches)
            yield self.objective(predictor(part.x), part)

    def batch_figures(self, learner: "Learner", rng: TaskRandom) -> dict[str, Tensor]:
        """Gather one validation or test batch, and `measure` it."""
        device, episode = learner.device, self.sample(rng)
        support = episode.support(on_device(learner.prior, device)).to(device)
        return self.measure(episode, support, on_device(learner(support), device))

    def distinct(self, split: Split) -> int | None:
        """How many independent tasks the split's episodes cycle through, if they do repeat."""
        return None

    def prepared(self, learner: "Learner", split: Split) -> "Tasks":
        """These tasks, ready for many episodes of this learner and split. A place for caches and checks."""
        return self

    def notes(self) -> list[str]:
        """What a reader must know to judge a result on these tasks."""
        return []

    def close(self) -> None:
        """Release processes and files. The tasks stay usable, and open them again when needed."""

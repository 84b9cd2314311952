"""What passes between a domain and a learner. Every tensor has a leading task axis."""

import copyreg
import io
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal, Protocol, Self

import cloudpickle
import torch
from torch import Tensor

from mcl.encoders.base import Encoder

Predictor = Callable[[Tensor], Tensor]
"""Inputs [tasks, examples, ...] -> outputs [tasks, examples, outputs]."""

Kind = Literal["classes", "values", "actions", "trials"]
"""What a learner predicts. "trials" are actions too, from a learner that adapts at every step (`mcl.Online`)."""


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
    groups: tuple[int, ...] = ()
    """How many of x's numbers stand for each input, such as a category's one-hot code. Empty means one each."""
    shots: int = 1
    components: int | None = None
    """The default count of meta-components. None means one per feature."""
    inputs: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The tasks' settings that turn raw data into x and y, such as a scaling. Weights mean nothing under other
    ones, so these stay with the learner, and any tasks that it meets take them over (`Tasks.seen_by`)."""
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, compare=False)
    """For a method's name, the settings that it takes in this domain unless it is given others."""
    layers: int = 1
    """If there are several, `features` is (layers, width), with the backbone's own output first."""
    layered: "Callable[[], Spec] | None" = field(default=None, compare=False)
    """Gives this spec with an encoder of several layers, where the backbone offers that. A method may prefer it."""

    @property
    def width(self) -> int:
        return prod(self.features)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """`encoder` and `loss` are often closures, which pickle alone refuses."""
        _SpecPickler(pickled := io.BytesIO()).dump(self)
        return pickle.loads, (pickled.getvalue(),)


class _SpecPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A closure may lead back to the spec, so here that is an ordinary object."""
        if isinstance(value, Spec):
            return copyreg.__newobj__, (type(value),), vars(value)  # type: ignore[attr-defined]
        return super().reducer_override(value)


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

"""All that a classifier knows of a kind of input. A new kind is a subclass of `Input`, and an entry in kinds.py."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor, nn

from mcl import UserError


class BlankError(UserError):
    """An item with nothing in it. It is no example, and like no class."""


@dataclass(frozen=True)
class Embedded:
    features: Tensor
    """[layers, width], with the backbone's own output first; or a trained run's features, in their own shape."""
    digest: str
    """Of what the backbone saw, to know an item again."""
    remark: str = ""
    """Why the features may mislead, worded to follow the item's name."""


@dataclass(frozen=True)
class Graph:
    """What an ONNX file needs of an input."""

    module: nn.Module
    """A new one, from the `inputs` to a batch of features."""
    inputs: dict[str, Tensor]
    """An example of each, by name."""
    free_axes: int = 1
    """How many of their leading axes may have any size."""
    about: dict[str, Any] = field(default_factory=dict)
    """How to make them of an item."""


class Input(ABC):
    kind: ClassVar[str]
    """The items, in the plural. It names the kind in a model file, and as a backbone it means the usual one."""
    columns: ClassVar[tuple[str, ...]] = ()
    """The usual headings of a table's column of such items."""
    tells_unknown: ClassVar[bool] = True
    """Whether cosines between features mean enough to call an item unknown unasked."""
    repeats_count: ClassVar[bool] = False
    """Whether equal items are separate observations, as rows of measurements are, and not copies of one."""
    disclosed: ClassVar[str | None] = None
    """What a model file shows of its examples, if that is the user's own data."""

    at_once: int = 512
    """How many items to embed in one call, which is also the most work that an interruption loses."""
    width: int | None = None
    """Of the backbone's own output, if other layers may be wider."""

    @classmethod
    @abstractmethod
    def of_backbone(cls, backbone: str, device: str, mixed_precision: bool) -> Self | None:
        """The input for a backbone that the user names, or None if that is not one of this kind."""

    @classmethod
    @abstractmethod
    def of_design(cls, design: dict[str, Any], device: str) -> Self: ...

    @property
    @abstractmethod
    def design(self) -> dict[str, Any]:
        """What a model file notes, as JSON values."""

    @abstractmethod
    def items(self, X: Any) -> Iterable[Any]:
        """The items in what a user passes."""

    @abstractmethod
    def embed(self, items: list[Any]) -> list[Embedded | UserError]:
        """Each item's features, or why it has none."""

    @abstractmethod
    def graph(self, features: Tensor) -> Graph:
        """`features` is a batch such as `embed` gives."""

    def name(self, item: Any) -> str | None:
        """What to call an item, if there is better than its position."""
        return None

    def file(self, item: Any) -> Path | None:
        """The file that an item is, if it is one."""
        return None

    def describing(self, words: str) -> Any:
        """An item that a class's name alone gives as one more example of it, if there is one."""
        return None

    def directions(self, names: list[str]) -> Tensor | None:
        """Where the backbone can compare items with words: for each name, a vector [width] whose product with the unit
        vector of an item's own output is a logit."""
        return None

    def whole(self) -> Self:
        """The same input, but with nothing cut off an item that the backbone could be shown."""
        return self

    def identity(self) -> str | None:
        """Equal for two inputs only if their `embed` is. None keeps the features out of the cache."""
        return None

    def key(self, item: Any) -> bytes | None:
        """A quick digest of an item's content, to find its features in the cache."""
        return None

    def files(self, path: Path) -> Iterable[Path] | None:
        """The items that are files at or below `path`, or None if it is to be read as a table."""
        return None

    def of_cell(self, cell: str, folder: Path) -> Any:
        """The item that a table's cell stands for. Files are looked for in `folder` first."""
        return cell

    def of_line(self, line: str) -> Any:
        """The item that a line of standard input stands for."""
        return self.of_cell(line, Path())


def one_column(X: Any) -> Iterable[Any]:
    """The items of a list, or of a table with one column, as scikit-learn passes them on."""
    shape = list(getattr(X, "shape", ()))
    if len(shape) == 2 and shape[1] == 1:
        return list(np.asarray(X)[:, 0])
    if len(shape) == 2 or isinstance(X, Mapping) or not isinstance(X, Iterable):
        raise UserError(f"Expected a list or a single column, but got this {type(X).__name__}. Give one column of it.")
    return X

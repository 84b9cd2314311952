"""Plain vectors as a classifier's input, so that any embedding will do."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor, nn

from mcl import UserError
from mcl.errors import quoted
from mcl_tasks.inputs.base import Embedded, Graph, Input


class Vectors(Input):
    """Rows [items, width], or [items, layers, width] to have the examples weigh several embeddings of each item."""

    kind = "features"
    tells_unknown = False
    repeats_count = True
    disclosed = "the rows"

    @classmethod
    def of_backbone(cls, backbone: str, device: str, mixed_precision: bool) -> Self | None:
        return cls() if backbone == cls.kind else None

    @classmethod
    def of_design(cls, design: dict[str, Any], device: str) -> Self:
        return cls()

    @property
    def design(self) -> dict[str, Any]:
        return {}

    def items(self, X: Any) -> Iterable[Any]:
        if issparse(X):
            return [*X.toarray()]
        if hasattr(X, "__array__") and not isinstance(X, Tensor) and np.asarray(X).dtype.kind == "c":
            raise UserError("Complex data not supported. Give the real and the imaginary parts side by side.")
        return list(X) if isinstance(X, Tensor) else np.asarray(X) if hasattr(X, "__array__") else X

    def of_line(self, line: str) -> list[str]:
        """Numbers with commas or spaces between them, or a JSON list."""
        return line.strip("[] ").replace(",", " ").split()

    def embed(self, items: list[Any]) -> list[Embedded | UserError]:
        return [_embedded(item) for item in items]

    def graph(self, features: Tensor) -> Graph:
        return Graph(nn.Unflatten(1, features.shape[1:]), {"features": features[:1].flatten(1).repeat(2, 1)})


def _embedded(item: Any) -> Embedded | UserError:
    try:
        vector = item.detach().cpu().float() if isinstance(item, Tensor) else torch.tensor(np.array(item, np.float32))
    except (ValueError, TypeError):
        return UserError(f"Expected a vector of numbers, but got {quoted(item)}. Embed it first, or name a backbone.")
    if vector.dim() not in (1, 2) or not vector.numel():
        return UserError(
            f"Expected a vector, but got shape {tuple(vector.shape)}. Reshape your data to [items, width], "
            "with a single vector in a list."
        )
    if not vector.isfinite().all():
        return UserError("A vector holds NaN or inf. Fill in its missing values, or leave it out.")
    return Embedded(torch.atleast_2d(vector), sha256(vector.numpy().tobytes()).hexdigest()[:16])

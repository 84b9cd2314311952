"""Components that are linear heads, scored by their cosine to a summary of the support.

These are the meta-components of Zeng, "Toward Better Generalization in Few-Shot Learning through the Meta-Component
Combination", whose equation numbers this package uses. The file needs only torch, and works in any training loop.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MetaComponents(nn.Module):
    """A bank of `count` learned tensors, each of `shape`, whose weighted sums are predictors' weights.

    A summary is scored against the components themselves (eq. 3) or, given `key_dim`, against one learned
    key of that size per component (theta in eq. 9). The components start orthonormal, as far as they can.
    """

    def __init__(self, count: int, shape: tuple[int, ...], key_dim: int | None = None) -> None:
        super().__init__()
        self.components = nn.Parameter(nn.init.orthogonal_(torch.empty(count, *shape)))
        self.keys = None
        if key_dim is not None:
            self.keys = nn.Parameter(torch.randn(count, key_dim) / key_dim**0.5)

    def scores(self, summary: Tensor) -> Tensor:
        """Cosine between each summary and each key (eq. 3 and 9): [..., key_dim] -> [..., count]."""
        keys = self.components.flatten(1) if self.keys is None else self.keys
        return F.normalize(summary, dim=-1) @ F.normalize(keys, dim=-1).T

    def combine(self, scores: Tensor) -> Tensor:
        """The components' sum, weighted by the scores (eq. 4): [..., count] -> [..., *shape]."""
        weights: Tensor = (scores @ self.components.flatten(1)).unflatten(-1, self.components.shape[1:])
        return weights

    def each(self, inputs: Tensor) -> Tensor:
        """What each component alone predicts, as a matrix [outputs, inputs]: [..., inputs] -> [..., count, outputs]."""
        predictions: Tensor = (inputs @ self.components.flatten(0, 1).T).unflatten(-1, self.components.shape[:2])
        return predictions

    def penalty(self) -> Tensor:
        """The sum of the squared off-diagonal entries of the components' Gram matrix (eq. 6)."""
        flat = self.components.flatten(1)
        gram = flat @ flat.T
        return (gram - gram.diagonal().diag()).square().sum()

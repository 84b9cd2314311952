"""Metric baselines for classification."""

from dataclasses import dataclass
from math import log

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.encoders.layers import ConvNorm
from mcl.encoders.plain import halve
from mcl.encoders.scope import Scope
from mcl.learners.base import HeadLearner
from mcl.protocol import Examples, Predictor
from mcl.sets import set_means


def cosines(queries: Tensor, keys: Tensor) -> Tensor:
    """[..., queries, features], [..., keys, features] -> [..., queries, keys]."""
    lengths: Tensor = queries.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    return queries @ F.normalize(keys, dim=-1).mT / lengths


def closeness(queries: Tensor, keys: Tensor) -> Tensor:
    """Minus the squared distance, but for a term that is the same for all keys and so drops out of a softmax."""
    return 2 * (queries @ keys.mT) - (keys * keys).sum(-1)[..., None, :]


@dataclass(eq=False, repr=False, kw_only=True)
class Cosine(HeadLearner):
    """The cosine to each class's mean. MCL with a full set of orthonormal components is exactly this."""

    method = "cosine"
    kinds = ("classes",)

    def build(self) -> None:
        self.log_temperature = nn.Parameter(torch.tensor(log(10.0)))

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        prototypes = set_means(features, support.members)
        return lambda queries: self.log_temperature.exp() * cosines(queries, prototypes)


@dataclass(eq=False, repr=False, kw_only=True)
class Matching(Cosine):
    """Matching Networks (Vinyals et al., 2016), without full context embeddings."""

    method = "matching"

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        def head(queries: Tensor) -> Tensor:
            logits = self.log_temperature.exp() * cosines(queries, features)
            attention = logits.masked_fill(~support.mask[:, None], -torch.inf).softmax(-1)
            return (attention @ support.y).clamp(min=1e-30).log()

        return head


@dataclass(eq=False, repr=False, kw_only=True)
class ProtoNet(HeadLearner):
    """Prototypical Networks (Snell et al., 2017), with a learned temperature."""

    method = "protonet"
    kinds = ("classes",)

    def build(self) -> None:
        self.log_temperature = nn.Parameter(torch.tensor(-0.5 * log(self.spec.width)))

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        prototypes = set_means(features, support.members)
        squares = prototypes.norm(dim=-1).square()[:, None]
        # A softmax ignores what all logits share. Less the first class's product, there is one fewer to compute.
        offsets = prototypes[:, 1:] - prototypes[:, :1]
        return lambda queries: self.log_temperature.exp() * (2 * F.pad(queries @ offsets.mT, (1, 0)) - squares)


@dataclass(eq=False, repr=False, kw_only=True)
class Relation(HeadLearner):
    """Relation Network (Sung et al., 2018): a network scores each pair of query and class mean.

    It trains by cross-entropy like the other methods, where the original regresses on 0 and 1.
    """

    method = "relation"
    kinds = ("classes",)

    def build(self) -> None:
        self.shape = height, width, channels = (1, 1, *self.spec.features)[-3:]
        self.blocks = nn.ModuleList([ConvNorm(2 * channels, 64), ConvNorm(64, 64)])
        for _ in self.blocks:
            height, width = (height // 2, width // 2) if min(height, width) > 1 else (height, width)
        self.output = nn.Sequential(nn.Linear(height * width * 64, 8), nn.LeakyReLU(), nn.Linear(8, 1))

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        prototypes = set_means(features, support.members)
        # The support holds no pairs, so it has no statistics to lend.
        pair_scope = Scope("batch" if scope.norm == "batch" else "frozen")

        def head(queries: Tensor) -> Tensor:
            sides = torch.broadcast_tensors(prototypes[:, None], queries[:, :, None])
            hidden = torch.cat([side.reshape(len(side), -1, *self.shape) for side in sides], -1)
            for block in self.blocks:
                hidden = F.relu(block(hidden, pair_scope))
                hidden = halve(hidden) if min(hidden.shape[2:4]) > 1 else hidden
            logits: Tensor = self.output(hidden.flatten(2)).view(*queries.shape[:2], -1)
            return logits

        return head

"""The classifier that needs no training run."""

from dataclasses import dataclass
from math import log

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.encoders.scope import Scope
from mcl.learners.base import HeadLearner
from mcl.posterior import whole
from mcl.protocol import Examples, Predictor
from mcl.sets import set_means


@dataclass(eq=False, repr=False, kw_only=True)
class Whitened(HeadLearner):
    """Cosine prototypes, in a metric that damps the directions in which the support's classes vary within.

    The metric is (S + I)^-1, for the within-class scatter S of unit features. At one shot this is `cosine`.
    """

    method = "whitened"
    kinds = ("classes",)

    def build(self) -> None:
        self.log_temperature = nn.Parameter(torch.tensor(log(20.0)))

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        units = F.normalize(features, dim=-1)
        means = set_means(units, support.members)
        residuals = (units - support.y @ means) * support.mask[..., None]
        directions = means - whole(residuals, residuals @ means.mT).scores.mT
        lengths = (directions * means).sum(-1, keepdim=True).clamp(min=1e-12).sqrt()
        weights = self.log_temperature.exp() * directions / lengths
        return lambda queries: F.normalize(queries, dim=-1) @ weights.mT

"""MCL's first stage (section 5.1.1), as a learner, so that the one engine runs it too."""

from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from mcl.learners.metric import Cosine, cosines
from mcl.protocol import Examples, Predictor


@dataclass(eq=False, repr=False, kw_only=True)
class Pretrain(Cosine):
    """Trains as a classifier over all training classes; validates and tests as `cosine`.

    If a training group comes as its own support, the classes' means in that group take the classifier's place.
    """

    method = "pretrain"

    head: Literal["linear", "cosine"] = "linear"
    """With "cosine", features are compared by their direction in training, as they will be in episodes."""

    def build(self) -> None:
        super().build()
        self.classifier = nn.Linear(self.spec.width, self.spec.outputs, bias=self.head == "linear")

    def forward(self, support: Examples) -> Predictor:
        if not self.training:
            return super().forward(support)
        scope = self.scope()
        if support.mask.numel():
            return lambda x: self.among_others(self.encoder(x, scope).flatten(2), support.y)
        return lambda x: self.classify(self.encoder(x, scope).flatten(2))

    def classify(self, features: Tensor) -> Tensor:
        if self.head == "cosine":
            return self.log_temperature.exp() * cosines(features, self.classifier.weight[None])
        logits: Tensor = self.classifier(features)
        return logits

    def among_others(self, features: Tensor, labels: Tensor) -> Tensor:
        """Each example's cosine to each class's mean direction, with that example left out. So one pass makes every
        example a query, and part of the others' support."""
        units = F.normalize(features, dim=-1)
        sums = labels.mT @ units
        products = units @ sums.mT
        squared_lengths = sums.square().sum(-1)[:, None] - labels * (2 * products - 1)
        logits = self.log_temperature.exp() * (products - labels) * squared_lengths.clamp(min=1e-12).rsqrt()
        return logits.masked_fill(labels.sum(1, keepdim=True) == 0, -1e9)

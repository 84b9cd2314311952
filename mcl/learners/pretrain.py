"""MCL's first stage (section 5.1.1), as a learner, so that the one engine runs it too."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from mcl.learners.metric import Cosine, cosines
from mcl.protocol import Examples, Predictor


@dataclass(eq=False, repr=False, kw_only=True)
class Pretrain(Cosine):
    """Trains as a classifier over all training classes; validates and tests as `cosine`."""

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
        return lambda x: self.classify(self.encoder(x, scope).flatten(2))

    def classify(self, features: Tensor) -> Tensor:
        if self.head == "cosine":
            return self.log_temperature.exp() * cosines(features, self.classifier.weight[None])
        logits: Tensor = self.classifier(features)
        return logits

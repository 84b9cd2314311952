"""MCL's first stage (section 5.1.1), as a learner, so that the one engine runs it too."""

from dataclasses import dataclass

from torch import nn

from mcl.learners.metric import Cosine
from mcl.protocol import Examples, Predictor


@dataclass(eq=False, repr=False, kw_only=True)
class Pretrain(Cosine):
    """Trains as a linear classifier over all training classes; validates and tests as `cosine`."""

    method = "pretrain"

    def build(self) -> None:
        super().build()
        self.classifier = nn.Linear(self.spec.width, self.spec.outputs)

    def forward(self, support: Examples) -> Predictor:
        if not self.training:
            return super().forward(support)
        scope = self.scope()
        return lambda x: self.classifier(self.encoder(x, scope).flatten(2))

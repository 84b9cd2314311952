"""From the examples' features to logits and familiarity. The examples come as a support of one task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Examples, HeadLearner, Scope
from mcl.learners import layers
from mcl.learners.metric import cosines
from mcl.sets import set_means
from mcl_tasks.inputs.images.encoder import ImageEncoder

Judge = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Features [items, ...] -> a number for each class [items, classes], and familiarity [items]."""
Scores = tuple[float, ...]

MOST_FOLDS = 200
MOST_TO_SCORE, MOST_TO_SCORE_PER_CLASS = 500, 10


class Head(ABC):
    lowest_threshold: ClassVar[float]
    """Of familiarity. Chosen on validation classes, with the default backbone."""

    def scores(self, support: Examples) -> Scores:
        """Whatever is slow to fit. A model file keeps it."""
        return ()

    def weights(self) -> dict[str, Tensor]:
        return {}

    def cooling(self, shots: float) -> float:
        """The right temperature, over the one that suits the examples left out."""
        return 1.0

    @abstractmethod
    def fit(self, support: Examples, scores: Scores) -> Judge: ...

    @abstractmethod
    def left_out(self, support: Examples, scores: Scores) -> tuple[Tensor, Tensor]:
        """What the judge would say of each example, had it not seen that one."""

    def layers(self, features: Tensor) -> Tensor:
        """Features as [items, layers, width]."""
        return features


class LayersHead(Head):
    """`amcl-ridge`. Familiarity is the highest cosine to a class mean, times the root of the head's highest output."""

    lowest_threshold = 0.05

    def scores(self, support: Examples) -> Scores:
        """A few numbers need few examples: of many, some of each class, for as many classes as fit."""
        y = support.y[0]
        each = max(MOST_TO_SCORE_PER_CLASS, MOST_TO_SCORE // y.shape[1])
        chosen = ((y.cumsum(0) * y).sum(1) <= each).nonzero()[:, 0]
        chosen = chosen[y[chosen].argmax(1).argsort(stable=True)][:MOST_TO_SCORE]
        some = support.map(lambda values: values[:, chosen])
        return tuple(layers.adapted_scores(some.x, some)[0].tolist())

    def cooling(self, shots: float) -> float:
        """An example left out meets its own class one short, and ridge regression favours the larger classes."""
        return 1 - 0.65 / shots

    def fit(self, support: Examples, scores: Scores) -> Judge:
        head, _ = layers.solve(support.x, support, torch.tensor([scores]))
        means = _class_means(support.x[:, :, 0], support)
        return lambda features: self._judged(head(features[None])[0], cosines(features[:, 0], means))

    def left_out(self, support: Examples, scores: Scores) -> tuple[Tensor, Tensor]:
        _, outputs = layers.solve(support.x, support, torch.tensor([scores]))
        units, y = F.normalize(support.x[0, :, 0], dim=-1), support.y[0]
        sums = y.T @ units
        to_own = F.cosine_similarity(units, y @ sums - units)
        return self._judged(outputs[0], torch.where(y > 0, to_own[:, None], cosines(units, sums)))

    @staticmethod
    def _judged(outputs: Tensor, to_means: Tensor) -> tuple[Tensor, Tensor]:
        return layers.logits(outputs), to_means.amax(-1) * outputs.amax(-1).clamp(0, 1).sqrt()


@dataclass(frozen=True)
class LearnerHead(Head):
    """A run's method. Familiarity is the highest cosine to a class mean."""

    lowest_threshold = 0.12

    learner: HeadLearner
    encoder: ImageEncoder

    def weights(self) -> dict[str, Tensor]:
        return self.learner.state_dict(prefix="learner.")

    @torch.no_grad()
    def fit(self, support: Examples, scores: Scores) -> Judge:
        scope, means = Scope(), _class_means(support.x.flatten(2), support)
        head = self.learner.fit(self.encoder.refine(support.x, scope).flatten(2), support, scope)
        return lambda features: (
            head(self.encoder.refine(features[None], scope).flatten(2))[0],
            cosines(features.flatten(1), means).amax(-1),
        )

    def left_out(self, support: Examples, scores: Scores) -> tuple[Tensor, Tensor]:
        """Each fold masks the examples left out. Up to `MOST_FOLDS` examples, that is one each."""
        labels = support.y[0].argmax(-1)
        folds = min(len(labels), MOST_FOLDS)
        # Dealing the examples out class by class leaves every class some examples in every fold.
        fold_of = labels.argsort(stable=True).argsort() % folds
        logits, familiarity = torch.empty_like(support.y[0]), torch.empty(len(labels))
        for fold in range(folds):
            out = fold_of == fold
            logits[out], familiarity[out] = self.fit(Examples(support.x, support.y, ~out[None]), ())(support.x[0, out])
        return logits, familiarity

    def layers(self, features: Tensor) -> Tensor:
        return features.flatten(1)[:, None]


def _class_means(features: Tensor, support: Examples) -> Tensor:
    return set_means(F.normalize(features, dim=-1), support.members)[0]

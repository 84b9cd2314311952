"""A learner at work in a classifier: from the examples' features to logits and familiarity.

The examples come as the support of one task. Familiarity is the highest cosine to a class's mean, in the backbone's
own output.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import AMCLRidge, Examples, HeadLearner, Scope
from mcl.kernels import KernelRidge
from mcl.learners.metric import cosines
from mcl.learners.ridge import ClassesHead
from mcl.protocol import Predictor
from mcl_tasks.inputs.images.encoder import ImageEncoder

Judge = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Features [items, ...] -> a number for each class [items, classes], and familiarity [items]."""
Scores = tuple[float, ...]

MOST_FOLDS = 200


@dataclass(frozen=True)
class Head:
    learner: HeadLearner

    @property
    def _kernels(self) -> ClassesHead | None:
        """The default learner's head. Beside logits it gives scores to keep, its own doubt, and left-out answers."""
        if isinstance(self.learner, AMCLRidge) and self.learner.all_layers:
            assert isinstance(self.learner.head, ClassesHead)
            return self.learner.head
        return None

    @property
    def lowest_threshold(self) -> float:
        """Of familiarity. Both were chosen on validation classes, with the default backbone."""
        return 0.05 if self._kernels else 0.12

    def cooling(self, shots: float) -> float:
        """The right temperature, over the one that suits the examples left out.

        An example left out meets its own class one short, and ridge regression favours the larger classes.
        """
        return 1 - 0.65 / shots if self._kernels else 1.0

    def scores(self, support: Examples) -> Scores:
        """The layers' scores. They are slow to fit, so a model file keeps them."""
        return tuple(self._kernels.scores(self._refined(support.x), support)[0].tolist()) if self._kernels else ()

    @torch.no_grad()
    def fit(self, support: Examples, scores: Scores) -> Judge:
        predictor = self._predictor(support, scores)
        class_sums = support.y[0].T @ self._units(support.x[0])

        def judge(features: Tensor) -> tuple[Tensor, Tensor]:
            logits = predictor(self._refined(features[None]))[0]
            return logits, self._familiarity(cosines(self._units(features), class_sums), logits, predictor)

        return judge

    @torch.no_grad()
    def left_out(self, support: Examples, scores: Scores) -> tuple[Tensor, Tensor]:
        """What the judge would say of each example, had it not seen that one."""
        predictor = self._predictor(support, scores)
        logits = predictor.left_out()[0] if isinstance(predictor, KernelRidge) else self._by_folds(support)
        units, y = self._units(support.x[0]), support.y[0]
        class_sums = y.T @ units
        to_own_class = F.cosine_similarity(units, y @ class_sums - units)
        to_classes = torch.where(y > 0, to_own_class[:, None], cosines(units, class_sums))
        return logits, self._familiarity(to_classes, logits, predictor)

    def _by_folds(self, support: Examples) -> Tensor:
        """Each fold masks the examples left out. Up to `MOST_FOLDS` examples, that is one each."""
        labels = support.y[0].argmax(-1)
        folds = min(len(labels), MOST_FOLDS)
        # Dealing the examples out class by class leaves every class some examples in every fold.
        fold_of = labels.argsort(stable=True).argsort() % folds
        features, logits = self._refined(support.x), torch.empty_like(support.y[0])
        for fold in range(folds):
            out = fold_of == fold
            predictor = self.learner.fit(features, Examples(support.x, support.y, ~out[None]), Scope())
            logits[out] = predictor(features[:, out])[0]
        return logits

    def _predictor(self, support: Examples, scores: Scores) -> Predictor:
        if self._kernels:
            return self._kernels.forward(self._refined(support.x), support, torch.tensor([scores]))
        return self.learner.fit(self._refined(support.x), support, Scope())

    def _refined(self, features: Tensor) -> Tensor:
        """As the learner's `fit` takes them: [tasks, items, width]."""
        encoder = self.learner.encoder
        return (encoder.refine(features, Scope()) if isinstance(encoder, ImageEncoder) else features).flatten(2)

    def _units(self, features: Tensor) -> Tensor:
        """The backbone's own output, at length 1: [items, ...] -> [items, width]."""
        spec = self.learner.spec
        return F.normalize(features.flatten(1)[:, : spec.width // spec.layers], dim=-1)

    def _familiarity(self, to_classes: Tensor, logits: Tensor, predictor: Predictor) -> Tensor:
        """Ridge regression's highest output falls far from the examples, so its root counts too."""
        nearest = to_classes.amax(-1)
        if self._kernels and isinstance(predictor, KernelRidge):
            return nearest * (logits.amax(-1) / predictor.sharpness).clamp(0, 1).sqrt()
        return nearest

"""A learner at work in a classifier: from the examples' features to logits and familiarity.

The examples come as the support of one task. Familiarity is the highest cosine to a class's mean, in the backbone's
own output.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import AMCLRidge, Examples, HeadLearner, Scope, kernels
from mcl.kernels import KernelHead, Kernels
from mcl.protocol import Predictor
from mcl_tasks.inputs.images.encoder import ImageEncoder

Judge = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Features [items, ...] -> a number for each class [items, classes], and familiarity [items]."""
Scores = tuple[float, ...]

MOST_FOLDS = 200


class Solution(NamedTuple):
    kept: dict[str, Tensor]
    """What a model file keeps, so that nothing is solved again."""
    scores: Scores
    logits: Tensor
    """With `familiarity`, what the judge would say of each example, had it not seen that one."""
    familiarity: Tensor


@dataclass(frozen=True)
class Head:
    learner: HeadLearner
    ways: int
    several: bool
    """Whether an example may have any number of labels."""

    @property
    def _method(self) -> kernels.Method | None:
        """How the layers' kernels are solved, or None where the learner has a head of another kind."""
        if self.several:
            return "several"
        if isinstance(self.learner, AMCLRidge) and self.learner.all_layers:
            return "discriminant" if self.learner.balanced else "ridge"
        return None

    @property
    def lowest_threshold(self) -> float:
        """Of familiarity. Both were chosen on validation classes, with the default backbone."""
        return 0.05 if self._method else 0.12

    def solve(self, support: Examples) -> Solution:
        units, y = self._units(support.x[0]), support.y[0]
        class_sums, counts = y.T @ units, y.sum(0)
        kept = {"means": F.normalize(class_sums, dim=-1) * _allowance(class_sums, counts, counts)[:, None]}
        if self._method:
            layered = self._by_layer(support)
            scores = kernels.scores(layered, several=self.several)
            head, left_out = kernels.solve(layered, scores, self.sharpness, self._method)
            kept |= {name: getattr(head.kernels, name) for name in ("centre", "spread", "places")}
            kept |= {"weights": head.weights, "bias": head.bias}
            logits, layer_scores = left_out()[0], tuple(scores[0].tolist())
        else:
            logits, layer_scores = self._by_folds(support), ()

        products, own_square = units @ class_sums.T, units.square().sum(-1, keepdim=True)
        lengths = (class_sums.square().sum(-1) - y * (2 * products - own_square)).clamp(min=1e-9).sqrt()
        cosines = (products - y * own_square) / lengths * _allowance(class_sums, counts, counts - y)
        return Solution(kept, layer_scores, logits, self._familiarity(cosines, logits))

    @torch.no_grad()
    def judge(self, support: Examples, scores: Scores, kept: dict[str, Tensor]) -> Judge:
        """Whatever was not `kept` is worked out again."""
        predictor = self._predictor(support, torch.tensor([scores]), kept)
        means = kept["means"] if kept else F.normalize(support.y[0].T @ self._units(support.x[0]), dim=-1)

        def judge(features: Tensor) -> tuple[Tensor, Tensor]:
            logits = predictor(self._refined(features[None]))[0]
            return logits, self._familiarity(self._units(features) @ means.T, logits)

        return judge

    @cached_property
    def sharpness(self) -> float:
        """From the kernels' outputs to logits."""
        learned = self.learner.state_dict().get("head.log_temperature", torch.zeros(()))
        return float(learned.exp()) * kernels.sharpness(self.ways)

    def _predictor(self, support: Examples, scores: Tensor, kept: dict[str, Tensor]) -> Predictor:
        if not self._method:
            return self.learner.fit(self._refined(support.x), support, Scope())
        layered = self._by_layer(support)
        if not kept:
            return kernels.solve(layered, scores, self.sharpness, self._method)[0]
        anchored = Kernels.at(layered.x, layered.mask, kept["centre"], kept["spread"], kept["places"])
        return KernelHead(anchored, scores, kept["weights"], kept["bias"], self.sharpness)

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

    def _by_layer(self, support: Examples) -> Examples:
        return Examples(self._refined(support.x).unflatten(2, (self.learner.spec.layers, -1)), support.y, support.mask)

    def _refined(self, features: Tensor) -> Tensor:
        """As the learner's `fit` takes them: [tasks, items, width]."""
        encoder = self.learner.encoder
        return (encoder.refine(features, Scope()) if isinstance(encoder, ImageEncoder) else features).flatten(2)

    def _units(self, features: Tensor) -> Tensor:
        """The backbone's own output, at length 1: [items, ...] -> [items, width]."""
        spec = self.learner.spec
        return F.normalize(features.flatten(1)[:, : spec.width // spec.layers], dim=-1)

    def _familiarity(self, cosines: Tensor, logits: Tensor) -> Tensor:
        """The kernels' highest output falls far from the examples, so its root counts too."""
        nearest = cosines.amax(-1).clamp(max=1)
        if not self._method:
            return nearest
        return nearest * (logits.amax(-1) / self.sharpness).clamp(0, 1).sqrt()


def _allowance(class_sums: Tensor, counts: Tensor, sizes: Tensor) -> Tensor:
    """A new member is further from the mean of a few than from that of many. This brings its cosine to a class of
    each of these `sizes` up to what the largest class would give."""
    pairs = counts * (counts - 1)
    within = ((class_sums.square().sum(-1) - counts).sum() / pairs.sum()).clamp(0.1, 1) if pairs.any() else 1.0
    return ((within + (1 - within) / sizes.clamp(min=1)) / (within + (1 - within) / counts.max().clamp(min=1))).sqrt()

"""What a classifier's own examples say about it, when each is left out in turn."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Examples
from mcl.learners.metric import cosines
from mcl.protocol import Predictor
from mcl.sets import set_means

MOST_FOLDS = 200
FEWEST_TO_CALIBRATE = 10
# Chosen on miniImageNet's and CUB's validation classes, with the default backbone.
LOWEST_THRESHOLD, THRESHOLD_MARGIN = 0.12, 0.8


@dataclass(frozen=True)
class Review:
    tested: int = 0
    """How many examples could be left out: those whose class has another."""
    accuracy: float | None = None
    temperature: float = 1.0
    calibrated: bool = False
    threshold: float = LOWEST_THRESHOLD
    confused: tuple[tuple[Any, Any, int], ...] = ()
    """(label, taken for, count), most frequent first."""
    suspects: tuple[tuple[str, Any, Any], ...] = ()
    """(example, label, what it looks like), for examples that seem mislabelled."""


def familiarity(support: Examples) -> Callable[[Tensor], Tensor]:
    """The function from features [tasks, images, ...] to each image's highest cosine to a class mean."""
    means = set_means(F.normalize(support.x.flatten(2), dim=-1), support.members)
    return lambda features: cosines(features.flatten(2), means).amax(-1)


def review(fit: Callable[[Examples], Predictor], support: Examples, classes: list[Any], names: list[str]) -> Review:
    """Each fold is a task whose support masks the examples left out. Up to 200 examples, that is one each."""
    labels, count = support.y[0].argmax(-1), len(names)
    folds = min(count, MOST_FOLDS)
    # Dealing the examples out class by class leaves every class some examples in every fold.
    fold_of = labels.argsort(stable=True).argsort() % folds
    logits, familiar = torch.empty_like(support.y[0]), torch.empty(count)
    for fold in range(folds):
        out = fold_of == fold
        rest = Examples(support.x, support.y, ~out[None])
        logits[out], familiar[out] = fit(rest)(support.x[:, out])[0], familiarity(rest)(support.x[:, out])[0]
    tested = (labels.bincount()[labels] > 1).nonzero()[:, 0]
    if not len(tested):
        return Review()
    logits, familiar, labels = logits[tested], familiar[tested], labels[tested]
    calibrated = len(tested) >= FEWEST_TO_CALIBRATE
    temperature = _best_temperature(logits, labels) if calibrated else 1.0
    confidence, guesses = (logits / temperature).softmax(-1).max(-1)
    mistakes = [
        (names[tested[index]], classes[labels[index]], classes[guesses[index]], confidence[index])
        for index in confidence.argsort(descending=True)
        if guesses[index] != labels[index]
    ]
    return Review(
        len(tested),
        1 - len(mistakes) / len(tested),
        temperature,
        calibrated,
        max(LOWEST_THRESHOLD, THRESHOLD_MARGIN * float(familiar.quantile(0.05)) * calibrated),
        tuple(
            (*pair, times) for pair, times in Counter((label, guess) for _, label, guess, _ in mistakes).most_common()
        ),
        tuple((name, label, guess) for name, label, guess, sure in mistakes if sure > 0.8),
    )


def _best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The one of lowest log loss. Smoothed labels (Platt, 1999) keep a flawless record from meaning certainty."""
    temperatures: list[float] = torch.logspace(-1.5, 1.5, 121).tolist()
    return min(temperatures, key=lambda t: float(F.cross_entropy(logits / t, labels, label_smoothing=1 / len(labels))))

"""What a classifier's own examples say about it, when each is left out in turn."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Examples
from mcl_tasks.classification.classifier.head import Head, Scores

FEWEST_TO_CALIBRATE = 10
THRESHOLD_MARGIN = 0.8
SURE_OF_A_MISTAKE = 0.8


@dataclass(frozen=True)
class Review:
    tested: int = 0
    """How many examples could be left out: those whose class has another."""
    accuracy: float | None = None
    temperature: float = 1.0
    calibrated: bool = False
    threshold: float = 0.0
    confused: tuple[tuple[Any, Any, int], ...] = ()
    """(label, taken for, count), most frequent first."""
    suspects: tuple[tuple[str, Any, Any], ...] = ()
    """(example, label, what it looks like), for examples that seem mislabelled."""
    scores: Scores = ()
    """How much each of the backbone's layers counts, for a head that weighs them."""


def review(head: Head, support: Examples, classes: list[Any], names: list[str]) -> Review:
    """The first rows of the support are the examples, one for each of the `names`."""
    labels, scores = support.y[0, : len(names)].argmax(-1), head.scores(support)
    cooling = head.cooling(support.y.shape[1] / len(classes))
    tested = (labels.bincount()[labels] > 1).nonzero()[:, 0]
    if not len(tested):
        return Review(temperature=cooling, threshold=head.lowest_threshold, scores=scores)
    logits, familiarity, labels = (each[tested] for each in (*head.left_out(support, scores), labels))
    calibrated = len(tested) >= FEWEST_TO_CALIBRATE
    temperature = best_temperature(logits, labels) if calibrated else 1.0
    confidence, guesses = (logits / temperature).softmax(-1).max(-1)
    mistakes = [
        (names[tested[index]], classes[labels[index]], classes[guesses[index]], confidence[index])
        for index in confidence.argsort(descending=True)
        if guesses[index] != labels[index]
    ]
    pairs = Counter((label, guess) for _, label, guess, _ in mistakes)
    return Review(
        len(tested),
        1 - len(mistakes) / len(tested),
        temperature * cooling,
        calibrated,
        max(head.lowest_threshold, THRESHOLD_MARGIN * float(familiarity.quantile(0.05)) * calibrated),
        tuple((*pair, times) for pair, times in pairs.most_common()),
        tuple((name, label, guess) for name, label, guess, sure in mistakes if sure > SURE_OF_A_MISTAKE),
        scores,
    )


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The one of lowest log loss. Smoothed labels (Platt, 1999) keep a flawless record from meaning certainty."""
    temperatures: list[float] = torch.logspace(-1.5, 1.5, 121).tolist()
    return min(temperatures, key=lambda t: float(F.cross_entropy(logits / t, labels, label_smoothing=1 / len(labels))))

"""What a classifier says of an item."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mcl_tasks.classification.classifier.head import Judge
from mcl_tasks.classification.classifier.knowledge import Knowledge
from mcl_tasks.classification.classifier.labels import Label


@dataclass(frozen=True)
class Verdict:
    label: Label | None
    """The top class, or None for an item unlike every class."""
    best: Label
    probability: float
    familiarity: float
    probabilities: dict[Label, float]


@dataclass(frozen=True)
class SeveralVerdict:
    labels: list[Label]
    """Those that hold, the most probable first."""
    familiarity: float
    probabilities: dict[Label, float]
    """Each label's own, so they need not sum to 1."""


def judging(known: Knowledge, by_counts: bool) -> Judge:
    """It gives probabilities. With `by_counts`, the classes' sizes are their prior."""
    for_logits = known.judge
    log_prior = torch.tensor([max(known.counts[label], 1) if by_counts else 1 for label in known.classes]).log()

    def judge(features: Tensor) -> tuple[Tensor, Tensor]:
        logits, familiarity = for_logits(features)
        return logits.sigmoid() if known.scheme.several else (logits + log_prior).softmax(-1), familiarity

    return judge


def verdict_of(known: Knowledge, limit: float, shares: list[float], familiarity: float) -> Verdict | SeveralVerdict:
    probabilities, unknown = dict(zip(known.classes, shares, strict=True)), limit > 0 and familiarity < limit
    if known.scheme.several:
        holding = [label for label in known.classes if probabilities[label] >= known.review.label_threshold]
        labels = sorted(holding, key=probabilities.__getitem__, reverse=True)
        return SeveralVerdict([] if unknown else labels, familiarity, probabilities)
    best = known.classes[shares.index(max(shares))]
    return Verdict(None if unknown else best, best, max(shares), familiarity, probabilities)

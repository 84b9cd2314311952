"""What a classifier's own examples say about it, when each is left out in turn."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl_tasks.classification.classifier.head import Scores

FEWEST_TO_CALIBRATE, FEWEST_TO_JUDGE = 10, 3
THRESHOLD_MARGIN = 0.8
SURE_OF_A_MISTAKE, SURE_OF_A_LABEL = 0.8, 0.95
NAME_WEIGHT = 2.0
"""Of a backbone's own logits for the classes' names, until there are examples enough to tell."""
NAME_PRIOR = 8.0
"""The nats by which the examples must speak for dropping the names, or for doubling their weight."""


@dataclass(frozen=True)
class Review:
    tested: int = 0
    """How many examples could be left out: those whose class has another."""
    accuracy: float | None = None
    """The mean of the classes' own accuracies. With several labels on an item, it is the micro-averaged F1."""
    temperature: float = 1.0
    calibrated: bool = False
    threshold: float = 0.0
    confused: tuple[tuple[Any, Any, int], ...] = ()
    """(label, taken for, count), most frequent first."""
    suspects: tuple[tuple[str, Any, Any], ...] = ()
    """(example, label, what it looks like), for examples that seem mislabelled."""
    scores: Scores = ()
    """How much each of the backbone's layers counts, for a head that weighs them."""
    too_small: tuple[Any, ...] = ()
    """The classes whose examples are too few to judge them by."""
    name_weight: float = NAME_WEIGHT
    offset: float = 0.0
    label_threshold: float = 0.5
    """With several labels, a logit has the `offset` added, and a label holds from this probability on."""

    def logits(self, of_examples: Tensor, of_names: Tensor) -> Tensor:
        return (of_examples + self.name_weight * of_names) / self.temperature + self.offset


class LeftOut(NamedTuple):
    """Each field has one entry for each example."""

    names: list[str]
    y: Tensor
    logits: Tensor
    of_names: Tensor
    familiarity: Tensor


def review_classes(start: Review, each: LeftOut, classes: list[Any]) -> Review:
    """Every class counts alike, in the accuracy and in the probabilities."""
    counts, labels = each.y.sum(0), each.y.argmax(-1)
    start = replace(start, too_small=_too_small(classes, counts))
    tested = (counts[labels] > 1).nonzero()[:, 0]
    if not len(tested):
        return start
    labels, logits, of_names, familiarity = (values[tested] for values in (labels, *each[2:]))
    review = replace(start, tested=len(tested), calibrated=len(tested) >= FEWEST_TO_CALIBRATE)
    if review.calibrated:
        temperature, name_weight = best_temperature(logits, labels, of_names)
        threshold = max(start.threshold, THRESHOLD_MARGIN * float(familiarity.quantile(0.05)))
        review = replace(review, temperature=temperature, name_weight=name_weight, threshold=threshold)

    logits = review.logits(logits, of_names)
    guesses = logits.argmax(-1)
    # A large class has many odd members, so a label is doubted only if the classes' sizes speak against it too.
    sureness = logits.softmax(-1).minimum((logits + counts.clamp(min=1).log()).softmax(-1)).gather(1, guesses[:, None])
    wrong = (guesses != labels).nonzero()[:, 0]
    mistakes = [
        (each.names[tested[at]], classes[labels[at]], classes[guesses[at]], float(sureness[at]))
        for at in wrong[sureness[wrong, 0].argsort(descending=True)]
    ]
    judged = counts > 1
    right = torch.bincount(labels[guesses == labels], minlength=len(counts)).double()
    pairs = Counter((label, guess) for _, label, guess, _ in mistakes)
    return replace(
        review,
        accuracy=float((right / counts)[judged].mean()) if judged.sum() > 1 else None,
        confused=tuple((*pair, times) for pair, times in pairs.most_common()),
        suspects=tuple((name, label, guess) for name, label, guess, sure in mistakes if sure > SURE_OF_A_MISTAKE),
    )


def best_temperature(logits: Tensor, labels: Tensor, of_names: Tensor | None = None) -> tuple[float, float]:
    """The temperature and the names' weight of lowest log loss, in which every class counts alike.

    Smoothed labels (Platt, 1999) keep a flawless record from meaning certainty.
    """
    counts = labels.bincount()[labels]
    shares = (1 / counts) / (1 / counts).sum()
    smoothing = float(shares.square().sum())  # One in the effective number of examples.
    weights = (
        [NAME_WEIGHT * each for each in (0, 0.25, 0.5, 1, 2)]
        if of_names is not None and of_names.any()
        else [NAME_WEIGHT]
    )

    def loss(choice: tuple[float, float]) -> float:
        together = (logits + (0 if of_names is None else choice[1] * of_names)) / choice[0]
        fit = F.cross_entropy(together, labels, label_smoothing=smoothing, reduction="none") @ shares
        return float(fit) + NAME_PRIOR * smoothing * abs(choice[1] / NAME_WEIGHT - 1)

    temperatures: list[float] = torch.logspace(-1.5, 3, 181).tolist()
    return min(product(temperatures, weights), key=loss)


def review_labels(start: Review, each: LeftOut, classes: list[Any]) -> Review:
    """For several labels on an item. One logistic curve and one threshold serve them all."""
    from sklearn.linear_model import LogisticRegression

    truth = each.y.bool()
    review = replace(start, too_small=_too_small(classes, each.y.sum(0)), tested=len(truth))
    if len(labelled := each.familiarity[truth.any(1)]):
        review = replace(review, threshold=max(start.threshold, THRESHOLD_MARGIN * float(labelled.quantile(0.05))))
    if len(truth) >= FEWEST_TO_CALIBRATE and truth.any() and not truth.all():
        evidence = torch.stack([each.logits.flatten(), each.of_names.flatten()], 1)
        curve = LogisticRegression(C=10).fit(evidence.numpy(), truth.flatten().numpy())
        slope, of_names = curve.coef_[0].clip(min=[1e-2, 0]).tolist()
        offset = float(curve.intercept_[0])
        review = replace(review, calibrated=True, temperature=1 / slope, name_weight=of_names / slope, offset=offset)
    probabilities = review.logits(each.logits, each.of_names).sigmoid()

    def f1(threshold: float) -> float:
        said = probabilities >= threshold
        return float(2 * (said & truth).sum() / (said.sum() + truth.sum()).clamp(min=1))

    if review.calibrated:  # For calibrated probabilities, the best threshold is half the best F1 (Lipton et al., 2014).
        review = replace(review, label_threshold=max(0.05, *map(f1, torch.linspace(0.1, 0.9, 17).tolist())) / 2)
    doubt = (probabilities * ~truth).amax(1)

    def named(row: Tensor) -> tuple[Any, ...]:
        return tuple(classes[at] for at in row.nonzero()[:, 0])

    suspects = tuple(
        (each.names[at], named(truth[at]), named(probabilities[at] >= review.label_threshold))
        for at in doubt.argsort(descending=True)[: int((doubt > SURE_OF_A_LABEL).sum())]
    )
    return replace(review, accuracy=f1(review.label_threshold), suspects=suspects)


def _too_small(classes: list[Any], counts: Tensor) -> tuple[Any, ...]:
    return tuple(label for label, count in zip(classes, counts.tolist(), strict=True) if count < FEWEST_TO_JUDGE)

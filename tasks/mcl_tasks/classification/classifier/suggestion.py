"""Which items of a pile are most worth labelling: those that stand for many others, which no example stands for yet."""

from collections.abc import Iterable, Sequence
from heapq import nsmallest

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl.kernels import prior_scores
from mcl_tasks.classification.classifier.assembly import Assembly
from mcl_tasks.classification.classifier.knowledge import Knowledge, stacked
from mcl_tasks.inputs.base import Embedded

MOST_SUGGESTED = 5000
MOST_CONSIDERED = 6000


def suggest(pile: Iterable[tuple[int, Embedded]], count: int, assembly: Assembly, known: Knowledge | None) -> list[int]:
    """The places in the pile of `count` items, the most useful first. Copies and known examples are passed over."""
    seen = {example.digest for example in known.examples} if known else set()

    def is_new(entry: tuple[int, Embedded]) -> bool:
        new = entry[1].digest not in seen
        seen.add(entry[1].digest)
        return new

    # The lowest digests are a random sample, and one that does not depend on the pile's order.
    sample = nsmallest(MOST_CONSIDERED, filter(is_new, pile), key=lambda entry: entry[1].digest)
    if not sample:
        return []
    places, rows = [place for place, _ in sample], [embedded.features for _, embedded in sample]
    features = stacked(rows, known.shape if known else None)
    layers = assembly.by_layer(features)
    centre = layers.mean(0)
    scores = torch.tensor(known.review.scores) if known and known.review.scores else prior_scores(layers.shape[1])

    def directions(each: Tensor) -> Tensor:
        """Their products are the scored mean of the layers' cosines, about the pile's centre."""
        return (F.normalize(each - centre, dim=-1) * scores.sqrt()[:, None]).flatten(1)

    units = directions(layers)
    covered = torch.full((len(units),), -1.0)
    for examples in assembly.by_layer(known.features).split(1024) if known and known.examples else ():
        covered = torch.maximum(covered, (units @ directions(examples).T).amax(1))
    likeness = units @ units.T
    first = _for_bare_names(likeness, known.judge(features)[0], known) if known and known.scheme.declared else []
    return [places[index] for index in cover(likeness, covered, count, first)]


def _for_bare_names(likeness: Tensor, logits: Tensor, known: Knowledge) -> list[int]:
    """For each class that has only its name, the most typical of the items that are taken for it."""
    taken = logits.softmax(-1) * F.one_hot(logits.argmax(-1), logits.shape[1])
    typical = torch.where(taken > 0, taken * (likeness @ taken).clamp(min=1e-6), 0)
    bare = [at for at, label in enumerate(known.classes) if not known.counts[label] and taken[:, at].any()]
    return [int(typical[:, at].argmax()) for at in sorted(bare, key=lambda at: -float(taken[:, at].sum()))]


def cover(likeness: Tensor, covered: Tensor, count: int, first: Sequence[int] = ()) -> list[int]:
    """Greedy facility location: each choice adds most to the sum of every item's likeness to its nearest choice."""

    def worth(rows: Tensor, covered: Tensor) -> Tensor:
        return likeness[rows].sub_(covered[rows, None]).clamp_(min=0).sum(0)

    gains, chosen = worth(torch.arange(len(likeness)), covered).double(), []
    for turn in range(min(count, len(likeness))):
        chosen.append(best := first[turn] if turn < len(first) else int(gains.argmax()))
        # Only the items that the choice comes nearer to change what the others are worth.
        nearer, before = (likeness[best] > covered).nonzero()[:, 0], covered
        covered = torch.maximum(covered, likeness[best])
        gains += worth(nearer, covered) - worth(nearer, before)
        gains[best] = -torch.inf
    return chosen

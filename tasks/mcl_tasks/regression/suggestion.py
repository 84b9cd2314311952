"""Which rows to try next. It needs only a learner's predictions, so it serves every method."""

from collections.abc import Callable
from math import tau
from typing import Literal

import torch
from torch import Tensor

from mcl import TaskRandom
from mcl_tasks.regression.gaps import Predict

Goal = Literal["max", "min"]
SIGNS = {"max": 1, "min": -1}
MOST_SUGGESTED = 200
OUTCOMES = 24
"""How many ways a batch's earlier experiments are imagined to turn out."""
SHORTLIST, MOST_TRIED_OUT, MOST_WITNESSES = 400, 48, 200


def expected_gain(outputs: Tensor, known: Tensor, sign: int) -> Tensor:
    """How far each row is expected to pass the best of the `known` values: [..., rows, 2], [..., known] -> [..., rows].

    Before any is known, it is the prediction itself.
    """
    mean, spread = sign * outputs[..., 0].double(), outputs[..., 1].double().exp()
    if not known.shape[-1]:
        return mean
    lead = (mean - (sign * known).amax(-1, keepdim=True)) / spread
    in_spreads: Tensor = lead * torch.special.ndtr(lead) + (-lead.square() / 2).exp() / tau**0.5
    return spread * in_spreads


def suggest(predict: Predict, known: Tensor, candidates: Tensor, count: int, goal: Goal | None) -> list[int]:
    """Places among encoded candidates, all of which are different and untried."""
    if not len(candidates):
        return []
    outputs = predict([(known, candidates)])
    promise = expected_gain(outputs, known[:, -1], SIGNS[goal]) if goal else outputs[:, 1]
    kept = _shortlist(promise, max(SHORTLIST if goal else MOST_TRIED_OUT, 2 * count))
    x = candidates[kept]
    if goal:
        worth = _gains(predict, x, SIGNS[goal])
    else:
        worth = _lessons(predict, x, candidates[:: 1 + len(candidates) // MOST_WITNESSES])
    return kept[_batch(predict, worth, known, x, min(count, len(x)), OUTCOMES if goal else 1)].tolist()


def _shortlist(promise: Tensor, size: int) -> Tensor:
    """The most promising half, and then others of every rank, since the best may all be much alike."""
    order = promise.argsort(descending=True, stable=True)
    return torch.cat([order[: size // 2], order[size // 2 :: 1 + len(order) // size * 2]])


def _gains(predict: Predict, x: Tensor, sign: int) -> Callable[[Tensor], Tensor]:
    """The expected improvement, on average over the imagined outcomes."""

    def worth(imagined: Tensor) -> Tensor:
        outputs = predict([(known, x) for known in imagined]).view(len(imagined), -1, 2)
        return expected_gain(outputs, imagined[..., -1], sign).mean(0)

    return worth


def _lessons(predict: Predict, x: Tensor, witnesses: Tensor) -> Callable[[Tensor], Tensor]:
    """How far the predictions at the witnesses would move, between a low and a high result of each row.

    The mean of that square is the variance that the result would remove.
    """

    def worth(imagined: Tensor) -> Tensor:
        (known,) = imagined
        mean, log_spread = predict([(known, x)]).unbind(-1)
        results = torch.cat([torch.cat([x, (mean + sign * log_spread.exp())[:, None]], 1) for sign in (-1, 1)])
        low, high = predict([(torch.cat([known, row[None]]), witnesses) for row in results])[:, 0].view(2, len(x), -1)
        return torch.square(high - low).mean(1)

    return worth


def _batch(
    predict: Predict, worth: Callable[[Tensor], Tensor], known: Tensor, x: Tensor, count: int, outcomes: int
) -> list[int]:
    """Each pick is the best one given imagined results of those before it, which makes the batch varied."""
    shares = (TaskRandom(range(count), split="train").uniform(outcomes).argsort() + 0.5) / outcomes
    imagined, picks = known[None], list[int]()
    for luck in torch.special.ndtri(shares):
        picks.append(int(worth(imagined).index_fill(0, torch.tensor(picks, dtype=torch.long), -torch.inf).argmax()))
        picked = x[picks[-1:]]
        mean, log_spread = predict([(each, picked) for each in imagined]).unbind(-1)
        results = torch.cat([picked.expand(outcomes, -1), (mean + luck * log_spread.exp())[:, None]], 1)
        imagined = torch.cat([imagined.expand(outcomes, -1, -1), results[:, None]], 1)
    return picks

"""How good suggestions are: campaigns replayed on held-out tasks, whose every result is known.

A campaign tries one row at a time. Its regret is how far its best result so far is short of the task's best, in percent
of the task's range, on average over its first picks. Rows are signed so that higher is better.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from mcl import Examples
from mcl.learners.processes.mixed import as_predictor
from mcl.learners.processes.surfaces import Surfaces
from mcl.protocol import Predictor
from mcl_tasks.regression.series import support_of
from mcl_tasks.regression.suggestion import expected_gain

PICKS, STARTS = 10, 4
LABELS = {
    "regret": f"regret over {PICKS} suggestions, in % of a task's range",
    "fixed_list": "the same for the fixed list that suited past tasks best",
    "no_transfer": "the same for a process without transfer",
}


def regrets(
    learner: Callable[[Examples], Predictor], alone: Surfaces, past: Examples, tasks: Examples, sign: int
) -> dict[str, Tensor]:
    """Each of `LABELS` for each task. The rows of a task stand in random order, and have different inputs."""
    starts = [torch.full((len(tasks.mask), 1), first) % tasks.mask.sum(1, keepdim=True) for first in range(STARTS)]
    from_scratch = [_played(lambda support: as_predictor(alone.opinion(support)), tasks, sign, each) for each in starts]
    return {
        "regret": regret(_played(learner, tasks, sign, starts[0][:, :0]), tasks, sign),
        "fixed_list": regret(fixed_list(past, tasks, sign), tasks, sign),
        "no_transfer": torch.stack([regret(picks, tasks, sign) for picks in from_scratch]).mean(0),
    }


def regret(picks: Tensor, tasks: Examples, sign: int) -> Tensor:
    """[tasks, picks] -> [tasks]."""
    return 100 * (1 - _shares_of_range(tasks, sign).gather(1, picks).cummax(1).values.mean(1))


def _shares_of_range(tasks: Examples, sign: int) -> Tensor:
    """From 0 at a task's worst row to 1 at its best. Where all are alike, all are the best."""
    values = sign * torch.where(tasks.mask, tasks.y[..., 0], tasks.y[:, :1, 0]).double()
    worst, best = values.aminmax(dim=1, keepdim=True)
    return ((values - worst) / (best - worst)).nan_to_num(1.0)


def _next(picks: Tensor, worth: Tensor, mask: Tensor) -> Tensor:
    """The picks, and the best row that is left. With none left, it is the first again."""
    return torch.cat([picks, torch.where(mask.scatter(1, picks, False), worth, -torch.inf).argmax(1, keepdim=True)], 1)


def _played(learner: Callable[[Examples], Predictor], tasks: Examples, sign: int, picks: Tensor) -> Tensor:
    while picks.shape[1] < PICKS:
        known = tasks.context.take_along_dim(picks[..., None], 1)
        picks = _next(picks, expected_gain(learner(support_of(known))(tasks.x), known[..., -1], sign), tasks.mask)
    return picks


def fixed_list(past: Examples, tasks: Examples, sign: int) -> Tensor:
    """The rows that together would have done best on the past tasks, each of which answers by its nearest row."""
    settings, places = tasks.x.flatten(0, 1).unique(dim=0, return_inverse=True)
    answers = [
        shares[mask][torch.cdist(settings, x[mask]).argmin(1)]
        for x, shares, mask in zip(past.x, _shares_of_range(past, sign), past.mask, strict=True)
    ]
    results = torch.stack(answers, 1)[places.view_as(tasks.mask)]
    picks, best = torch.zeros(len(results), 0, dtype=torch.long), torch.zeros_like(results[:, :1])
    for _ in range(PICKS):
        # Between rows that add alike to the best, the one that is better by itself comes first.
        picks = _next(picks, (results.maximum(best) + 1e-3 * results).mean(-1), tasks.mask)
        best = results.take_along_dim(picks[..., None], 1).amax(1, keepdim=True)
    return picks

"""A Gaussian process over inputs of any kind, with a length and a slope for each, of which every task is a draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl.learners.processes.fitted import Fitted, Opinion, Prior
from mcl.learners.processes.warps import LOG_WIDTH, Warp, quantiles_of
from mcl.processes import Departure, Process, Weighed
from mcl.protocol import Examples

FINE = 0.35
"""The length of a task's finer departure, as a share of the broader one's."""


@dataclass(frozen=True)
class Recalled(Examples):
    """Rows of past tasks. A task's own curve must be left out of what predicts it."""

    place: Tensor
    """Each task's place among those that were fitted: [tasks, 1]."""


def pieces(tasks: Examples, rows: int, most: int) -> Recalled:
    """The tasks' first so many rows, then their next so many, and so on, up to `most` such pieces in all."""
    rows = min(rows, tasks.mask.shape[1])
    count = ceil(tasks.mask.shape[1] / rows)

    def cut(values: Tensor) -> Tensor:
        padded: Tensor = F.pad(values, [0, 0] * (values.dim() - 2) + [0, count * rows - values.shape[1]])
        return padded.view(len(values), count, rows, *values.shape[2:]).transpose(0, 1).flatten(0, 1)

    place = torch.arange(len(tasks.mask), device=tasks.mask.device).repeat(count)[:, None]
    every = Recalled(cut(tasks.x), cut(tasks.y), cut(tasks.mask), place)
    return every.map(lambda values: values[every.mask.any(1)][:most])


class OverInputs(Fitted):
    """`groups` says how many of x's numbers stand for each input."""

    TOLERANCE = 0.05
    group: Tensor

    def __init__(self, groups: Sequence[int], **further: Prior) -> None:
        priors = {
            "length": Prior(log(len(groups)) / 2 + 0.3, 1),
            "lengths": Prior(0, 0.7, len(groups)),
            "level": Prior(-0.7, 1.5),
            "slope": Prior(-1.7, 1.5),
            "slopes": Prior(0, 0.7, len(groups)),
            "broad": Prior(-0.8, 1.5),
            "fine": Prior(-1.8, 1.5),
            "noise": Prior(-1.3, 1.5),
            "freedom": Prior(1.5, 1),
        }
        super().__init__(priors | further)
        self.register_buffer("group", torch.arange(len(groups)).repeat_interleave(torch.tensor(groups)), False)

    def process(self, x: Tensor, hyper: SimpleNamespace, size: Tensor | float = 1.0) -> Process:
        size, places = size * torch.ones_like(x[..., 0]), x / (hyper.length + hyper.lengths[self.group]).exp()
        line = F.pad(x, (1, 0), value=1.0) * torch.cat([hyper.level, hyper.slope + hyper.slopes[self.group]]).exp()
        departures = Departure(size * hyper.broad.exp(), places), Departure(size * hyper.fine.exp(), places, FINE)
        return Process(0 * size, size * hyper.noise.exp(), (size[..., None] * line,), departures)


class Surfaces(OverInputs):
    """Each task by itself. Nothing passes from one to another but the hyperparameters."""

    ROWS, PIECES = 24, 32
    """It is fitted on at most so many pieces of tasks, with so many rows each."""
    quantiles: Tensor

    def __init__(self, groups: Sequence[int]) -> None:
        super().__init__(groups, width=LOG_WIDTH)
        self.register_buffer("quantiles", torch.zeros(1).double())

    def fit(self, tasks: Examples) -> None:
        self.quantiles = quantiles_of(tasks.y[tasks.mask].double())
        some = pieces(tasks, self.ROWS, self.PIECES)
        self.maximise(lambda hyper: self._opinion(some, hyper).evidence.sum())

    def opinion(self, support: Examples) -> Opinion:
        return self._opinion(support, self.hyper)

    def _opinion(self, support: Examples, hyper: SimpleNamespace) -> Opinion:
        warp, y = Warp(self.quantiles, hyper.width), support.y.double()
        weighed = Weighed(self.process(support.x.double(), hyper), warp(y), support.mask, 2 + hyper.freedom.exp())

        def at(x: Tensor) -> tuple[Tensor, Tensor]:
            return warp.moments(*weighed.at(self.process(x.double(), hyper), y.new_zeros(*x.shape[:2], 1)))

        return Opinion(weighed.evidence + (warp.log_slope(y[..., 0]) * support.mask).sum(1), at)

"""The trials that training keeps. Their rows lie end to end, so memory follows the steps and not the time limit."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mcl_tasks.reinforcement.play import Trials

ROWS = ("observations", "outputs", "actions", "rewards", "acted", "ended", "terminated")


@dataclass
class Store:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """Each of `ROWS` as in `Trials`, with no task axis, and each trial's count of `rows`, `steps` and `episodes`, and
    whether it is `logged`. A trial that is not logged was played by this run."""

    def __len__(self) -> int:
        return len(self.tensors.get("rows", ()))

    def add(self, parts: Sequence[Trials], *, logged: bool) -> None:
        news = [self.tensors] if self.tensors else []
        for trials in parts:
            real = trials.acted | trials.ended
            counts = {"rows": real.sum(1), "steps": trials.acted.sum(1), "episodes": trials.ended.sum(1)}
            rows = {name: getattr(trials, name)[real] for name in ROWS}
            news.append(rows | counts | {"logged": torch.full((len(real),), logged)})
        self.tensors = {name: torch.cat([each[name] for each in news]) for name in news[0]}

    def places(self, *, logged: bool) -> Tensor:
        """Of the logged trials or of the played ones, oldest first."""
        return (self.tensors["logged"] == logged).nonzero()[:, 0] if self.tensors else torch.zeros(0, dtype=torch.long)

    def steps(self, *, logged: bool) -> int:
        return int(self.tensors["steps"][self.places(logged=logged)].sum()) if self.tensors else 0

    def at_shares(self, shares: Tensor) -> Tensor:
        """The places of the trials that hold the steps at these shares, from 0 to 1, of all the steps."""
        ends = self.tensors["steps"].cumsum(0)
        return torch.searchsorted(ends, (shares.double() * ends[-1]).long(), right=True)

    def take(self, places: Tensor) -> Trials:
        """These trials, padded to the longest of them."""
        counts = self.tensors["rows"]
        starts, row = (counts.cumsum(0) - counts)[places, None], torch.arange(int(counts[places].max()))
        real = row < counts[places, None]
        rows = {name: self.tensors[name][starts + row * real] for name in ROWS}
        for values in rows.values():
            values[~real] = 0
        return Trials(**rows, info=torch.zeros(len(places), int(self.tensors["episodes"][places].max()), 0))

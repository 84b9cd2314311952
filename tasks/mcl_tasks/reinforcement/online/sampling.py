"""Which rows of its trials an update learns from.

Once a policy has learned something, most rows have next to no advantage, and so next to no gradient. An update reads a
sample that favours the others, with weights that keep its gradient unbiased.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mcl import TaskRandom

LEAST_PRIORITY = 0.25
"""In standard deviations of the advantage. The entropy bonus needs every row to have a chance."""
LEAST_SHARE = 0.125


@dataclass(frozen=True)
class Sample:
    """Both fields are [tasks, drawn]."""

    rows: Tensor
    weights: Tensor
    """A sum with these estimates the plain sum over the trial."""

    def take(self, tasks: slice) -> "Sample":
        return Sample(self.rows[tasks], self.weights[tasks])

    def of(self, values: Tensor) -> Tensor:
        """[tasks, rows, ...] -> [tasks, drawn, ...]"""
        starts = values.shape[1] * torch.arange(len(values), device=values.device)[:, None]
        picked = values.flatten(0, 1).index_select(0, (starts + self.rows).flatten())
        return picked.view(*self.rows.shape, *values.shape[2:])


def telling_share(mean_size: Tensor) -> float:
    """The effective share of rows, from the mean absolute value of standardised advantages: 1 if all are of one size,
    0.64 if they are normal, and less when a few stand out."""
    return mean_size.square().nan_to_num().clamp(LEAST_SHARE, 1).item()


def draw(advantage: Tensor, acted: Tensor, count: int, rng: TaskRandom) -> Sample:
    """`count` rows of each trial, at even intervals along its priorities laid end to end."""
    priority = (advantage.nan_to_num().abs().double() + LEAST_PRIORITY) * acted
    ends = priority.cumsum(1)
    interval = ends[:, -1:] / count
    rows = torch.searchsorted(ends, (rng.uniform(1).to(ends) + torch.arange(count).to(ends)) * interval)
    return Sample(rows, (interval / priority.gather(1, rows)).float())

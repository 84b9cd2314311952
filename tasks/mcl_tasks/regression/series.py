"""Episodes from series of unequal length."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcl import Examples, Given, TaskRandom

MOST_QUERIES = 128


@dataclass(frozen=True)
class Series:
    """Several series' encoded rows, end to end. Each row is its inputs, then its target."""

    names: list[str]
    rows: Tensor
    lengths: Tensor

    @staticmethod
    def of(named: dict[str, Tensor]) -> "Series":
        """Each series is sorted, by its first input foremost, so that the order in the file does not matter."""
        parts = [rows[np.lexsort(rows.numpy().T[::-1])] for rows in named.values()]
        return Series(list(named), torch.cat(parts), torch.tensor([len(part) for part in parts]))

    def episode(self, rng: TaskRandom, shots: int, forecast: bool) -> Given:
        """Training draws series at random. Validation and tests cycle through them, so that each counts alike."""
        training = rng.split == "train"
        chosen = rng.integers(below=len(self.names)) if training else torch.tensor(rng.indices) % len(self.names)
        lengths, starts = self.lengths[chosen, None], (self.lengths.cumsum(0) - self.lengths)[chosen, None]
        most, known = shots, torch.full_like(lengths, shots)
        if training and not forecast:  # `mcl adapt` takes any number of rows, so training varies it.
            most = 2 * shots
            known = (1 + rng.integers(1, below=most)).minimum(lengths - 1)
        places = self._shuffled(rng, lengths, most + MOST_QUERIES, fixed=shots if forecast else 0)
        real, is_known = places < lengths, torch.arange(places.shape[1]) < known
        rows = self.rows[starts + places * real]
        x, y = rows[..., :-1], rows[..., -1:]
        support = Examples(x, y * is_known[..., None], is_known).map(lambda tensor: tensor[:, :most])
        return Given(support, Examples(x, y, real & ~is_known))

    def _shuffled(self, rng: TaskRandom, lengths: Tensor, most: int, fixed: int) -> Tensor:
        """Up to `most` places in each series: the first `fixed`, then random others, then any past its end."""
        count = min(int(self.lengths.max()), most) - fixed
        drawn = fixed + rng.distinct(count, below=(lengths[:, 0] - fixed).clamp(min=count))
        places = torch.cat([torch.arange(fixed).expand(len(rng), -1), drawn], 1)
        return places.gather(1, (places >= lengths).argsort(stable=True))

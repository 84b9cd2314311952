"""Series of unequal length, as episodes and as batches to predict."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mcl import Examples, Given, Learner, TaskRandom
from mcl.learners.processes.surfaces import Recalled

MOST_QUERIES = 128
# A mixed model has few numbers to fit, and its cost is cubic in a series' rows.
FITTED_ROWS, FITTED_PER_SERIES = 12_000, 48
MOST_KNOWN, ROWS_AT_ONCE = 512, 2048

Key = TypeVar("Key")
Value = TypeVar("Value")


def grouped(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


@dataclass(frozen=True)
class Series:
    """Several series' encoded rows, end to end. Each row is its inputs, then its target."""

    names: list[str]
    rows: Tensor
    lengths: Tensor
    places: Tensor | None = None
    """Where each stands among the series that a learner starts from, if it is one of them."""

    @staticmethod
    def of(named: dict[str, NDArray[np.float32]], *, forecast: bool = False) -> "Series":
        """Each series is sorted, by its first input foremost, so that the order in the file does not matter.

        To forecast, rows that tie in that input are shuffled. In the sorted order the known ones would be the lowest.
        """
        parts = []
        for name, rows in named.items():
            part = rows[np.lexsort(rows.T[::-1])]
            if forecast:
                lots = np.random.default_rng(list(name.encode())).random(len(part))
                part = part[np.lexsort((lots, part[:, 0]))]
            parts.append(part)
        return Series(list(named), torch.from_numpy(np.concatenate(parts)), torch.tensor([len(part) for part in parts]))

    @cached_property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    def examples(self) -> Examples:
        """The series side by side, for a mixed model. Of a large table, a fixed sample of series and of their rows."""
        count = min(len(self.names), FITTED_ROWS // min(int(self.lengths.max()), FITTED_PER_SERIES))
        return self.first(count, FITTED_PER_SERIES)

    def first(self, count: int, most_rows: int) -> Examples:
        """The first series side by side, each with its rows in a fixed random order."""
        lengths = self.lengths[:count, None]
        places = self._shuffled(TaskRandom(range(count), split="train"), lengths, most_rows, fixed=0)
        rows = self.rows[self.starts[:count, None] + places * (places < lengths)]
        return Examples(rows[..., :-1], rows[..., -1:], places < lengths)

    def averaged(self) -> "Series":
        """With one row for each different input of a series, which has the mean of its repeats."""
        frame = pd.DataFrame(self.rows.numpy())
        series = np.repeat(range(len(self.names)), self.lengths)
        means = frame.groupby([series, *frame.columns[:-1]]).mean().reset_index().to_numpy(np.float32, copy=True)
        rows = torch.from_numpy(means)
        return Series(self.names, rows[:, 1:], rows[:, 0].long().bincount())

    def episode(self, rng: TaskRandom, shots: int, forecast: bool) -> Given:
        """Training draws series at random. Validation and tests cycle through them, so that each counts alike."""
        training = rng.split == "train"
        chosen = rng.integers(below=len(self.names)) if training else torch.tensor(rng.indices) % len(self.names)
        lengths, starts = self.lengths[chosen, None], self.starts[chosen, None]
        most, known = shots, torch.full_like(lengths, shots)
        if training and not forecast:  # `mcl adapt` takes any number of rows, so training varies it.
            most = 2 * shots
            known = (1 + rng.integers(1, below=most)).minimum(lengths - 1)
        places = self._shuffled(rng, lengths, most + MOST_QUERIES, fixed=shots if forecast else 0)
        real, is_known = places < lengths, torch.arange(places.shape[1]) < known
        rows = self.rows[starts + places * real]
        x, y = rows[..., :-1], rows[..., -1:]
        support = Examples(x, y * is_known[..., None], is_known).map(lambda tensor: tensor[:, :most])
        if self.places is not None:
            support = Recalled(support.x, support.y, support.mask, self.places[chosen, None])
        return Given(support, Examples(x, y, real & ~is_known))

    def _shuffled(self, rng: TaskRandom, lengths: Tensor, most: int, fixed: int) -> Tensor:
        """Up to `most` places in each series: the first `fixed`, then random others, then any past its end."""
        count = min(int(self.lengths.max()), most) - fixed
        drawn = fixed + rng.distinct(count, below=(lengths[:, 0] - fixed).clamp(min=count))
        places = torch.cat([torch.arange(fixed).expand(len(rng), -1), drawn], 1)
        return places.gather(1, (places >= lengths).argsort(stable=True))


def support_of(known: Tensor) -> Examples:
    """From encoded rows [series, rows, inputs + 1]. A series with none gets one of padding."""
    count = known.shape[1]
    rows = known if count else known.new_zeros(len(known), 1, known.shape[-1])
    return Examples(rows[..., :-1], rows[..., -1:], torch.full(rows.shape[:2], count > 0))


@torch.no_grad()
def predict_each(learner: Learner, pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
    """The outputs, end to end, for each series' known rows and asked inputs. Series of like size share a batch."""
    outputs: dict[int, Tensor] = {}
    sizes = [(len(known), len(x).bit_length()) for known, x in pairs]
    for (count, bits), members in grouped((size, index) for index, size in enumerate(sizes)).items():
        at_once = max(1, ROWS_AT_ONCE // (count + count**2 // 128 + 2**bits))  # Known rows cost memory in pairs.
        for batch in (members[start : start + at_once] for start in range(0, len(members), at_once)):
            predictor = learner(support_of(torch.stack([pairs[index][0] for index in batch])))
            x = pad_sequence([pairs[index][1] for index in batch], batch_first=True)
            answers = torch.cat([predictor(part) for part in x.split(ROWS_AT_ONCE // 4, 1)], 1)
            outputs |= {index: answer[: len(pairs[index][1])] for index, answer in zip(batch, answers, strict=True)}
    return torch.cat([outputs[index] for index in range(len(pairs))])


def thinned(rows: Tensor) -> Tensor:
    """`MOST_KNOWN` of a series' rows, evenly spread from its first to its last."""
    return rows[np.lexsort(rows.numpy().T[::-1])][torch.linspace(0, len(rows) - 1, MOST_KNOWN).round().long()]

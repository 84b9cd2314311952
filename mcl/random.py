"""Random numbers that belong to a task, whichever batch, process or method meets that task."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Literal, TypeVar, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

T = TypeVar("T")
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


def _split_mix(state: NDArray[np.uint64], position: ArrayLike) -> NDArray[np.uint64]:
    """The output of SplitMix64 (Steele et al., 2014) at any position, with no need to step there."""
    z = state + (np.array(position, np.uint64, ndmin=1) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


class TaskRandom:
    """One random stream per task, derived from (seed, split, step, task index) and drawn all at once.

    Every draw has a leading task axis: `rng.uniform(5, 2)` is [tasks, 5, 2].
    """

    def __init__(self, indices: range, *, split: Split, seed: int = 0, step: int = 0) -> None:
        self.indices, self.split, self.step = indices, split, step
        state = np.zeros(1, np.uint64)
        for part in (seed, SPLITS.index(split), step, indices):
            state = _split_mix(state, part)
        self._state = state[:, None]
        self._position = 0

    def __len__(self) -> int:
        return len(self.indices)

    def _bits(self, shape: tuple[int, ...], width: int) -> Tensor:
        start, self._position = self._position, self._position + prod(shape)
        bits = _split_mix(self._state, np.arange(start, self._position)) >> np.uint64(64 - width)
        return torch.from_numpy(bits.view(np.int64)).view(len(self), *shape)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        # The half keeps a draw off 0 and 1, where the inverse of a distribution function is infinite.
        return (self._bits(shape, 23) + 0.5) * ((high - low) / 2**23) + low

    def normal(self, *shape: int) -> Tensor:
        return torch.erfinv(self.uniform(*shape, low=-1.0)) * 2**0.5

    def integers(self, *shape: int, below: int | Tensor = 2**31) -> Tensor:
        return self._bits(shape, 62) % below

    def distinct(self, count: int, *, below: Tensor) -> Tensor:
        """`count` different integers in random order for each bound in `below` [tasks, ...]."""
        picks = self.integers(*below.shape[1:], count, below=below[..., None] - torch.arange(count))
        # Each pick is a rank among the numbers that earlier picks left. Turn ranks into numbers.
        ranks = np.moveaxis(picks.numpy(), -1, 0).copy()
        for index in range(count - 2, -1, -1):
            ranks[index + 1 :] += ranks[index + 1 :] >= ranks[index]
        return torch.from_numpy(ranks).movedim(0, -1).contiguous()

    def each(self, draw: Callable[[np.random.Generator], T]) -> list[T]:
        """For code that draws one task at a time. Python's, NumPy's and torch's global generators follow the task."""
        saved = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
        tasks = []
        try:
            for seed in self._bits((), 62).tolist():
                random.seed(seed)
                np.random.seed(seed % 2**32)  # noqa: NPY002
                torch.default_generator.manual_seed(seed)
                tasks.append(draw(np.random.default_rng(seed)))
        finally:
            random.setstate(saved[0])
            np.random.set_state(saved[1])  # noqa: NPY002
            torch.set_rng_state(saved[2])
        return tasks


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's own generator (initial weights, dropout) for a block, and leave the caller's as it was."""
    cuda = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(cuda):
        torch.default_generator.manual_seed(seed)
        if cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield

"""A space's values as a table's columns: one for each entry, where a choice is its number and not its one-hot code."""

from math import prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from mcl_envs.spaces import CODED, choices, leaves, one_hot


def limits(space: Space[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
    """For each entry: its least value, its most, and whether it is a choice."""
    parts = []
    for leaf in leaves(space):
        if isinstance(leaf, spaces.Box):
            parts.append((leaf.low.ravel(), leaf.high.ravel(), np.zeros(leaf.low.size, bool)))
        else:
            counts, starts = choices(leaf)
            parts.append((starts, starts + counts - 1, np.ones(len(counts), bool)))
    least, most, whole = map(np.concatenate, zip(*parts, strict=True))
    return least, most, whole


def to_flat(space: Space[Any], entries: NDArray[Any]) -> NDArray[np.float32]:
    """Observations [count, entries] -> [count, size], as Gymnasium flattens them."""
    ends = np.cumsum([prod(leaf.shape or ()) for leaf in leaves(space)])
    pieces = zip(leaves(space), np.split(entries, ends[:-1], 1), strict=True)
    flat = [one_hot(leaf, piece) if isinstance(leaf, CODED) else piece for leaf, piece in pieces]
    return np.concatenate(flat, 1, dtype=np.float32)


def from_flat(space: Space[Any], flat: NDArray[np.float32]) -> list[NDArray[Any]]:
    """Flat observations [count, size] -> a column for each entry."""
    columns, ends = [], np.cumsum([spaces.flatdim(leaf) for leaf in leaves(space)])
    for leaf, piece in zip(leaves(space), np.split(flat, ends[:-1], 1), strict=True):
        if isinstance(leaf, CODED):
            counts, starts = choices(leaf)
            codes = np.split(piece, counts.cumsum()[:-1], 1)
            columns += [code.argmax(1) + start for code, start in zip(codes, starts, strict=True)]
        else:
            columns += list(piece.T)
    return columns

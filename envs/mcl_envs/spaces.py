"""Observations of any supported space as rows of numbers, in the order of Gymnasium's `flatten`."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
CODED = (spaces.Discrete, spaces.MultiDiscrete)
"""The spaces whose values flatten to one-hot codes."""


class ContractError(ValueError):
    """An environment gave something that Gymnasium's interface, or its own spaces, rule out."""


def parts(space: Space[Any]) -> dict[Any, Space[Any]]:
    """A Dict's or a Tuple's spaces, under the keys that index its values. Any other space has none."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def leaves(space: Space[Any]) -> Iterator[Space[Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield space
    for part in parts(space).values():
        yield from leaves(part)


def choices(space: Space[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each entry of a discrete value, how many numbers it may be and the first of them."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(prod(space.shape), 2), np.zeros(prod(space.shape), int)
    assert isinstance(space, CODED)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).astype(int), np.ravel(space.start).astype(int)


def one_hot(space: Space[Any], values: NDArray[Any]) -> NDArray[np.float32]:
    """Discrete values [count, entries] -> each entry's one-hot code, side by side."""
    counts, starts = choices(space)
    shifted = values - starts
    if not ((shifted >= 0) & (shifted < counts) & (shifted % 1 == 0)).all():
        raise ContractError(f"{np.squeeze(values)} is outside {space}")
    codes = np.zeros((len(values), counts.sum()), np.float32)
    codes[np.arange(len(values))[:, None], shifted.astype(int) + counts.cumsum() - counts] = 1
    return codes


def allowed(space: Space[Any], mask: Any, count: int = 1) -> NDArray[np.bool_]:
    """Masks of a discrete space's actions as [count, choices], in the order of the one-hot codes.

    A mask may be nested, with a part for each entry of the action, as Gymnasium's `sample` takes it. A batch has one
    whole mask after another.
    """
    if not isinstance(space, (*CODED, spaces.MultiBinary)):
        raise ContractError(f"there is an action mask, but the actions are {space}, and only discrete ones have masks")
    flags, size = _in_order(mask), choices(space)[0].sum()
    if count > 1 and not (hasattr(mask, "__len__") and len(mask) == count):
        raise ContractError(f"{count} action masks are needed, one after another, but there is {mask!r:.80}")
    if flags.size != count * size or (flags.dtype != bool and ((flags != 0) & (flags != 1)).any()):
        raise ContractError(f"an action mask of {space} must be {size} values, each 0 or 1, but it is {mask!r:.80}")
    return flags.astype(bool).reshape(count, size)


def _in_order(values: Any) -> NDArray[Any]:
    """The numbers in lists and tuples of any depth, as one flat array."""
    if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
        return np.concatenate([_in_order(part) for part in values])
    return as_array(values).ravel()


def same_axes(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether arrays of two shapes list the same entries in the same order: one may be flat, or have axes of size 1."""
    if prod(one) != prod(other):
        return False
    ours, theirs = ([size for size in shape if size != 1] for shape in (one, other))
    return ours == theirs or len(ours) == 1 or len(theirs) == 1


def read_alike(one: Space[Any], other: Space[Any]) -> bool:
    """Whether each flattened number means the same. Bounds may differ, and parts may be renamed but not swapped."""
    ours, theirs = parts(one), parts(other)
    if any(key != their_key and key in theirs for key, their_key in zip(ours, theirs, strict=False)):
        return False
    if ours and len(ours) == len(theirs):
        return all(map(read_alike, ours.values(), theirs.values()))
    our_leaves, their_leaves = list(leaves(one)), list(leaves(other))
    return len(our_leaves) == len(their_leaves) and all(map(_same_columns, our_leaves, their_leaves))


def _same_columns(one: Space[Any], other: Space[Any]) -> bool:
    if isinstance(one, CODED) and isinstance(other, CODED):
        same_choices = all(map(np.array_equal, choices(one), choices(other)))
        return same_choices and same_axes(one.shape or (), other.shape or ())
    if isinstance(one, CODED) or isinstance(other, CODED):
        return spaces.flatdim(one) == spaces.flatdim(other)
    return same_axes(one.shape or (), other.shape or ())


def as_array(values: Any) -> NDArray[Any]:
    """A tensor may be on any device, of any type, and part of a graph."""
    return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)


def _check_shape(given: tuple[int, ...], declared: tuple[int, ...], count: int) -> None:
    if count > 1:
        if given[:1] != (count,):
            raise ContractError(f"{count} observations have shape {given}, and not {(count, *declared)}")
        given = given[1:]
    if given != declared and not same_axes(given, declared):
        swapped = ", with the axes in another order" if sorted(given) == sorted(declared) else ""
        raise ContractError(f"an observation has shape {given}, but its space has shape {declared}{swapped}")


def rows(space: Space[Any], values: Any, count: int = 1) -> NDArray[np.float32]:
    """One observation, or a batch of `count` as a vector environment gives them -> [count, size]."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        try:
            pairs = [(part, values[key]) for key, part in parts(space).items()]
        except (LookupError, TypeError):
            raise ContractError(f"an observation lacks one of the parts {list(parts(space))} of its space") from None
        return np.concatenate([rows(part, value, count) for part, value in pairs], 1)
    coded = isinstance(space, CODED)
    try:
        numbers: NDArray[Any] = as_array(values).astype(np.float64 if coded else np.float32)
    except (TypeError, ValueError):
        raise ContractError(f"the observation {values!r:.80} is not an array of numbers") from None
    _check_shape(numbers.shape, space.shape or (), count)
    numbers = numbers.reshape(count, -1)
    return one_hot(space, numbers) if coded else numbers

"""Gymnasium's observation spaces as inputs: which are supported, how they are stored, and how networks see them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from mcl import UserError
from mcl_envs.spaces import LEAVES, ContractError, leaves, parts, rows

SMALLEST_PICTURE = 12


def check_observations(space: Space[Any]) -> None:
    for leaf in leaves(space):
        if not isinstance(leaf, LEAVES):
            raise UserError(
                "Observations must be Box, Discrete, MultiDiscrete, MultiBinary, or Dicts and Tuples of those, "
                f"but there is a {leaf}. Convert it with a gymnasium.ObservationWrapper."
            )


@contextmanager
def blaming(culprit: str = "The environment broke Gymnasium's contract") -> Iterator[None]:
    try:
        yield
    except ContractError as error:
        raise UserError(f"{culprit}: {error}. Correct what it gives, or the space that it declares.") from None


def flattened(space: Space[Any], observations: Any, count: int = 1) -> Tensor:
    """What a user passes as one observation, or as a batch of `count` -> [count, size]."""
    with blaming("This is not what the policy was trained on"):
        flat = torch.from_numpy(rows(space, observations, count))
    if not flat.isfinite().all():
        raise UserError("An observation holds a value that is not finite. Make it finite.")
    return flat


def batch_size(space: Space[Any], observations: Any) -> int | None:
    """How many observations a user has passed as a batch, or None if it is a single one."""
    for key, part in parts(space).items():
        try:
            return batch_size(part, observations[key])
        except (LookupError, TypeError):
            return None  # Flattening it names the fault.
    return len(observations) if np.ndim(observations) > len(space.shape or ()) else None


def as_json(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        about: dict[str, Any] = {"parts": [[key, as_json(part)] for key, part in parts(space).items()]}
    elif isinstance(space, spaces.Box):
        about = {"shape": list(space.shape), "bounds": [_bound_as_text(space.low), _bound_as_text(space.high)]}
    elif isinstance(space, spaces.MultiBinary):
        about = {"n": np.asarray(space.n).tolist()}
    else:
        assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        about = {"n": (space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()}
        about["start"] = space.start.tolist()
    kind = next(cls for cls in (spaces.Dict, spaces.Tuple, *LEAVES) if isinstance(space, cls))
    return {"type": kind.__name__, "dtype": space.dtype and np.dtype(space.dtype).name, **about}


def _bound_as_text(bound: NDArray[Any]) -> list[str]:
    """Text, since JSON has no infinity. A bound that all entries share is given once."""
    values = bound.flat[:1] if np.unique(bound).size == 1 else bound.ravel()
    return [repr(float(value)) for value in values]


def from_json(about: dict[str, Any]) -> Space[Any]:
    match about["type"]:
        case "Dict":
            return spaces.Dict([(key, from_json(part)) for key, part in about["parts"]])
        case "Tuple":
            return spaces.Tuple(from_json(part) for _, part in about["parts"])
        case "Box":
            with np.errstate(invalid="ignore"):  # The largest int64 is no float, but no integer's bound is ever read.
                low, high = (np.resize(np.array(each, float), about["shape"]) for each in about["bounds"])
                low, high = low.astype(about["dtype"]), high.astype(about["dtype"])
            return spaces.Box(low, np.maximum(low, high), dtype=about["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(about["n"])
        case "Discrete":
            return spaces.Discrete(about["n"], start=about["start"], dtype=about["dtype"])
    return spaces.MultiDiscrete(about["n"], about["dtype"], start=about["start"])


def unflatten(space: Space[Any], flat: Tensor) -> Any:
    """Flat observations [batch, size] as Stable-Baselines3 shows them to an extractor: choices are one-hot."""
    if named := parts(space):
        pieces = flat.split([spaces.flatdim(part) for part in named.values()], 1)
        values = {key: unflatten(part, piece) for (key, part), piece in zip(named.items(), pieces, strict=True)}
        return values if isinstance(space, spaces.Dict) else tuple(values.values())
    return flat.reshape(-1, *space.shape) if isinstance(space, spaces.Box | spaces.MultiBinary) else flat


def is_picture(space: Space[Any]) -> bool:
    shape = space.shape or ()
    return isinstance(space, spaces.Box) and len(shape) in (2, 3) and sorted(shape)[-2] >= SMALLEST_PICTURE


class Sight(nn.Module):
    """Flat observations [batch, size] -> [batch, features]. Pictures pass through a small convolutional network."""

    CHANNELS, FEATURES, LAST_SIDE = 16, 64, 8

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.spaces = list(leaves(space))
        self.networks = nn.ModuleList(
            self._network(leaf) if is_picture(leaf) else nn.Identity() for leaf in self.spaces
        )

    def forward(self, flat: Tensor) -> Tensor:
        pieces = flat.split([spaces.flatdim(leaf) for leaf in self.spaces], 1)
        inputs = map(self._channels_first, self.spaces, pieces)
        return torch.cat([network(each) for network, each in zip(self.networks, inputs, strict=True)], 1)

    @staticmethod
    def _channels_first(leaf: Space[Any], flat: Tensor) -> Tensor:
        if not is_picture(leaf):
            return flat
        shape = (1, *(leaf.shape or ()))[-3:]
        return flat.reshape(-1, *shape).movedim(1 + int(np.argmin(shape)), 1)

    def _network(self, leaf: Space[Any]) -> nn.Module:
        """Strided layers until the maps are small, so that the weights do not grow with the picture."""
        maps, network = self._channels_first(leaf, torch.zeros(1, spaces.flatdim(leaf))), nn.Sequential()
        while max(maps.shape[2:]) > self.LAST_SIDE:
            network.extend([nn.Conv2d(maps.shape[1], self.CHANNELS, 3, stride=2, padding=1), nn.ReLU()])
            maps = network[-2](maps)
        return network.extend([nn.Flatten(), nn.Linear(maps.numel(), self.FEATURES)])

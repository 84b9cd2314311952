"""A hub model's own preprocessing, found by watching its image processor, since each family has other settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mcl import UserError
from mcl_tasks.inputs.images.preprocessing import Preprocessing


@dataclass(frozen=True)
class Imitation:
    """The processor gives (preprocessing(picture) / 255 - mean) / std, with the channels then reversed if `bgr`."""

    preprocessing: Preprocessing
    mean: list[float]
    std: list[float]
    bgr: bool


def imitate(processor: Any, name: str) -> Imitation:
    """Plain colours show the processor's scaling, and noise shows its geometry."""
    black, white, red = (_processed(processor, Image.new("RGB", (400, 300), c)) for c in ("black", "white", "red"))
    size = len(black)
    if black.shape != (size, size, 3):
        raise _refusal(name)
    black, white, red = (values[size // 2, size // 2] for values in (black, white, red))
    bgr = bool(red[2] != black[2])
    as_rgb = slice(None, None, -1 if bgr else 1)
    std = 1 / (white - black)[as_rgb]
    mean = -black[as_rgb] * std

    # On noise, any other size, crop or filter is off by many levels.
    rng = np.random.default_rng(0)
    trials = []
    for shape in ((97, 131, 3), (150, 113, 3)):
        noise = Image.fromarray(rng.integers(0, 256, shape, np.uint8))
        trials.append((noise, (_processed(processor, noise)[..., as_rgb] * std + mean) * 255))
    for candidate in _candidates(size, int(getattr(processor, "resample", None) or 0)):
        if all(np.abs(candidate(noise) - levels).mean() < 1 for noise, levels in trials):
            return Imitation(candidate, mean.round(6).tolist(), std.round(6).tolist(), bgr)
    raise _refusal(name)


def _processed(processor: Any, picture: Image.Image) -> NDArray[np.float64]:
    """[height, width, channels]"""
    values = processor(images=picture, return_tensors="pt")["pixel_values"][0]
    return np.asarray(values.movedim(0, -1).double())


def _refusal(name: str) -> UserError:
    return UserError(
        f"The image processor of '{name}' does more than resize and crop to a square, so mcl cannot give its features. "
        "Choose another backbone, or embed the photos yourself and use Classifier('features')."
    )


def _candidates(size: int, resample: int) -> Iterator[Preprocessing]:
    yield Preprocessing(size, resample=resample)
    for resize in range(size, 2 * size + 1):
        for stretch in (False, True):
            yield Preprocessing(size, resize, resample=resample, stepwise=True, stretch=stretch)

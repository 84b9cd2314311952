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
    def processed(picture: Image.Image) -> NDArray[np.float64]:
        values = processor(images=picture, return_tensors="pt")["pixel_values"][0]
        return np.asarray(values.movedim(0, -1).double())

    black, white, red = (processed(Image.new("RGB", (400, 300), colour)) for colour in ("black", "white", "red"))
    size = len(black)
    if black.shape == (size, size, 3):
        black, white, red = (values[size // 2, size // 2] for values in (black, white, red))
        bgr = bool(red[2] != black[2])
        order = slice(None, None, -1 if bgr else 1)
        mean, std = (-black / (white - black))[order], (1 / (white - black))[order]
        # On noise, any other size, crop or filter is off by many levels.
        rng = np.random.default_rng(0)
        noises = [Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)) for shape in ((97, 131), (150, 113))]
        wanted = [(noise, (processed(noise)[..., order] * std + mean) * 255) for noise in noises]
        for candidate in _candidates(size, int(getattr(processor, "resample", None) or 0)):
            if all(np.abs(candidate(noise) - levels).mean() < 1 for noise, levels in wanted):
                return Imitation(candidate, mean.round(6).tolist(), std.round(6).tolist(), bgr)
    raise UserError(
        f"The image processor of '{name}' does more than resize and crop to a square, so mcl cannot give its features. "
        "Choose another backbone, or embed the photos yourself and use Classifier('features')."
    )


def _candidates(size: int, resample: int) -> Iterator[Preprocessing]:
    yield Preprocessing(size, resample=resample)
    for resize in range(size, 2 * size + 1):
        for stretch in (False, True):
            yield Preprocessing(size, resize, resample=resample, stepwise=True, stretch=stretch)

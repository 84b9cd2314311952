"""From numbers of any depth to the 8-bit levels that a viewer shows."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

CHANNELS = (1, 3, 4)
ROUNDING = 0.01
"""How far resizing may take a float past 0 or 1."""


def of_array(array: NDArray[Any] | torch.Tensor) -> Image.Image:
    """Channels may come first or last. Where both would fit, a tensor has them first and an array last."""
    shape, is_tensor = list(array.shape), isinstance(array, torch.Tensor)
    channels_first = len(shape) == 3 and shape[0] in CHANNELS
    channels_last = len(shape) == 3 and shape[2] in CHANNELS
    if not (len(shape) == 2 or channels_first or channels_last) or 0 in shape:
        raise ValueError(f"expected [height, width], with 1, 3 or 4 channels first or last, but its shape is {shape}")
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    if channels_first and (is_tensor or not channels_last):
        array = array.transpose(1, 2, 0)
    if array.dtype.kind not in "buif":
        raise ValueError(f"its pixels are {array.dtype}, and not real numbers")
    # Other floats are mostly normalised for some network, which cannot be undone.
    if array.dtype.kind == "f" and not -ROUNDING <= array.min() <= array.max() <= 1 + ROUNDING:
        raise ValueError(f"{array.dtype} pixels must lie in 0 to 1, but span {array.min():g} to {array.max():g}")
    return shown(array, (0, 1) if array.dtype.kind == "f" else None)


def of_deep_grey(image: Image.Image) -> Image.Image | None:
    """A grey picture of over 8 bits, or a signed one, which Pillow's own conversion would clip. Else None."""
    tags: Any = getattr(image, "tag_v2", {})
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, [0])[0]
    signed = tags.get(TiffImagePlugin.SAMPLEFORMAT, [1])[0] == 2
    if not (signed or image.mode.startswith(("I", "F"))):
        return None
    values = np.asarray(image)
    if image.format == "PPM" and image.mode == "I":
        values = values.astype(np.uint16)
    elif bits == 12:
        values = values / 4095
    elif bits and image.mode != "F":  # Pillow keeps the bits, but not always their type.
        values = values.astype(f"{'i' if signed else 'u'}{bits // 8}")
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], 65535, values)
    return of_file(values, inverted=tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0)


def of_file(values: NDArray[Any], *, inverted: bool) -> Image.Image:
    """A file holds signed bytes or words only for measurements, such as a scan's, which have no black or white."""
    measured = values.dtype.kind == "i" and values.itemsize <= 2
    image = shown(values, (values.min(), values.max()) if measured else None)
    return image.point(lambda level: 255 - level) if inverted else image


def of_alpha(values: NDArray[Any]) -> Image.Image:
    """Opacity has a range of its own, whatever the colours' is."""
    return shown(values, (0, 65535 if values.dtype == np.uint16 else max(1, np.nanmax(values))))


def shown(values: NDArray[Any], ends: tuple[float, float] | None = None) -> Image.Image:
    """[height, width] or [height, width, channels], with `ends` as black and white."""
    if values.dtype != np.uint8:
        black, white = map(float, ends or _ends(values))
        levels = (values.astype(np.float64) - black) * (255 / (white - black or 1))
        values = np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def _ends(values: NDArray[Any]) -> tuple[float, float]:
    """The usual range that holds the values, or else their own lowest and highest."""
    if values.dtype.kind == "u" and values.itemsize == 2:
        return 0, 65535
    values = values[np.isfinite(values)]
    lowest, highest = values.min(), values.max()
    if lowest >= 0 and highest <= 1 and values.dtype.kind in "fb":
        return 0, 1
    if lowest >= 0 and highest <= 65535 and not (values % 1).any():
        return 0, 255 if highest <= 255 else 65535
    return lowest, highest

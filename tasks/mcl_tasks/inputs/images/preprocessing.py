"""From a picture of any size to the square of pixels that a backbone takes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field

Pixels = NDArray[np.uint8]
Side = Annotated[int, Field(ge=1, le=4096)]

# Past this ratio of its sides, a whole resized picture would be mostly waste, and might not fit in memory.
LONGEST_STRIP = 50


@dataclass(frozen=True)
class Preprocessing:
    size: Side
    resize: Side | None = None
    """The shorter side before a centre crop to `size`. None squeezes the whole picture into the square."""
    ink: bool = False
    """One channel, inverted, for dark strokes on white."""
    resample: Annotated[int, Field(ge=0, le=5)] = int(Image.Resampling.BICUBIC)
    """Pillow's number for the filter."""
    stepwise: bool = False
    """Resize to whole pixels and then crop, as transformers does. Otherwise the centre is resampled in one step,
    and a picture that has the size already stays as it is."""
    stretch: bool = False
    """With `stepwise`, both sides become `resize` before the crop."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 1 if self.ink else 3

    @property
    def at_once(self) -> int:
        """A batch whose first feature maps stay near the size of a CPU's cache."""
        return max(8, 2**16 // self.size**2)

    def __call__(self, image: Image.Image) -> Pixels:
        if self.ink:
            image = ImageOps.invert(image.convert("L"))
        is_strip = max(image.size) > LONGEST_STRIP * min(image.size)
        if self.resize and self.stepwise and (self.stretch or not is_strip):
            image = self._resized_then_cropped(image, self.resize)
        elif image.size != (self.size, self.size):
            image = self._centre(image)
        return np.asarray(image).reshape(self.shape)

    def _centre(self, image: Image.Image) -> Image.Image:
        box = None
        if self.resize:
            half = min(image.size) * min(1, self.size / self.resize) / 2
            box = (image.width / 2 - half, image.height / 2 - half, image.width / 2 + half, image.height / 2 + half)
        return image.resize((self.size, self.size), self.resample, box)

    def _resized_then_cropped(self, image: Image.Image, shorter: int) -> Image.Image:
        if self.stretch:
            width = height = shorter
        else:
            width, height = (int(shorter * side / min(image.size)) for side in image.size)
        left, top = (width - self.size) // 2, (height - self.size) // 2
        return image.resize((width, height), self.resample).crop((left, top, left + self.size, top + self.size))

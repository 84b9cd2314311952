"""The one image reader, for training and prediction alike."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from mcl import UserError
from mcl.settings import Count

pillow_heif.register_heif_opener()

Picture = str | Path | bytes | Image.Image | NDArray[Any]
Pixels = NDArray[np.uint8]

MOST_PIXELS = 150_000_000
SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, less what operating systems and editors leave there."""
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith((".", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"))
    )


def image_files(folder: Path, *, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The image files in a folder and below it. Links are followed, but not in circles."""
    above |= {folder.resolve()}
    for path in visible(folder):
        if path.is_dir():
            if path.resolve() not in above:
                yield from image_files(path, above=above)
        elif path.suffix.lower() in SUFFIXES:
            yield path


def read_image(picture: Picture) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    name = picture if isinstance(picture, str | Path) else "An image"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow remarks on odd metadata, and on sizes that are checked below.
            if isinstance(picture, np.ndarray):
                return _as_shown(_from_array(picture))
            if isinstance(picture, Image.Image):
                return _as_shown(picture)
            with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture) as image:
                return _as_shown(image)
    except UnidentifiedImageError:
        raise UserError(f"{name} is not an image, whatever its name says. Replace or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise UserError(f"{name} cannot be read: {error}. Replace or remove it.") from None


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ValueError(f"expected [height, width] or [height, width, 1, 3 or 4], but its shape is {array.shape}")
    full = {"f": 1, "b": 1}.get(array.dtype.kind, 65535 if array.dtype.str.endswith("u2") else 255)
    if not 0 <= array.min() <= array.max() <= full:
        raise ValueError(f"{array.dtype} pixels must lie in 0 to {full}, but span {array.min()} to {array.max()}")
    return Image.fromarray(array if array.dtype == np.uint8 else np.round(array * (255 / full)).astype(np.uint8))


def _as_shown(image: Image.Image) -> Image.Image:
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"its {image.width} x {image.height} pixels are over the limit of {MOST_PIXELS:,}")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255, which turns a 16-bit picture white.
        values = np.asarray(image)
        image = _from_array(values.astype(np.uint16) if image.mode == "I" and values.max() > 255 else values)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True)
class Preprocessing:
    size: Count
    resize: Count | None = None
    """The shorter side before a centre crop to `size`. None squeezes the whole picture into the square."""
    ink: bool = False
    """One channel, inverted, for dark strokes on white."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 1 if self.ink else 3

    def __call__(self, image: Image.Image) -> Pixels:
        if self.ink:
            image = ImageOps.invert(image.convert("L"))
        if image.size != (self.size, self.size):
            box = None
            if self.resize:
                half = min(image.size) * min(1, self.size / self.resize) / 2
                box = (image.width / 2 - half, image.height / 2 - half, image.width / 2 + half, image.height / 2 + half)
            image = image.resize((self.size, self.size), Image.Resampling.BICUBIC, box)
        return np.asarray(image).reshape(self.shape)

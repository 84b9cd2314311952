"""The one image reader, for training and prediction alike."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, TiffImageFile
from torch import Tensor

from mcl import UserError
from mcl_tasks.inputs.folders import visible
from mcl_tasks.inputs.images import levels

pillow_heif.register_heif_opener()

Picture = str | Path | bytes | Image.Image | NDArray[Any] | Tensor

READER_VERSION = 2
"""Part of every cache's key. Raise it when a file comes to be read otherwise."""
MOST_PIXELS = 150_000_000
SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What sets each EXIF orientation upright.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def image_files(folder: Path, *, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The image files in a folder and below it. Links are followed, but not in circles."""
    above |= {folder.resolve()}
    try:
        paths = visible(folder)
    except PermissionError:
        warnings.warn(f"Passed over {folder}, which you may not read.", stacklevel=2)
        return
    for path in paths:
        if path.is_dir():
            if path.resolve() not in above:
                yield from image_files(path, above=above)
        elif path.suffix.lower() in SUFFIXES:
            yield path


def read_image(picture: Picture) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    name = picture if isinstance(picture, str | os.PathLike) else f"A picture ({type(picture).__name__})"
    try:
        if isinstance(picture, np.ndarray | Tensor):
            return _as_shown(levels.of_array(picture))
        if isinstance(picture, Image.Image):
            return _as_shown(picture)
        if isinstance(picture, str | os.PathLike):
            with Path(picture).open("rb") as file:
                return _decoded(file)
        if isinstance(picture, bytes) or hasattr(picture, "read"):
            return _decoded(io.BytesIO(picture if isinstance(picture, bytes) else picture.read()))
        raise ValueError("expected a path, a file's bytes, a PIL image, an array or a tensor")
    except UnidentifiedImageError:
        raise UserError(
            f"{name} is not an image, or its header is damaged. If a viewer shows it, save it again from there."
        ) from None
    except Exception as error:  # Decoding damaged bytes can raise nearly anything.
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{name} cannot be read: {reason}. Replace or remove it.") from None


def _decoded(file: BinaryIO) -> Image.Image:
    """Pillow reads every picture but the TIFFs whose type of number it lacks or scrambles."""
    is_tiff = file.read(4) in TIFF_STARTS
    file.seek(0)
    if not is_tiff:
        return _as_shown(Image.open(file))
    with suppress(Exception):  # tifffile then reads it, or says what is wrong.
        image = Image.open(file)
        if not _misread(image):
            return _as_shown(image)
    file.seek(0)
    return _as_shown(_tiff(file))


def _misread(image: Image.Image) -> bool:
    """Pillow scrambles deep TIFFs, without a word, if they are raw colour planes, or big-endian and compressed."""
    if not isinstance(image, TiffImageFile):
        return False
    if image.use_load_libtiff:
        return image.tag_v2.prefix == b"MM" and image.mode in ("I", "F")
    return image.tag_v2.get(PLANAR_CONFIGURATION) == 2 and image.tag_v2.get(BITSPERSAMPLE, [1])[0] > 8


def _tiff(file: BinaryIO) -> Image.Image:
    import tifffile

    with tifffile.TiffFile(file, name="picture") as tiff:
        page = tiff.pages.first
        _check_size(page.imagewidth, page.imagelength)
        if page.photometric > tifffile.PHOTOMETRIC.RGB:
            raise ValueError("this TIFF is damaged, or is neither grey nor RGB")
        values = page.asarray()
        if page.axes.startswith("S"):  # The bands are stored one after another.
            values = np.moveaxis(values, 0, -1)
        values = np.atleast_3d(values)
        extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
        alphas = [band for band, kind in extras if kind != tifffile.EXTRASAMPLE.UNSPECIFIED]
        colours = 3 if page.samplesperpixel - len(alphas) >= 3 else 1  # Maps often tag their colours as grey bands.
        image = levels.of_file(values[..., :colours], inverted=page.photometric == tifffile.PHOTOMETRIC.MINISWHITE)
        if alphas:
            image.putalpha(levels.of_alpha(values[..., alphas[0]]))
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof(ExifTags.Base.Orientation)
        return image


def _check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ValueError(f"its {width} x {height} pixels are over the limit of {MOST_PIXELS:,}")


def _as_shown(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    image.load()
    turn = None
    with suppress(Exception):  # Metadata that cannot be parsed leaves the picture as it is stored.
        turn = UPRIGHT.get(int(image.getexif()[ExifTags.Base.Orientation]))
    image = levels.of_deep_grey(image) or image
    if image.has_transparency_data:
        straight = image.convert("LA") if image.mode == "La" else image
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), straight.convert("RGBA"))
    image = image.convert("RGB")
    if turn is not None:
        image = image.transpose(turn)
    image.info = {}  # Or a second reading would turn it again.
    return image

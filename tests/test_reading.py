"""Pictures as people have them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mcl import UserError
from mcl_tasks.inputs.images import reading
from mcl_tasks.inputs.images.reading import Preprocessing, image_files, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8).repeat(16, 0).repeat(16, 1)
PHOTO = Image.fromarray(PIXELS)
GREY = np.asarray(PHOTO.convert("L"))


def error(picture, expected):
    return np.abs(np.asarray(read_image(picture), float) - expected).mean()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.png", "P"),
        ("a.gif", "P"),
        ("a.bmp", "RGB"),
        ("a.tif", "RGBA"),
        ("a.webp", "RGB"),
        ("a.heic", "RGB"),
    ],
)
def test_formats(name, mode):
    (PHOTO.quantize() if mode == "P" else PHOTO.convert(mode)).save(name, quality=95)
    assert list(image_files(Path())) == [Path(name)]
    assert error(name, PIXELS) < 5


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientations(orientation, suffix):
    across = PIXELS.transpose(1, 0, 2)
    stored = [
        PIXELS,
        PIXELS[:, ::-1],
        PIXELS[::-1, ::-1],
        PIXELS[::-1],
        across,
        across[::-1],
        across[::-1, ::-1],
        across[:, ::-1],
    ]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored[orientation - 1]).save(f"a.{suffix}", exif=exif.tobytes(), quality=95)
    assert error(f"a.{suffix}", PIXELS) < 5


@pytest.mark.parametrize(
    ("name", "values"),
    [("a.png", GREY * np.uint16(257)), ("a.tif", GREY * np.int32(257)), ("a.tif", GREY / np.float32(255))],
)
def test_deep_greys(name, values):
    Image.fromarray(values).save(name)
    assert (
        error(name, GREY[..., None])
        == error(values.astype(np.uint16) if values.dtype.kind == "i" else values, GREY[..., None])
        == 0
    )


def test_ink_on_a_transparent_ground_is_ink_on_white():
    Image.fromarray(np.stack([np.zeros_like(GREY), 255 - GREY], -1)).save("ink.png")
    assert error("ink.png", GREY[..., None]) == 0


def test_real_twins(real):
    folder = real("awkward")
    for path in image_files(folder):
        if path.name.startswith("broken"):
            with pytest.raises(UserError, match=path.name):
                read_image(path)
        else:
            assert error(path, np.asarray(Image.open(folder / f"{path.name.split('.')[0]}.png").convert("RGB"))) < 5


def test_broken_and_huge_pictures_are_named(monkeypatch):
    PHOTO.save("whole.jpg")
    Path("cut.jpg").write_bytes(Path("whole.jpg").read_bytes()[:700])
    Path("page.jpg").write_text("<html>")
    for name in ("cut.jpg", "page.jpg", "absent.jpg"):
        with pytest.raises(UserError, match=name):
            read_image(name)
    with pytest.raises(UserError, match="must lie in 0 to 1"):
        read_image(PIXELS.astype(float))
    with pytest.raises(UserError, match=r"shape is \(3, 48, 64\)"):
        read_image(PIXELS.transpose(2, 0, 1))
    monkeypatch.setattr(reading, "MOST_PIXELS", 1000)
    with pytest.raises(UserError, match=r"whole\.jpg.*over the limit"):
        read_image("whole.jpg")


def test_clutter_and_circular_links_are_passed_over():
    for name in ("a/b.png", "a/._b.png", "a/Thumbs.db", "__MACOSX/b.png", "a/.ipynb_checkpoints/b.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("a/loop").symlink_to("..")
    assert list(image_files(Path())) == [Path("a/b.png")]


def test_resize_and_centre_crop():
    large = PHOTO.resize((184, 92))
    np.testing.assert_array_equal(Preprocessing(84, 92)(large), np.asarray(large)[4:88, 50:134])
    np.testing.assert_array_equal(Preprocessing(84, 92)(large.resize((84, 84))), large.resize((84, 84)))

"""Pictures as people have them."""

import io
import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mcl import UserError
from mcl_tasks.inputs.images import reading
from mcl_tasks.inputs.images.preprocessing import Preprocessing
from mcl_tasks.inputs.images.reading import image_files, read_image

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


FULL = ((GREY - GREY.min()) * (255 / np.ptp(GREY))).round()
DEPTHS = {
    "i1": FULL - 128, "i2": FULL * 8 - 1000, "i4": FULL * 1e5 - 7, "i8": FULL * 3 - 9, "u2": FULL * 257,
    "u4": FULL * 16843009, "f2": FULL / 255, "f4": FULL * 0.37 - 5, "f8": FULL / 255,
}  # fmt: skip


@pytest.mark.parametrize("kind", DEPTHS)
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_tiffs_of_every_depth_and_sign(kind, order, compression):
    values, options = DEPTHS[kind].astype(kind), {"byteorder": order, "compression": compression}
    tifffile.imwrite("grey.tif", values, **options)
    tifffile.imwrite("negative.tif", values, photometric="miniswhite", **options)
    tifffile.imwrite("planes.tif", np.stack([values] * 3), photometric="rgb", planarconfig="separate", **options)
    tifffile.imwrite("turned.tif", values[::-1, ::-1], extratags=[(274, "H", 1, 3)], **options)
    for name in ("grey", "negative", "planes", "turned"):
        assert error(f"{name}.tif", (255 - FULL if name == "negative" else FULL)[..., None]) < 0.6, name


def test_twelve_bits_dark_words_and_holes():
    tags = {256: 2, 257: 1, 258: 12, 259: 1, 262: 1, 273: 110, 278: 1, 279: 3}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    assert error(b"II*\0" + struct.pack("<IH", 8, 8) + entries + bytes(4) + b"\xff\xf8\x00", [[255], [128]]) == 0
    assert error(b"P5 2 1 65535 " + struct.pack(">HH", 0, 250), [[0], [1]]) == 0
    Image.fromarray(np.array([[np.nan, -2, 6, 0]], np.float32)).save("holes.tif")
    assert error("holes.tif", [[0], [0], [255], [64]]) == 0
    Image.fromarray(np.array([[7, 257]], np.uint16)).save("keyed.png", transparency=7)
    assert error("keyed.png", [[255], [1]]) == 0


@pytest.mark.parametrize(
    "picture",
    [
        PIXELS.transpose(2, 0, 1),
        PIXELS.astype(np.int64),
        PIXELS / np.float16(255),
        torch.tensor(PIXELS),
        (torch.tensor(PIXELS).permute(2, 0, 1) / 255).requires_grad_(),
        (torch.tensor(PIXELS).permute(2, 0, 1) / 255).bfloat16(),
        PHOTO.convert("RGBA").convert("RGBa"),
    ],
)
def test_arrays_and_tensors(picture):
    assert error(picture, PIXELS) < 0.3


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (torch.randn(3, 9, 9), "Tensor.*must lie in 0 to 1"),
        (PIXELS[None], r"shape is \[1, 48, 64, 3\]"),
        (PIXELS[:0], "shape is"),
        (PIXELS * 1j, "complex"),
        (None, "NoneType.*expected a path"),
    ],
)
def test_what_is_no_picture_is_refused_by_name(picture, message):
    with pytest.raises(UserError, match=message):
        read_image(picture)


def saved(kind, **options):
    file = io.BytesIO()
    PHOTO.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
@given(st.sampled_from([271, 282, 296, 34665, 34853]), st.integers(1, 12), st.integers(0, 9), st.binary(max_size=4))
def test_an_odd_exif_tag_costs_neither_the_picture_nor_its_turn(kind, tag, form, count, value):
    tags = struct.pack("<HHII", 274, 3, 1, 3) + struct.pack("<HHI4s", tag, form, count, value)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert error(saved(kind, exif=exif, quality=95), PIXELS[::-1, ::-1]) < 5


def png_with(name, content, place):
    chunk = len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)
    return saved("png")[:place] + chunk + saved("png")[place:]


@pytest.mark.parametrize("place", [33, -12])
def test_metadata_costs_no_picture_unless_pillow_refuses_it_and_then_the_cause_is_named(place):
    assert error(png_with(b"eXIf", b"no exif", place), PIXELS) == 0
    assert error(png_with(b"zTXt", b"notes\0\0" + zlib.compress(bytes(2**19)), place), PIXELS) == 0
    with pytest.raises(UserError, match=r"Truncated pHYs chunk"):
        read_image(png_with(b"pHYs", b"cut", place))


def test_a_damaged_header_is_named():
    with pytest.raises(UserError, match="header is damaged"):
        read_image(b"\xff\xd8\xff\xe0\0\x07JFIF\0" + saved("jpeg")[2:])


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(("colours", "photometric"), [(PIXELS, "rgb"), (GREY[..., None], "minisblack")])
@pytest.mark.parametrize(("kind", "scale", "opaque"), [("f4", 1, 1), ("f8", 1 / 255, 1), ("u2", 257, 65535)])
def test_a_tiffs_further_band_is_opacity_only_if_it_says_so(kind, scale, opaque, colours, photometric, planes):
    band = np.broadcast_to(np.arange(64)[:, None] < 32, (48, 64, 1))
    values = np.dstack([colours * float(scale), band * opaque]).astype(kind)
    for extra, expected in (("unspecified", colours), ("unassalpha", np.where(band, colours, 255))):
        stored = np.moveaxis(values, -1, 0) if planes == "separate" else values
        tifffile.imwrite("a.tif", stored, photometric=photometric, planarconfig=planes, extrasamples=[extra])
        assert error("a.tif", expected) < 1


def test_three_bands_tagged_as_grey_are_colours():
    tifffile.imwrite("a.tif", PIXELS.astype("u2") * 257, photometric="minisblack", planarconfig="contig")
    assert error("a.tif", PIXELS) == 0


def test_floats_may_pass_their_range_by_a_resizes_rounding():
    assert np.asarray(read_image(torch.tensor([[1.0000002, 0.2, -1e-7]])))[0, :, 0].tolist() == [255, 51, 0]


def test_reading_in_threads_leaves_the_warnings_alone():
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read_image, [saved("png")] * 200))
    assert warnings.filters == before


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
    Path("cut.png").write_bytes(saved("png")[:100])
    Path("cut.tif").write_bytes(saved("tiff")[:900])
    for name in ("cut.jpg", "cut.png", "cut.tif", "page.jpg", "absent.jpg"):
        with pytest.raises(UserError, match=name):
            read_image(name)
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


@pytest.mark.parametrize(("stretch", "resized", "left"), [(False, (26, 20), 5), (True, (20, 20), 2)])
def test_stepwise_preprocessing_resizes_and_then_crops(stretch, resized, left):
    preprocess = Preprocessing(16, 20, resample=2, stepwise=True, stretch=stretch)
    expected = np.asarray(PHOTO.resize(resized, Image.Resampling.BILINEAR))[2:18, left : left + 16]
    np.testing.assert_array_equal(preprocess(PHOTO), expected)
    assert preprocess(Image.new("RGB", (1, 10**6))).shape == (16, 16, 3)

"""The coloured shapes of MCL's section 5.3, drawn on demand. A class is a colour and a shape."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from PIL import Image, ImageDraw

from mcl.random import Split
from mcl_tasks.classification.datasets.layouts import Classes, Entry, Layout

COLOURS = {
    "black": (20, 20, 20),
    "blue": (30, 70, 220),
    "green": (30, 160, 60),
    "orange": (245, 140, 20),
    "red": (220, 30, 30),
    "yellow": (235, 220, 30),
}
SIDES = {"circle": 64, "triangle": 3, "quadrilateral": 4, "pentagon": 5, "hexagon": 6}
IMAGES_PER_CLASS = 60
CANVAS = 96


def _split() -> Classes:
    """Held-out classes are new pairs of a colour and a shape, each of which training has seen."""
    turns: tuple[Split, ...] = ("test", "train", "val", "train", "train", "test", "train", "val")
    classes: Classes = {"train": [], "val": [], "test": []}
    for index, pair in enumerate(product(COLOURS, SIDES)):
        classes[turns[index % len(turns)]].append(" ".join(pair))
    return classes


def _draw(label: str, rng: np.random.Generator) -> Image.Image:
    colour, shape = label.split()
    radius = rng.uniform(0.3, 0.45) * CANVAS
    x, y = rng.uniform(radius, CANVAS - radius, 2)
    fill = (np.array(COLOURS[colour]) + rng.integers(-20, 21, 3)).clip(0, 255)
    image = Image.new("RGB", (CANVAS, CANVAS), "white")
    ImageDraw.Draw(image).regular_polygon((x, y, radius), SIDES[shape], rng.uniform(0, 360), tuple(fill.tolist()))
    return image


def shapes() -> Layout:
    classes = _split()

    def entries(split: Split) -> Iterator[Entry]:
        for label in classes[split]:
            rng = np.random.default_rng(list(label.encode()))
            yield from (Entry(label, _draw(label, rng)) for _ in range(IMAGES_PER_CLASS))

    return Layout([], entries, classes)

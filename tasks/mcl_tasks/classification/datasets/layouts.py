"""The ways in which image data sets lie on disk. Each reader returns None if its layout is not there."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mcl import UserError
from mcl.random import SPLITS, Split
from mcl_tasks.classification.datasets.pickles import as_text, read_pickle
from mcl_tasks.inputs.folders import Filed, read_classes, split_named, visible
from mcl_tasks.inputs.images.reading import Picture, image_files, read_image
from mcl_tasks.inputs.tables.reading import Sheet

Classes = dict[Split, list[str]]


@dataclass(frozen=True, slots=True)
class Entry:
    label: str
    picture: Picture
    box: tuple[float, ...] | None = None
    """Left, top, width and height of the part to keep."""

    def read(self) -> Image.Image:
        image = read_image(self.picture)
        if not self.box:
            return image
        left, top, width, height = self.box
        return image.crop((max(left, 0), max(top, 0), min(left + width, image.width), min(top + height, image.height)))


@dataclass(frozen=True)
class Layout:
    files: list[Path]
    """What the images come from. The cache is rebuilt when one of these changes."""
    entries: Callable[[Split], Iterable[Entry]]
    """At least the images of a split's classes."""
    classes: Classes | None = None
    """The layout's own split, if it has one."""

    @staticmethod
    def of_files(entries: list[Entry], classes: Classes | None = None, lists: Iterable[Path] = ()) -> "Layout":
        paths = [entry.picture for entry in entries if isinstance(entry.picture, Path)]
        return Layout([*paths, *lists], lambda split: entries, classes)


def class_folders(root: Path) -> Layout | None:
    """One folder per class, in `root` or in its train, val and test folders."""
    parts = {split_named(path.name): path for path in visible(root) if path.is_dir()}
    if "train" in parts and "test" in parts:
        filed = {split: read_classes(parts[split], image_files) if split in parts else {} for split in SPLITS}
        if filed["train"]:
            entries = [entry for classes in filed.values() for entry in _labelled(classes)]
            return Layout.of_files(entries, {split: sorted(classes) for split, classes in filed.items()})
    entries = _labelled(read_classes(root, image_files))
    return Layout.of_files(entries) if entries else None


def _labelled(classes: Filed) -> list[Entry]:
    return [Entry(label, file) for label, files in classes.items() for file in files]


def nested_folders(root: Path, depth: int = 1) -> Layout | None:
    """Images at any depth, labelled with the last `depth` folders of their path."""
    entries = [Entry("/".join(path.parts[-depth - 1 : -1]), path) for path in image_files(root)]
    return Layout.of_files(entries) if entries else None


def csv_lists(root: Path) -> Layout | None:
    """A flat images folder with train.csv, val.csv and test.csv, as FEAT keeps its data."""
    lists = {split: _either(root / "split" / f"{split}.csv", root / f"{split}.csv") for split in SPLITS}
    if not all(path.exists() for path in lists.values()) or not (root / "images").is_dir():
        return None
    entries: list[Entry] = []
    classes: Classes = {}
    for split, path in lists.items():
        sheet = Sheet(path, ["filename", "label"])
        names, labels = sheet.cells["filename"], sheet.columns["label"]
        entries += [Entry(label, root / "images" / name) for name, label in zip(names, labels, strict=True)]
        classes[split] = sorted(set(labels))
    return Layout.of_files(entries, classes, lists.values())


def cub_release(root: Path) -> Layout | None:
    """CUB-200-2011 as released. Each photo is cropped to its bounding box, as in the MCL paper."""
    root = _either(root / "CUB_200_2011", root)
    lists = root / "images.txt", root / "bounding_boxes.txt"
    if not all(path.exists() for path in lists):
        return None
    entries = []
    try:
        names, boxes = map(_numbered_lines, lists)
        for number, name in names.items():
            path, box = root / "images" / name, tuple(map(float, boxes[number].split()))
            if path.exists():
                entries.append(Entry(name.split("/")[0], path, box))
    except (KeyError, ValueError):
        raise UserError(f"{lists[0]} and {lists[1].name} do not match line by line. Unpack them again.") from None
    return Layout.of_files(entries, lists=lists)


def _numbered_lines(path: Path) -> dict[str, str]:
    """The rest of each line, by the number that it starts with."""
    return dict(line.split(maxsplit=1) for line in path.read_text("utf-8").splitlines() if line)


def cifar_release(root: Path) -> Layout | None:
    root = _either(root / "cifar-100-python", root)
    meta, parts = root / "meta", [root / "train", root / "test"]
    files = [meta, *parts]

    def entries(split: Split) -> Iterator[Entry]:
        names = read_pickle(meta)["fine_label_names"]
        for part in map(read_pickle, parts):
            images = part["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            for label, image in zip(part["fine_labels"], images, strict=True):
                yield Entry(as_text(names[label]), image)

    return Layout(files, entries) if all(path.is_file() for path in files) else None


MINI_PICKLES = {split: f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl" for split in SPLITS}
TIERED_PICKLES = {
    split: (f"tiered-imagenet-{split}_images_png.pkl", f"tiered-imagenet-{split}_labels.pkl") for split in SPLITS
}


def mini_pickles(root: Path) -> Layout | None:
    """Ren et al.'s cache files. Their own copy shortens "validation"."""
    files = {
        split: _either(root / name, root / name.replace("validation", "val")) for split, name in MINI_PICKLES.items()
    }

    def entries(split: Split) -> Iterator[Entry]:
        part = read_pickle(files[split])
        for label, indices in part["class_dict"].items():
            yield from (Entry(as_text(label), part["image_data"][index]) for index in indices)

    return Layout(list(files.values()), entries) if all(path.exists() for path in files.values()) else None


def tiered_pickles(root: Path) -> Layout | None:
    """These number each split's classes from 0, so a class is named by its split and number.

    Ren et al.'s archive and learn2learn have the names' common start as a folder.
    """
    root = _either(root / "tiered-imagenet", root)
    pairs = {
        split: [_either(root / name, root / name.removeprefix("tiered-imagenet-")) for name in pair]
        for split, pair in TIERED_PICKLES.items()
    }
    files = [path for pair in pairs.values() for path in pair]
    if not all(path.exists() for path in files):
        return None
    labels = {
        split: [f"{split}-{number}" for number in read_pickle(pair[1])["label_specific"]]
        for split, pair in pairs.items()
    }

    def entries(split: Split) -> Iterator[Entry]:
        for label, png in zip(labels[split], read_pickle(pairs[split][0]), strict=True):
            yield Entry(label, png.encode("latin1") if isinstance(png, str) else bytes(np.frombuffer(png, np.uint8)))

    return Layout(files, entries, {split: sorted(set(names)) for split, names in labels.items()})


def _either(first: Path, second: Path) -> Path:
    return first if first.exists() else second

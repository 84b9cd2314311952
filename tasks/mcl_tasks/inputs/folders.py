"""Folders with one subfolder for each class, for data sets and classifiers alike."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from unicodedata import normalize

from mcl import UserError
from mcl.errors import listed
from mcl.random import Split

Filed = dict[str, list[Path]]
"""Each class's files."""

CLUTTER = (".", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
SPLIT_NAMES: dict[Split, str] = {
    "train": "train|training",
    "val": "val|valid|validation|dev",
    "test": "test|testing|eval|evaluation",
}


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, less what operating systems and editors leave there."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(CLUTTER))


def label_of(path: Path) -> str:
    """macOS spells accents as separate characters, and a name from an old archive may be no text at all."""
    return normalize("NFC", os.fsencode(path.name).decode(errors="backslashreplace"))


def read_classes(folder: Path, files_below: Callable[[Path], Iterable[Path]]) -> Filed:
    """The files below each subfolder that has any, under that subfolder's name."""
    classes: Filed = {}
    for subfolder in filter(Path.is_dir, visible(folder)):
        if files := list(files_below(subfolder)):
            classes.setdefault(label_of(subfolder), []).extend(files)
    return classes


def split_named(name: str) -> Split | None:
    """The split that a folder's name stands for, as "Training" and "test_set" do."""
    for split, spellings in SPLIT_NAMES.items():
        if re.fullmatch(f"({spellings})([ _-]?(set|data|images))?", name, re.IGNORECASE):
            return split
    return None


def refuse_parts(folder: Path, classes: Filed) -> None:
    """Refuse subfolders that are parts of a data set, since they would be learned as if they were its classes."""
    inner = {label: _inner_folders(folder, files) for label, files in classes.items()}
    if parts := _named_as_splits(inner):
        raise UserError(f"{folder} is split into {listed(parts)}. Give the train folder inside it.")
    if parts := _holding_the_same(inner):
        raise UserError(
            f"{folder} seems to be split into {listed(parts, 5)}, which hold the same class folders "
            f"({listed(sorted(inner[parts[0]]), 5)}). Give one of these parts. If they are the classes themselves, "
            "move their files out of those inner folders."
        )


def _inner_folders(folder: Path, files: list[Path]) -> set[str]:
    """The names of the deeper folders that hold a subfolder's files, unless most files lie in the subfolder itself."""
    depth = len(folder.parts) + 2
    holders = [file.parts[-2].casefold() for file in files if len(file.parts) > depth]
    return set(holders) if 2 * len(holders) > len(files) else set()


def _named_as_splits(inner: dict[str, set[str]]) -> list[str]:
    """The subfolders that are named as splits, or lie flat beside a training one.

    Among vehicles, a "train" with no class folders in it is a class.
    """
    named = [label for label in inner if split_named(label)]
    training = [label for label in named if split_named(label) == "train"]
    if not training:
        return []
    if len(inner[training[0]]) > 1:
        parts = [label for label in inner if label in named or not inner[label]]
        return parts if len(parts) > 1 else []
    return named if len(named) == len(inner) else []


def _holding_the_same(inner: dict[str, set[str]]) -> list[str]:
    """The subfolders whose inner folders mostly recur in others, if they are at least half of all."""
    times = Counter(name for names in inner.values() for name in names)
    parts = []
    for label, names in inner.items():
        recurring = [name for name in names if times[name] > 1]
        if len(recurring) > 1 and 2 * len(recurring) >= len(names):
            parts.append(label)
    return parts if 2 * len(parts) >= len(inner) else []

"""Where a model's photos and its backbone's folder are, told from the model file, so that it names no folder above.

A model then also keeps working when it moves together with them.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from mcl import files
from mcl_tasks.inputs.cache import cache_folder

Design = dict[str, Any]


def relative(path: str, model: Path) -> str | None:
    """The way from the model file to `path`, or None if it leads through the root, and so would tell all."""
    start, target = model.resolve().parent, Path(path).parent.resolve() / Path(path).name
    if start.parts[:2] != target.parts[:2]:
        return None
    return Path(os.path.relpath(target, start)).as_posix()


def absolute(path: str, model: Path) -> str:
    return os.path.normpath(model.resolve().parent / path)


def with_relative_folder(design: Design, model: Path) -> Design:
    """A backbone's folder starts with a dot there, as no name on the hub does."""

    def told(folder: str, digest: str) -> str:
        if not Path(folder).is_absolute():
            return folder
        with suppress(OSError):
            files.write_text(_note_of(digest), folder)
        return f"./{relative(folder, model) or Path(folder).name}"

    return _with_name(design, told)


def with_absolute_folder(design: Design, model: Path) -> Design:
    def found(folder: str, digest: str) -> str:
        if not folder.startswith("."):
            return folder
        beside = absolute(folder, model)
        if not Path(beside).is_dir() and _note_of(digest).is_file():
            return _note_of(digest).read_text("utf-8")
        return beside

    return _with_name(design, found)


def _note_of(digest: str) -> Path:
    """Where this machine remembers a folder's place, for a model that has moved without it."""
    return cache_folder() / "folders" / Path(digest).name


def _with_name(design: Design, change: Callable[[str, str], str]) -> Design:
    """The design, with its pretrained network's name changed, given that name and its revision."""
    design = deepcopy(design)
    backbone = design.get("backbone", {})
    if network := backbone.get("hub") or design.get("input", {}).get("model"):
        network["name"] = change(network["name"], str(network["revision"]))
        if backbone:
            backbone["backbone"] = network["name"]
    return design

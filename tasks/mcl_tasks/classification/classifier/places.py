"""Where a model's backbone's folder is, told from the model file, so that the two can move together."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from mcl_tasks.inputs import paths

Design = dict[str, Any]


def with_relative_folder(design: Design, start: Path) -> Design:
    """A backbone's folder starts with a dot there, as no name on the hub does."""

    def told(folder: str, digest: str) -> str:
        if not Path(folder).is_absolute():
            return folder
        paths.remember(digest, Path(folder))  # For a model that moves without it.
        return f"./{paths.way_to(folder, start) or Path(folder).name}"

    return _with_name(design, told)


def with_absolute_folder(design: Design, start: Path) -> Design:
    def found(folder: str, digest: str) -> str:
        if not folder.startswith("."):
            return folder
        beside = str(paths.followed(folder, start))
        return beside if Path(beside).is_dir() else paths.recalled(digest) or beside

    return _with_name(design, found)


def _with_name(design: Design, change: Callable[[str, str], str]) -> Design:
    """The design, with its pretrained network's name changed, given that name and its revision."""
    design = deepcopy(design)
    backbone = design.get("backbone", {})
    if network := backbone.get("hub") or design.get("input", {}).get("model"):
        network["name"] = change(network["name"], str(network["revision"]))
        if backbone:
            backbone["backbone"] = network["name"]
    return design

"""A saved predictor is one safetensors file. docs/formats.md describes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from mcl import UserError, files

FORMAT = 2


def check_free(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} already exists. Choose another name, or remove it.")


def write_model(path: Path, kind: str, tensors: Mapping[str, Tensor], notes: dict[str, Any], overwrite: bool) -> None:
    with files.locked(path):
        if not (overwrite and path.is_file()):
            check_free(path)
        files.write_tensors(path, tensors, {"format": FORMAT, "kind": kind, **notes})


def read_model(path: Path, kind: str | None = None) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise UserError(f"{path} is not a model file. Make one with: mcl adapt EXAMPLES --out MODEL")
    tensors, notes = files.read_tensors(path)
    files.check_format(notes.get("format") if isinstance(notes, dict) else None, FORMAT, path)
    if kind and notes["kind"] != kind:
        raise UserError(f"{path} holds a {notes['kind']}, but this needs a {kind}.")
    return tensors, notes

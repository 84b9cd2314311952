"""Decoded pixels and frozen features, kept on disk and mapped into memory, so that no data set need fit."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mcl import UserError, files


@dataclass(frozen=True)
class Rows:
    """One row of `values` per image, and each class's row numbers: `order[start : start + count]`."""

    values: Tensor
    names: list[str]
    order: Tensor
    counts: Tensor

    @property
    def starts(self) -> Tensor:
        return self.counts.cumsum(0) - self.counts

    @property
    def labels(self) -> Tensor:
        """Each row's class."""
        return torch.repeat_interleave(self.counts)[self.order.argsort()]

    @staticmethod
    def of(values: Tensor, labels: list[str]) -> "Rows":
        names, classes, counts = np.unique(np.array(labels, str), return_inverse=True, return_counts=True)
        return Rows(values, names.tolist(), torch.tensor(classes.argsort(kind="stable")), torch.tensor(counts))


def cache_folder() -> Path:
    return Path(os.environ.get("MCL_CACHE_DIR") or Path.home() / ".cache" / "mcl")


def fingerprint(paths: Iterable[Path]) -> str:
    """Changes when a file is added, removed, renamed or written."""
    digest = sha256()
    for path in paths:
        digest.update(os.fsencode(path))
        with suppress(FileNotFoundError):  # Whoever reads it will name it.
            status = path.stat()
            # Copying and unpacking may keep the time of the last change to the content, but not to the file.
            digest.update(repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()


def cached(key: object, version: str, produce: Callable[[], Iterable[tuple[str, NDArray[Any]]]]) -> Rows:
    """The (label, row) pairs stored under `key`. They are produced anew if `version` has changed.

    Of several processes, one produces and the others wait.
    """
    folder = cache_folder() / "rows" / _name(key)
    # Each version has files of its own, since Windows cannot replace one that some process has mapped.
    index_file, rows_file = (folder / f"{_name(version)}.{ending}" for ending in ("json", "bin"))
    with files.locked(folder):
        try:
            index = files.read_json(index_file)
            whole = index["bytes"] == rows_file.stat().st_size
        except (OSError, KeyError, UserError):
            whole = False
        if not whole:
            shutil.rmtree(folder, ignore_errors=True)
            index = _write(rows_file, produce())
            files.write_json(index_file, index)
        if not index["labels"]:
            return Rows.of(torch.empty(0), [])
        values = np.memmap(rows_file, index["dtype"], "c", shape=(len(index["labels"]), *index["shape"]))
    return Rows.of(torch.from_numpy(values), index["labels"])


def _name(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:24]


def _write(path: Path, rows: Iterable[tuple[str, NDArray[Any]]]) -> dict[str, Any]:
    index: dict[str, Any] = {"labels": []}
    with files.replacing(path) as temporary, temporary.open("wb") as file:
        for label, row in rows:
            file.write(row.tobytes())
            index["labels"].append(label)
            index.update(shape=row.shape, dtype=row.dtype.name)
        return index | {"bytes": file.tell()}

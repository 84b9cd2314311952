"""Decoded pixels and frozen features, kept on disk and mapped into memory, so that no data set need fit."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray
from torch import Tensor

from mcl import files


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
        status = path.stat()
        digest.update(repr((str(path), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def cached(key: object, version: str, produce: Callable[[], Iterable[tuple[str, NDArray[Any]]]]) -> Rows:
    """The (label, row) pairs stored under `key`. They are produced anew if `version` has changed.

    Of several processes, one produces and the others wait.
    """
    stem = cache_folder() / "rows" / sha256(repr(key).encode()).hexdigest()[:24]
    index_file, rows_file = stem.with_suffix(".json"), stem.with_suffix(".bin")
    stem.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(stem.with_suffix(".lock")):
        index = files.read_json(index_file) if index_file.exists() and rows_file.exists() else {}
        if index.get("version") != version or index["bytes"] != rows_file.stat().st_size:
            index_file.unlink(missing_ok=True)
            index = {"version": version, "labels": []}
            with rows_file.with_suffix(".partial").open("wb") as file:
                for label, row in produce():
                    file.write(row.tobytes())
                    index["labels"].append(label)
                    index.update(shape=row.shape, dtype=row.dtype.name)
                index["bytes"] = file.tell()
            rows_file.with_suffix(".partial").replace(rows_file)
            files.write_json(index_file, index)
        if not index["labels"]:
            return Rows.of(torch.empty(0), [])
        values = np.memmap(rows_file, index["dtype"], "c", shape=(len(index["labels"]), *index["shape"]))
    return Rows.of(torch.from_numpy(values), index["labels"])

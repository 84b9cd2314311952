"""The one cache on disk: for items' features, and for data sets' frozen features and decoded pixels."""

import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mcl import files


def cache_folder() -> Path:
    return Path(os.environ.get("MCL_CACHE_DIR") or Path.home() / ".cache" / "mcl")


def short_digest(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:24]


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


class Row(NamedTuple):
    values: NDArray[Any]
    note: str
    key: bytes | None = None
    """To find it again by itself."""


class Store:
    """Rows of one shape and type. They lie end to end in one file, which is mapped into memory and so need not fit.

    An SQLite index holds their keys and notes. A row counts once it is listed there, so a kill loses only the rows
    that were being added. Processes may share a store. Whatever goes wrong with it is an OSError.
    """

    def __init__(self, folder: Path, *, alone: bool = False) -> None:
        """A caller that is `alone` keeps other processes out itself, so the file system need not lock the index."""
        folder.mkdir(parents=True, exist_ok=True)
        address = f"{(folder / 'index.sqlite').absolute().as_uri()}?nolock={int(alone)}"
        with ExitStack() as opened, _as_os_error():
            # Both stay open, so that they still belong together if the cache is deleted meanwhile.
            (folder / "rows.bin").touch()
            self._file = opened.enter_context((folder / "rows.bin").open("r+b", buffering=0))
            self._index = sqlite3.connect(address, timeout=60, check_same_thread=False, uri=True)
            opened.callback(self._index.close)
            self._index.execute("CREATE TABLE IF NOT EXISTS form (dtype, shape)")
            self._index.execute("CREATE TABLE IF NOT EXISTS rows (place INTEGER PRIMARY KEY, key, note)")
            self._index.execute("CREATE INDEX IF NOT EXISTS keys ON rows (key) WHERE key NOT NULL")
            self.close = opened.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def values(self) -> NDArray[Any]:
        """Every row, in the order in which they were added. A change to them stays in memory."""
        with _as_os_error():
            (count,) = self._index.execute("SELECT coalesce(max(place) + 1, 0) FROM rows").fetchone()
            if not count:
                return np.empty(0, np.float32)
            dtype, sizes = self._index.execute("SELECT dtype, shape FROM form").fetchone()
        shape = (count, *json.loads(sizes))
        if os.fstat(self._file.fileno()).st_size < prod(shape) * np.dtype(dtype).itemsize:
            raise OSError("some of its rows are missing")
        return np.memmap(self._file, dtype, "c", shape=shape)

    def notes(self) -> list[str]:
        """Every row's, in the same order."""
        with _as_os_error():
            return [note for (note,) in self._index.execute("SELECT note FROM rows ORDER BY place")]

    def find(self, keys: Sequence[bytes | None]) -> dict[bytes | None, Row]:
        """The rows of those keys that are here."""
        marks = ",".join("?" * len(keys))
        with _as_os_error():
            hits = self._index.execute(f"SELECT place, key, note FROM rows WHERE key IN ({marks})", keys).fetchall()
        if not hits:
            return {}
        values = self.values()
        return {key: Row(np.array(values[place]), note, key) for place, key, note in hits}

    def add(self, rows: Iterable[Row]) -> None:
        """Append all of these or, if that is interrupted, none."""
        with _as_os_error(), self._index:
            self._index.execute("BEGIN IMMEDIATE")  # Other writers wait from here.
            present = self.values()
            self._file.seek(present.nbytes)
            # The buffer is closed before they go on, so that no leftover of ours can land on their rows.
            with open(self._file.fileno(), "r+b", closefd=False) as file:
                self._append(rows, present, file)
            os.fsync(self._file.fileno())  # The rows reach the disk before the index lists them.

    def _append(self, rows: Iterable[Row], present: NDArray[Any], file: BinaryIO) -> None:
        form = (present.dtype, present.shape[1:]) if len(present) else None
        for place, row in enumerate(rows, len(present)):
            if form is None:
                form = row.values.dtype, row.values.shape
                self._index.execute("INSERT INTO form VALUES (?, ?)", (form[0].name, json.dumps(form[1])))
            if form != (row.values.dtype, row.values.shape):
                raise OSError("its rows have another shape or type")
            file.write(row.values.tobytes())
            self._index.execute("INSERT INTO rows VALUES (?, ?, ?)", (place, row.key, row.note))


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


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


def cached(key: object, version: str, produce: Callable[[], Iterable[Row]]) -> Rows:
    """A whole store, whose rows' notes are their labels. It is produced anew if it is damaged or `version` has changed.

    Of several processes, one produces and the others wait.
    """
    versions = cache_folder() / "rows" / short_digest(key)
    # Each version has files of its own, since Windows cannot replace one that some process has mapped.
    folder = versions / short_digest(version)
    with files.locked(versions):
        with suppress(OSError), Store(folder, alone=True) as store:
            if labels := store.notes():
                return Rows.of(torch.from_numpy(store.values()), labels)
        shutil.rmtree(versions, ignore_errors=True)
        with files.writing(folder), Store(folder, alone=True) as store:
            store.add(produce())
            return Rows.of(torch.from_numpy(store.values()), store.notes())

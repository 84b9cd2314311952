"""Embedding each item once. Features are kept on disk by content and by backbone, a batch at a time."""

import io
import logging
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from hashlib import sha256
from itertools import islice
from typing import Any

import numpy as np
import torch

from mcl import UserError
from mcl.errors import quoted
from mcl.runtime.progress import progress
from mcl_tasks.inputs.base import Embedded, Input
from mcl_tasks.inputs.cache import cache_folder

Batch = list[tuple[Any, Embedded | UserError]]
MOST_REMARKS = 5

logger = logging.getLogger(__name__)


def embed(source: Input, X: Any, *, remarks: bool = True) -> Iterator[Batch]:
    """Batches of items, each with its features or with why it has none. Memory does not grow with their number."""
    items, made = source.items(X), Counter[str]()
    total = len(items) if isinstance(items, Sized) else None
    with closing(Store(source.identity())) as store, progress(f"Embedding {source.kind}", total) as advance:
        for batch in _batches(items, source.at_once):
            keys = [source.key(item) for item in batch]
            # An error in an item's place, such as a broken row's, stays its result.
            found: list[Any] = [
                item if isinstance(item, UserError) else each for item, each in zip(batch, store.get(keys), strict=True)
            ]
            if new := [index for index, each in enumerate(found) if each is None]:
                for index, embedded in zip(new, source.embed([batch[index] for index in new]), strict=True):
                    found[index] = embedded
                store.put((keys[index], found[index]) for index in new)
            for item, embedded in zip(batch, found, strict=True):
                if remarks and isinstance(embedded, Embedded) and embedded.remark:
                    made[embedded.remark] += 1
                    if made[embedded.remark] <= MOST_REMARKS:
                        logger.warning("%s %s", quoted(source.name(item)), embedded.remark)
            advance(len(batch))
            yield list(zip(batch, found, strict=True))
    for remark, count in made.items():
        if count > MOST_REMARKS:
            logger.warning("Each of %d more %s %s", count - MOST_REMARKS, source.kind, remark)


def _batches(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    pending = iter(items)
    while batch := list(islice(pending, size)):
        yield batch


class Store:
    """One backbone's features, in an SQLite file that processes may share. If it fails, the work goes on without."""

    def __init__(self, identity: str | None) -> None:
        self.database: sqlite3.Connection | None = None
        if identity:
            self.path = cache_folder() / "features" / f"{sha256(identity.encode()).hexdigest()[:24]}.sqlite"
            with self._trying():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
                self.database.execute("CREATE TABLE IF NOT EXISTS items (key PRIMARY KEY, features, digest, remark)")

    def get(self, keys: list[bytes | None]) -> list[Embedded | None]:
        found = {}
        if self.database:
            with self._trying():
                query = f"SELECT * FROM items WHERE key IN ({','.join('?' * len(keys))})"
                for key, features, digest, remark in self.database.execute(query, keys):
                    found[key] = Embedded(torch.from_numpy(np.load(io.BytesIO(features))), digest, remark)
        return [found.get(key) for key in keys]

    def put(self, results: Iterable[tuple[bytes | None, Embedded | UserError]]) -> None:
        if self.database:
            with self._trying(), self.database:
                for key, embedded in results:
                    if key and isinstance(embedded, Embedded):
                        np.save(features := io.BytesIO(), embedded.features.numpy())
                        row = key, features.getvalue(), embedded.digest, embedded.remark
                        self.database.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?)", row)

    def close(self) -> None:
        if self.database:
            self.database.close()
        self.database = None

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            logger.warning("Going on without the cache %s: %s. Remove it, or set MCL_CACHE_DIR.", self.path, error)
            self.close()

"""Embedding each item once. Features are kept on disk by content and by backbone, a batch at a time."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

import torch

from mcl import UserError
from mcl.errors import quoted
from mcl.runtime.progress import progress
from mcl_tasks.inputs.base import Embedded, Input
from mcl_tasks.inputs.cache import Row, Store, cache_folder, short_digest

Batch = list[tuple[Any, Embedded | UserError]]
MOST_REMARKS = 5

logger = logging.getLogger(__name__)


def embed(source: Input, X: Any, *, remarks: bool = True) -> Iterator[Batch]:
    """Batches of items, each with its features or with why it has none. Memory does not grow with their number."""
    items = source.items(X)
    total = len(items) if isinstance(items, Sized) else None
    remarked: Counter[str] = Counter()
    with closing(Remembered(source.identity())) as cache, progress(f"Embedding {source.kind}", total) as advance:
        for some_items in _batches(items, source.at_once):
            batch = _embed_batch(source, some_items, cache)
            if remarks:
                _remark_on(source, batch, remarked)
            advance(len(batch))
            yield batch
    for remark, count in remarked.items():
        if count > MOST_REMARKS:
            logger.warning("Each of %d more %s %s", count - MOST_REMARKS, source.kind, remark)


def _batches(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    pending = iter(items)
    while batch := list(islice(pending, size)):
        yield batch


def _embed_batch(source: Input, items: list[Any], cache: "Remembered") -> Batch:
    keys = [source.key(item) for item in items]
    known = cache.find(keys)
    results: dict[int, Embedded | UserError] = {}
    for place, item in enumerate(items):
        if isinstance(item, UserError):  # An error in an item's place, such as a broken row's, stays its result.
            results[place] = item
        elif keys[place] in known:
            results[place] = known[keys[place]]
    new = [place for place in range(len(items)) if place not in results]
    if new:
        results.update(zip(new, source.embed([items[place] for place in new]), strict=True))
        cache.add({keys[place]: results[place] for place in new})
    return [(item, results[place]) for place, item in enumerate(items)]


def _remark_on(source: Input, batch: Batch, remarked: Counter[str]) -> None:
    for item, embedded in batch:
        if isinstance(embedded, Embedded) and embedded.remark:
            remarked[embedded.remark] += 1
            if remarked[embedded.remark] <= MOST_REMARKS:
                logger.warning("%s %s", quoted(source.name(item)), embedded.remark)


class Remembered:
    """One backbone's embedded items, as the rows of a store. If that fails, the work goes on without it."""

    def __init__(self, identity: str | None) -> None:
        self.store: Store | None = None
        if identity:
            self.folder = cache_folder() / "rows" / short_digest(identity)
            with self._trying():
                self.store = Store(self.folder)

    def find(self, keys: list[bytes | None]) -> dict[bytes | None, Embedded]:
        found = {}
        if self.store:
            with self._trying():
                for key, row in self.store.find(keys).items():
                    digest, _, remark = row.note.partition("\n")
                    found[key] = Embedded(torch.from_numpy(row.values), digest, remark)
        return found

    def add(self, results: dict[bytes | None, Embedded | UserError]) -> None:
        if self.store:
            with self._trying():
                self.store.add(
                    Row(embedded.features.numpy(), f"{embedded.digest}\n{embedded.remark}", key)
                    for key, embedded in results.items()
                    if key and isinstance(embedded, Embedded)
                )

    def close(self) -> None:
        if self.store:
            self.store.close()
        self.store = None

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            logger.warning("Going on without the cache %s: %s. Remove it, or set MCL_CACHE_DIR.", self.folder, error)
            self.close()

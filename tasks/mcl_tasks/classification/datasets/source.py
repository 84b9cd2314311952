"""A data set's images on this machine, as cached rows of pixels or of frozen features."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from mcl import UserError
from mcl.random import Split
from mcl.runtime.progress import progress
from mcl_tasks.classification.datasets.catalogue import DATA_SETS, data_set, divide
from mcl_tasks.classification.datasets.layouts import Classes, Entry, Layout
from mcl_tasks.inputs.cache import Row, Rows, cached, fingerprint
from mcl_tasks.inputs.folders import Filed, refuse_parts
from mcl_tasks.inputs.images.preprocessing import Pixels, Preprocessing
from mcl_tasks.inputs.images.reading import READER_VERSION


@dataclass
class Source:
    name: str
    """A data set's name, or a folder."""
    data_dir: Path | None

    def __post_init__(self) -> None:
        self.data_set = data_set(self.name)

    @cached_property
    def root(self) -> Path:
        if self.name in DATA_SETS:
            return self.data_set.locate(self.data_dir).resolve()
        for folder in (Path(self.name), self.data_set.locate(self.data_dir)):
            if folder.is_dir():
                return folder.resolve()
        raise UserError(
            f"'{self.name}' is neither a folder nor a data set. Give a folder of class folders "
            f"(or --data-dir, if it has moved), or one of: {', '.join(DATA_SETS)}."
        )

    @cached_property
    def layout(self) -> Layout:
        return self.data_set.find(self.root)

    @cached_property
    def version(self) -> str:
        return fingerprint(self.layout.files)

    def split(self, ways: int) -> Classes:
        """The copy's own split, else the published one, else a fifth of the classes each for val and test."""
        if self.layout.classes:
            classes = self.layout.classes
            if classes["val"]:
                return classes
            held = divide(classes["train"], max(ways, len(classes["train"]) // 5), 0)
            return held | {"test": classes["test"]}
        if self.data_set.split:
            return self.data_set.split()
        filed: Filed = {}
        for entry in self.layout.entries("train"):
            filed.setdefault(entry.label, []).append(cast(Path, entry.picture))
        refuse_parts(self.root, filed)
        names = sorted(filed)
        if len(names) < 3 * ways:
            raise UserError(
                f"{self.name} has {len(names)} classes, but {ways}-way episodes need {3 * ways}: "
                f"{ways} each to train, validate and test on. Lower --ways, or use 'mcl adapt', which needs no split."
            )
        held_out = max(ways, len(names) // 5)
        return divide(names, held_out, held_out)

    def rows(
        self,
        split: Split,
        classes: list[str],
        preprocessing: Preprocessing,
        embed: Callable[[Tensor], Tensor] | None = None,
        identity: str = "pixels",
    ) -> Rows:
        """The classes' pixels or, with `embed`, their features. `identity` tells one `embed` from another."""

        def produce() -> Iterator[Row]:
            entries = self._entries(split, classes)
            with progress(f"{'Embedding' if embed else 'Decoding'} {split} images", len(entries)) as advance:
                for batch, pixels in self._decoded(entries, preprocessing):
                    values = embed(torch.from_numpy(pixels)).cpu().numpy() if embed else pixels
                    labels = [entry.label + turn for entry in batch for turn in self._turns]
                    yield from map(Row, values, labels)
                    advance(len(batch))

        return cached((str(self.root), split, classes, preprocessing, identity, READER_VERSION), self.version, produce)

    def _decoded(self, entries: list[Entry], preprocessing: Preprocessing) -> Iterator[tuple[list[Entry], Pixels]]:
        """Batches of entries with their pixels, in which each image is followed by its turns."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(entries), preprocessing.at_once):
                batch = entries[start : start + preprocessing.at_once]
                upright = np.stack(list(pool.map(lambda entry: preprocessing(entry.read()), batch)))
                turned = [np.rot90(upright, turns, (1, 2)) for turns in range(len(self._turns))]
                yield batch, np.stack(turned, 1).reshape(-1, *preprocessing.shape)

    def pictures(self, split: Split, classes: list[str], preprocessing: Preprocessing, rows: list[int]) -> list[Pixels]:
        """The images behind some of `rows`' rows, read afresh, since cached features keep no pixels."""
        entries, turns = self._entries(split, classes), len(self._turns)
        return [np.rot90(preprocessing(entries[row // turns].read()), row % turns) for row in rows]

    def counts(self, split: Split, classes: list[str]) -> Counter[str]:
        """How many images each class has here. It is cached like the images, but decodes none."""

        def produce() -> Iterator[Row]:
            for label, count in Counter(entry.label for entry in self._entries(split, classes)).items():
                yield from (Row(np.array(count), label + turn) for turn in self._turns)

        rows = cached((str(self.root), split, classes, "counts"), self.version, produce)
        return Counter(dict(zip(rows.names, rows.values[rows.order].tolist(), strict=True)))

    def shortfall(self, split: Split, classes: list[str]) -> str | None:
        """How a named data set's split falls short of the complete release, if it does."""
        if not self.data_set.split:
            return None
        counts = self.counts(split, classes)
        present, expected = len(counts) // len(self._turns), len(self.data_set.split()[split])
        if present < expected:
            return f"{present} of {expected} {split} classes"
        if (least := min(counts.values())) < self.data_set.least_per_class:
            return f"a {split} class with only {least} images"
        return None

    def _entries(self, split: Split, classes: list[str]) -> list[Entry]:
        wanted = set(classes)
        return [entry for entry in self.layout.entries(split) if entry.label in wanted]

    @property
    def _turns(self) -> list[str]:
        """What each quarter turn adds to a class's name."""
        return ["", " turned 90", " turned 180", " turned 270"] if self.data_set.rotations else [""]

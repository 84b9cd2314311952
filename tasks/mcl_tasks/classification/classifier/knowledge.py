"""What a classifier has learned. Every change makes a new one, so a change that fails loses nothing."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Examples, UserError
from mcl.errors import quoted
from mcl_tasks.classification.classifier.assembly import Assembly
from mcl_tasks.classification.classifier.head import Head, Judge
from mcl_tasks.classification.classifier.piles import Entry, readable
from mcl_tasks.classification.classifier.review import Review, review
from mcl_tasks.classification.classifier.sorting import folder_name
from mcl_tasks.inputs.base import Embedded, Input
from mcl_tasks.inputs.embedding import embed

Label = str | int

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    name: str
    label: Label
    digest: str
    path: str | None = None
    """Where its file was, if it had one."""


def as_label(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | Tensor) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_integer(label: Any) -> bool:
    return str(label).removeprefix("-").isdecimal()


def check_labels(labels: Iterable[Any]) -> None:
    kinds = {type(label): label for label in labels}
    if set(kinds) not in (set(), {str}, {int}, {bool}):
        raise UserError(f"Labels must be all text or all integers, but they include {quoted([*kinds.values()])}.")


@dataclass(frozen=True)
class Knowledge:
    assembly: Assembly
    examples: list[Example]
    features: Tensor
    review: Review
    named: dict[str, Tensor]
    """The features of those classes' names that count as one more example."""

    @staticmethod
    def of(assembly: Assembly, learned: Iterable[tuple[Example, Tensor]]) -> "Knowledge":
        """An item that its class already has counts once."""
        distinct: dict[tuple[Label, str], tuple[Example, Tensor]] = {}
        for example, features in learned:
            distinct.setdefault((example.label, example.digest), (example, features))
        examples, rows = [example for example, _ in distinct.values()], [row for _, row in distinct.values()]
        if len(classes := {example.label for example in examples}) < 2:
            found = f"only one class, {quoted(*classes)}" if classes else "none"
            raise UserError(f"A classifier needs at least 2 classes, but this would have {found}. Add another.")
        check_labels(example.label for example in examples)
        self = Knowledge(assembly, examples, stacked(rows, rows[0].shape), Review(), _named(assembly.input, classes))
        return replace(self, review=review(self._head(), self._support(), self.classes, [e.name for e in examples]))

    @property
    def learned(self) -> list[tuple[Example, Tensor]]:
        return list(zip(self.examples, self.features, strict=True))

    def relabelled(self, label_of: Callable[[int, Label], Label | None]) -> "Knowledge":
        """`label_of(index, label)` gives each example's new label, or None to remove it."""
        labels = [as_label(label_of(index, example.label)) for index, example in enumerate(self.examples)]
        if labels == [example.label for example in self.examples]:
            return self
        pairs = zip(self.learned, labels, strict=True)
        kept = ((replace(example, label=label), row) for (example, row), label in pairs if label is not None)
        return Knowledge.of(self.assembly, kept)

    def find(self, wanted: Any) -> list[int]:
        """The examples that a place, a name, a path's end or an item's content stands for."""
        found = self._called(wanted)
        if len({self.examples[at].digest for at in found}) == 1:
            return found
        [[(_, embedded)]] = embed(self.assembly.input, [wanted])
        digest = embedded.digest if isinstance(embedded, Embedded) else None
        alike = [at for at, example in enumerate(self.examples) if example.digest == digest]
        if not alike:
            count = f"{len(found)} examples are" if found else "No example is"
            raise UserError(f"{count} called {quoted(str(wanted))}. 'mcl edit MODEL' lists them, with their numbers.")
        return alike

    def _called(self, wanted: Any) -> list[int]:
        """Those that go by this name or path, or else whose path ends so, or else the one with this number."""
        if isinstance(wanted, str | Path):
            examples = list(enumerate(self.examples))
            named = [at for at, example in examples if str(wanted) in (example.name, example.path)]
            ending = [at for at, example in examples if _ends_with(example, Path(wanted))]
            if named or ending:
                return named or ending
        is_number = isinstance(wanted, str | int | np.integer) and str(wanted).isdecimal()
        return [int(wanted)] if is_number and int(wanted) < len(self.examples) else []

    @cached_property
    def classes(self) -> list[Label]:
        return sorted({example.label for example in self.examples})

    def meant(self, label: Any) -> Any:
        """The class that a label stands for, if any, or else the label in the classes' own type where it can be.

        Files and flags give every label as text, frames give numbers, and a folder may not have quite its class's name.
        """
        label = as_label(label)
        if label is not None and str(label) in self._spellings:
            return self._spellings[str(label)]
        if _is_integer(label) and all(map(_is_integer, self.classes)):
            return type(self.classes[0])(label)
        return label

    @cached_property
    def _spellings(self) -> dict[str, Label]:
        return {spell(label): label for spell in (folder_name, str) for label in self.classes}

    @cached_property
    def judge(self) -> Judge:
        """It gives probabilities."""
        head = self._head().fit(self._support(), self.review.scores)

        def judge(features: Tensor) -> tuple[Tensor, Tensor]:
            logits, familiarity = head(features)
            return (logits / self.review.temperature).softmax(-1), familiarity

        return judge

    def _head(self) -> Head:
        return self.assembly.head(tuple(self.features.shape[1:]), len(self.classes))

    def _support(self) -> Examples:
        places, named = {label: place for place, label in enumerate(self.classes)}, sorted(self.named)
        labels = torch.tensor([places[each.label] for each in self.examples] + [places[label] for label in named])
        features = torch.cat([self.features, *(self.named[label][None] for label in named)])
        return Examples.unpadded(features[None], F.one_hot(labels)[None].float())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "judge"}


def learn(assembly: Assembly, entries: list[Entry], known: Knowledge | None, *, strict: bool = False) -> Knowledge:
    """What is known, and these examples too. A label given now replaces one given earlier."""
    earlier, new = known.learned if known else [], []
    for place, embedded in readable(assembly.input, entries, strict=strict):
        item, label = entries[place].item, entries[place].label
        name = assembly.input.name(item) or f"X[{len(earlier) + place}]"
        file = assembly.input.file(item)
        new.append((Example(name, label, embedded.digest, str(file.absolute()) if file else None), embedded.features))
    if not new:
        raise UserError("There are no examples here that can be read. Give some with labels.")
    digests, pairs = {each.digest for each, _ in new}, {(each.digest, each.label) for each, _ in new}
    kept = [(each, row) for each, row in earlier if each.digest not in digests or (each.digest, each.label) in pairs]
    if len(kept) < len(earlier):
        logger.warning("%d of the earlier examples took a new label.", len(earlier) - len(kept))
    return Knowledge.of(assembly, kept + new)


def _named(source: Input, classes: set[Label]) -> dict[str, Tensor]:
    items = {label: item for label in sorted(classes) if isinstance(label, str) and (item := source.describing(label))}
    results = chain.from_iterable(embed(source, [*items.values()], remarks=False))
    return {label: each.features for label, (_, each) in zip(items, results, strict=True) if isinstance(each, Embedded)}


def _ends_with(example: Example, path: Path) -> bool:
    return example.path is not None and Path(example.path).parts[-len(path.parts) :] == path.parts


def stacked(rows: list[Tensor], shape: torch.Size) -> Tensor:
    for row in rows:
        if row.shape != shape:
            raise UserError(f"Expected {shape.numel()} features for each item, but one has {row.numel()}. Embed alike.")
    return torch.stack(rows)

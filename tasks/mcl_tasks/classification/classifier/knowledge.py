"""What a classifier has learned. Every change makes a new one, so a change that fails loses nothing."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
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
from mcl_tasks.classification.classifier.labels import Form, Label, Labelling, as_label, check_labels, each_of, in_order
from mcl_tasks.classification.classifier.piles import Entry, readable
from mcl_tasks.classification.classifier.review import LeftOut, Review, review_classes, review_labels
from mcl_tasks.classification.classifier.sorting import folder_name
from mcl_tasks.inputs.base import Embedded, Input
from mcl_tasks.inputs.embedding import embed

WITH_TEXT_TOWER = "google/siglip-base-patch16-224"
MIDDLE = 0.4
"""Until several labels can be calibrated, one holds from this output of the head on."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    name: str
    label: Labelling
    digest: str
    path: str | None = None
    """Where its file was, if it had one."""


def _is_integer(label: Any) -> bool:
    return str(label).removeprefix("-").isdecimal()


@dataclass(frozen=True)
class Scheme:
    """How the labels come."""

    form: Form = "one"
    declared: tuple[Label, ...] = ()
    """Classes that stand whether or not they have an example: a matrix's columns, or those known by name alone."""

    @property
    def several(self) -> bool:
        return self.form != "one"

    def joined(self, form: Form, declared: Iterable[Label] = ()) -> "Scheme":
        """Once an item may have several labels, every item may."""
        return Scheme(self.form if self.several else form, tuple(dict.fromkeys((*self.declared, *declared))))


@dataclass(frozen=True)
class Knowledge:
    assembly: Assembly
    examples: list[Example]
    features: Tensor
    scheme: Scheme
    named: dict[str, Tensor]
    """The features of those classes' names that count as one more example."""
    directions: dict[str, Tensor]
    """For those classes' names that the backbone compares with an item: see `Input.directions`."""
    review: Review = field(default_factory=Review)
    solved: dict[str, Tensor] = field(default_factory=dict)

    @staticmethod
    def of(assembly: Assembly, learned: Iterable[tuple[Example, Tensor]], scheme: Scheme) -> "Knowledge":
        pairs = _merged(learned) if scheme.several else _distinct(learned)
        examples, rows = [example for example, _ in pairs], [row for _, row in pairs]
        classes = {*scheme.declared, *(label for example in examples for label in each_of(example.label))}
        if len(classes) < 2:
            found = f"only one class, {quoted(*classes)}" if classes else "none"
            raise UserError(f"A classifier needs at least 2 classes, but this would have {found}. Add another.")
        check_labels(classes)
        features = stacked(rows, None) if rows else torch.zeros(0)
        self = Knowledge(assembly.balanced(), examples, features, scheme, *_names(assembly.input, classes))
        if not scheme.several and (lost := classes - {*self._taught, *self.directions}):
            raise UserError(
                f"The class {quoted(min(lost))} has no example, and this backbone can make nothing of its name. "
                f"Give it one. Names need words, in two classes, and for photos a backbone such as {WITH_TEXT_TOWER}."
            )
        return self._reviewed()

    @torch.no_grad()
    def _reviewed(self) -> "Knowledge":
        if not self._has_head:
            return replace(self, review=Review(too_small=tuple(self.classes)))
        head, support, count = self._head(), self._support(), len(self.examples)
        solution = head.solve(support)
        offset = -MIDDLE * head.sharpness if self.scheme.several else 0.0
        start = Review(threshold=head.lowest_threshold, scores=solution.scores, offset=offset)
        left_out = LeftOut(
            [example.name for example in self.examples],
            support.y[0, :count],
            solution.logits[:count],
            self._of_names(support.x[0, :count], self._taught),
            solution.familiarity[:count],
        )
        review = (review_labels if self.scheme.several else review_classes)(start, left_out, self._taught)
        if self._bare:  # An item of such a class is like no example, and yet not unknown.
            review = replace(review, threshold=0.0, too_small=(*review.too_small, *self._bare))
        return replace(self, review=review, solved=solution.kept)

    @property
    def learned(self) -> list[tuple[Example, Tensor]]:
        return list(zip(self.examples, self.features, strict=True))

    @property
    def shape(self) -> torch.Size | None:
        """Of an item's features, once there is an example to tell it."""
        return self.features.shape[1:] if self.examples else None

    def relabelled(self, new: Mapping[int, Labelling | None]) -> "Knowledge":
        """With these labels for the examples at these places. None removes one."""
        if all(label == self.examples[index].label for index, label in new.items()):
            return self
        return self._with([new.get(index, each.label) for index, each in enumerate(self.examples)], self.scheme)

    def renamed(self, new: Mapping[Label, Label | None]) -> "Knowledge":
        """With other names for these classes. None drops one, and those examples that can have no other label."""
        if all(old == name for old, name in new.items()):
            return self

        def names(labels: Iterable[Label]) -> list[Label]:
            return [name for label in labels if (name := new.get(label, label)) is not None]

        lists = [names(each_of(example.label)) for example in self.examples]
        labels = [in_order(each) if self.scheme.several else next(iter(each), None) for each in lists]
        return self._with(labels, Scheme(self.scheme.form).joined("one", names(self.scheme.declared)))

    def _with(self, labels: list[Labelling | None], scheme: Scheme) -> "Knowledge":
        pairs = zip(self.learned, labels, strict=True)
        kept = ((replace(example, label=label), row) for (example, row), label in pairs if label is not None)
        return Knowledge.of(self.assembly, kept, scheme)

    def find(self, wanted: Any) -> list[int]:
        """The examples that a place, a name, a path's end or an item's content stands for."""
        found = self._called(wanted)
        if len({self.examples[at].digest for at in found}) == 1:
            return found
        [[(_, embedded)]] = embed(self.assembly.input, [wanted])
        digest = embedded.digest if isinstance(embedded, Embedded) else None
        alike = [at for at, example in enumerate(self.examples) if example.digest.partition("+")[0] == digest]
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
        """Sorted, unless they are a matrix's columns."""
        every = sorted({*self.scheme.declared, *self.counts})
        return list(dict.fromkeys((*self.scheme.declared, *every))) if self.scheme.form == "matrix" else every

    @cached_property
    def counts(self) -> Counter[Label]:
        """Of each class's examples."""
        labels = [example.label for example in self.examples]
        return Counter(chain.from_iterable(labels) if self.scheme.several else labels)  # type: ignore[arg-type]

    def meant(self, label: Any) -> Any:
        """The class that a label stands for, if any, or else the label in the classes' own type where it can be.

        Files and flags give every label as text, frames give numbers, and a folder may not have quite its class's name.
        """
        if isinstance(label, tuple):
            return in_order(map(self.meant, label))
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
        """It gives calibrated logits."""
        taught, bare = self._taught, self._bare
        by_examples = self._head().judge(self._support(), self.review.scores, self.solved) if self._has_head else None
        order = [[*taught, *bare].index(label) for label in self.classes] if bare else []

        def judge(features: Tensor) -> tuple[Tensor, Tensor]:
            if not by_examples:
                logits = self._of_names(features, self.classes)
                return logits, logits.softmax(-1).amax(-1)
            of_names, (logits, familiarity) = self._of_names(features, taught), by_examples(features)
            logits = self.review.logits(logits, of_names)
            if bare:  # The names alone give those classes their share, and the examples divide the rest.
                logits = logits.log_softmax(-1) + of_names.logsumexp(-1, keepdim=True)
                logits = torch.cat([logits, self._of_names(features, bare)], -1)[:, order]
            return logits, familiarity

        return judge

    @cached_property
    def _taught(self) -> list[Label]:
        """The classes that the head has."""
        return [label for label in self.classes if self.scheme.several or self.counts[label] or label in self.named]

    @property
    def _has_head(self) -> bool:
        return len(self._taught) > 1

    @cached_property
    def _bare(self) -> list[Label]:
        """The classes that are known only by their names' directions."""
        return sorted({*self.classes} - {*self._taught})

    def _of_names(self, features: Tensor, classes: list[Label]) -> Tensor:
        """The backbone's own logits, less their mean. A name that says nothing gets that mean: [items, classes]."""
        if not self.directions:
            return features.new_zeros(features.shape[0], len(classes))
        usual = torch.stack([*self.directions.values()]).mean(0)
        directions = torch.stack([self.directions.get(str(label), usual) for label in classes]) - usual
        return F.normalize(features[:, 0, : len(usual)], dim=-1) @ directions.T

    def _head(self) -> Head:
        shape = self.shape or next(iter(self.named.values())).shape
        return self.assembly.head(tuple(shape), len(self._taught), self.scheme.several)

    def _support(self) -> Examples:
        """The examples, and then the names that count as examples."""
        places, named = {label: place for place, label in enumerate(self._taught)}, sorted(self.named)
        labellings = [*(example.label for example in self.examples), *named]
        marks = [(row, places[label]) for row, labelling in enumerate(labellings) for label in each_of(labelling)]
        y = torch.zeros(len(labellings), len(places))
        y[tuple(np.array(marks, int).reshape(-1, 2).T)] = 1
        features = torch.cat([self.features, *(self.named[label][None] for label in named)]) if named else self.features
        return Examples.unpadded(features[None], y[None])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "judge"}


def _distinct(learned: Iterable[tuple[Example, Tensor]]) -> list[tuple[Example, Tensor]]:
    """An item that its class already has counts once."""
    distinct: dict[tuple[Labelling, str], tuple[Example, Tensor]] = {}
    for example, features in learned:
        distinct.setdefault((example.label, example.digest), (example, features))
    return list(distinct.values())


def _merged(learned: Iterable[tuple[Example, Tensor]]) -> list[tuple[Example, Tensor]]:
    """Each item once, with all the labels that it is given."""
    merged: dict[str, tuple[Example, Tensor]] = {}
    for example, features in learned:
        first, _ = merged.get(example.digest, (example, None))
        merged[example.digest] = (
            replace(first, label=in_order((*each_of(first.label), *each_of(example.label)))),
            features,
        )
    return list(merged.values())


def learn(
    assembly: Assembly, entries: list[Entry], known: Knowledge | None, scheme: Scheme, *, strict: bool = False
) -> Knowledge:
    """What is known, and these examples too. A label given now replaces one given earlier."""
    earlier, new, times = known.learned if known else [], [], Counter[str]()
    for place, embedded in readable(assembly.input, entries, strict=strict):
        item, label = entries[place].item, entries[place].label
        name = assembly.input.name(item) or f"X[{len(earlier) + place}]"
        file = assembly.input.file(item)
        digest = f"{embedded.digest}+{times[embedded.digest]}" if times[embedded.digest] else embedded.digest
        times[embedded.digest] += assembly.input.repeats_count
        new.append((Example(name, label, digest, str(file.absolute()) if file else None), embedded.features))
    if not new and (entries or not scheme.declared):
        raise UserError("There are no examples here that can be read. Give some with labels.")
    digests, pairs = {each.digest for each, _ in new}, {(each.digest, each.label) for each, _ in new}
    kept = [(each, row) for each, row in earlier if each.digest not in digests or (each.digest, each.label) in pairs]
    if len(kept) < len(earlier):
        logger.warning("%d of the earlier examples took a new label.", len(earlier) - len(kept))
    return Knowledge.of(assembly, kept + new, scheme)


def _names(source: Input, classes: set[Label]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """`Knowledge.named` and `directions`. A class's name says what its items are about, unless it is a mere code."""
    spaced = {
        label: re.sub(r"(?<=[a-z])(?=[A-Z])|[_./-]", " ", label) for label in sorted(classes) if isinstance(label, str)
    }
    words = {label: text for label, text in spaced.items() if re.search(r"[^\W\d]{3}", text)}
    items = {label: item for label, text in words.items() if (item := source.describing(text))}
    results = chain.from_iterable(embed(source, [*items.values()], remarks=False))
    named = {
        label: each.features for label, (_, each) in zip(items, results, strict=True) if isinstance(each, Embedded)
    }
    directions = source.directions([*words.values()]) if len(words) > 1 else None
    return named, {} if directions is None else dict(zip(words, directions, strict=True))


def _ends_with(example: Example, path: Path) -> bool:
    return example.path is not None and Path(example.path).parts[-len(path.parts) :] == path.parts


def stacked(rows: list[Tensor], shape: torch.Size | None) -> Tensor:
    shape = shape or rows[0].shape
    for row in rows:
        if row.shape != shape:
            raise UserError(
                f"X has {row.numel()} features, but Classifier is expecting {shape.numel()} features as input. "
                "Embed every item alike."
            )
    return torch.stack(rows)

"""A classifier's verbs for items in memory. `Classifier` adds those for files, folders and tables."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from mcl import UserError
from mcl.errors import check_size, listed, quoted
from mcl.storage.models import ModelFile
from mcl.storage.runs import Run
from mcl_tasks.classification.classifier import storing
from mcl_tasks.classification.classifier.assembly import Assembly
from mcl_tasks.classification.classifier.knowledge import Example, Knowledge, Scheme, learn, stacked
from mcl_tasks.classification.classifier.labels import (
    SEPARATOR,
    Label,
    Targets,
    as_label,
    check_labels,
    each_of,
    read_targets,
    separated,
)
from mcl_tasks.classification.classifier.piles import (
    Entry,
    readable,
)
from mcl_tasks.classification.classifier.review import Review
from mcl_tasks.classification.classifier.suggestion import MOST_SUGGESTED, suggest
from mcl_tasks.classification.classifier.verdicts import SeveralVerdict, Verdict, judging, verdict_of
from mcl_tasks.exporting import write_onnx
from mcl_tasks.inputs.base import BlankError, Embedded
from mcl_tasks.inputs.embedding import embed
from mcl_tasks.inputs.features import Vectors
from mcl_tasks.inputs.images.hub import DEFAULT_BACKBONE
from mcl_tasks.model import Model

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class NoExamplesError(UserError, NotFittedError):  # type: ignore[misc]
    pass


class Estimator(Model, ClassifierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    kind = "classifier"
    _known: Knowledge | None = None
    _columns: Mapping[str, str] = {}

    def __init__(
        self,
        backbone: str | Path | Assembly = DEFAULT_BACKBONE,
        *,
        threshold: float | None = None,
        device: str = "auto",
        mixed_precision: bool = True,
        prior: Literal["equal", "counts"] = "equal",
        crop: bool = False,
    ) -> None:
        self.backbone, self.threshold, self.device, self.mixed_precision = backbone, threshold, device, mixed_precision
        self.prior, self.crop = prior, crop

    # Opening and saving

    @classmethod
    def from_run(cls, run: str | Path, *, device: str = "auto", **code: Any) -> Self:
        """A classifier with no examples yet, which uses a run's backbone and method."""
        return cls(Assembly.of_run(Run(run), device, **code), device=device)

    @classmethod
    def _restored(cls, stored: ModelFile, path: Path, *, device: str = "auto", **code: Any) -> Self:
        notes, known = stored.notes, storing.restored(stored, path.resolve().parent, device, **code)
        self = cls(known.assembly, threshold=notes["threshold"], device=device, prior=notes.get("prior", "equal"))
        self._known = known
        self._columns = notes.get("columns", {})
        if notes.get("feature_names"):
            self.feature_names_in_ = np.array(notes["feature_names"], object)
        return self

    def _stored(self, path: Path) -> ModelFile:
        notes: dict[str, Any] = {"threshold": self.threshold, "prior": self.prior, "columns": self._columns}
        notes["feature_names"] = list(getattr(self, "feature_names_in_", ()))
        return storing.stored(self._fitted(), self.kind, path.resolve().parent, notes)

    def _private(self) -> str | None:
        known = self._fitted()
        return known.assembly.input.disclosed and f"{known.assembly.input.disclosed} of its examples"

    def export(self, path: str | Path) -> None:
        """Write ONNX, from pixels, tokens or vectors to probabilities and familiarity."""
        known = self._fitted()
        graph = known.assembly.input.graph(known.features)
        judge = judging(known, self._by_counts())
        graph.module.register_forward_hook(lambda module, inputs, features: judge(features))
        about = {"classes": known.classes, "threshold": self._limit(), **graph.about}
        about |= {"label_threshold": known.review.label_threshold} if known.scheme.several else {}
        outputs = ["probabilities", "familiarity"]
        write_onnx(graph.module, graph.inputs, outputs, about, Path(path), free_axes=graph.free_axes)

    # What it knows

    @property
    def classes_(self) -> NDArray[Any]:
        return np.array(self._known.classes if self._known else [])

    @property
    def examples_(self) -> list[Example]:
        return list(self._known.examples) if self._known else []

    @property
    def review_(self) -> Review:
        return self._known.review if self._known else Review()

    @property
    def n_features_in_(self) -> int:
        """Only for plain vectors."""
        if not (self._known and self._known.shape and isinstance(self._known.assembly.input, Vectors)):
            raise AttributeError("n_features_in_")
        return self._known.shape.numel()

    @property
    def separator_(self) -> str | None:
        """What stands between an item's labels in a table, if it may have several."""
        return self._columns.get("separator", SEPARATOR) if self._known and self._known.scheme.several else None

    # Learning

    def fit(self, X: Iterable[Any], y: Any) -> Self:
        """Learn these examples, in place of any earlier ones. Nothing changes unless every one can be read.

        `y` has a label for each, or a list of labels for each, or is an indicator matrix.
        """
        return self._fit(self._assemble(), X, y, None)

    def partial_fit(self, X: Iterable[Any], y: Any, classes: Any = None) -> Self:
        """Learn further examples, of any class, so `classes` is not needed. A known example takes its new label."""
        return self._fit(self._assembly(), X, y, self._known)

    def add_classes(self, *names: str) -> Self:
        """Learn classes by their names alone. For photos, that needs a backbone with a text tower."""
        return self._add(self._assembly(), [], Targets([], columns=tuple(chain(*map(each_of, names)))))

    # Correcting

    def relabel(self, labels: Mapping[Any, Any], *, remove: Iterable[Any] = ()) -> Self:
        """Give examples other labels, and `remove` others.

        An example goes by its name, its path, its text or its place in `examples_` before this call. Several
        labels are a list, or a text with the separator between them.
        """
        known = self._fitted()
        new: dict[int, Any] = {}
        for example, label in [*labels.items(), *((each, None) for each in remove)]:
            if label is not None and self.separator_:
                label = separated(label, self.separator_)
            elif label is not None and len(each_of(label)) != 1:
                raise UserError("This classifier has one label on an item. To have several, fit it to lists of labels.")
            else:
                label = next(iter(each_of(label)), None)
            meant = known.meant(label)
            for index in known.find(example):
                if new.setdefault(index, meant) != meant:
                    raise UserError(f"The example {quoted(known.examples[index].name)} is changed twice. Name it once.")
        self._known = known.relabelled(new)
        return self

    def remove(self, *examples: Any) -> Self:
        """Forget examples, named as for `relabel`."""
        return self.relabel({}, remove=examples)

    def rename(self, names: Mapping[Any, Label]) -> Self:
        """Give classes other names. Two with the same name become one."""
        new = {self._class(old): self._meant(as_label(name)) for old, name in names.items()}
        self._known = self._fitted().renamed(new)
        return self

    def drop(self, *classes: Label) -> Self:
        """Forget classes, with their examples. Where items have several labels, the examples stay."""
        self._known = self._fitted().renamed(dict.fromkeys(map(self._class, classes)))
        return self

    # Answering

    def predict(self, X: Iterable[Any]) -> Any:
        """Each item's class, or None if it is unknown or empty. Several labels come as they were given to `fit`."""
        known, verdicts = self._fitted(), list(self._verdicts(X))
        if not known.scheme.several:
            return np.array([each.label if isinstance(each, Verdict) else None for each in verdicts])
        lists = [each.labels if isinstance(each, SeveralVerdict) else [] for each in verdicts]
        return self._indicators(lists) if known.scheme.form == "matrix" else lists

    def predict_proba(self, X: Iterable[Any]) -> NDArray[np.float64]:
        """[items, classes], in the order of `classes_`. An empty text is equally likely to be any, or has no label."""
        count = len(self._fitted().classes)
        empty = [0.0 if self.separator_ else 1 / count] * count
        rows = [[*verdict.probabilities.values()] if verdict else empty for verdict in self._verdicts(X)]
        return np.array(rows).reshape(-1, count)

    def score(self, X: Iterable[Any], y: Any, sample_weight: Any = None) -> float:
        """How often the most probable class is right, whether or not the item is called unknown.

        With several labels it is how often all are right, as in scikit-learn.
        """
        truth = [*map(self._meant, read_targets(y, self._fitted().scheme.form, self._fitted().classes).labels)]
        if not self._fitted().scheme.several:
            right = [
                a == b for a, b in zip(truth, self.classes_[self.predict_proba(X).argmax(1)].tolist(), strict=True)
            ]
        else:
            said = [each.labels if isinstance(each, SeveralVerdict) else [] for each in self._verdicts(X)]
            right = [{*each_of(a)} == {*b} for a, b in zip(truth, said, strict=True)]
        return float(np.average(right, weights=sample_weight))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Of what `transform` gives."""
        known = self._fitted()
        width = known.assembly.input.width or known.assembly.by_layer(known.features[:1]).shape[-1]
        return np.array([f"classifier{place}" for place in range(width)], object)

    def transform(self, X: Iterable[Any]) -> NDArray[np.float32]:
        """The backbone's own features, [items, width], with zeros for an empty text. It needs no examples."""
        assembly = self._assembly()
        self._check_columns(X)
        found = [_unless_blank(each) for batch in embed(assembly.input, X) for _, each in batch]
        if self._known and self._known.shape:
            stacked([self._known.features[0], *(each.features for each in found[:1] if each)], None)
        rows = [assembly.by_layer(each.features[None])[0, 0, : assembly.input.width] for each in found if each]
        features = np.zeros((len(found), len(rows[0]) if rows else 0), np.float32)
        if rows:
            features[[each is not None for each in found]] = stacked(rows, None).numpy()
        return features

    def stream(self, X: Iterable[Any]) -> Iterator[tuple[Any, Verdict | SeveralVerdict | UserError]]:
        """Each item with its verdict, or with why it has none. Memory does not grow with their number."""
        known, limit = self._fitted(), self._limit()
        judge = judging(known, self._by_counts())
        self._check_columns(X)
        for batch in embed(known.assembly.input, X):
            rows = [each.features for _, each in batch if isinstance(each, Embedded)]
            answers = judge(stacked(rows, known.shape)) if rows else ()
            verdicts = (
                verdict_of(known, limit, *each) for each in zip(*(each.tolist() for each in answers), strict=True)
            )
            yield from ((item, each if isinstance(each, UserError) else next(verdicts)) for item, each in batch)

    def suggest(self, X: Iterable[Any], count: int = 30) -> list[int]:
        """The places in `X` of the items most worth labelling, best first, given whatever this knows already."""
        assembly = self._assembly()
        self._check_columns(X)
        return self._suggest(assembly, [Entry(item, {}) for item in assembly.input.items(X)], count)

    def __sklearn_is_fitted__(self) -> bool:
        return self._known is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _by_counts(self) -> bool:
        if self.prior not in ("equal", "counts"):
            raise UserError(f"The prior is {quoted(self.prior)}, but it should be 'equal' or 'counts'.")
        return self.prior == "counts"

    def _indicators(self, lists: list[list[Label]]) -> NDArray[np.int64]:
        classes = self._fitted().classes
        return np.array([[label in labels for label in classes] for labels in lists], int).reshape(-1, len(classes))

    def _assemble(self) -> Assembly:
        if isinstance(self.backbone, Assembly):
            return self.backbone
        return Assembly.of_backbone(self.backbone, self.device, self.mixed_precision, self.crop)

    def _assembly(self) -> Assembly:
        return self._known.assembly if self._known else self._assemble()

    def _fitted(self) -> Knowledge:
        if not self._known:
            raise NoExamplesError(
                "This classifier has no examples yet. Give it some, by fit or by 'mcl adapt --from RUN'."
            )
        return self._known

    def _limit(self) -> float:
        if self.threshold is not None:
            return self.threshold
        return self.review_.threshold if self._fitted().assembly.input.tells_unknown else 0.0

    def _fit(self, assembly: Assembly, X: Iterable[Any], y: Any, known: Knowledge | None) -> Self:
        items = list(assembly.input.items(X))
        targets = read_targets(y, known.scheme.form, known.classes) if known else read_targets(y)
        if len(items) != len(targets.labels):
            raise UserError(
                f"Expected one label for each of {len(items)} {assembly.input.kind}, but got {len(targets.labels)}."
            )
        if known:
            self._check_columns(X)
        self._known = _taught(assembly, [Entry(item, {}) for item in items], targets, known, strict=True)
        if not known:
            self.__dict__.pop("feature_names_in_", None)
            if names := _column_names(X):
                self.feature_names_in_ = np.array(names, object)
        return self

    def _check_columns(self, X: Any) -> None:
        """A frame of features must have the columns that were learned, in their order."""
        names, learned = _column_names(X), list(getattr(self, "feature_names_in_", ()))
        if names and learned and names != learned:
            raise UserError(
                f"The columns are {listed(names)}, but {listed(learned)} were learned. Give those, in the same order."
            )

    def _add(self, assembly: Assembly, entries: list[Entry], targets: Targets) -> Self:
        self._known = _taught(assembly, entries, targets, self._known, strict=False)
        return self

    def _meant(self, label: Any) -> Any:
        return self._known.meant(label) if self._known else label

    def _class(self, name: Any) -> Label:
        label: Label = self._meant(name)
        if label not in self._fitted().classes:
            raise UserError(f"There is no class {quoted(name)}. Choose one of: {listed(self._fitted().classes)}.")
        return label

    def _verdicts(self, X: Iterable[Any]) -> Iterator[Verdict | SeveralVerdict | None]:
        return (_unless_blank(verdict) for _, verdict in self.stream(X))

    def _suggest(self, assembly: Assembly, entries: list[Entry], count: int) -> list[int]:
        check_size("The count of suggestions", count, MOST_SUGGESTED, "Label some, and ask again with that model.")
        chosen = suggest(readable(assembly.input, entries), count, assembly, self._known)
        if len(chosen) < count:
            logger.warning("There are only %d different %s left to label.", len(chosen), assembly.input.kind)
        return chosen


def _taught(
    assembly: Assembly, entries: list[Entry], targets: Targets, known: Knowledge | None, *, strict: bool
) -> Knowledge:
    labels, columns = targets.labels, targets.columns
    if known:
        labels, columns = [*map(known.meant, labels)], tuple(map(known.meant, columns))
    if strict:  # A mistake in the labels should not wait for the items to be embedded.
        check_labels(
            [*(chain.from_iterable(labels) if targets.form != "one" else labels), *(known.classes if known else ())]
        )
    scheme = (known.scheme if known else Scheme()).joined(targets.form, columns)
    entries = [replace(entry, label=label) for entry, label in zip(entries, labels, strict=True)]
    return learn(assembly, entries, known, scheme, strict=strict)


def _column_names(X: Any) -> list[str]:
    """Those of a frame of features, as text."""
    names = [str(name) for name in getattr(X, "columns", ())]
    return names if len(names) > 1 else []


def _unless_blank(result: Result | UserError) -> Result | None:
    if isinstance(result, BlankError):
        return None
    if isinstance(result, UserError):
        raise result
    return result

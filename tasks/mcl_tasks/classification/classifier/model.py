"""From a few labelled photos, texts or vectors to labels for new ones."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from mcl import UserError, files
from mcl.errors import check_size, listed, quoted
from mcl.storage.models import ModelFile
from mcl.storage.runs import Run
from mcl_tasks.classification.classifier import places
from mcl_tasks.classification.classifier.assembly import Assembly
from mcl_tasks.classification.classifier.contact_sheet import LeastCertain, check_page, write_contact_sheet
from mcl_tasks.classification.classifier.knowledge import (
    Example,
    Knowledge,
    Label,
    as_label,
    check_labels,
    learn,
    stacked,
)
from mcl_tasks.classification.classifier.piles import Entry, Record, read_class_folders, read_pile, read_table, readable
from mcl_tasks.classification.classifier.review import Review
from mcl_tasks.classification.classifier.sorting import sorted_into, to_sort
from mcl_tasks.classification.classifier.suggestion import MOST_SUGGESTED, suggest
from mcl_tasks.exporting import write_onnx
from mcl_tasks.inputs.base import BlankError, Embedded, Input, one_column
from mcl_tasks.inputs.embedding import embed
from mcl_tasks.inputs.images.hub import DEFAULT_BACKBONE
from mcl_tasks.inputs.paths import followed, shareable
from mcl_tasks.inputs.tables.reading import NO_CATEGORY
from mcl_tasks.model import Model

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class NoExamplesError(UserError, NotFittedError):  # type: ignore[misc]
    pass


@dataclass(frozen=True)
class Verdict:
    label: Label | None
    """The top class, or None for an item unlike every class."""
    best: Label
    probability: float
    familiarity: float
    probabilities: dict[Label, float]


class Classifier(Model, ClassifierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator that keeps its examples' features, so that it can be added to and corrected later.

    The backbone decides what it takes. It is a hub model, a model folder or a run; "photos" or "texts" for the usual
    one; or "features" for plain vectors. An item whose familiarity is below `threshold` is unknown: None finds a
    threshold, and 0 turns that off. `mixed_precision` allows bf16 where it is faster and the features stay the same.
    """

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
    ) -> None:
        self.backbone, self.threshold, self.device, self.mixed_precision = backbone, threshold, device, mixed_precision

    # Opening and saving

    @classmethod
    def from_run(cls, run: str | Path, *, device: str = "auto", **code: Any) -> Self:
        """A classifier with no examples yet, which uses a run's backbone and method."""
        return cls(Assembly.of_run(Run(run), device, **code), device=device)

    @classmethod
    def from_folder(cls, folder: str | Path) -> Self:
        """The default classifier, fitted to one subfolder of photos per class."""
        return cls().add_folder(folder)

    @classmethod
    def _restored(cls, stored: ModelFile, path: Path, *, device: str = "auto", **code: Any) -> Self:
        notes, start = stored.notes, path.resolve().parent
        design = places.with_absolute_folder(notes["design"], start)
        assembly = Assembly.of_design(design, stored.weights, device, **code)
        examples = [Example(**each) for each in notes["examples"]]
        examples = [replace(each, path=each.path and followed(each.path, start)) for each in examples]
        self = cls(assembly, threshold=notes["threshold"], device=device)
        features, named = stored.tensors["features"], files.under("name.", stored.tensors)
        self._known = Knowledge(assembly, examples, features, Review(**notes["review"]), named)
        self._columns = notes.get("columns", {})
        if notes.get("feature_names"):
            self.feature_names_in_ = np.array(notes["feature_names"], object)
        return self

    def _stored(self, path: Path) -> ModelFile:
        known, start = self._fitted(), path.resolve().parent
        examples = [vars(each) | {"path": each.path and shareable(each.path, start)} for each in known.examples]
        notes = {
            "design": places.with_relative_folder(known.assembly.design, start),
            "examples": examples,
            "threshold": self.threshold,
            "review": asdict(known.review),
            "columns": self._columns,
            "feature_names": list(getattr(self, "feature_names_in_", ())),
        }
        weights = known.assembly.trained.state_dict() if known.assembly.trained else {}
        named = {f"name.{label}": features for label, features in known.named.items()}
        return ModelFile(self.kind, notes, weights, named | {"features": known.features})

    def _private(self) -> str | None:
        known = self._fitted()
        return known.assembly.input.disclosed and f"{known.assembly.input.disclosed} of its examples"

    def export(self, path: str | Path) -> None:
        """Write ONNX, from pixels, tokens or vectors to probabilities and familiarity."""
        known = self._fitted()
        graph, judge = known.assembly.input.graph(known.features), known.judge
        graph.module.register_forward_hook(lambda module, inputs, features: judge(features))
        about = {"classes": known.classes, "threshold": self._limit(), **graph.about}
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

    # Learning

    def fit(self, X: Iterable[Any], y: Iterable[Label]) -> Self:
        """Learn these examples, in place of any earlier ones. Nothing changes unless every one can be read."""
        return self._fit(self._assemble(), X, y, None)

    def partial_fit(self, X: Iterable[Any], y: Iterable[Label], classes: Any = None) -> Self:
        """Learn further examples, of any class, so `classes` is not needed. A known example takes its new label."""
        return self._fit(self._assembly(), X, y, self._known)

    def add_folder(self, folder: str | Path) -> Self:
        """Learn one subfolder of photos per class. A broken file is named in the log, and the others go on."""
        assembly = self._assembly()
        return self._add(assembly, read_class_folders(assembly.input, Path(folder)))

    def add_table(
        self,
        table: Any,
        *,
        column: str | None = None,
        label: str | None = None,
        folder: str | Path | None = None,
        sheet: str | None = None,
    ) -> Self:
        """Learn the labelled rows of a file or a data frame. `column` holds texts, or photos' paths within `folder`.

        The columns are those of the last call, or else "text" or "path", and "label".
        """
        assembly = self._assembly()
        columns = self._headings("column", column, assembly.input.columns)
        labels = self._headings("label", label, ["label"])
        entries = read_table(assembly.input, table, columns, labels, sheet, Path(folder) if folder else None)
        gaps = NO_CATEGORY - {str(name).casefold() for name in (self._known.classes if self._known else ())}
        kept = [
            entry for entry in entries if str(entry.label).casefold() not in gaps or isinstance(entry.item, UserError)
        ]
        if len(kept) < len(entries):
            logger.warning(
                "Passed over %d of %d rows, whose label is empty or NA.", len(entries) - len(kept), len(entries)
            )
        self._add(assembly, kept)._columns = {"column": columns[0], "label": labels[0]}
        return self

    # Correcting

    def relabel(self, labels: Mapping[Any, Label], *, remove: Iterable[Any] = ()) -> Self:
        """Give examples other labels, and `remove` others.

        An example goes by its name, its path, its text or its place in `examples_` before this call.
        """
        known = self._fitted()
        new: dict[int, Label | None] = {}
        for example, label in [*labels.items(), *((each, None) for each in remove)]:
            meant = known.meant(label)
            for index in known.find(example):
                if new.setdefault(index, meant) != meant:
                    raise UserError(f"The example {quoted(known.examples[index].name)} is changed twice. Name it once.")
        self._known = known.relabelled(new.get)
        return self

    def remove(self, *examples: Any) -> Self:
        """Forget examples, named as for `relabel`."""
        return self.relabel({}, remove=examples)

    def rename(self, names: Mapping[Any, Label]) -> Self:
        """Give classes other names. Two with the same name become one."""
        new = {self._class(old): self._meant(name) for old, name in names.items()}
        self._known = self._fitted().relabelled(lambda _, label: new.get(label, label))
        return self

    def drop(self, *classes: Label) -> Self:
        """Forget classes, with their examples."""
        gone = set(map(self._class, classes))
        self._known = self._fitted().relabelled(lambda _, label: None if label in gone else label)
        return self

    # Answering

    def predict(self, X: Iterable[Any]) -> NDArray[Any]:
        """Each item's class, or None if it is unknown or empty."""
        return np.array([verdict and verdict.label for verdict in self._verdicts(X)])

    def predict_proba(self, X: Iterable[Any]) -> NDArray[np.float64]:
        """[items, classes], in the order of `classes_`. An empty text is equally likely to be any."""
        count = len(self._fitted().classes)
        rows = [[*verdict.probabilities.values()] if verdict else [1 / count] * count for verdict in self._verdicts(X)]
        return np.array(rows).reshape(-1, count)

    def score(self, X: Iterable[Any], y: Iterable[Label], sample_weight: Any = None) -> float:
        """How often the most probable class is right, whether or not the item is called unknown."""
        best = self.predict_proba(X).argmax(1)
        return float(
            accuracy_score([*map(self._meant, one_column(y))], self.classes_[best], sample_weight=sample_weight)
        )

    def transform(self, X: Iterable[Any]) -> NDArray[np.float32]:
        """The backbone's own features, [items, width], with zeros for an empty text. It needs no examples."""
        assembly = self._assembly()
        self._check_columns(X)
        found = [_unless_blank(each) for batch in embed(assembly.input, X) for _, each in batch]
        rows = [assembly.by_layer(each.features[None])[0, 0, : assembly.input.width] for each in found if each]
        features = np.zeros((len(found), len(rows[0]) if rows else 0), np.float32)
        if rows:
            features[[each is not None for each in found]] = stacked(rows, rows[0].shape).numpy()
        return features

    def stream(self, X: Iterable[Any]) -> Iterator[tuple[Any, Verdict | UserError]]:
        """Each item with its verdict, or with why it has none. Memory does not grow with their number."""
        known, limit = self._fitted(), self._limit()
        self._check_columns(X)

        def verdict(shares: list[float], familiarity: float) -> Verdict:
            best = known.classes[shares.index(max(shares))]
            label = None if limit > 0 and familiarity < limit else best
            return Verdict(label, best, max(shares), familiarity, dict(zip(known.classes, shares, strict=True)))

        for batch in embed(known.assembly.input, X):
            rows = [each.features for _, each in batch if isinstance(each, Embedded)]
            judged = known.judge(stacked(rows, known.features.shape[1:])) if rows else ()
            verdicts = starmap(verdict, zip(*(each.tolist() for each in judged), strict=True))
            yield from ((item, each if isinstance(each, UserError) else next(verdicts)) for item, each in batch)

    def suggest(self, X: Iterable[Any], count: int = 30) -> list[int]:
        """The places in `X` of the items most worth labelling, best first, given whatever this knows already."""
        assembly = self._assembly()
        self._check_columns(X)
        return self._suggest(assembly, [Entry(item, {}) for item in assembly.input.items(X)], count)

    # The same for files, folders and tables, as the command line prints them

    def records(
        self,
        paths: Sequence[str | Path],
        *,
        column: str | None = None,
        sheet: str | None = None,
        sort_into: str | Path | None = None,
        html: str | Path | None = None,
    ) -> Iterator[Record]:
        """For each file or row: where it is, then its verdict's fields or an "error".

        Each file is copied `sort_into` its class's folder as it passes. The contact sheet `html` follows the last.
        """
        if html:
            check_page(Path(html))
        entries = self._pile(self._fitted().assembly.input, paths, column, sheet)
        if sort_into:
            entries = to_sort(entries, Path(sort_into))
        if not self.review_.calibrated:
            logger.warning("This model had too few examples to calibrate: read the probabilities as a ranking only.")
        failed = dict.fromkeys(("label", "best", "probability", "familiarity"))
        records: Iterator[Record] = (
            entry.place | (failed | {"error": entry.cite(verdict)} if isinstance(verdict, UserError) else vars(verdict))
            for entry, (_, verdict) in zip(entries, self.stream([entry.item for entry in entries]), strict=True)
        )
        doubtful = LeastCertain()
        for record in sorted_into(Path(sort_into), records) if sort_into else records:
            doubtful.add(record)
            yield record
        if html:
            self.write_contact_sheet(html, predictions=doubtful.records)

    def suggestions(
        self, paths: Sequence[str | Path], count: int = 30, *, column: str | None = None, sheet: str | None = None
    ) -> list[Record]:
        """Where the files or rows are that are most worth labelling."""
        assembly = self._assembly()
        entries = self._pile(assembly.input, paths, column, sheet)
        return [entries[place].place for place in self._suggest(assembly, entries, count)]

    def write_contact_sheet(
        self, path: str | Path, *, suggestions: Iterable[Record] = (), predictions: Iterable[Record] = ()
    ) -> None:
        """An HTML page of the examples that look mislabelled, and of what `suggestions` and `records` gave."""
        write_contact_sheet(Path(path), self._known, suggestions, predictions)

    def __sklearn_is_fitted__(self) -> bool:
        return self._known is not None

    def _assemble(self) -> Assembly:
        if isinstance(self.backbone, Assembly):
            return self.backbone
        return Assembly.of_backbone(self.backbone, self.device, self.mixed_precision)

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

    def _fit(self, assembly: Assembly, X: Iterable[Any], y: Iterable[Label], known: Knowledge | None) -> Self:
        items, labels = list(assembly.input.items(X)), [as_label(label) for label in one_column(y)]
        if len(items) != len(labels):
            raise UserError(
                f"Expected one label for each of {len(items)} {assembly.input.kind}, but got {len(labels)}."
            )
        if known:
            self._check_columns(X)
            labels = [known.meant(label) for label in labels]
        check_labels([*labels, *(known.classes if known else ())])
        entries = [Entry(item, {}, label) for item, label in zip(items, labels, strict=True)]
        self._known = learn(assembly, entries, known, strict=True)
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

    def _add(self, assembly: Assembly, entries: list[Entry]) -> Self:
        self._known = learn(assembly, [replace(each, label=self._meant(each.label)) for each in entries], self._known)
        return self

    def _meant(self, label: Any) -> Any:
        return self._known.meant(label) if self._known else label

    def _class(self, name: Any) -> Label:
        label: Label = self._meant(name)
        if label not in self._fitted().classes:
            raise UserError(f"There is no class {quoted(name)}. Choose one of: {listed(self._fitted().classes)}.")
        return label

    def _verdicts(self, X: Iterable[Any]) -> Iterator[Verdict | None]:
        return (_unless_blank(verdict) for _, verdict in self.stream(X))

    def _suggest(self, assembly: Assembly, entries: list[Entry], count: int) -> list[int]:
        check_size("The count of suggestions", count, MOST_SUGGESTED, "Label some, and ask again with that model.")
        chosen = suggest(readable(assembly.input, entries), count, assembly, self._known)
        if len(chosen) < count:
            logger.warning("There are only %d different %s left to label.", len(chosen), assembly.input.kind)
        return chosen

    def _headings(self, role: str, given: str | None, usual: Sequence[str]) -> list[str]:
        return [given] if given else [*dict.fromkeys(filter(None, (self._columns.get(role), *usual)))]

    def _pile(self, source: Input, paths: Sequence[str | Path], column: str | None, sheet: str | None) -> list[Entry]:
        paths = [paths] if isinstance(paths, str | Path) else paths
        if (column or sheet) and all(source.files(Path(path)) is not None for path in paths):
            raise UserError("A column or a sheet is named, but these are no tables. Leave that out.")
        return read_pile(source, [*map(Path, paths)], self._headings("column", column, source.columns), sheet)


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

"""From a few labelled photos to labels for new ones."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from mcl import Examples, UserError
from mcl.files import under
from mcl.progress import console, progress
from mcl.runs import Run
from mcl_tasks.classification.classifier.embedder import Embedder
from mcl_tasks.classification.classifier.export import Judge, export
from mcl_tasks.classification.classifier.review import Review, familiarity, review
from mcl_tasks.classification.datasets.layouts import labelled_files
from mcl_tasks.inputs.images.hub import DEFAULT_BACKBONE
from mcl_tasks.inputs.images.reading import Picture, visible
from mcl_tasks.models import read_model, write_model

Label = str | int


@dataclass(frozen=True)
class Verdict:
    label: Label | None
    """The top class, or None for a picture unlike every class."""
    best: Label
    probability: float
    familiarity: float
    probabilities: dict[Label, float]


@dataclass(frozen=True)
class Example:
    name: str
    label: Label
    digest: str


class Classifier:
    """Keeps its examples' features, so it needs no photo again and can take more at any time.

    Pictures are paths, PIL images or arrays [height, width, channels]. A picture whose familiarity (its
    highest cosine to a class mean) is below `threshold` is unknown: None finds a threshold, 0 turns it off.
    """

    def __init__(
        self,
        backbone: str | Path | Embedder = DEFAULT_BACKBONE,
        *,
        threshold: float | None = None,
        device: str = "auto",
    ) -> None:
        self._embedder = backbone if isinstance(backbone, Embedder) else Embedder.of_backbone(backbone, device)
        self.threshold = threshold
        self.review_ = Review()
        self._features = torch.empty(0)
        self._examples: list[Example] = []

    @classmethod
    def from_run(cls, run: str | Path, *, device: str = "auto") -> Self:
        """A classifier with no examples yet, which uses a run's backbone and method."""
        return cls(Embedder.of_run(Run(run), device))

    @classmethod
    def from_folder(cls, folder: str | Path) -> Self:
        """The default classifier, fitted to one subfolder of photos per class."""
        return cls().add_folder(folder)

    @classmethod
    def load(cls, path: str | Path, *, device: str = "auto") -> Self:
        tensors, notes = read_model(Path(path), "classifier")
        self = cls(
            Embedder.of_design(notes["design"], under("learner.", tensors), device), threshold=notes["threshold"]
        )
        self._features, self._examples = tensors["features"], [Example(**each) for each in notes["examples"]]
        self.review_ = Review(**notes["review"])
        return self

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        self._check_fitted()
        tensors = self._embedder.learner.state_dict(prefix="learner.") | {"features": self._features}
        notes = {
            "design": self._embedder.design,
            "examples": [asdict(example) for example in self._examples],
            "threshold": self.threshold,
            "review": asdict(self.review_),
        }
        write_model(Path(path), "classifier", tensors, notes, overwrite)

    def export(self, path: str | Path) -> None:
        """Write ONNX, from 8-bit pixels of the model's size to probabilities and familiarity."""
        export(
            self._embedder, self._judge(), {"classes": _classes(self._examples), "threshold": self._limit}, Path(path)
        )

    @property
    def classes_(self) -> NDArray[Any]:
        return np.array(_classes(self._examples))

    def fit(self, X: Iterable[Picture], y: Iterable[Label]) -> Self:
        """Learn these examples, in place of any earlier ones."""
        return self._learn(_listed(X), list(y), [], [])

    def partial_fit(self, X: Iterable[Picture], y: Iterable[Label]) -> Self:
        """Learn further examples, of known classes or new ones."""
        return self._learn(_listed(X), list(y), list(self._examples), list(self._features))

    def add_folder(self, folder: str | Path) -> Self:
        """`partial_fit` on one subfolder of photos per class."""
        folder = Path(folder)
        entries = labelled_files(folder) if folder.is_dir() else []
        if not entries:
            raise UserError(f"{folder} holds no class folders with photos. Expected {folder / 'CLASS' / 'photo.jpg'}.")
        labels = {entry.label.lower() for entry in entries}
        if "train" in labels and labels <= {"train", "val", "valid", "validation", "test"}:
            raise UserError(f"{folder} is split into {', '.join(sorted(labels))}. Give the train folder inside it.")
        used = {Path(str(entry.picture)).relative_to(folder).parts[0] for entry in entries}
        if unused := [path.name for path in visible(folder) if path.name not in used]:
            console.print(f"Passed over, since they are not class folders with photos: {', '.join(unused)}")
        return self.partial_fit([entry.picture for entry in entries], [entry.label for entry in entries])

    def predict(self, X: Iterable[Picture]) -> NDArray[Any]:
        """Each picture's class, or None if it is unknown."""
        return np.array([verdict.label for verdict in self._verdicts(X)])

    def predict_proba(self, X: Iterable[Picture]) -> NDArray[np.float64]:
        """[pictures, classes], in the order of `classes_`."""
        rows = [list(verdict.probabilities.values()) for verdict in self._verdicts(X)]
        return np.array(rows).reshape(-1, len(self.classes_))

    def stream(self, X: Iterable[Picture]) -> Iterator[tuple[Picture, Verdict | UserError]]:
        """Each picture with its verdict, or with why it cannot be read. Memory does not grow with their number."""
        judge, classes = self._judge(), _classes(self._examples)

        def verdict(features: Tensor) -> Verdict:
            probabilities, familiarities = judge(features[None])
            shares, familiar = probabilities[0].tolist(), float(familiarities)
            best, unknown = classes[int(np.argmax(shares))], self._limit > 0 and familiar < self._limit
            return Verdict(
                None if unknown else best, best, max(shares), familiar, dict(zip(classes, shares, strict=True))
            )

        for picture, embedded in self._embedder.embed(X):
            yield picture, embedded if isinstance(embedded, UserError) else verdict(embedded.features)

    def _verdicts(self, X: Iterable[Picture]) -> Iterator[Verdict]:
        for _, verdict in self.stream(_listed(X)):
            if isinstance(verdict, UserError):
                raise verdict
            yield verdict

    @property
    def _limit(self) -> float:
        return self.review_.threshold if self.threshold is None else self.threshold

    def _check_fitted(self) -> None:
        if not self._examples:
            raise UserError("This classifier has no examples yet. Call fit or add_folder first.")

    def _judge(self) -> Judge:
        self._check_fitted()
        support = _support(self._features, self._examples)
        head, temperature, familiar = self._embedder.head(support), self.review_.temperature, familiarity(support)
        return lambda features: ((head(features[None])[0] / temperature).softmax(-1), familiar(features[None])[0])

    def _learn(
        self, pictures: list[Picture], labels: list[Any], examples: list[Example], features: list[Tensor]
    ) -> Self:
        """Nothing changes unless every picture can be read. A picture that its class already has counts once."""
        labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
        everything = [*labels, *_classes(examples)]
        if len(pictures) != len(labels) or {type(label) for label in everything} not in ({str}, {int}, {bool}):
            raise UserError(f"Expected one label for each of {len(pictures)} pictures, all text or all integers.")
        if len(set(everything)) < 2:
            raise UserError(f"A classifier needs at least 2 classes, but there is only '{everything[0]}'. Add another.")
        seen, broken = {(example.label, example.digest) for example in examples}, []
        with progress("Embedding examples", len(labels)) as advance:
            for index, (picture, embedded) in enumerate(self._embedder.embed(pictures)):
                if isinstance(embedded, UserError):
                    broken.append(str(embedded))
                elif (labels[index], embedded.digest) not in seen:
                    seen.add((labels[index], embedded.digest))
                    name = "/".join(Path(picture).parts[-2:]) if isinstance(picture, str | Path) else f"X[{index}]"
                    examples.append(Example(name, labels[index], embedded.digest))
                    features.append(embedded.features)
                advance(1)
        if broken:
            raise UserError("\n".join(broken))
        support = _support(torch.stack(features), examples)
        if self._embedder.takes_any_support:
            self.review_ = review(self._embedder.head, support, _classes(examples), [each.name for each in examples])
        else:
            self._embedder.head(support)  # It refuses a support of the wrong size.
        self._features, self._examples = support.x[0], examples
        return self


def _classes(examples: list[Example]) -> list[Label]:
    return sorted({example.label for example in examples})


def _support(features: Tensor, examples: list[Example]) -> Examples:
    places = {label: place for place, label in enumerate(_classes(examples))}
    labels = torch.tensor([places[example.label] for example in examples])
    return Examples.unpadded(features[None], F.one_hot(labels)[None].float())


def _listed(pictures: Iterable[Picture]) -> list[Picture]:
    if isinstance(pictures, str | Path | bytes | Image):
        raise UserError("Expected a list of pictures, but got a single one. Put it in a list.")
    return list(pictures)

"""From a few labelled photos to labels for new ones."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from mcl import METHODS, Examples, HeadLearner, Scope, UserError
from mcl.files import under
from mcl.hardware import pick_device
from mcl.learners.l2ae import ChannelAttention
from mcl.progress import console, progress
from mcl.protocol import Predictor
from mcl.runs import Run
from mcl.settings import OWN_OBJECT, setting_names
from mcl_tasks.classification.backbones import Backbone
from mcl_tasks.classification.encoder import ImageEncoder
from mcl_tasks.classification.hub import DEFAULT_BACKBONE
from mcl_tasks.classification.layouts import labelled_files
from mcl_tasks.classification.reading import Picture, read_image, visible
from mcl_tasks.classification.review import Review, familiarity, review
from mcl_tasks.classification.source import images_at_once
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


class Classifier:
    """Keeps its examples' features, so it needs no photo again and can take more at any time.

    Pictures are paths, PIL images or arrays [height, width, channels]. A picture whose familiarity (its
    highest cosine to a class mean) is below `threshold` is unknown: None finds a threshold, 0 turns it off.
    """

    def __init__(
        self, backbone: str | Path = DEFAULT_BACKBONE, *, threshold: float | None = None, device: str = "auto"
    ) -> None:
        settings = Backbone(backbone=backbone).settings
        self._build({"backbone": settings, "ways": 2, "shots": 1, "learner": {"method": "whitened"}}, None, device)
        self.threshold = threshold

    def _build(self, design: dict[str, Any], weights: dict[str, Tensor] | None, device: str) -> Self:
        self._design = design | {"backbone": design["backbone"] | {"weights_from": None, "mixed_precision": False}}
        self._backbone = Backbone(
            **(design["backbone"] | {"mixed_precision": False} if weights is None else self._design["backbone"])
        )
        options = dict(design["learner"])
        learner = METHODS[options.pop("method")](self._backbone.spec_for(design["ways"], design["shots"]), **options)
        if not isinstance(learner, HeadLearner) or learner.norm != "frozen":
            raise UserError(
                "A classifier embeds each photo once, which needs norm = frozen and no MAML. Use another run."
            )
        if weights is not None:
            learner.load_state_dict(weights)
        assert isinstance(learner.encoder, ImageEncoder)
        self._learner, self._encoder = learner.eval().requires_grad_(False), learner.encoder
        self._device = pick_device(device)
        self._encoder.backbone.to(self._device)
        self.threshold = None
        self._forget()
        return self

    def _forget(self) -> None:
        self._features = torch.empty(0, *self._learner.spec.features)
        self._examples: list[dict[str, Any]] = []
        self.review_ = Review()

    @classmethod
    def from_run(cls, run: str | Path, *, device: str = "auto") -> Self:
        """A classifier with no examples yet, which uses a run's backbone and method."""
        config = Run(run).config
        tasks, learner = config["tasks"], config["learner"]
        if tasks.get("backbone", OWN_OBJECT) == OWN_OBJECT or learner["method"] not in (*METHODS, "pretrain"):
            raise UserError(f"{run} is not a run on images with a built-in method and a named backbone.")
        if learner["method"] == "pretrain":
            return cls(run, device=device)
        backbone = {name: tasks[name] for name in setting_names(Backbone) if name in tasks}
        design = {"backbone": backbone, "ways": tasks["ways"], "shots": tasks["shots"], "learner": learner}
        return cls.__new__(cls)._build(design, Run(run).best_weights(), device)

    @classmethod
    def from_folder(cls, folder: str | Path) -> Self:
        """The default classifier, fitted to one subfolder of photos per class."""
        return cls().add_folder(folder)

    @classmethod
    def load(cls, path: str | Path, *, device: str = "auto") -> Self:
        tensors, notes = read_model(Path(path), "classifier")
        self = cls.__new__(cls)._build(notes["design"], under("learner.", tensors), device)
        self._features, self._examples, self.threshold = tensors["features"], notes["examples"], notes["threshold"]
        self.review_ = Review(**notes["review"])
        return self

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        self._check_fitted()
        weights = {f"learner.{name}": tensor for name, tensor in self._learner.state_dict().items()}
        notes = {"design": self._design, "examples": self._examples, "threshold": self.threshold}
        write_model(
            Path(path),
            "classifier",
            weights | {"features": self._features},
            notes | {"review": asdict(self.review_)},
            overwrite,
        )

    def export(self, path: str | Path) -> None:
        """Write ONNX, from 8-bit pixels of the model's size to probabilities and familiarity."""
        from mcl_tasks.classification.export import export

        self._check_fitted()
        about = {
            "classes": self.classes_.tolist(),
            "threshold": self._limit,
            "preprocessing": asdict(self._backbone.preprocess),
        }
        export(self._encoder, self._judge(), self._backbone.preprocess.shape, about, Path(path), self._device)

    @property
    def classes_(self) -> NDArray[Any]:
        return np.array(self._classes(self._examples))

    def fit(self, X: Iterable[Picture], y: Iterable[Label]) -> Self:
        """Learn these examples, in place of any earlier ones."""
        return self._learn(_listed(X), list(y), keep=False)

    def partial_fit(self, X: Iterable[Picture], y: Iterable[Label]) -> Self:
        """Learn further examples, of known classes or new ones."""
        return self._learn(_listed(X), list(y), keep=True)

    def add_folder(self, folder: str | Path) -> Self:
        """`partial_fit` on one subfolder of photos per class."""
        folder = Path(folder)
        entries = labelled_files(folder) if folder.is_dir() else []
        if not entries:
            raise UserError(f"{folder} holds no class folders with photos. Expected {folder / 'CLASS' / 'photo.jpg'}.")
        used = {Path(str(entry.picture)).relative_to(folder).parts[0] for entry in entries}
        if unused := [path.name for path in visible(folder) if path.name not in used and path.name != "Thumbs.db"]:
            console.print(f"Passed over, since they are not class folders with photos: {', '.join(unused)}")
        return self.partial_fit([entry.picture for entry in entries], [entry.label for entry in entries])

    def predict(self, X: Iterable[Picture]) -> NDArray[Any]:
        """Each picture's class, or None if it is unknown."""
        return np.array([verdict.label for verdict in self._all_verdicts(X)])

    def predict_proba(self, X: Iterable[Picture]) -> NDArray[np.float64]:
        """[pictures, classes], in the order of `classes_`."""
        rows = [list(verdict.probabilities.values()) for verdict in self._all_verdicts(X)]
        return np.array(rows).reshape(-1, len(self.classes_))

    def stream(self, X: Iterable[Picture]) -> Iterator[tuple[Picture, Verdict | UserError]]:
        """Each picture with its verdict, or with why it cannot be read. Memory does not grow with their number."""
        self._check_fitted()
        judge, classes = self._judge(), self._classes(self._examples)
        for picture, embedded in self._embed(X):
            if isinstance(embedded, UserError):
                yield picture, embedded
                continue
            probabilities, familiar = (values[0].tolist() for values in judge(embedded[0][None]))
            best = classes[int(np.argmax(probabilities))]
            label = None if self._limit > 0 and familiar < self._limit else best
            yield (
                picture,
                Verdict(label, best, max(probabilities), familiar, dict(zip(classes, probabilities, strict=True))),
            )

    def _all_verdicts(self, X: Iterable[Picture]) -> Iterator[Verdict]:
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

    @staticmethod
    def _classes(examples: list[dict[str, Any]]) -> list[Label]:
        return sorted({example["label"] for example in examples})

    def _embed(self, pictures: Iterable[Picture]) -> Iterator[tuple[Picture, tuple[Tensor, str] | UserError]]:
        """Each picture with its features and a digest of its pixels."""
        preprocess, pending = self._backbone.preprocess, iter(pictures)
        while batch := list(islice(pending, images_at_once(preprocess))):
            pixels, errors = np.zeros((len(batch), *preprocess.shape), np.uint8), {}
            for index, picture in enumerate(batch):
                try:
                    pixels[index] = preprocess(read_image(picture))
                except UserError as error:
                    errors[index] = error
            features = self._encoder.embed(torch.from_numpy(pixels)[None].to(self._device), Scope())[0].cpu()
            for index, picture in enumerate(batch):
                yield picture, errors.get(index) or (features[index].clone(), sha256(pixels[index]).hexdigest()[:16])

    def _learn(self, pictures: list[Picture], labels: list[Any], *, keep: bool) -> Self:
        """Nothing changes unless every picture can be read. A picture that its class already has counts once."""
        labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
        examples, features = (list(self._examples), list(self._features)) if keep else ([], [])
        everything = [*labels, *self._classes(examples)]
        if len(pictures) != len(labels) or {type(label) for label in everything} not in ({str}, {int}, {bool}):
            raise UserError(f"Expected one label for each of {len(pictures)} pictures, all text or all integers.")
        if len(set(everything)) < 2:
            raise UserError(f"A classifier needs at least 2 classes, but there is only '{everything[0]}'. Add another.")
        seen, broken = {(example["label"], example["digest"]) for example in examples}, []
        with progress("Embedding examples", len(labels)) as advance:
            for label, (picture, embedded) in zip(labels, self._embed(pictures), strict=True):
                if isinstance(embedded, UserError):
                    broken.append(str(embedded))
                elif (label, embedded[1]) not in seen:
                    seen.add((label, embedded[1]))
                    name = (
                        "/".join(Path(picture).parts[-2:]) if isinstance(picture, str | Path) else f"#{len(examples)}"
                    )
                    examples.append({"name": name, "label": label, "digest": embedded[1]})
                    features.append(embedded[0])
                advance(1)
        if broken:
            raise UserError("\n".join(broken))
        support = self._support(torch.stack(features), examples)
        self._head(support)
        # L2AE's attention takes exactly as many examples as it was trained with, so none can be left out.
        tied = any(isinstance(module, ChannelAttention) for module in self._learner.modules())
        names = [example["name"] for example in examples]
        self.review_ = Review() if tied else review(self._head, support, self._classes(examples), names)
        self._features, self._examples = support.x[0], examples
        return self

    def _support(self, features: Tensor, examples: list[dict[str, Any]]) -> Examples:
        places = {label: place for place, label in enumerate(self._classes(examples))}
        labels = torch.tensor([places[example["label"]] for example in examples])
        return Examples.unpadded(features[None], F.one_hot(labels)[None].float())

    def _head(self, support: Examples) -> Predictor:
        with torch.no_grad():
            return self._learner.forward(support)

    def _judge(self) -> Any:
        """The function from features [images, ...] to probabilities and familiarity."""
        support = self._support(self._features, self._examples)
        head, temperature = self._head(support), self.review_.temperature
        return lambda x: ((head(x[None])[0] / temperature).softmax(-1), familiarity(x[None], support)[0])


def _listed(pictures: Iterable[Picture]) -> list[Picture]:
    if isinstance(pictures, str | Path | bytes | Image):
        raise UserError("Expected a list of pictures, but got a single one. Put it in a list.")
    return list(pictures)

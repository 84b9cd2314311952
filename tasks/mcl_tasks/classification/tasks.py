"""Few-shot image classification (MCL, section 5.1; L2AE-D, section 4)."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from mcl import Examples, Given, HeadLearner, Learner, Recipe, Scope, Spec, TaskRandom, Tasks, UserError
from mcl.distributed import world_size
from mcl.encoders.layers import ConvNorm
from mcl.learners.metric import Cosine, ProtoNet, cosines
from mcl.protocol import Predictor
from mcl.random import SPLITS, Split
from mcl.runs import Run
from mcl.sets import set_means
from mcl.settings import Count
from mcl_tasks.classification.datasets.catalogue import DATA_SETS
from mcl_tasks.classification.datasets.layouts import Classes
from mcl_tasks.classification.datasets.source import Source, images_at_once
from mcl_tasks.classification.episodes import EmbeddedOnce, accuracy, draw_rows, episode
from mcl_tasks.inputs.cache import Rows
from mcl_tasks.inputs.images.backbones import Backbone
from mcl_tasks.inputs.images.encoder import ImageEncoder
from mcl_tasks.inputs.images.reading import Pixels, Preprocessing


@dataclass(eq=False, repr=False)
class Images(Backbone, Tasks):
    """Episodes from a named data set, or from a folder with one subfolder per class."""

    name = "images"
    metric = "accuracy"
    protocol = ("dataset", "ways", "shots", "queries", "classes")

    dataset: str | Path = "shapes"
    _: KW_ONLY
    ways: Annotated[int, Field(ge=2)] = 5
    shots: Count = 5
    queries: Count = 15
    data_dir: Path | None = None
    classes: Classes | None = None
    """Each split's class names. None takes the data set's own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.classes:
            self.classes = self.source.split(self.ways)
            self.dataset = str(self.dataset if self.dataset in DATA_SETS else self.source.root)
            self.data_dir = self.data_dir and self.data_dir.resolve()
        self.class_names = self.classes
        self._check_split()
        self._embedded = self._with_baseline = self._head_convolves = False
        self._rows: dict[tuple[Split, str], Rows] = {}
        self._prepared: dict[Split, tuple[Rows, Callable[[Tensor], Tensor]]] = {}

    @cached_property
    def source(self) -> Source:
        return Source(str(self.dataset), self.data_dir)

    @property
    def usual_preprocessing(self) -> Preprocessing:
        if self.dataset not in DATA_SETS:
            return super().usual_preprocessing
        # The named data sets come framed already, so a hub model sees all of each image.
        return Preprocessing(224) if self.hub else self.source.data_set.preprocessing

    def _check_split(self) -> None:
        counts = Counter(name for split in SPLITS for name in self.class_names.get(split, []))
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise UserError(
                f"Class '{repeated[0]}' is in more than one of train, val and test, but few-shot tests need unseen "
                "classes. Give each class to one split, or give the train folder alone to have it split by class."
            )
        if self.weights_from:
            learned = Run(self.weights_from).config["tasks"]["classes"]["train"]
            if seen := {*self.class_names["val"], *self.class_names["test"]}.intersection(learned):
                raise UserError(f"{self.weights_from} trained on '{min(seen)}', which is held out here. Use one split.")

    @cached_property
    def spec(self) -> Spec:
        return self.spec_for(self.ways, self.shots)

    @property
    def recipe(self) -> Recipe:
        if self.freeze:
            return Recipe(steps=200, batch=8, optimizer="adam", rate=1e-4, validations=4, episodes=2000)
        return Recipe(steps=400, batch=world_size(), rate=3e-3, weight_decay=0.05, validations=4, episodes=2000)

    @property
    def at_once(self) -> int:
        images = self.ways * (self.shots + self.queries)
        # A head that convolves pairs or stacks of features takes far more memory, as any head for maps may.
        numbers = 2**21 if self._head_convolves or len(self.spec.features) > 1 else 2**25
        return max(1, (numbers // self.spec.width if self._embedded else images_at_once(self.preprocess)) // images)

    def rows(self, split: Split, frozen: ImageEncoder | None = None, device: str | torch.device = "cpu") -> Rows:
        """A split's pixels, or its features under a frozen encoder."""
        identity = frozen.identity(torch.device(device)) if frozen else "pixels"
        if (split, identity) not in self._rows:
            embed = _embedder(frozen, torch.device(device)) if frozen else None
            rows = self.source.rows(split, self.class_names[split], self.preprocess, embed, identity)
            self._rows[split, identity] = rows
        return self._rows[split, identity]

    def pictures(self, split: Split, rows: list[int]) -> list[Pixels]:
        return self.source.pictures(split, self.class_names[split], self.preprocess, rows)

    def check_sizes(self, split: Split) -> None:
        """Refuse episodes that the split cannot fill, before any image is decoded."""
        counts, needed = self.source.counts(split, self.class_names[split]), self.shots + self.queries
        if len(counts) < self.ways:
            raise UserError(
                f"The {split} split of {self.dataset} has {len(counts)} classes, but {self.ways}-way episodes need "
                f"{self.ways}. Lower --ways, or add classes."
            )
        name, count = counts.most_common()[-1]
        if count < needed:
            raise UserError(
                f"Class '{name}' in {self.dataset} has {count} images, but {self.shots}-shot episodes with "
                f"{self.queries} queries need {needed}. Add images, or lower --shots or --queries."
            )

    def prepared(self, learner: Learner, split: Split) -> "Images":
        """Episodes of features wherever an image's features do not depend on its episode; else of pixels."""
        for each in SPLITS if split == "train" else (split,):
            self.check_sizes(each)
        encoder, device = learner.encoder, learner.device
        assert isinstance(encoder, ImageEncoder)
        rows = self.rows(split, encoder if self.freeze else None, device)
        if self.whiten and split == "train":
            encoder.fit_whitening(rows.values, rows.labels)
        if device.type == "cuda" and rows.values.nbytes < torch.cuda.mem_get_info(device)[0] // 4:
            rows = replace(rows, values=rows.values.to(device))
        take = _selector(rows.values)
        if not (self.freeze or split == "train") and learner.norm == "frozen" and isinstance(learner, HeadLearner):
            features = torch.empty(len(rows.values), *self.spec.features, device=device)
            take = EmbeddedOnce(rows.values, _embedder(encoder, device), features, images_at_once(self.preprocess))
        view = copy(self)
        view._prepared = {split: (rows, take)}
        view._embedded = self.freeze or isinstance(take, EmbeddedOnce)
        head = set(learner.modules()) - set(encoder.modules())
        view._head_convolves = any(isinstance(module, ConvNorm) for module in head)
        # The plain baselines need none beside them.
        view._with_baseline = view._embedded and not isinstance(learner, Cosine | ProtoNet)
        return view

    def table(self, split: Split) -> tuple[Rows, Callable[[Tensor], Tensor]]:
        """A split's rows, and the function from row numbers to an episode's inputs."""
        return self._prepared.get(split) or (self.rows(split), _selector(self.rows(split).values))

    def sample(self, rng: TaskRandom) -> Given:
        rows, take = self.table(rng.split)
        return episode(draw_rows(rows, rng, self.ways, self.shots + self.queries), self.shots, take)

    def measure(self, episode: Given, support: Examples, predictor: Predictor) -> dict[str, Tensor]:
        query = episode.asked
        figures = {"accuracy": accuracy(predictor(query.x), query)}
        if self._with_baseline:
            prototypes = set_means(episode.known.x.flatten(2), episode.known.members)
            figures["cosine"] = accuracy(cosines(query.x.flatten(2), prototypes), query)
        return figures

    def notes(self) -> list[str]:
        lacks = [self.source.shortfall(split, self.class_names[split]) for split in SPLITS]
        notes = []
        if any(lacks):
            notes.append(
                f"This copy of {self.dataset} is incomplete ({'; '.join(filter(None, lacks))}), "
                "so the result is not comparable with published figures."
            )
        if self.hub:
            notes.append(
                f"{self.hub.name} was pretrained elsewhere, perhaps on these classes, "
                "so the result is not comparable with backbones trained from scratch."
            )
        return notes


def _selector(values: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda rows: values.index_select(0, rows.to(values.device, non_blocking=True))


def _embedder(encoder: ImageEncoder, device: torch.device) -> Callable[[Tensor], Tensor]:
    return torch.no_grad()(lambda pixels: encoder.embed(pixels[None].to(device), Scope())[0])

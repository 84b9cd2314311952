"""Few-shot image classification (MCL, section 5.1; L2AE-D, section 4)."""

from collections import Counter
from collections.abc import Iterator
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from mcl import Examples, Given, HeadLearner, Learner, Recipe, Scope, Score, Spec, TaskRandom, Tasks, UserError
from mcl.learners.l2ae import L2AE
from mcl.learners.metric import Cosine, ProtoNet, closeness, cosines
from mcl.protocol import Predictor
from mcl.random import SPLITS, Split
from mcl.runtime.distributed import world_size
from mcl.sets import set_means
from mcl.settings import Count, setting_names
from mcl.storage.runs import Run
from mcl_tasks.classification.augmentation import augmented
from mcl_tasks.classification.datasets.catalogue import DATA_SETS
from mcl_tasks.classification.datasets.layouts import Classes
from mcl_tasks.classification.datasets.source import Source
from mcl_tasks.classification.episodes import WHOLE_NETWORK_DEFAULTS, accuracy, draw_rows, episode, image_spec
from mcl_tasks.classification.feeds import Feed, embedded, embedder, image_encoder
from mcl_tasks.classification.principal import align, narrow_new_bank
from mcl_tasks.inputs.cache import Rows
from mcl_tasks.inputs.images.backbones import Backbone, BackboneSettings
from mcl_tasks.inputs.images.encoder import ImageEncoder
from mcl_tasks.inputs.images.preprocessing import Pixels
from mcl_tasks.published import published

# After this many, under 2% of the earlier running statistics is left.
SETTLING_EPISODES = 40
Strength = Annotated[float, Field(ge=0, le=1)]


@dataclass(eq=False, repr=False)
class Images(BackboneSettings, Tasks):
    """Episodes from a named data set, or from a folder with one subfolder per class. See `BackboneSettings` too."""

    name = "images"
    metric = "accuracy"
    protocol = ("dataset", "ways", "shots", "queries", "classes")
    locations = ("data_dir", "weights_from")
    baselines = ("cosine", "mean pooling")

    dataset: str | Path = "shapes"
    _: KW_ONLY
    ways: Annotated[int, Field(ge=2)] = 5
    shots: Count = 5
    queries: Count = 15
    training_queries: Count | None = None
    """Queries per class in training, if not `queries`. With fewer, the same time covers more tasks."""
    data_dir: Path | None = None
    classes: Classes | None = None
    """Each split's class names. None takes the data set's own."""
    augmentation: Strength = 0.0
    """How far training pictures are cropped, stretched and recoloured. Photos are then mirrored too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        names = setting_names(Backbone)
        framed = self.source.data_set.preprocessing if self.dataset in DATA_SETS else None
        self.network = Backbone(**{name: getattr(self, name) for name in names}, framed=framed)
        for name in names:
            setattr(self, name, getattr(self.network, name))
        self.preprocess = self.network.preprocess
        if self.augmentation and self.freeze:
            raise UserError("'augmentation' and pre-training need a backbone that trains, but this one is frozen.")
        if not self.classes:
            self.classes = self.source.split(self.ways)
            self.dataset = str(self.dataset if self.dataset in DATA_SETS else self.source.root)
            self.data_dir = self.data_dir and self.data_dir.resolve()
        self.class_names = self.classes
        self._check_split()
        self._rows: dict[tuple[Split, str], Rows] = {}
        self._feeds: dict[Split, Feed] = {}

    @cached_property
    def source(self) -> Source:
        return Source(str(self.dataset), self.data_dir)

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
        return image_spec(self.network, self.ways, self.shots)

    @property
    def recipe(self) -> Recipe:
        if self.freeze:
            recipe = Recipe(steps=200, batch=8, optimizer="adam", rate=1e-4, validations=4, episodes=2000)
        else:
            recipe = Recipe(steps=400, batch=world_size(), rate=3e-3, weight_decay=0.05, validations=4, episodes=2000)
        if self.weights_from:  # A backbone that is trained already should move slowly.
            recipe = replace(recipe, encoder_rate=0.1)
        if self.dataset == "shapes":
            return replace(recipe, steps=150, episodes=1000)
        return replace(recipe, steps=1000) if str(self.dataset).startswith("omniglot") else recipe

    @property
    def recipes(self) -> dict[str, dict[str, int]]:
        """Methods that adapt the whole network are slow to validate."""
        return {method: {"validation_episodes": 100} for method in WHOLE_NETWORK_DEFAULTS}

    @classmethod
    def reopening(cls, stored: dict[str, Any], *, has_weights: bool) -> dict[str, Any]:
        if has_weights:  # The run that it started from may be gone.
            stored = stored | {"weights_from": None}
        moved = stored.get("data_dir") and not Path(stored["data_dir"]).is_dir()
        return stored | {"data_dir": None} if moved else stored

    @property
    def at_once(self) -> int:
        images = min((feed.at_once for feed in self._feeds.values()), default=self.preprocess.at_once)
        return max(1, images // (self.ways * (self.shots + self.queries)))

    def rows(self, split: Split, frozen: ImageEncoder | None = None, device: str | torch.device = "cpu") -> Rows:
        """A split's pixels, or its features under a frozen encoder."""
        identity = frozen.identity(torch.device(device)) if frozen else "pixels"
        if (split, identity) not in self._rows:
            embed = embedder(frozen, torch.device(device)) if frozen else None
            rows = self.source.rows(split, self.class_names[split], self.preprocess, embed, identity)
            self._rows[split, identity] = rows
        return self._rows[split, identity]

    def pictures(self, split: Split, rows: list[int]) -> list[Pixels]:
        return self.source.pictures(split, self.class_names[split], self.preprocess, rows)

    def queries_in(self, split: Split) -> int:
        return self.training_queries if self.training_queries and split == "train" else self.queries

    def check_sizes(self, split: Split) -> None:
        """Refuse episodes that the split cannot fill, before any image is decoded."""
        counts, queries = self.source.counts(split, self.class_names[split]), self.queries_in(split)
        if len(counts) < self.ways:
            raise UserError(
                f"The {split} split of {self.dataset} has {len(counts)} classes, but {self.ways}-way episodes need "
                f"{self.ways}. Lower --ways, or add classes."
            )
        name, count = counts.most_common()[-1]
        if count < (needed := self.shots + queries):
            setting = "--queries" if queries == self.queries else "training_queries"
            raise UserError(
                f"Class '{name}' in {self.dataset} has {count} images, but {self.shots}-shot episodes with "
                f"{queries} queries need {needed}. Add images, or lower --shots or {setting}."
            )

    def initialise(self, learner: Learner) -> None:
        encoder = image_encoder(learner)
        bank = narrow_new_bank(learner) if encoder.frozen else None
        if encoder.whitening is None and bank is None:
            return
        self.check_sizes("train")
        rows = self.rows("train", encoder, learner.device)
        if encoder.whitening is not None:
            encoder.fit_whitening(rows.values, rows.labels)
        if bank is not None:
            align(bank, encoder.refine(rows.values[None].to(learner.device), Scope())[0].flatten(1))

    def prepared(self, learner: Learner, split: Split) -> "Images":
        """Episodes of features wherever an image's features do not depend on its episode; else of pixels."""
        for each in SPLITS if split == "train" else (split,):
            self.check_sizes(each)
        encoder, view = image_encoder(learner), copy(self)
        rows = self.rows(split, encoder if encoder.frozen else None, learner.device)
        view._feeds = {split: Feed.of(rows, learner, training=split == "train")}
        return view

    def feed(self, split: Split) -> Feed:
        return self._feeds.get(split) or Feed.plain(self.rows(split), self.preprocess.at_once)

    def sample(self, rng: TaskRandom) -> Given:
        feed, each = self.feed(rng.split), self.shots + self.queries_in(rng.split)
        given = episode(draw_rows(feed.rows, rng, self.ways, each), self.shots, feed.take)
        if rng.split != "train" or not self.augmentation:
            return given
        size, parts = self.preprocess.size, (given.known, given.asked)
        return Given(*(replace(part, x=augmented(part.x, rng, size, self.augmentation)) for part in parts))

    def batch_losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        yield from super().batch_losses(learner, rng, recipe)
        if learner.dropout and not image_encoder(learner).frozen and recipe.validates_after(rng.step + 1):
            self._settle_statistics(learner, rng.step)

    @torch.no_grad()
    def _settle_statistics(self, learner: Learner, step: int) -> None:
        """Dropout widens the activations, so BatchNorm's running statistics are taken anew without it."""
        for index in range(SETTLING_EPISODES):
            given = self.sample(TaskRandom(range(index, index + 1), split="train", step=step))
            learner.encoder(given.asked.x.to(learner.device), Scope())

    def batch_figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        """Beside a head stand the plain ones, on the same features and episodes."""
        if not isinstance(learner, HeadLearner) or isinstance(learner, Cosine | ProtoNet):
            return super().batch_figures(learner, rng)
        given, scope = self.sample(rng), learner.scope()
        known, asked = (embedded(learner, part, scope) for part in (given.known, given.asked))
        figures = self.measure(Given(known, asked), known, learner(known))
        own = learner.spec.width // learner.spec.layers  # The backbone's own output is the first layer.
        support, queries = (part.x.as_subclass(Tensor).flatten(2)[..., :own] for part in (known, asked))
        prototypes = set_means(support, known.members)
        figures["cosine"] = accuracy(cosines(queries, prototypes), asked)
        if isinstance(learner, L2AE):
            figures["mean pooling"] = accuracy(closeness(queries, prototypes), asked)
        return figures

    def measure(self, episode: Given, support: Examples, predictor: Predictor) -> dict[str, Tensor]:
        return {"accuracy": accuracy(predictor(episode.asked.x), episode.asked)}

    def tested_on(self, split: Split) -> dict[str, Any]:
        identity = {name: value for name, value in self.settings.items() if name in self.protocol}
        classes = self.class_names[split]
        evidence = {"images": self.source.counts(split, classes).total()}
        return identity | {"classes": sha256(repr(classes).encode()).hexdigest()[:12], "evidence": evidence}

    def reported(self, score: Score, learner: Learner, recipe: Recipe) -> dict[str, Any]:
        return {"norm": learner.norm} | published(self, learner)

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
                f"{self.hub.title} was pretrained elsewhere, perhaps on these classes, "
                "so the result is not comparable with backbones trained from scratch."
            )
        return notes

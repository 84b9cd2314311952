"""The fixed part of a saved classifier: preprocessing, encoder and method."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcl import METHODS, Examples, HeadLearner, Scope, UserError
from mcl.hardware import pick_device
from mcl.learners.l2ae import ChannelAttention
from mcl.protocol import Predictor
from mcl.runs import Run
from mcl.settings import OWN_OBJECT, setting_names
from mcl_tasks.classification.datasets.source import images_at_once
from mcl_tasks.inputs.images.backbones import BACKBONES, Backbone
from mcl_tasks.inputs.images.encoder import ImageEncoder
from mcl_tasks.inputs.images.reading import Picture, read_image


@dataclass(frozen=True)
class Embedded:
    features: Tensor
    digest: str
    """Of the pixels, to know a picture again."""


class Embedder:
    """The backbone runs in fp32, so that a model gives the same answers everywhere. The head runs on the CPU."""

    def __init__(self, backbone: Backbone, method: dict[str, Any], device: str, ways: int = 2, shots: int = 1) -> None:
        backbone, options = replace(backbone, mixed_precision=False), dict(method)
        learner = METHODS[options.pop("method")](backbone.spec_for(ways, shots), **options)
        if not isinstance(learner, HeadLearner) or learner.norm != "frozen":
            raise UserError(
                "A classifier embeds each photo once, so it needs a run with norm = frozen whose method leaves "
                f"the backbone alone. This one is {learner.method} with norm = {learner.norm}."
            )
        assert isinstance(learner.encoder, ImageEncoder)
        self.learner, self.encoder = learner.eval().requires_grad_(False), learner.encoder
        self.preprocess, self.device = backbone.preprocess, pick_device(device)
        self.encoder.backbone.to(self.device)
        settings = backbone.settings | {"weights_from": None}
        self.design = {"backbone": settings, "learner": method, "ways": ways, "shots": shots}

    @staticmethod
    def of_backbone(backbone: str | Path, device: str) -> "Embedder":
        if backbone in BACKBONES:
            raise UserError(f"'{backbone}' has no trained weights. Give a hub model, a model folder or a run.")
        return Embedder(Backbone(backbone=backbone), {"method": "whitened"}, device)

    @staticmethod
    def of_design(design: dict[str, Any], weights: dict[str, Tensor], device: str) -> "Embedder":
        backbone = Backbone(**design["backbone"] | {"weights_from": None})
        embedder = Embedder(backbone, design["learner"], device, design["ways"], design["shots"])
        embedder.learner.load_state_dict(weights)
        return embedder

    @staticmethod
    def of_run(run: Run, device: str) -> "Embedder":
        tasks, learner = run.config["tasks"], run.config["learner"]
        if learner["method"] == "pretrain":
            return Embedder.of_backbone(run.folder, device)
        if tasks.get("backbone", OWN_OBJECT) == OWN_OBJECT or learner["method"] not in METHODS:
            raise UserError(f"{run.folder} is not a run on images with a built-in method and a named backbone.")
        backbone = {name: tasks[name] for name in setting_names(Backbone) if name in tasks}
        design = {"backbone": backbone, "learner": learner, "ways": tasks["ways"], "shots": tasks["shots"]}
        return Embedder.of_design(design, run.best_weights(), device)

    @property
    def takes_any_support(self) -> bool:
        """L2AE's attention takes exactly as many examples as it was trained with."""
        return not any(isinstance(module, ChannelAttention) for module in self.learner.modules())

    @torch.no_grad()
    def head(self, support: Examples) -> Predictor:
        return self.learner.forward(support)

    def embed(self, pictures: Iterable[Picture]) -> Iterator[tuple[Picture, Embedded | UserError]]:
        """Each picture with its features, or with why it cannot be read. One batch is in memory at a time."""
        pending = iter(pictures)
        while batch := list(islice(pending, images_at_once(self.preprocess))):
            pixels, errors = np.zeros((len(batch), *self.preprocess.shape), np.uint8), {}
            for index, picture in enumerate(batch):
                try:
                    pixels[index] = self.preprocess(read_image(picture))
                except UserError as error:
                    errors[index] = error
            features = self.encoder.embed(torch.from_numpy(pixels)[None].to(self.device), Scope())[0].cpu()
            for index, picture in enumerate(batch):
                digest = sha256(pixels[index].tobytes()).hexdigest()[:16]
                yield picture, errors.get(index) or Embedded(features[index].clone(), digest)

"""The settings that choose an image encoder. Task families and saved classifiers share them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path

import torch
from torch import nn

from mcl import Encoder, Scope, Spec, UserError
from mcl.encoders.base import Folded
from mcl.encoders.convnets import Conv4, ResNet12
from mcl.files import under
from mcl.random import seeded
from mcl.runs import Run
from mcl.settings import Configurable, Natural
from mcl_tasks.classification.episodes import cross_entropy
from mcl_tasks.inputs.images.encoder import ChannelsFirst, ImageEncoder
from mcl_tasks.inputs.images.hub import HubEncoder, HubModel
from mcl_tasks.inputs.images.reading import Preprocessing

BACKBONES: dict[str, Callable[[int], Encoder]] = {
    "conv4": Conv4,
    "conv4-small": lambda channels: Conv4(channels, 32),
    "resnet12": ResNet12,
}


def is_run(backbone: str | Path) -> bool:
    return Run(backbone).metrics_file.exists()


@dataclass(eq=False, repr=False, kw_only=True)
class Backbone(Configurable):
    backbone: str | Path | nn.Module = "conv4"
    """A built-in name, a run to start from, a hub model, a model folder, or a module of one's own."""
    grid: Natural = 1
    """Feature maps are averaged down to this side; 0 leaves them as they are."""
    freeze: bool = False
    """Leave the backbone as it is, and cache its features. A hub model is always frozen."""
    whiten: bool = False
    """Whiten frozen features by the training classes' within-class covariance."""
    mixed_precision: bool = True
    """Use bf16 for training and frozen backbones, where the hardware has it."""
    # These are found out on creation, and stored so that a run means the same everywhere.
    weights_from: Path | None = None
    hub: HubModel | None = None
    preprocessing: Preprocessing | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.backbone, nn.Module) or self.hub or self.backbone in BACKBONES):
            if is_run(self.backbone):
                self._start_from(Run(self.backbone))
            else:
                self.hub, self.freeze = HubModel.find(str(self.backbone)), True
        self.preprocess = self.preprocessing = self.preprocessing or self.usual_preprocessing
        if self.whiten and not self.freeze:
            raise UserError("'whiten' needs features that stay fixed. Set freeze = true, or use a hub backbone.")

    @property
    def usual_preprocessing(self) -> Preprocessing:
        return Preprocessing(224, 256) if self.hub else Preprocessing(84, 92)

    def _start_from(self, run: Run) -> None:
        earlier = run.config["tasks"]
        if earlier.get("backbone") not in BACKBONES:
            raise UserError(f"The run {run.folder} trained no built-in backbone. Give one that did.")
        self.backbone, self.weights_from = earlier["backbone"], run.folder.resolve()
        self.preprocessing = self.preprocessing or Preprocessing(**earlier["preprocessing"])

    def _encoder(self, whiten: int) -> ImageEncoder:
        backbone: Encoder
        if isinstance(self.backbone, nn.Module):
            backbone = Folded(ChannelsFirst(self.backbone))
        elif self.hub:
            backbone = HubEncoder(self.hub)
        else:
            backbone = BACKBONES[str(self.backbone)](self.preprocess.shape[2])
        if self.weights_from:
            backbone.load_state_dict(under("encoder.backbone.", Run(self.weights_from).best_weights()))
        return ImageEncoder(backbone, grid=self.grid, frozen=self.freeze, whiten=whiten, bf16=self.mixed_precision)

    def spec_for(self, ways: int, shots: int) -> Spec:
        if self.hub:
            features: tuple[int, ...] = (self.hub.width,)
        else:
            with seeded(0), torch.no_grad():
                blank = torch.zeros(1, 1, *self.preprocess.shape, dtype=torch.uint8)
                features = tuple(self._encoder(0).eval()(blank, Scope()).shape[2:])
        return Spec(
            kind="classes",
            encoder=lambda extra: self._encoder(prod(features) if self.whiten else 0),
            features=features,
            outputs=ways,
            loss=cross_entropy,
            shots=shots,
        )

"""The settings that choose an image encoder. Task families and saved classifiers share them."""

from collections.abc import Callable
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field
from torch import nn

from mcl import Encoder, Scope, UserError
from mcl.encoders.base import Folded, device_of
from mcl.encoders.convnets import Chain, Conv4, ResNet12
from mcl.errors import listed
from mcl.files import under
from mcl.random import seeded
from mcl.settings import Configurable
from mcl.storage.runs import Run
from mcl_tasks.inputs.images.encoder import ChannelsFirst, ImageEncoder
from mcl_tasks.inputs.images.hub import HubEncoder, HubModel
from mcl_tasks.inputs.images.preprocessing import Preprocessing

Grid = Annotated[int, Field(ge=0, le=64)]

BACKBONES: dict[str, Callable[[int], Chain]] = {
    "conv4": Conv4,
    "conv4-small": lambda channels: Conv4(channels, 32),
    "resnet12": ResNet12,
}


def is_run(backbone: str | Path) -> bool:
    return Run(backbone).metrics_file.exists()


@dataclass(eq=False, repr=False, kw_only=True)
class BackboneSettings(Configurable):
    backbone: str | Path | nn.Module = "conv4"
    """A built-in name, a run to start from, a hub model, a model folder, or a module of one's own."""
    grid: Grid = 1
    """Feature maps are averaged down to this side; 0 leaves them as they are."""
    all_blocks: bool = False
    """Take features from every block of a built-in backbone. Early ones are less fitted to the training classes."""
    covariance: bool = False
    """Add the covariance of a built-in backbone's channels over their places to its features."""
    freeze: bool = False
    """Leave the backbone as it is, and cache its features. A hub model is always frozen."""
    whiten: bool = False
    """Whiten frozen features by the training classes' within-class covariance, and damp their mean."""
    mixed_precision: bool = True
    """Use bf16 for training and frozen backbones, where the hardware has it."""
    # These are found out on creation, and stored so that a run means the same everywhere.
    weights_from: Path | None = None
    hub: HubModel | None = None
    preprocessing: Preprocessing | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Backbone(BackboneSettings):
    """Finds what its settings name, and builds encoders of it."""

    layers: bool = field(default=False, metadata={"setting": False})
    """Whether a hub model gives several of its layers, and not its own output alone."""
    framed: InitVar[Preprocessing | None] = None
    """The pictures' own preprocessing, if they come framed already, as a named data set's do."""

    def __post_init__(self, framed: Preprocessing | None) -> None:
        super().__post_init__()
        if not (isinstance(self.backbone, nn.Module) or self.hub or self.backbone in BACKBONES):
            if is_run(self.backbone):
                self._start_from(Run(self.backbone))
            else:
                self.hub, self.freeze = HubModel.find(str(self.backbone)), True
        self.preprocess = self.preprocessing = self.preprocessing or self._usual_preprocessing(framed)
        if self.whiten and not self.freeze:
            raise UserError("'whiten' needs features that stay fixed. Set freeze = true, or use a hub backbone.")
        for name in ("all_blocks", "covariance"):
            if getattr(self, name) and self.backbone not in BACKBONES:
                raise UserError(f"'{name}' needs a built-in backbone. Use {listed(BACKBONES)}, or a run of one.")

    def _usual_preprocessing(self, framed: Preprocessing | None) -> Preprocessing:
        if not self.hub:
            return framed or Preprocessing(84, 92)
        own = self.hub.preprocessing or Preprocessing(224, 256)
        return replace(own, resize=None) if framed else own

    def _start_from(self, run: Run) -> None:
        earlier = run.config["tasks"]
        if earlier.get("backbone") not in BACKBONES:
            raise UserError(f"The run {run.folder} trained no built-in backbone. Give one that did.")
        self.backbone, self.weights_from = earlier["backbone"], run.folder.resolve()
        self.preprocessing = self.preprocessing or Preprocessing(**earlier["preprocessing"])

    @cached_property
    def features(self) -> tuple[int, ...]:
        """The shape of an image's features."""
        if self.hub and not self.layers:
            return (self.hub.width,)
        with seeded(0), torch.no_grad():
            encoder = self._encoder(0).eval()
            blank = torch.zeros(1, 1, *self.preprocess.shape, dtype=torch.uint8, device=device_of(encoder))
            return tuple(encoder.embed(blank, Scope()).shape[2:])

    def encoder(self, extra_inputs: int = 0) -> ImageEncoder:
        """A new encoder, as `Spec.encoder` builds one."""
        return self._encoder(prod(self.features) if self.whiten else 0)

    def _encoder(self, whiten: int) -> ImageEncoder:
        network: Encoder
        if isinstance(self.backbone, nn.Module):
            network = Folded(ChannelsFirst(self.backbone))
        elif self.hub:
            network = HubEncoder(self.hub, layers=self.layers)
        else:
            network = BACKBONES[str(self.backbone)](self.preprocess.shape[2])
            network.all_blocks = self.all_blocks
        if self.weights_from:
            network.load_state_dict(under("encoder.backbone.", Run(self.weights_from).best_weights()))
        return ImageEncoder(
            network,
            self.preprocess,
            grid=self.grid,
            frozen=self.freeze,
            whiten=whiten,
            bf16=self.mixed_precision,
            covariance=self.covariance,
        )

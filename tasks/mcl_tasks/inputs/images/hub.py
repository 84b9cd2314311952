"""A pretrained network as an image backbone."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Encoder, Scope, UserError, files
from mcl.random import seeded
from mcl_tasks.inputs.hub import Pretrained, from_pretrained, load_network, loading
from mcl_tasks.inputs.images.preprocessing import Preprocessing
from mcl_tasks.inputs.images.processor import imitate
from mcl_tasks.inputs.layers import stacked_layers

DEFAULT_BACKBONE = "facebook/dinov2-small"
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@dataclass(frozen=True)
class HubModel(Pretrained):
    width: int
    mean: list[float]
    std: list[float]
    preprocessing: Preprocessing | None = None
    """The model's own, if it is known."""
    bgr: bool = False
    projected_by: str | None = None
    """transformers' class for a vision tower with a projection, which `AutoModel` would leave out."""

    @staticmethod
    def find(name: str) -> "HubModel":
        return Pretrained.locate(name).studied(HubModel, _study)

    @property
    def network(self) -> Any:
        return load_network(self.projected_by or "AutoModel", self.name, self.version)


def _study(source: Pretrained) -> HubModel:
    """Try the model out, and refuse it unless it gives one steady vector for a picture."""
    found = imitate(from_pretrained("AutoImageProcessor", source.name, source.revision), source.name)
    saved_as = files.read_json(source.file("config.json")).get("architectures") or []
    model = HubModel(
        source.name,
        source.revision,
        width=0,
        mean=found.mean,
        std=found.std,
        preprocessing=found.preprocessing,
        bgr=found.bgr,
        projected_by=next((name for name in saved_as if name.endswith("VisionModelWithProjection")), None),
    )
    with loading(source.name), seeded(0), torch.no_grad():
        pictures = torch.randn(1, *found.preprocessing.shape).expand(1, 2, -1, -1, -1)
        first, second = HubEncoder(model)(pictures, Scope())[0]
    if not (first - second).norm() <= 1e-3 * first.norm():
        raise UserError(f"'{source.name}' gives other features each time for the same picture. Choose another.")
    return replace(model, width=len(first))


class HubEncoder(Encoder):
    """Gives the first there is of: the projection, the class token, the pooled output and the last layer's mean.

    With `layers`, an image gets [layers, width]: that vector, then the mean and the spread over the picture of the
    layers a half, three quarters and all of the way through. The network loads on first use.
    """

    def __init__(self, model: HubModel, *, layers: bool = False) -> None:
        super().__init__()
        self.model, self.layers = model, layers

    @property
    def network(self) -> Any:
        return self.model.network

    def forward(self, images: Tensor, scope: Scope) -> Tensor:
        network, pixels = self.network, images.flatten(0, 1).permute(0, 3, 1, 2)
        if network.device != images.device:
            network.to(images.device)
        # CLIP and its kin have a tower for texts as well.
        run = getattr(network, "get_image_features", network)
        output = run(pixel_values=pixels.flip(1) if self.model.bgr else pixels, output_hidden_states=self.layers)
        if self.model.projected_by:
            features = output.image_embeds
        elif hasattr(getattr(network, "embeddings", None), "cls_token"):
            features = output.last_hidden_state[:, 0]
        elif getattr(output, "pooler_output", None) is not None:
            features = output.pooler_output.flatten(1)
        else:
            features = _places(output.last_hidden_state).mean(1)
        if self.layers:
            features = _with_layers(features, output.hidden_states or ())
        shaped: Tensor = features.unflatten(0, images.shape[:2])
        return shaped


def _places(state: Tensor) -> Tensor:
    """Tokens, or a feature map, as [images, places, channels]."""
    return state.flatten(2).mT if state.dim() == 4 else state


def _with_layers(features: Tensor, states: tuple[Tensor, ...]) -> Tensor:
    layers = [features.float()]
    depths = {(len(states) - 1) * quarters // 4 for quarters in (2, 3, 4)} if states else set()
    for depth in sorted(depths):
        places = _places(states[depth]).float()
        places = F.layer_norm(places, places.shape[-1:])  # A few places have huge norms, and would drown the rest.
        mean = places.mean(1)
        spread = (places - mean[:, None]).square().mean(1).sqrt()
        layers += [mean, spread]
    return stacked_layers(layers)

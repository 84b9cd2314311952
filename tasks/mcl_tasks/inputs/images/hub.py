"""Pretrained backbones from the Hugging Face hub or a local folder. They stay frozen, and out of run folders."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor

from mcl import Encoder, Scope, UserError
from mcl.files import read_json

DEFAULT_BACKBONE = "facebook/dinov2-small"
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@dataclass(frozen=True)
class HubModel:
    """What is needed to use a model's cached features without loading it, and to load the same one again."""

    name: str
    revision: str | None
    width: int
    mean: list[float]
    std: list[float]

    @staticmethod
    def find(name: str) -> "HubModel":
        config_file = _file(name, "config.json")
        config, processor = read_json(config_file), read_json(_file(name, "preprocessor_config.json"))
        width = config.get("hidden_sizes", [config.get("hidden_size")])[-1]
        if not width:
            raise UserError(f"'{name}' states no feature size, so it is not a plain image backbone. Choose another.")
        local = Path(name).is_dir()
        return HubModel(
            str(Path(name).resolve()) if local else name,
            None if local else config_file.parent.name,
            width,
            processor.get("image_mean", IMAGENET_MEAN),
            processor.get("image_std", IMAGENET_STD),
        )


def _unavailable(name: str, error: Exception) -> UserError:
    return UserError(
        f"Cannot load the backbone '{name}': {str(error).splitlines()[0]}\n"
        "Expected conv4, resnet12, a run, a hub model or a model folder. A hub model needs the network once."
    )


def _file(name: str, file: str) -> Path:
    if (Path(name) / file).is_file():
        return Path(name) / file
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        known = try_to_load_from_cache(name, file)
        return Path(known if isinstance(known, str) else hf_hub_download(name, file))
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        raise _unavailable(name, error) from None


@cache
def load_network(name: str, revision: str | None) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network = transformers.AutoModel.from_pretrained(
            name, revision=revision, use_safetensors=True, trust_remote_code=False
        )
    except Exception as error:
        raise _unavailable(name, error) from None
    return network.float().eval().requires_grad_(False)


class HubEncoder(Encoder):
    """A transformer's class token, or else the model's pooled output. It loads on first use."""

    def __init__(self, model: HubModel) -> None:
        super().__init__()
        self.model = model

    @property
    def network(self) -> Any:
        return load_network(self.model.name, self.model.revision)

    def forward(self, images: Tensor, scope: Scope) -> Tensor:
        network = self.network if self.network.device == images.device else self.network.to(images.device)
        output = network(pixel_values=images.flatten(0, 1).permute(0, 3, 1, 2))
        has_class_token = hasattr(getattr(network, "embeddings", None), "cls_token")
        features: Tensor = output.last_hidden_state[:, 0] if has_class_token else output.pooler_output
        return features.reshape(*images.shape[:2], -1)

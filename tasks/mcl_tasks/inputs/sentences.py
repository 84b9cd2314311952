"""A pretrained network as a text backbone, in the stages of sentence-transformers."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl import UserError, files
from mcl_tasks.inputs.hub import (
    NETWORK_FILES,
    STAGE_FILES,
    OfflineError,
    Pretrained,
    checked_network,
    folder_digest,
    loading,
    quiet_transformers,
)
from mcl_tasks.inputs.layers import stacked_layers

USUAL_TOKENS, MOST_TOKENS = 512, 8192
SETTINGS_FILE = "config_sentence_transformers.json"
REMEDY = "Choose another backbone, or embed the texts yourself and use Classifier('features')."
# Left to itself, the library would wrap a plain network's texts in its chat template.
PLAIN_TEXT: dict[str, Any] = {
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextModel(Pretrained):
    most_tokens: int = USUAL_TOKENS
    own_stages: bool = False
    """Whether the stages that the model lists follow its network. Otherwise `pooling` and `unit_length` do."""
    pooling: Literal["mean", "cls"] = "mean"
    unit_length: bool = False
    prompt: str = ""
    """What the model puts before every text."""
    width: int | None = None
    """How much of the last stage's output counts. None is all of it."""

    @staticmethod
    def find(source: Pretrained) -> "TextModel":
        if source.file("config.json").with_name("modules.json").exists():
            with suppress(OfflineError):  # A model that was studied offline without this is studied anew with it.
                source.file_if_any(SETTINGS_FILE)
        return source.studied(TextModel, _study)

    @property
    def decisive_files(self) -> tuple[str, ...]:
        return NETWORK_FILES + STAGE_FILES if self.own_stages else NETWORK_FILES

    @property
    def stages(self) -> Any:
        """The network, and all that follows it. They load on first use."""
        return _load_stages(TextModel(self.name, self.version, 0, self.own_stages, self.pooling, self.unit_length))

    @property
    def tokenizer(self) -> Any:
        return self.stages[0].tokenizer

    def tokens(self, texts: list[str]) -> list[list[int]]:
        prompted = [self.prompt + text for text in texts]
        tokens: list[list[int]] = self.tokenizer(prompted, truncation=True, max_length=self.most_tokens).input_ids
        return tokens

    def padded(self, tokens: list[list[int]]) -> dict[str, Tensor]:
        """The inputs of `TextEncoder`."""
        return dict(self.tokenizer.pad({"input_ids": tokens}, return_attention_mask=True, return_tensors="pt"))


class TextEncoder(nn.Module):
    """[texts, layers, width]: the model's own output, then the tokens' mean before the first layer and halfway."""

    def __init__(self, model: TextModel) -> None:
        super().__init__()
        self.stages, self.width = model.stages, model.width
        self.unpooled_tokens = 0
        if not all(getattr(stage, "include_prompt", True) for stage in self.stages):
            self.unpooled_tokens = self.stages[0].preprocess(["a"], prompt=model.prompt).get("prompt_length", 0)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        network, *later_stages = self.stages
        output = network({"input_ids": input_ids, "attention_mask": attention_mask})
        states = output["all_layer_embeddings"]
        # The library can leave a prompt out of the pooling itself, but not in a way that ONNX can hold.
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        output["attention_mask"] = attention_mask * (places >= self.unpooled_tokens)
        output["token_embeddings"] = output["token_embeddings"].float()
        with torch.autocast(input_ids.device.type, enabled=False):
            for stage in later_stages:
                output = stage(output)
        layers = [output["sentence_embedding"][:, : self.width]]
        shares = (attention_mask / attention_mask.sum(1, keepdim=True))[..., None]
        for state in (states[0], states[len(states) // 2]):
            layers.append(F.normalize((shares * state.float()).sum(1), dim=-1))
        return stacked_layers(layers)


@lru_cache(maxsize=4)
def _load_stages(model: TextModel) -> Any:
    """The library reads each stage, but its `SentenceTransformer(name)` is not given the whole model.

    That takes a file that it cannot fetch for one that the model lacks, and so gives other features offline.
    """
    quiet_transformers()
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

    pinned = {"revision": model.revision, "trust_remote_code": False}
    options: dict[str, Any] = {
        "model_kwargs": pinned | {"use_safetensors": True, "dtype": torch.float32},
        "config_kwargs": pinned | {"output_hidden_states": True},
        "processor_kwargs": pinned | {"padding_side": "right"},
    }
    with loading(model.name):
        if model.own_stages:
            stages = _own_stages(model, options)
        else:
            network = Transformer(model.name, **PLAIN_TEXT, **options)
            stages = [network, Pooling(network.get_embedding_dimension(), model.pooling)]
            stages += [Normalize()] if model.unit_length else []
    return nn.Sequential(*stages).eval().requires_grad_(False)


def _own_stages(model: TextModel, options: dict[str, Any]) -> list[Any]:
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
    from sentence_transformers.util import import_module_class

    listing = json.loads(model.file("modules.json").read_bytes())
    kinds: list[Any] = [import_module_class(stage["type"], model.name, trust_remote_code=False) for stage in listing]
    if not issubclass(kinds[0], Transformer) or listing[0]["path"]:
        raise UserError(f"The first stage of '{model.name}' is not the transformer in its top folder. {REMEDY}")
    model.file_if_any(Transformer.config_file_name)  # It raises if the hub cannot say.
    network = Transformer.load(model.name, revision=model.revision, **options)
    stages: list[Any] = [network]
    for kind, stage in zip(kinds[1:], listing[1:], strict=True):
        if kind is Normalize:  # It needs no file, and mostly has none.
            stages.append(Normalize())
            continue
        # The library would take a file that it cannot fetch for one that is not there.
        model.file(f"{stage['path']}/{kind.config_file_name}")
        if kind is not Pooling:
            model.file_if_any(f"{stage['path']}/model.safetensors")
        defaults = {"embedding_dimension": network.get_embedding_dimension()} if kind is Pooling else {}
        stages.append(kind.load(model.name, subfolder=stage["path"], revision=model.revision, init_defaults=defaults))
    return stages


def _prompt_and_width(source: Pretrained) -> tuple[str, int | None]:
    """The model's default prompt, and the width that it cuts its output to."""
    try:
        path = source.file_if_any(SETTINGS_FILE)
    except OfflineError:
        logger.warning("The hub cannot be asked whether '%s' has a default prompt, so it gets none.", source.name)
        path = None
    settings = files.read_json(path) if path else {}
    prompts = settings.get("prompts") or {}
    return prompts.get(settings.get("default_prompt_name")) or "", settings.get("truncate_dim")


def _study(source: Pretrained) -> TextModel:
    """Try the model out, and refuse it unless `TextEncoder` gives what the library's `encode` does."""
    from sentence_transformers import SentenceTransformer

    model = TextModel(source.name, source.revision, own_stages=source.file_if_any("modules.json") is not None)
    if model.is_folder:
        model = replace(model, revision=folder_digest(Path(model.name), model.decisive_files))
    source.file_if_any("tokenizer_config.json")  # Offline, transformers would go on without it.
    prompt, truncate_dim = _prompt_and_width(source) if model.own_stages else ("", None)
    with loading(source.name):
        if len(model.tokenizer) <= len(model.tokenizer.all_special_ids):
            raise UserError(f"'{source.name}' has no tokenizer. Save one beside it with save_pretrained.")
        checked_network(type(model.stages[0].model).__name__, source.name, source.revision)
        library = SentenceTransformer(modules=list(model.stages), device="cpu", truncate_dim=truncate_dim)
        probe = "A b"
        expected = library.encode(probe, prompt=prompt, convert_to_tensor=True, show_progress_bar=False)
        model = replace(model, most_tokens=_most_tokens(model), prompt=prompt, width=len(expected))
        with torch.no_grad():
            beside_a_long_text = model.padded(model.tokens([probe, "a " * USUAL_TOKENS]))
            found = TextEncoder(model)(**beside_a_long_text)[0, 0, : model.width]
    if not (found - expected).norm() <= 1e-3 * expected.norm():
        raise UserError(
            f"'{source.name}' heeds padding, or needs more of a text than its tokens, so mcl cannot give its "
            f"features. {REMEDY}"
        )
    return model


def _most_tokens(model: TextModel) -> int:
    """A plain network's limit cannot be trusted past the usual: RoBERTa states two places more than it reads."""
    stated = int(model.stages[0].max_seq_length)
    reads_long_texts = model.own_stages and stated > USUAL_TOKENS + 2
    return min(stated, MOST_TOKENS if reads_long_texts else USUAL_TOKENS)

"""Texts as a classifier's input."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from hashlib import sha256
from json import loads
from typing import Any, Literal, Self
from unicodedata import normalize

import pandas as pd
import torch
import torch.nn.functional as F
from pydantic import TypeAdapter
from torch import Tensor, nn

from mcl import UserError
from mcl.errors import quoted
from mcl.runtime.hardware import pick_device
from mcl_tasks.inputs.base import BlankError, Embedded, Graph, Input, one_column
from mcl_tasks.inputs.hub import Pretrained, from_pretrained, loading
from mcl_tasks.inputs.precision import Precision

DEFAULT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_TOKENS, TOKENS_AT_ONCE = 512, 1024
MOST_CHARACTERS = 40 * MOST_TOKENS
# A vocabulary this small serves one language. It breaks other languages' words into this many pieces, or more.
ONE_LANGUAGE, FOREIGN_PIECES = 60_000, 1.4


@dataclass(frozen=True)
class TextModel(Pretrained):
    pooling: Literal["mean", "cls"]
    most_tokens: int
    unit_length: bool

    @property
    def tokenizer(self) -> Any:
        return _tokenizer(self.name, self.version)


@lru_cache(maxsize=4)
def _tokenizer(name: str, revision: str | None) -> Any:
    return from_pretrained("AutoTokenizer", name, revision, padding_side="right")


def _study(source: Pretrained) -> TextModel:
    """Follow the model's sentence-transformers settings, if it has any, and try it out."""

    def optional(path: str) -> Any:
        with suppress(UserError):
            return loads(source.file(path).read_bytes())
        return {}

    with loading(source.name):
        stages = {stage["type"].rpartition(".")[2] for stage in optional("modules.json")}
        pooling = optional("1_Pooling/config.json")
        modes = {key.split("_")[2] for key in pooling if key.startswith("pooling_mode_") and pooling[key]}
        modes = modes or {pooling.get("pooling_mode", "mean")}
        if stages - {"Transformer", "Pooling", "Normalize"} or modes not in ({"mean"}, {"cls"}):
            raise UserError(
                f"'{source.name}' does more than take its tokens' mean or first, so mcl cannot give its features. "
                "Choose another backbone, or embed the texts yourself and use Classifier('features')."
            )
        model = TextModel(source.name, source.revision, modes.pop(), MOST_TOKENS, "Normalize" in stages)
        limits = (
            MOST_TOKENS,
            model.tokenizer.model_max_length,
            getattr(model.network.config, "max_position_embeddings", None),
            optional("sentence_bert_config.json").get("max_seq_length"),
        )
        model = replace(model, most_tokens=min(limit for limit in limits if limit))
        if len(model.tokenizer) <= len(model.tokenizer.all_special_ids):
            raise UserError(f"'{source.name}' has no tokenizer. Save one beside it with save_pretrained.")
        upper, lower = model.tokenizer(["A", "a"]).input_ids
        lowers = upper != lower and optional("sentence_bert_config.json").get("do_lower_case")
        if Texts(model, "cpu", False).heeds_padding() or lowers:
            raise UserError(
                f"'{source.name}' lowers its texts before its tokenizer, or heeds padding, so mcl cannot give its "
                "features. Choose another backbone, or embed the texts yourself and use Classifier('features')."
            )
    return model


class Texts(Input):
    kind = "texts"
    columns = ("text",)

    def __init__(self, model: TextModel, device: str, mixed_precision: bool) -> None:
        self.model, self.precision = model, Precision(mixed_precision, pick_device(device))

    @classmethod
    def of_backbone(cls, backbone: str, device: str, mixed_precision: bool) -> Self | None:
        source = Pretrained.locate(DEFAULT_BACKBONE if backbone == cls.kind else backbone)
        config = loads(source.file("config.json").read_bytes())
        if "vocab_size" not in config or "patch_size" in config:
            return None
        return cls(source.studied(TextModel, _study), device, mixed_precision)

    @classmethod
    def of_design(cls, design: dict[str, Any], device: str) -> Self:
        return cls(TypeAdapter(TextModel).validate_python(design["model"]), device, design["mixed_precision"])

    @property
    def design(self) -> dict[str, Any]:
        return {"model": asdict(self.model), "mixed_precision": self.precision.allowed}

    def items(self, X: Any) -> Iterable[Any]:
        if isinstance(X, str):
            raise UserError("Expected a list of texts, but got a single one. Put it in a list.")
        return one_column(X)

    def embed(self, items: list[Any]) -> list[Embedded | UserError]:
        texts = [_tidied(item) for item in items]
        sound, tokenizer = [*{text: None for text in texts if isinstance(text, str)}], self.model.tokenizer
        tokens = {text: tokenizer(text, truncation=True, max_length=self.model.most_tokens).input_ids for text in sound}
        found: dict[str, Embedded] = {}
        # Texts of about one length go together, so that little is spent on padding.
        pending = sorted(sound, key=lambda text: -len(tokens[text]))
        while pending:
            count = max(1, TOKENS_AT_ONCE // len(tokens[pending[0]]))
            batch, pending = pending[:count], pending[count:]
            for text, features in zip(batch, self._features([tokens[text] for text in batch]), strict=True):
                found[text] = Embedded(
                    features, sha256(text.encode()).hexdigest()[:16], self._remark(text, tokens[text])
                )
        return [found[text] if isinstance(text, str) else text for text in texts]

    def heeds_padding(self) -> bool:
        """Whether a text's features change beside the longest one that the model reads."""
        probes = ["a", "a " * MOST_TOKENS]
        tokens = self.model.tokenizer(probes, truncation=True, max_length=self.model.most_tokens).input_ids
        alone, padded = self._features(tokens[:1])[0], self._features(tokens)[0]
        return bool((alone - padded).norm() > 1e-3 * alone.norm())

    @torch.no_grad()
    def _features(self, tokens: list[list[int]]) -> Tensor:
        device = self.precision.device
        padded = self.model.tokenizer.pad({"input_ids": tokens}, return_attention_mask=True, return_tensors="pt")
        encoder, padded = _FromTokens(self.model).to(device), padded.to(device)

        def embed(bf16: bool) -> Tensor:
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                return encoder.forward(padded.input_ids, padded.attention_mask).cpu()

        return self.precision.run(embed, encoder)

    def _remark(self, text: str, tokens: list[int]) -> str:
        tokenizer = self.model.tokenizer
        if len(tokens) == self.model.most_tokens:
            return f"is long, so only its first {len(tokens)} tokens count."
        words = re.findall(r"[^\s!-@\[-`{-~]+", text)  # Less digits and punctuation.
        if words and tokenizer.vocab_size < ONE_LANGUAGE:
            pieces = tokenizer(" ".join(words), add_special_tokens=False).input_ids
            # A short text may hold one rare name.
            if len(pieces) >= FOREIGN_PIECES * len(words) + 1 or pieces.count(tokenizer.unk_token_id) > len(words) / 3:
                return f"may not be in the backbone's language. For other languages, try the backbone {MULTILINGUAL}."
        return ""

    def graph(self, features: Tensor) -> Graph:
        tokens = self.model.tokenizer(["a b c d e", "a"], padding=True, return_tensors="pt")
        inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
        return Graph(_FromTokens(self.model), inputs, free_axes=2, about={"tokenizer": asdict(self.model)})

    def name(self, item: Any) -> str | None:
        text = _tidied(item)
        return text if isinstance(text, str) else None

    def describing(self, label: str) -> str | None:
        """A class's name says what its texts are about, unless it is a mere code."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_./-]", " ", label)
        return words if re.search(r"[^\W\d]{3}", words) else None

    def identity(self) -> str:
        return repr((self.model, self.model.version, self.precision.possible))

    def key(self, item: Any) -> bytes | None:
        text = _tidied(item)
        return sha256(text.encode()).digest() if isinstance(text, str) else None


def _tidied(item: Any) -> str | UserError:
    """A data frame gives NaN for an empty cell, and a number for a text that is one."""
    if not pd.api.types.is_scalar(item) or isinstance(item, bytes):
        return UserError(f"Expected a text, but got {quoted(item)}. This classifier has a backbone for texts.")
    text = "" if pd.isna(item) else " ".join(str(item).split())[:MOST_CHARACTERS]
    return normalize("NFC", text.encode(errors="replace").decode()) or BlankError("The text is empty.")


class _FromTokens(nn.Module):
    """[texts, layers, width]: the model's own pooling, then the tokens' mean before the first layer and halfway."""

    def __init__(self, model: TextModel) -> None:
        super().__init__()
        self.network, self.model = model.network, model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        output = self.network(input_ids=input_ids, attention_mask=attention_mask, output_hidden_states=True)
        states, share = output.hidden_states, (attention_mask / attention_mask.sum(1, keepdim=True))[..., None]
        last, first, middle = (
            (share * state.float()).sum(1) for state in (output.last_hidden_state, states[0], states[len(states) // 2])
        )
        own = output.last_hidden_state[:, 0].float() if self.model.pooling == "cls" else last
        units = [F.normalize(each, dim=-1) for each in (own, first, middle)]
        return torch.stack([units[0] if self.model.unit_length else own, *units[1:]], 1)

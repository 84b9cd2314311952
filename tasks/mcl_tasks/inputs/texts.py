"""Texts as a classifier's input."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from hashlib import sha256
from typing import Any, Self
from unicodedata import normalize

import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import Tensor

from mcl import UserError, files
from mcl.errors import quoted
from mcl_tasks.inputs.base import BlankError, Embedded, Graph, Input, one_column
from mcl_tasks.inputs.hub import Pretrained
from mcl_tasks.inputs.language import foreign_texts
from mcl_tasks.inputs.precision import Precision
from mcl_tasks.inputs.sentences import USUAL_TOKENS, TextEncoder, TextModel

DEFAULT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FOREIGN = f"may not be in the backbone's language. For other languages, try the backbone {MULTILINGUAL}."
TOKENS_AT_ONCE = 1024
CHARACTERS_PER_TOKEN = 40
"""More than any text averages, so that what is cut off by this count would never have been read."""


class Texts(Input):
    kind = "texts"
    columns = ("text",)
    disclosed = "the texts"

    def __init__(self, model: TextModel, device: str, mixed_precision: bool) -> None:
        self.model, self.width = model, model.width
        self.precision = Precision(mixed_precision, device)

    @classmethod
    def of_backbone(cls, backbone: str, device: str, mixed_precision: bool) -> Self | None:
        source = Pretrained.locate(DEFAULT_BACKBONE if backbone == cls.kind else backbone)
        config = files.read_json(source.file("config.json"))
        if "vocab_size" not in config or "patch_size" in config:
            return None
        return cls(TextModel.find(source), device, mixed_precision)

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
        tidied = [self._tidied(item) for item in items]
        texts = list(dict.fromkeys(text for text in tidied if isinstance(text, str)))
        embedded = self._embed_texts(texts) if texts else {}
        return [embedded[text] if isinstance(text, str) else text for text in tidied]

    def _embed_texts(self, texts: list[str]) -> dict[str, Embedded]:
        tokens = dict(zip(texts, self.model.tokens(texts), strict=True))
        remarks = dict.fromkeys(foreign_texts(texts, self.model.tokenizer), FOREIGN)
        for text in texts:
            if len(tokens[text]) == self.model.most_tokens:
                remarks[text] = f"is long, so only its first {self.model.most_tokens} tokens count."

        encoder = TextEncoder(self.model).to(self.precision.device)
        embedded = {}
        for batch in _batches_by_length(tokens):
            rows = self._features(encoder, [tokens[text] for text in batch])
            for text, features in zip(batch, rows, strict=True):
                embedded[text] = Embedded(features, sha256(text.encode()).hexdigest()[:16], remarks.get(text, ""))
        return embedded

    @torch.no_grad()
    def _features(self, encoder: TextEncoder, tokens: list[list[int]]) -> Tensor:
        device = self.precision.device
        inputs = {name: values.to(device) for name, values in self.model.padded(tokens).items()}

        def embed(bf16: bool) -> Tensor:
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                return encoder.forward(**inputs).cpu()

        return self.precision.run(embed, encoder)

    def graph(self, features: Tensor) -> Graph:
        inputs = self.model.padded(self.model.tokens(["a b c d e", "a"]))
        tokenizer = {
            "name": self.model.title,
            "revision": self.model.revision,
            "most_tokens": self.model.most_tokens,
            "prompt": self.model.prompt,
            "lower_case": self.model.stages[0].do_lower_case,
        }
        return Graph(TextEncoder(self.model).to("cpu"), inputs, free_axes=2, about={"tokenizer": tokenizer})

    def name(self, item: Any) -> str | None:
        text = self._tidied(item)
        return text if isinstance(text, str) else None

    def describing(self, words: str) -> str:
        return words

    def identity(self) -> str:
        return repr((self.model, self.model.version, self.precision.possible))

    def key(self, item: Any) -> bytes | None:
        text = self._tidied(item)
        return sha256(text.encode()).digest() if isinstance(text, str) else None

    def _tidied(self, item: Any) -> str | UserError:
        """A data frame gives NaN for an empty cell, and a number for a text that is one."""
        if not pd.api.types.is_scalar(item) or isinstance(item, bytes):
            return UserError(f"Expected a text, but got {quoted(item)}. This classifier has a backbone for texts.")
        words = [] if pd.isna(item) else str(item).split()
        if not words:
            return BlankError("The text is empty.")
        text = " ".join(words)[: CHARACTERS_PER_TOKEN * max(USUAL_TOKENS, self.model.most_tokens)]
        return normalize("NFC", text.encode(errors="replace").decode())


def _batches_by_length(tokens: dict[str, list[int]]) -> Iterator[list[str]]:
    """Texts of about one length go together, so that little is spent on padding."""
    pending = sorted(tokens, key=lambda text: len(tokens[text]), reverse=True)
    while pending:
        count = max(1, TOKENS_AT_ONCE // max(1, len(tokens[pending[0]])))
        yield pending[:count]
        pending = pending[count:]

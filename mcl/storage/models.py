"""A saved predictor is one safetensors file. docs/formats.md describes it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcl import files
from mcl.errors import UserError
from mcl.storage import migration


@dataclass(frozen=True)
class ModelFile:
    kind: str
    notes: dict[str, Any]
    """JSON values. The settings are under "design"."""
    weights: dict[str, Tensor] = field(default_factory=dict)
    """The learner's."""
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """What it knows of its task."""

    @staticmethod
    def read(path: Path, kind: str | None = None) -> "ModelFile":
        if not path.is_file():
            raise UserError(f"{path} is not a model file. Make one with: mcl adapt EXAMPLES --out MODEL")
        tensors, header = files.read_tensors(path)
        version = migration.format_of(header, path)
        if kind and header["kind"] != kind:
            raise UserError(f"{path} holds a {header['kind']}, but this needs a {kind}.")
        noted = json.loads(tensors.pop("notes").numpy().tobytes()) if "notes" in tensors else {}
        notes = migration.model(header | noted, version)
        weights = migration.weights(files.under("learner.", tensors), notes["design"]["learner"], version)
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("learner.")}
        return ModelFile(header["kind"], notes, weights, tensors)

    def write(self, path: Path, *, overwrite: bool) -> None:
        # The notes are a tensor, since they may hold all of a user's texts, and a header holds only 100 MB.
        notes = torch.from_numpy(np.frombuffer(json.dumps(self.notes).encode(), np.uint8).copy())
        weights = {f"learner.{name}": tensor for name, tensor in self.weights.items()}
        header = {"format": migration.FORMAT, "kind": self.kind}
        with files.locked(path):
            if not (overwrite and path.is_file()):
                files.check_free(path, "save with overwrite=True" if path.is_file() else "remove it")
            files.write_tensors(path, weights | self.tensors | {"notes": notes}, header)

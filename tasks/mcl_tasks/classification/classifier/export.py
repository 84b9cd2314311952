"""A classifier as ONNX, for use without this package."""

import json
import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mcl import Scope, UserError
from mcl.files import replacing
from mcl_tasks.classification.classifier.embedder import Embedder
from mcl_tasks.inputs.images.encoder import ImageEncoder
from mcl_tasks.models import check_free

Judge = Callable[[Tensor], tuple[Tensor, Tensor]]


class _Deployed(nn.Module):
    def __init__(self, encoder: ImageEncoder, judge: Judge) -> None:
        super().__init__()
        self.encoder, self.judge = encoder, judge
        # A hub model is kept out of its encoder's weights, but the exporter must find it among them.
        self.network = getattr(encoder.backbone, "network", None)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.judge(self.encoder.embed(pixels[None], Scope())[0])


def export(embedder: Embedder, judge: Judge, about: dict[str, Any], path: Path) -> None:
    """`about` and the preprocessing go into the file's metadata, each value as JSON."""
    encoder, about = embedder.encoder, about | {"preprocessing": asdict(embedder.preprocess)}
    if not find_spec("onnxscript"):
        raise UserError("Export needs the onnx extra. In the project's folder, run: pip install '.[onnx]'")
    check_free(path)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # The exporter's warnings are about its own internals.
            program = torch.onnx.export(
                _Deployed(encoder, judge).cpu().eval(),
                (torch.zeros(2, *embedder.preprocess.shape, dtype=torch.uint8),),
                input_names=["pixels"],
                output_names=["probabilities", "familiarity"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                verbose=False,
            )
    finally:
        encoder.backbone.to(embedder.device)
    assert program
    program.model.metadata_props.update({name: json.dumps(value) for name, value in about.items()})
    with replacing(path) as temporary:
        program.save(temporary, external_data=False)

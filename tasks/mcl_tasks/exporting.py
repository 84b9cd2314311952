"""Writing a module as an ONNX file."""

import json
import logging
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mcl import UserError
from mcl.files import check_free, replacing


def write_onnx(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: list[str],
    about: Mapping[str, Any],
    path: Path,
    free_axes: int = 1,
) -> None:
    """Each input's first `free_axes` may have any size. `about` goes into the metadata, each value as JSON."""
    if not find_spec("onnxscript"):
        raise UserError("Export needs the onnx extra. In the project's folder, run: pip install '.[onnx]'")
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    check_free(path)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # The exporter's warnings are about its own internals.
        program = torch.onnx.export(
            module.cpu().eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(dict.fromkeys(range(free_axes), torch.export.Dim.DYNAMIC),) * len(inputs),
            verbose=False,
        )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # Each node notes its stack trace, with this machine's paths.
    program.model.metadata_props.update({name: json.dumps(value) for name, value in about.items()})
    with replacing(path) as temporary:
        program.save(temporary, external_data=False)

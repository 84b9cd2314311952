"""The kinds of input that a classifier takes."""

from typing import Any

from mcl import UserError
from mcl_tasks.inputs.base import Input
from mcl_tasks.inputs.features import Vectors
from mcl_tasks.inputs.images.photos import Photos
from mcl_tasks.inputs.texts import Texts

# Each is asked in turn whether a backbone is its own. Photos take whatever is left.
KINDS: dict[str, type[Input]] = {cls.kind: cls for cls in (Vectors, Texts, Photos)}


def input_for(backbone: str, device: str, mixed_precision: bool) -> Input:
    asked = [KINDS[backbone]] if backbone in KINDS else KINDS.values()
    return next(found for cls in asked if (found := cls.of_backbone(backbone, device, mixed_precision)))


def stored_input(design: dict[str, Any], device: str) -> Input:
    if design["kind"] not in KINDS:
        raise UserError(f"This model takes {design['kind']}, which this release does not know. Upgrade mcl-toolkit.")
    return KINDS[design["kind"]].of_design(design, device)

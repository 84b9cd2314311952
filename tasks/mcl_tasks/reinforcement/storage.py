"""A learner in a model file or a run, opened without its environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mcl import Learner
from mcl.storage.building import build_learner, describe
from mcl.storage.models import ModelFile
from mcl_tasks.reinforcement.design import Design, design_of


def save(path: Path, kind: str, learner: Learner, tensors: Mapping[str, Tensor], overwrite: bool) -> None:
    notes = {"design": {"tasks": design_of(learner).settings, "learner": describe(learner)}}
    ModelFile(kind, notes, learner.state_dict(), dict(tensors)).write(path, overwrite=overwrite)


def rebuilt(
    stored: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    cls: Any,
    extractor: nn.Module | None,
    code: Mapping[str, Any],
) -> Learner:
    """`stored` has the "tasks" and the "learner". The last three arguments are the user's own code, given again."""
    return build_learner(stored["learner"], Design.of(stored["tasks"], extractor).spec, weights, learner=cls, **code)

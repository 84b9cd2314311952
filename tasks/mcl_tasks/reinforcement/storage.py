"""A learner in a model file or a run, opened without its environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mcl import Learner, UserError, files
from mcl.storage.building import build_learner, describe_learner
from mcl_tasks.models import write_model
from mcl_tasks.reinforcement.design import Design, design_of


def save(path: Path, kind: str, learner: Learner, tensors: Mapping[str, Tensor], overwrite: bool) -> None:
    weights = {f"learner.{name}": tensor for name, tensor in learner.state_dict().items()}
    notes = {"design": {"tasks": design_of(learner).settings, "learner": describe_learner(learner)}}
    write_model(path, kind, {**weights, **tensors}, notes, overwrite)


def rebuilt(
    stored: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    cls: Any,
    extractor: nn.Module | None,
    code: Mapping[str, Any],
) -> Learner:
    """`stored` has the "tasks" and the "learner". The last three arguments are the user's own code, given again."""
    learner = build_learner(stored["learner"], Design.of(stored["tasks"], extractor).spec, cls, **code)
    try:
        learner.load_state_dict(weights)
    except RuntimeError:
        raise UserError("The stored weights do not fit these networks. Give the code that was trained.") from None
    return learner.eval()


def weights_in(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return files.under("learner.", tensors)

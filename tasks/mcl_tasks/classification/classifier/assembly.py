"""The part of a classifier that its examples do not change: an input, and a head."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from mcl import HeadLearner, UserError
from mcl.settings import OWN_OBJECT, setting_names
from mcl.storage.building import build_learner
from mcl.storage.runs import Run
from mcl_tasks.classification.classifier.heads import Head, LayersHead, LearnerHead
from mcl_tasks.classification.episodes import class_spec
from mcl_tasks.inputs.base import Input
from mcl_tasks.inputs.images.backbones import BACKBONES, Backbone, is_run
from mcl_tasks.inputs.images.encoder import ImageEncoder
from mcl_tasks.inputs.images.photos import Photos
from mcl_tasks.inputs.kinds import input_for, stored_input


@dataclass(frozen=True, repr=False)
class Assembly:
    input: Input
    head: Head
    design: dict[str, Any]
    """What a model file notes of both."""

    @staticmethod
    def of_backbone(backbone: str | Path, device: str, mixed_precision: bool = True) -> "Assembly":
        if not isinstance(backbone, str | Path) or backbone in BACKBONES:
            raise UserError("A classifier needs a trained backbone. Give a hub model, a model folder or a run.")
        if is_run(backbone):
            return Assembly._of_learner(Backbone(backbone=backbone), {"method": "whitened"}, 2, 1, device)
        name = backbone.absolute() if isinstance(backbone, Path) and backbone.is_dir() else backbone
        source = input_for(str(name), device, mixed_precision)
        return Assembly(source, LayersHead(), {"input": {"kind": source.kind, **source.design}, "head": "amcl-ridge"})

    @staticmethod
    def of_design(design: dict[str, Any], weights: dict[str, Tensor], device: str, **own: Any) -> "Assembly":
        """`own` is the user's code, as `build_learner` takes it."""
        if "input" in design:
            return Assembly(stored_input(design["input"], device), LayersHead(), design)
        backbone = Backbone(**design["backbone"] | {"weights_from": None})
        return Assembly._of_learner(
            backbone, design["learner"], design["ways"], design["shots"], device, weights, **own
        )

    @staticmethod
    def of_run(run: Run, device: str, **own: Any) -> "Assembly":
        tasks, method = run.config["tasks"], run.config["learner"]
        if method["method"] == "pretrain":
            return Assembly.of_backbone(run.folder, device)
        if tasks.get("backbone", OWN_OBJECT) == OWN_OBJECT:
            raise UserError(f"{run.folder} is not a run on images with a named backbone. Give one that is.")
        backbone = {name: tasks[name] for name in setting_names(Backbone) if name in tasks}
        design = {"backbone": backbone, "learner": method, "ways": tasks["ways"], "shots": tasks["shots"]}
        return Assembly.of_design(design, run.best_weights(), device, **own)

    @staticmethod
    def _of_learner(
        backbone: Backbone,
        method: dict[str, Any],
        ways: int,
        shots: int,
        device: str,
        weights: dict[str, Tensor] | None = None,
        **own: Any,
    ) -> "Assembly":
        """BatchNorm uses its running statistics, so that an answer never depends on the other pictures."""
        backbone, method = replace(backbone, mixed_precision=False), method | {"norm": "frozen"}
        learner = build_learner(method, class_spec(backbone.encoder, backbone.features, ways, shots), **own)
        if not (isinstance(learner, HeadLearner) and isinstance(learner.encoder, ImageEncoder)):
            raise UserError(
                "A classifier embeds each photo once, so it needs a run whose method leaves the backbone alone. "
                f"This one is {learner.method}."
            )
        if weights is not None:
            learner.load_state_dict(weights)
        settings = backbone.settings | {"weights_from": None}
        design = {"backbone": settings, "learner": method, "ways": ways, "shots": shots}
        head = LearnerHead(learner.eval().requires_grad_(False), learner.encoder)
        return Assembly(Photos(learner.encoder, device), head, design)

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<stored backbone for {self.input.kind}>"

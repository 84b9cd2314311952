"""The part of a classifier that its examples do not change: an input, and a learner."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from mcl import MLP, HeadLearner, Learner, UserError
from mcl.settings import OWN_OBJECT, setting_names
from mcl.storage.building import build_learner
from mcl.storage.runs import Run
from mcl_tasks.classification.classifier.head import Head
from mcl_tasks.classification.episodes import class_spec, image_spec
from mcl_tasks.inputs.base import Input
from mcl_tasks.inputs.images.backbones import BACKBONES, Backbone, is_run
from mcl_tasks.inputs.images.encoder import ImageEncoder
from mcl_tasks.inputs.images.photos import Photos
from mcl_tasks.inputs.kinds import input_for, stored_input


@dataclass(frozen=True, repr=False)
class Assembly:
    input: Input
    design: dict[str, Any]
    """What a model file notes: the "learner", and either a pretrained "input" or a run's "backbone"."""
    trained: Learner | None = None
    """A run's learner. Any other has learned nothing, and is built for whatever features come."""

    @staticmethod
    def of_backbone(backbone: str | Path, device: str, mixed_precision: bool = True, crop: bool = False) -> "Assembly":
        if not isinstance(backbone, str | Path) or backbone in BACKBONES:
            raise UserError("A classifier needs a trained backbone. Give a hub model, a model folder or a run.")
        if is_run(backbone):
            design = {"backbone": {"backbone": backbone}, "learner": {"method": "whitened"}, "ways": 2, "shots": 1}
            return Assembly.of_design(design, None, device)
        name = backbone.absolute() if isinstance(backbone, Path) and backbone.is_dir() else backbone
        source = input_for(str(name), device, mixed_precision)
        source = source if crop else source.whole()
        return Assembly(source, {"input": {"kind": source.kind, **source.design}, "learner": {"method": "amcl-ridge"}})

    @staticmethod
    def of_run(run: Run, device: str, **code: Any) -> "Assembly":
        tasks, method = run.config["tasks"], run.config["learner"]
        if method["method"] == "pretrain":
            return Assembly.of_backbone(run.folder, device)
        if tasks.get("backbone", OWN_OBJECT) == OWN_OBJECT:
            raise UserError(f"{run.folder} is not a run on images with a named backbone. Give one that is.")
        backbone = {name: tasks[name] for name in setting_names(Backbone) if name in tasks} | {"weights_from": None}
        method |= {"balanced": True} if "balanced" in method else {}
        design = {"backbone": backbone, "learner": method, "ways": tasks["ways"], "shots": tasks["shots"]}
        return Assembly.of_design(design, run.best_weights(), device, **code)

    @staticmethod
    def of_design(design: dict[str, Any], weights: dict[str, Tensor] | None, device: str, **code: Any) -> "Assembly":
        """`code` is the user's own, as `build_learner` takes it."""
        if "input" in design:
            if given := [name for name, value in code.items() if value is not None]:
                raise UserError(f"This classifier was made with no code of your own. Leave out its {given[0]}.")
            return Assembly(stored_input(design["input"], device), design)
        backbone = Backbone(**design["backbone"] | {"mixed_precision": False})
        # With BatchNorm's running statistics, an answer never depends on the other pictures.
        method = design["learner"] | {"norm": "frozen"}
        learner = build_learner(method, image_spec(backbone, design["ways"], design["shots"]), weights, **code)
        if not (isinstance(learner, HeadLearner) and isinstance(learner.encoder, ImageEncoder)):
            raise UserError(
                "A classifier embeds each photo once, so it needs a run whose method leaves the backbone alone. "
                f"This one is {learner.method}."
            )
        design = design | {"backbone": backbone.settings | {"weights_from": None}, "learner": method}
        return Assembly(Photos(learner.encoder, device), design, learner.requires_grad_(False))

    def head(self, shape: tuple[int, ...], ways: int, several: bool) -> Head:
        """For examples whose features each have this shape."""
        learner = self.trained
        if learner is None:
            as_given = class_spec(lambda extra: MLP([]), shape, ways, shots=1)
            learner = build_learner(self.design["learner"], replace(as_given, layers=shape[0]))
        assert isinstance(learner, HeadLearner)
        return Head(learner.requires_grad_(False), ways, several)

    def balanced(self) -> "Assembly":
        """A stored model may have a head that favours large classes. It keeps that only until it next changes."""
        if self.trained or self.design["learner"].get("balanced", True):
            return self
        return replace(self, design=self.design | {"learner": self.design["learner"] | {"balanced": True}})

    def by_layer(self, features: Tensor) -> Tensor:
        """Features as [items, layers, width]."""
        return features.reshape(len(features), self.trained.spec.layers, -1) if self.trained else features

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<stored backbone for {self.input.kind}>"

"""What `Policy` and `Agent` share: a copy of a learner, which opens without its environment."""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mcl import Learner, TaskRandom, UserError
from mcl.storage.building import build_learner, describe, stored_settings
from mcl.storage.models import ModelFile
from mcl.storage.runs import Run
from mcl_envs.spaces import allowed
from mcl_tasks.inputs.spaces import blaming
from mcl_tasks.model import Model
from mcl_tasks.reinforcement.actions import check_choice_left
from mcl_tasks.reinforcement.design import Design, design_of
from mcl_tasks.reinforcement.tasks import Reinforcement

NO_MASK = (
    "This was trained with action masks, but none was given, so it may choose an action that is not allowed. "
    "Give mask= to act(), or action_masks= to predict()."
)

logger = logging.getLogger(__name__)


class Controller(Model):
    design_class: ClassVar[type[Design]]

    def __init__(self, learner: Learner) -> None:
        self._design = design_of(learner)
        self._check_mode(self._design.online)
        self._learner = deepcopy(learner).cpu().eval()
        self._rng = TaskRandom(range(1), split="test")
        self._remarks: set[str] = set()

    @classmethod
    def _check_mode(cls, online: bool) -> None:
        if online and not cls.design_class.online:
            raise UserError("This learner adapts online, at every step. Deploy it with mcl_tasks.Agent.")
        if cls.design_class.online and not online:
            raise UserError("This learner adapts once. Deploy it with mcl_tasks.Policy, or train one with --online.")

    @classmethod
    def from_run(cls, run: str | Path, **options: Any) -> Self:
        """A run's best weights. A `learner` class, an `extractor` or a `pooling` of your own must be given again."""
        stored = Run(run)
        tasks = stored.config["tasks"]
        if "env" not in tasks:
            raise UserError(f"{run} is a run on {tasks['name']}. Give one of 'mcl navigate'.")
        cls._check_mode(tasks.get("online", False))
        if not stored.trained:
            logger.warning("%s is unfinished, so this uses its best weights so far.", run)
        # What `mcl_tasks.load` needs for the environment may be given here too.
        for_tasks = {name: value for name, value in options.items() if name in tasks}
        for_learner = {name: value for name, value in options.items() if name == "extractor" or name not in tasks}
        if "layout" not in tasks:  # Only the environment can then tell the spaces.
            tasks = Reinforcement(**stored_settings(tasks, Reinforcement, for_tasks)).settings
        return cls._built(tasks, stored.config["learner"], stored.best_weights(), **for_learner)

    @classmethod
    def _restored(cls, stored: ModelFile, path: Path, **options: Any) -> Self:
        design = stored.notes["design"]
        model = cls._built(design["tasks"], design["learner"], stored.weights, **options)
        model._take_experience(stored.tensors)
        return model

    @classmethod
    def _built(
        cls,
        tasks: Mapping[str, Any],
        method: dict[str, Any],
        weights: Mapping[str, Tensor],
        /,
        extractor: nn.Module | None = None,
        **code: Any,
    ) -> Self:
        return cls(build_learner(method, cls.design_class.from_settings(tasks, extractor).spec, weights, **code))

    def _stored(self, path: Path) -> ModelFile:
        design = {"tasks": self._design.settings, "learner": describe(self._learner)}
        return ModelFile(self.kind, {"design": design}, self._learner.state_dict(), self._experience())

    @abstractmethod
    def _experience(self) -> dict[str, Tensor]:
        """What it has seen of its task."""

    @abstractmethod
    def _take_experience(self, tensors: dict[str, Tensor]) -> None: ...

    def _noise(self, count: int, deterministic: bool) -> Tensor:
        """What to sample `count` actions with. Zero gives the most likely ones."""
        return torch.zeros(()) if deterministic else self._design.actions.noise(self._rng, count)[0]

    def _mask(self, masks: Any, count: int) -> NDArray[np.bool_] | None:
        """The user's masks of `count` actions, checked."""
        if masks is None:
            if self._design.masked:
                self._remark(NO_MASK)
            return None
        with blaming():
            mask = allowed(self._design.action_space, masks, count)
        check_choice_left(self._design.actions, mask, "given here")
        return mask

    def _mask_input(self) -> dict[str, Tensor]:
        """An ONNX file takes masks if training had them."""
        return {"mask": torch.ones(2, self._design.actions.size, dtype=torch.bool)} if self._design.masked else {}

    def _remark(self, message: str) -> None:
        if message not in self._remarks:
            self._remarks.add(message)
            logger.warning(message)

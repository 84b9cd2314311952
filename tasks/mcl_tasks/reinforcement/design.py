"""What a policy's networks need to know of an environment. It is stored, so a policy opens without the environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from gymnasium import Space
from torch import nn

from mcl import Learner, Spec, UserError
from mcl_envs.spaces import read_alike
from mcl_tasks.inputs.spaces import as_json, from_json
from mcl_tasks.reinforcement.actions import Actions, actions_of

COMPONENTS = 32


@dataclass(eq=False, kw_only=True)
class Design(ABC):
    online: ClassVar[bool]

    observation_space: Space[Any]
    action_space: Space[Any]
    hidden: list[int]
    extractor: nn.Module | None
    horizon: int
    rollouts: int
    masked: bool = False
    """Whether the environment gave action masks. Its ONNX file then takes them too."""

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """Its `inputs` hold this design, which so stays with the learner."""

    @cached_property
    def actions(self) -> Actions:
        return actions_of(self.action_space)

    @property
    def layout(self) -> dict[str, Any]:
        """The spaces, and the experience from which a task is learned."""
        spaces = {"observations": as_json(self.observation_space), "actions": as_json(self.action_space)}
        return spaces | {"horizon": self.horizon, "rollouts": self.rollouts, "masked": self.masked}

    @property
    def settings(self) -> dict[str, Any]:
        """Under the names that a run's config gives them."""
        extracts = self.extractor is not None
        return {"online": self.online, "hidden": self.hidden, "extractor": extracts, "layout": self.layout}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], extractor: nn.Module | None, **further: Any) -> Self:
        if settings["extractor"] and extractor is None:
            raise UserError(
                "This was trained with an extractor of your own, which a stored file never loads by itself. "
                "Give it again: extractor=..."
            )
        layout = settings["layout"]
        return cls(
            observation_space=from_json(layout["observations"]),
            action_space=from_json(layout["actions"]),
            hidden=settings["hidden"],
            extractor=extractor,
            horizon=layout["horizon"],
            rollouts=layout["rollouts"],
            masked=layout["masked"],
            **further,
        )


def check_fits(
    trained: tuple[Space[Any], Space[Any]],
    found: tuple[Space[Any], Space[Any]],
    subject: str = "The learner was built for",
) -> None:
    """Each is a pair of spaces: the observations' and the actions'."""
    if not read_alike(trained[0], found[0]) or trained[1] != found[1]:
        raise UserError(
            f"{subject} observations {trained[0]} and actions {trained[1]}, "
            f"but this environment has {found[0]} and {found[1]}. Give one that fits it."
        )


def design_of(learner: Learner) -> Design:
    design = learner.spec.inputs.get("design")
    if not isinstance(design, Design):
        raise UserError(f"This learner predicts {learner.spec.kind}. Build one from a Reinforcement's spec.")
    return design

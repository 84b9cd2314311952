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
        return spaces | {"horizon": self.horizon, "rollouts": self.rollouts}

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
            **further,
        )

    def check_fits(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        if not read_alike(self.observation_space, observation_space) or self.action_space != action_space:
            raise UserError(
                f"The learner was built for observations {self.observation_space} and actions {self.action_space}, "
                f"but this environment has {observation_space} and {action_space}. Train a learner for it."
            )


def design_of(learner: Learner) -> Design:
    design = learner.spec.inputs.get("design")
    if not isinstance(design, Design):
        raise UserError(f"This learner predicts {learner.spec.kind}. Build one from a Reinforcement's spec.")
    return design

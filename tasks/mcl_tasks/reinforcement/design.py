"""What a policy's networks need to know of an environment. It is stored, so a policy opens without the environment."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from mcl import MLP, Encoder, Learner, Spec, UserError
from mcl.learners.online import TrialSpec, lively
from mcl_envs.spaces import leaves, parts
from mcl_tasks.inputs.spaces import as_json, from_json
from mcl_tasks.reinforcement.actions import Actions, actions_of
from mcl_tasks.reinforcement.encoder import Extracted
from mcl_tasks.reinforcement.online.scaffold import CLOCK, Scaffold, sight_of
from mcl_tasks.reinforcement.transitions import Scaling, Transitions


@dataclass(eq=False)
class Design:
    observation_space: Space[Any]
    action_space: Space[Any]
    hidden: list[int]
    extractor: nn.Module | None
    online: bool
    horizon: int
    rollouts: int
    scaling: Scaling | None = None

    @property
    def layout(self) -> dict[str, Any]:
        """The spaces, and the size of a trial, by which an online learner tells the time."""
        spaces = {"observations": as_json(self.observation_space), "actions": as_json(self.action_space)}
        return spaces | {"horizon": self.horizon, "rollouts": self.rollouts}

    @property
    def settings(self) -> dict[str, Any]:
        """Under the names that a run's config gives them."""
        plain = {"hidden": self.hidden, "online": self.online, "extractor": self.extractor is not None}
        return plain | {"layout": self.layout, "scaling": self.scaling and asdict(self.scaling)}

    @staticmethod
    def of(settings: Mapping[str, Any], extractor: nn.Module | None) -> "Design":
        if settings["extractor"] and extractor is None:
            raise UserError(
                "This was trained with an extractor of your own, which a stored file never loads by itself. "
                "Give it again: extractor=..."
            )
        layout, scaling = settings["layout"], settings["scaling"]
        return Design(
            from_json(layout["observations"]),
            from_json(layout["actions"]),
            settings["hidden"],
            extractor,
            settings["online"],
            layout["horizon"],
            layout["rollouts"],
            scaling and Scaling(**scaling),
        )

    def check_fits(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        """Observations' bounds are never read, so they may differ."""
        if not _read_alike(self.observation_space, observation_space) or self.action_space != action_space:
            raise UserError(
                f"The learner was built for observations {self.observation_space} and actions {self.action_space}, "
                f"but this environment has {observation_space} and {action_space}. Train a learner for it."
            )

    @property
    def scale(self) -> Scaling:
        assert self.scaling
        return self.scaling

    @cached_property
    def actions(self) -> Actions:
        return actions_of(self.action_space)

    @property
    def spec(self) -> Spec:
        actions = self.actions
        shared: dict[str, Any] = {"features": (self.hidden[-1],), "outputs": actions.outputs, "loss": self.support_loss}
        shared["inputs"] = {"scaling": self.scaling, "design": self}
        if not self.online:
            context = 2 * flatdim(self.observation_space) + actions.size + 1
            return Spec(kind="actions", encoder=self.encoder, context=context, components=32, **shared)
        return TrialSpec(
            kind="trials",
            encoder=self.encoder,
            context=3 * self._seen + 2 * actions.size + 3,
            components=32,
            steps=self.rollouts * (self.horizon + 1),
            clock=CLOCK,
            scaffold=partial(Scaffold, self.observation_space, self.extractor),
            **shared,
        )

    def encoder(self, extra: int) -> Encoder:
        if self.online:
            return lively(MLP([self._seen + CLOCK + extra, *self.hidden]))
        if self.extractor is None:
            return MLP([flatdim(self.observation_space) + extra, *self.hidden])
        return Extracted(self.observation_space, self.extractor, self.hidden, extra)

    def support_loss(self, outputs: Tensor, support: Transitions) -> Tensor:
        """Its gradient is REINFORCE's, at the spread that gathered the support."""
        likelihood = self.actions.log_probability(self.actions.exploring(outputs), support.y)
        return -support.mean(support.advantage * likelihood)

    @cached_property
    def _seen(self) -> int:
        return sight_of(self.observation_space, self.extractor)[1]


def _read_alike(one: Space[Any], other: Space[Any]) -> bool:
    """Whether each flattened number means the same. Parts may be renamed, but not swapped."""
    ours, theirs = parts(one), parts(other)
    if any(key != their_key and key in theirs for key, their_key in zip(ours, theirs, strict=False)):
        return False
    if ours and len(ours) == len(theirs):
        return all(map(_read_alike, ours.values(), theirs.values()))
    return _columns(one) == _columns(other)


def _columns(space: Space[Any]) -> list[tuple[int, list[int]]]:
    """Each leaf's flat size, and where its choices start."""
    return [(flatdim(leaf), np.ravel(getattr(leaf, "start", 0)).tolist()) for leaf in leaves(space)]


def design_of(learner: Learner) -> Design:
    if not isinstance(design := learner.spec.inputs.get("design"), Design):
        raise UserError(f"This learner predicts {learner.spec.kind}. Build one from a Reinforcement's spec.")
    return design

"""The networks of a learner that adapts at every step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

from torch import Tensor, nn

from mcl import MLP, Encoder, Examples, UserError
from mcl.learners.online import TrialSpec, lively
from mcl_tasks.reinforcement.design import COMPONENTS, Design
from mcl_tasks.reinforcement.online.scaffold import CLOCK, Scaffold, outcome, sight_of, transition_size

REST = 0.5
OWN_LAYOUT = ("rest", "replay", "categories")


@dataclass(eq=False, kw_only=True)
class OnlineDesign(Design):
    online = True

    rest: float = REST
    """The share of the horizon at which the clock stands in an episode that outlasts it."""
    replay: bool = False
    """Whether the learner has the critics that replay trains."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    """As `Log.categories`."""

    @property
    def layout(self) -> dict[str, Any]:
        return super().layout | {name: getattr(self, name) for name in OWN_LAYOUT}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], extractor: nn.Module | None, **further: Any) -> Self:
        return super().from_settings(settings, extractor, **own_layout(settings["layout"]), **further)

    @property
    def spec(self) -> TrialSpec:
        return TrialSpec(
            kind="trials",
            encoder=self.encoder,
            features=(self.hidden[-1],),
            outputs=self.actions.outputs,
            loss=_no_support,
            context=transition_size(self._features, self.actions.size),
            components=COMPONENTS,
            inputs={"design": self},
            steps=self.rows,
            clock=CLOCK,
            observed=self._features,
            actions=self.actions.size,
            read=partial(outcome, self._features, self.actions.size),
            scaffold=partial(Scaffold, self.observation_space, self.extractor, self.actions if self.replay else None),
        )

    @property
    def rows(self) -> int:
        """The length of the longest trial."""
        return self.rollouts * (self.horizon + 1)

    def encoder(self, extra: int) -> Encoder:
        return lively(MLP([self._features + CLOCK + extra, *self.hidden]))

    @cached_property
    def _features(self) -> int:
        return sight_of(self.observation_space, self.extractor)[1]


def own_layout(layout: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a stored layout that only the online mode has."""
    return {name: layout[name] for name in OWN_LAYOUT if name in layout}


def _no_support(outputs: Tensor, support: Examples) -> Tensor:
    raise UserError("A trial has no support set, and so no support loss. Adapt in respond(x, summary).")

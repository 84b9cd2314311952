"""The networks of a learner that adapts once, and how rollouts become its examples."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from mcl import MLP, Encoder, Spec
from mcl.protocol import Predictor
from mcl_tasks.reinforcement.design import COMPONENTS, Design
from mcl_tasks.reinforcement.encoder import Extracted
from mcl_tasks.reinforcement.once.value import fitted_values
from mcl_tasks.reinforcement.play import Trials
from mcl_tasks.reinforcement.ppo import advantages
from mcl_tasks.reinforcement.transitions import Scaling, Transitions
from mcl_tasks.reinforcement.units import Units

# One inner step each: the support was gathered before the first, so a second would be off-policy, and did worse.
DEFAULTS: dict[str, dict[str, Any]] = {
    "mcl": {"pooling": "max"},
    "amcl": {"pooling": "max", "inner_steps": 1, "step_size": 0.02},
    "concat": {"pooling": "max"},
    "maml": {"step_size": 0.1},
    "meta-sgd": {"step_size": 0.2},
    "anil": {"inner_steps": 1, "step_size": 0.3},
    "cavia": {"step_size": 10.0},
}


@dataclass(eq=False, kw_only=True)
class OnceDesign(Design):
    online = False

    scaling: Scaling
    discount: float | None
    smoothing: float | None
    """These two make the advantages. A policy whose file lacks them can act, but not adapt again."""

    @property
    def settings(self) -> dict[str, Any]:
        own = {"scaling": asdict(self.scaling), "discount": self.discount, "smoothing": self.smoothing}
        return super().settings | own

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], extractor: nn.Module | None, **further: Any) -> Self:
        own = {name: settings.get(name) for name in ("discount", "smoothing")}
        return super().from_settings(settings, extractor, scaling=Scaling(**settings["scaling"]), **own, **further)

    @property
    def spec(self) -> Spec:
        return Spec(
            kind="actions",
            encoder=self.encoder,
            features=(self.hidden[-1],),
            outputs=self.actions.outputs,
            loss=self.support_loss,
            context=2 * flatdim(self.observation_space) + self.actions.size + 1,
            components=COMPONENTS,
            inputs={"scaling": self.scaling, "design": self},
            defaults=DEFAULTS,
        )

    def encoder(self, extra: int) -> Encoder:
        if self.extractor is None:
            return MLP([flatdim(self.observation_space) + extra, *self.hidden])
        return Extracted(self.observation_space, self.extractor, self.hidden, extra)

    def support_loss(self, outputs: Tensor, support: Transitions) -> Tensor:
        """Its gradient is REINFORCE's, at the spread that gathered the support."""
        outputs = self.actions.masked_as(self.actions.exploring(outputs), support.behaviour)
        likelihood = self.actions.log_probability(outputs, support.y)
        return -support.mean(support.advantage * likelihood)

    @cached_property
    def units(self) -> Units:
        """The observations' units."""
        return self.scaling.observation_units()

    def acting(self, predictor: Predictor) -> Predictor:
        """The predictor, on observations in the environment's own units."""
        return lambda observations: predictor(self.units.forward(observations))

    def exploring(self, prior: Predictor) -> Predictor:
        """The same for the policy that gathers a support."""
        return self.acting(lambda x: self.actions.exploring(prior(x)))

    def examples(self, rollouts: Trials, priority: Tensor | None = None, limit: int | None = None) -> Transitions:
        """Each task's transitions. At most `limit` are kept: those of highest `priority` [tasks, rollouts, steps]."""
        observations = self.units(rollouts.observations)
        advantage = self._advantages(rollouts, observations)
        task, rollout, step = _kept(rollouts.acted[..., :-1], priority, limit)
        now, then = (task, rollout, step), (task, rollout, step + 1)
        return Transitions(
            x=observations[now],
            y=rollouts.actions[now],
            mask=rollouts.acted[now],
            reward=self.scaling.reward_units()(rollouts.rewards[now]),
            change=self.scaling.change_units()(rollouts.observations[then] - rollouts.observations[now]),
            advantage=advantage[now],
            behaviour=rollouts.outputs[now],
        )

    def _advantages(self, rollouts: Trials, observations: Tensor) -> Tensor:
        """Standardised within each task."""
        assert self.discount is not None
        assert self.smoothing is not None
        values = fitted_values(rollouts, observations, self.discount)
        advantage = advantages(rollouts, values, self.discount, self.smoothing) / self.scaling.reward_spread
        count = rollouts.acted.sum((1, 2), keepdim=True)
        centred = (advantage - advantage.sum((1, 2), keepdim=True) / count) * rollouts.acted
        variance = centred.square().sum((1, 2), keepdim=True) / count
        return centred / (variance + 1e-12).sqrt()


def _kept(acted: Tensor, priority: Tensor | None, limit: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """The task, rollout and step of each kept transition. A task that has fewer than another is padded."""
    steps, most = acted.shape[2], int(acted.sum((1, 2)).max())
    rank = acted.float() if priority is None else priority[..., :steps] * acted
    kept = rank.flatten(1).topk(min(limit or most, most)).indices
    return torch.arange(len(kept))[:, None], kept // steps, kept % steps

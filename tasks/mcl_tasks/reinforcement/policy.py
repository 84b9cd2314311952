"""A trained learner, adapted to one new task, as a policy to deploy."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from gymnasium.spaces import flatdim
from numpy.typing import NDArray
from torch import Tensor, nn

from mcl import MCL, Learner, TaskRandom, UserError, files
from mcl.protocol import Predictor
from mcl_tasks.exporting import write_onnx
from mcl_tasks.inputs.spaces import batch_size, flattened
from mcl_tasks.reinforcement.actions import Actions, masked
from mcl_tasks.reinforcement.model import Controller
from mcl_tasks.reinforcement.once.design import OnceDesign
from mcl_tasks.reinforcement.once.experience import explored, recorded
from mcl_tasks.reinforcement.tasks import Reinforcement
from mcl_tasks.reinforcement.transitions import Transitions

if TYPE_CHECKING:
    from stable_baselines3 import PPO

ADAPT_FIRST = "This policy has seen no task yet. Adapt it first, in Python: .explore(env) or .fit(rollouts)."


class Policy(Controller):
    """Adapts a copy of the learner to rollouts of one task, and then acts as Stable-Baselines3's models do.

    `tasks` gives the discount, and how long to explore; without it those are training's. `rollouts` go to `fit`.
    """

    kind = "policy"
    design_class = OnceDesign
    _design: OnceDesign

    def __init__(
        self,
        learner: Learner,
        tasks: Reinforcement | None = None,
        rollouts: Iterable[Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__(learner)
        if tasks is not None:
            taken = {name: getattr(tasks, name) for name in ("horizon", "rollouts", "discount", "smoothing")}
            self._design = replace(self._design, **taken)
        self._adapt(None)
        if rollouts is not None:
            self.fit(rollouts)

    @classmethod
    def collect(
        cls, learner: Learner, tasks: Reinforcement, env: Any, rollouts: int | None = None, seed: int = 0
    ) -> Self:
        """A policy that has explored `env`."""
        return cls(learner, tasks).explore(env, rollouts, seed)

    def fit(self, rollouts: Iterable[Mapping[str, Any]]) -> Self:
        """Adapt to these rollouts, and forget any others. They should explore as `explore` does.

        A rollout is a dict of "observations" (one more than its steps), "actions", "rewards" and, if it ended in a
        terminal state, "terminated": True (or a flag per step).
        """
        self._check_can_adapt()
        self._adapt(self._design.examples(recorded(self._design, rollouts)))
        return self

    def explore(self, env: Any, rollouts: int | None = None, seed: int = 0) -> Self:
        """Play in `env`, which already holds the new task, and adapt to those rollouts alone."""
        self._check_can_adapt()
        design = self._design
        count = design.rollouts if rollouts is None else rollouts
        if count < 1:
            raise UserError(f"A policy needs at least one rollout to adapt to, but 'rollouts' is {count}.")
        rng = TaskRandom(range(1), split="test", seed=seed)
        self._adapt(design.examples(explored(design, design.exploring(self._learner.prior), env, count, rng)))
        return self

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[NDArray[Any], None]:
        """The action for one observation, or the actions for a batch. Before it has seen a task, it explores."""
        if self._support is None and deterministic:
            self._remark(ADAPT_FIRST)
        space, actions = self._design.observation_space, self._design.actions
        count = batch_size(space, observation)
        flat = flattened(space, observation, count or 1)
        outputs = masked(self._outputs(flat[None])[0], self._mask(action_masks, len(flat)))
        moves = actions.to_env(actions.sample(outputs, self._noise(len(flat), deterministic)))
        return (moves if count else moves[0]), None

    def export(self, path: str | Path) -> None:
        """Write ONNX, from flat observations to the most likely actions in the environment's own space."""
        self._adapted_support()
        inputs = {"observation": torch.zeros(2, flatdim(self._design.observation_space))} | self._mask_input()
        module = _MostLikely(self._learner, self._outputs, self._design.actions)
        write_onnx(module, inputs, ["action"], self._design.layout, Path(path))

    @torch.no_grad()
    def to_ppo(self, env: Any, **options: Any) -> "PPO":
        """A Stable-Baselines3 PPO with the same deterministic actions, to train further. `options` go to PPO."""
        from mcl_tasks.reinforcement.sb3 import as_ppo

        learner, support = self._learner, self._adapted_support()
        if not isinstance(learner, MCL):
            raise UserError(f"Only mcl and amcl policies convert to PPO, and this one is {learner.method}.")
        if self._design.masked:
            raise UserError(
                "This policy acts under masks, which Stable-Baselines3's PPO would pass over. Use it as it is."
            )
        weights = learner.weights(learner.encoder(support.x, learner.scope()), support)[0]
        typical = learner(support)(support.x)[0].mean(0)
        return as_ppo(self._design, learner.encoder, weights, typical, env, options)

    @torch.no_grad()
    def _adapt(self, support: Transitions | None) -> None:
        design, learner = self._design, self._learner
        self._outputs = design.exploring(learner.prior) if support is None else design.acting(learner(support))
        self._support = support

    def _check_can_adapt(self) -> None:
        if self._design.discount is None:
            raise UserError(
                "This policy's file does not note its discount, so it cannot adapt again. Use Policy.from_run(RUN)."
            )

    def _adapted_support(self) -> Transitions:
        if self._support is None:
            raise UserError(ADAPT_FIRST)
        return self._support

    def _experience(self) -> dict[str, Tensor]:
        support = {} if self._support is None else vars(self._support)
        return {f"support.{name}": tensor for name, tensor in support.items()}

    def _take_experience(self, tensors: dict[str, Tensor]) -> None:
        if tensors:
            self._adapt(Transitions(**files.under("support.", tensors)))

    def _private(self) -> str | None:
        return None if self._support is None else "the transitions that the policy adapted to"

    def __getstate__(self) -> dict[str, Any]:
        """A predictor is a closure, which is made again from the support."""
        return {name: value for name, value in vars(self).items() if name != "_outputs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adapt(self._support)


class _MostLikely(nn.Module):
    """An adapted policy as a module. It holds the learner, whose weights `outputs` reads."""

    def __init__(self, learner: Learner, outputs: Predictor, actions: Actions) -> None:
        super().__init__()
        self.learner, self.outputs, self.actions = learner, outputs, actions

    def forward(self, observation: Tensor, mask: Tensor | None = None) -> Tensor:
        outputs = masked(self.outputs(observation[None])[0], mask)
        return self.actions.to_env_tensor(self.actions.sample(outputs, torch.zeros(())))

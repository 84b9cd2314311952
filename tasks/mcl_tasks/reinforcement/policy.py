"""A trained learner, adapted to one new task, as a policy to deploy."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mcl import MCL, Learner, TaskRandom, UserError, files
from mcl.storage.models import ModelFile
from mcl_envs.copies import STEP, flag, number, results
from mcl_envs.spaces import parts
from mcl_tasks.inputs.spaces import blaming, flattened
from mcl_tasks.reinforcement import storage
from mcl_tasks.reinforcement.design import Design, design_of
from mcl_tasks.reinforcement.rollouts import Rollouts
from mcl_tasks.reinforcement.tasks import Reinforcement
from mcl_tasks.reinforcement.transitions import Transitions, transitions

if TYPE_CHECKING:
    from stable_baselines3 import PPO


class Policy:
    """Adapts a copy of the learner to rollouts of one task, and then acts as Stable-Baselines3's models do.

    A rollout is a dict of "observations" (one more than its steps), "actions", "rewards" and, if it ended in a
    terminal state, "terminated": True (or a flag per step). The learner was trained on rollouts like those that
    `collect` gathers.
    """

    def __init__(self, learner: Learner, tasks: Reinforcement, rollouts: Sequence[Mapping[str, Any]]) -> None:
        design, training, rollouts = _adapting_once(learner), tasks.training, list(rollouts)
        if not (rollouts and all(isinstance(each, Mapping) for each in rollouts)):
            raise UserError("A policy needs a list of at least one rollout, each a dict, to adapt to.")
        with blaming("A rollout is not of this environment"):
            played = Rollouts.join([_rollout(design, each, index) for index, each in enumerate(rollouts)])
        priority = torch.ones_like(played.rewards)
        support = transitions(played, design.scale, training.discount, training.smoothing, priority, None)
        self.__setstate__((deepcopy(learner).cpu().eval(), support, TaskRandom(range(1), split="test")))

    def __getstate__(self) -> tuple[Learner, Transitions, TaskRandom]:
        return self._learner, self._support, self._rng

    @torch.no_grad()
    def __setstate__(self, state: tuple[Learner, Transitions, TaskRandom]) -> None:
        self._learner, self._support, self._rng = state
        self._design, self._predictor = design_of(self._learner), self._learner(self._support)

    @classmethod
    @torch.no_grad()
    def collect(
        cls,
        learner: Learner,
        tasks: Reinforcement,
        env: gymnasium.Env[Any, Any],
        rollouts: int | None = None,
        seed: int = 0,
    ) -> Self:
        """Explore `env`, which already holds the new task, and adapt to what was seen."""
        design, rng = _adapting_once(learner), TaskRandom(range(1), split="test", seed=seed)
        explorer, actions, played = deepcopy(learner).cpu().eval(), design.actions, []
        space = getattr(env, "action_space", design.action_space)
        other_space = space != design.action_space
        for _ in range(tasks.episodes_played if rollouts is None else rollouts):
            seen, rewards = [deepcopy(env.reset(seed=int(rng.integers()))[0])], []
            moves: list[NDArray[Any]] = []
            terminated = truncated = False
            while not (terminated or truncated or len(moves) == tasks.player.horizon):
                outputs = explorer.prior(design.scale.observations(flattened(design.observation_space, seen[-1])[None]))
                action = actions.sample(actions.exploring(outputs), actions.noise(rng, 1))
                move = actions.to_env(action)[0]
                if other_space and move.astype(space.dtype) not in space:
                    raise UserError(f"The learner acts in {design.action_space}, but this environment takes {space}.")
                with blaming():
                    observation, reward, ended, cut, _ = results(env.step, STEP, move)
                    terminated, truncated = flag("terminated", ended), flag("truncated", cut)
                    rewards.append(number("reward", reward))
                seen.append(deepcopy(observation))
                moves.append(actions.to_env(action, clip=False)[0])  # The policy gradient is of the sample itself.
            played.append({"observations": seen, "actions": moves, "rewards": rewards, "terminated": terminated})
        return cls(learner, tasks, played)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        support = {f"support.{name}": tensor for name, tensor in vars(self._support).items()}
        storage.save(Path(path), "policy", self._learner, support, overwrite)

    @classmethod
    def load(cls, path: str | Path, *, learner: Any = None, extractor: nn.Module | None = None, **code: Any) -> Self:
        """It needs no environment. A learner's class, an extractor or a `pooling` of your own must be given again."""
        file = ModelFile.read(Path(path), "policy")
        tensors, notes = file.tensors, file.notes
        policy, support = cls.__new__(cls), Transitions(**files.under("support.", tensors))
        stored = storage.rebuilt(notes["design"], file.weights, learner, extractor, code)
        policy.__setstate__((stored, support, TaskRandom(range(1), split="test")))
        return policy

    @torch.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[NDArray[Any], None]:
        """The action for one observation, or the actions for a batch of them."""
        space, actions = self._design.observation_space, self._design.actions
        count = _batch_size(space, observation)
        outputs = self._predictor(self._design.scale.observations(flattened(space, observation, count or 1)[None]))
        noise = actions.noise(self._rng, count or 1)
        moves = actions.to_env(actions.sample(outputs, noise * (not deterministic)))
        return (moves if count else moves[0]), None

    @torch.no_grad()
    def to_ppo(self, env: Any, **options: Any) -> "PPO":
        """A Stable-Baselines3 PPO with the same deterministic actions, to train further. `options` go to PPO."""
        from mcl_tasks.reinforcement.sb3 import as_ppo

        learner, support = self._learner, self._support
        if not isinstance(learner, MCL):
            raise UserError(f"Only mcl and amcl policies convert to PPO, and this one is {learner.method}.")
        weights = learner.weights(learner.encoder(support.x, learner.scope()), support)[0]
        return as_ppo(self._design, learner.encoder, weights, self._predictor(support.x)[0].mean(0), env, options)


def _adapting_once(learner: Learner) -> Design:
    design = design_of(learner)
    if design.online:
        raise UserError("This learner adapts online, at every step. Deploy it with mcl_tasks.Agent.")
    return design


def _batch_size(space: gymnasium.Space[Any], observation: Any) -> int | None:
    """None for one observation."""
    for key, part in parts(space).items():
        try:
            return _batch_size(part, observation[key])
        except (LookupError, TypeError):
            return None  # Flattening it names the fault.
    return len(observation) if np.ndim(observation) > len(space.shape or ()) else None


def _rollout(design: Design, rollout: Mapping[str, Any], index: int) -> Rollouts:
    observations, moves, rewards = (rollout.get(name, ()) for name in ("observations", "actions", "rewards"))
    space, steps = design.observation_space, len(rewards)
    count = (_batch_size(space, observations) or 0) if isinstance(observations, Mapping) else len(observations)
    if len(moves) and prod(np.shape(moves)[1:]) != prod(design.action_space.shape or ()):
        raise UserError(
            f"Rollout {index} has actions of shape {np.shape(moves)}, which do not fit {design.action_space}."
        )
    if not (steps and count == steps + 1 and len(moves) == steps):
        raise UserError(
            f"Rollout {index} has {count} observations, {len(moves)} actions and {steps} rewards. "
            "Expected as many actions as rewards, and one more observation: the last."
        )
    flat: Tensor = (
        flattened(space, observations, count)
        if isinstance(observations, Mapping)
        else torch.cat([flattened(space, each) for each in observations])
    )
    played = Rollouts(
        flat[None, None],
        design.actions.from_env(np.asarray(moves))[None, None],
        torch.zeros(1, 1, steps, design.actions.outputs),
        torch.tensor([[[number("reward", each) for each in rewards]]]),
        torch.tensor([[steps]]),
        torch.tensor([[bool(np.any(rollout.get("terminated")))]]),
        torch.full((1, 1, 1), torch.nan),
    )
    if not (played.actions.isfinite().all() and played.rewards.isfinite().all()):
        raise UserError(f"Rollout {index} holds a value that is not finite. Remove it.")
    return played

"""A trained learner, adapted to one new task, as a policy to deploy."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray
from torch import Tensor

from mcl import MCL, Learner, TaskRandom, UserError
from mcl.protocol import Predictor
from mcl_tasks.reinforcement.rollouts import Rollouts
from mcl_tasks.reinforcement.tasks import Reinforcement
from mcl_tasks.reinforcement.transitions import transitions

if TYPE_CHECKING:
    from stable_baselines3 import PPO


class Policy:
    """Adapts a copy of the learner to rollouts of one task, and then acts as Stable-Baselines3's models do.

    A rollout is a dict of "observations" (one more than its steps), "actions", "rewards" and, if it ended in a
    terminal state, "terminated": True. The learner was trained on rollouts like those that `collect` gathers.
    """

    @torch.no_grad()
    def __init__(self, learner: Learner, tasks: Reinforcement, rollouts: Sequence[Mapping[str, Any]]) -> None:
        if not rollouts:
            raise UserError("A policy needs at least one rollout to adapt to.")
        self._learner, self._tasks = deepcopy(learner).cpu().eval(), tasks
        played = Rollouts.join([_rollout(tasks, each, index) for index, each in enumerate(rollouts)])
        priority = torch.ones_like(played.rewards)
        self._support = transitions(played, tasks.scale, tasks.discount, tasks.smoothing, priority, None)
        self._predictor: Predictor = self._learner(self._support)
        self._rng = TaskRandom(range(1), split="test")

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
        rng, actions = TaskRandom(range(1), split="test", seed=seed), tasks.actions
        explorer, played = deepcopy(learner).cpu().eval(), []
        for _ in range(tasks.rollouts if rollouts is None else rollouts):
            seen, rewards = [deepcopy(env.reset(seed=int(rng.integers()))[0])], []
            moves: list[NDArray[Any]] = []
            terminated = truncated = False
            while not (terminated or truncated or len(moves) == tasks.player.horizon):
                outputs = explorer.prior(tasks.scale.observations(_flat(tasks, seen[-1:])))
                action = actions.sample(actions.exploring(outputs), actions.noise(rng, 1))
                observation, reward, terminated, truncated, _ = env.step(actions.to_env(action)[0])
                seen.append(deepcopy(observation))
                moves.append(actions.to_env(action, clip=False)[0])  # The policy gradient is of the sample itself.
                rewards.append(reward)
            played.append({"observations": seen, "actions": moves, "rewards": rewards, "terminated": terminated})
        return cls(learner, tasks, played)

    @torch.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[NDArray[Any], None]:
        """The action for one observation, or the actions for a batch of them."""
        space, actions = self._tasks.family.env.observation_space, self._tasks.actions
        batched = _is_batch(space, observation)
        observations = list(iterate(batch_space(space), observation)) if batched else [observation]
        outputs = self._predictor(self._tasks.scale.observations(_flat(self._tasks, observations)))
        noise = actions.noise(self._rng, len(observations))
        moves = actions.to_env(actions.sample(outputs, noise * (not deterministic)))
        return (moves if batched else moves[0]), None

    @torch.no_grad()
    def to_ppo(self, env: Any, **options: Any) -> "PPO":
        """A Stable-Baselines3 PPO with the same deterministic actions, to train further. `options` go to PPO."""
        from mcl_tasks.reinforcement.ppo import as_ppo

        learner, support = self._learner, self._support
        if not isinstance(learner, MCL):
            raise UserError(f"Only mcl and amcl policies convert to PPO, and this one is {learner.method}.")
        weights = learner.weights(learner.encoder(support.x, learner.scope()), support)[0]
        return as_ppo(self._tasks, learner.encoder, weights, self._predictor(support.x)[0].mean(0), env, options)


def _is_batch(space: gymnasium.Space[Any], observation: Any) -> bool:
    if isinstance(space, spaces.Dict):
        key = next(iter(space))
        return _is_batch(space[key], observation[key])
    return np.ndim(observation) > len(space.shape or ())


def _flat(tasks: Reinforcement, observations: Sequence[Any]) -> Tensor:
    """[1, observations, size]"""
    space = tasks.family.env.observation_space
    flat = np.array([spaces.flatten(space, each) for each in observations], np.float32)
    if flat.shape[1:] != (spaces.flatdim(space),):
        raise UserError(f"Expected observations from {space}, but got {flat[0].size} numbers for one.")
    return torch.from_numpy(flat)[None]


def _rollout(tasks: Reinforcement, rollout: Mapping[str, Any], index: int) -> Rollouts:
    observations, moves, rewards = (rollout.get(name, ()) for name in ("observations", "actions", "rewards"))
    if isinstance(observations, Mapping):
        observations = list(iterate(batch_space(tasks.family.env.observation_space), observations))
    steps = len(rewards)
    if not (steps and len(observations) == steps + 1 and len(moves) == steps):
        raise UserError(
            f"Rollout {index} has {len(observations)} observations, {len(moves)} actions and {steps} rewards. "
            "Expected as many actions as rewards, and one more observation: the last."
        )
    played = Rollouts(
        _flat(tasks, observations)[None],
        tasks.actions.from_env(np.asarray(moves))[None, None],
        torch.zeros(1, 1, steps, tasks.actions.outputs),
        torch.tensor(np.asarray(rewards, np.float32)).view(1, 1, steps),
        torch.tensor([[steps]]),
        torch.tensor([[bool(rollout.get("terminated"))]]),
        torch.full((1, 1), torch.nan),
    )
    if not all(values.isfinite().all() for values in (played.observations, played.actions, played.rewards)):
        raise UserError(f"Rollout {index} holds a value that is not finite. Remove it.")
    return played

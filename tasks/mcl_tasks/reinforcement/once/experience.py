"""A deployed policy's rollouts of its one task: recorded by the user, or gathered in the user's environment."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.vector import SyncVectorEnv
from torch import Tensor

from mcl import TaskRandom, UserError
from mcl.protocol import Predictor
from mcl_envs.copies import NO_TASK, Assignment, Copy, masking_layer, number, own_masks
from mcl_envs.spaces import same_axes
from mcl_tasks.inputs.spaces import batch_size, blaming, flattened
from mcl_tasks.reinforcement.design import Design
from mcl_tasks.reinforcement.once.batches import following
from mcl_tasks.reinforcement.play import Trials, play
from mcl_tasks.reinforcement.running import Running


class _Borrowed(gymnasium.Env[Any, Any]):
    """The user's environment, in the spaces of training. It holds its task already, and stays open afterwards."""

    def __init__(self, env: Any, design: Design) -> None:
        self.env, self.masker = env, masking_layer(env)
        self.observation_space, self.action_space = design.observation_space, design.action_space
        own = getattr(env, "action_space", self.action_space)
        self.other_actions = None if own == self.action_space else own

    def action_masks(self) -> Any:
        return own_masks(self.masker)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        space = self.other_actions
        if space is not None and action.astype(space.dtype) not in space:
            raise UserError(f"The learner acts in {self.action_space}, but this environment takes {space}.")
        return self.env.step(action)


def explored(design: Design, policy: Predictor, env: Any, count: int, rng: TaskRandom) -> Trials:
    """`count` episodes in `env`, one after another."""
    actions, episodes = design.actions, []

    def noise() -> Iterator[Tensor]:
        while True:
            yield actions.noise(rng)

    def copy() -> Copy:
        return Copy(lambda: _Borrowed(env, design), set_task=None, info_keys=(), first_task=None)

    with closing(SyncVectorEnv([copy])) as vector, blaming():
        vector.set_attr("assignment", [Assignment(NO_TASK, design.horizon)])
        for _ in range(count):
            running = Running(vector, 1, int(rng.integers()), design.horizon, episodes=1, info_keys=())
            episode = play(running, actions, following(policy, actions, 1), noise())
            episodes.append(episode.map(lambda tensor: tensor[None]))
    return Trials.join(episodes)


def recorded(design: Design, rollouts: Iterable[Mapping[str, Any]]) -> Trials:
    """The user's dicts as one task's rollouts."""
    listed = list(rollouts)
    if not (listed and all(isinstance(each, Mapping) for each in listed)):
        raise UserError("A policy needs a list of at least one rollout, each a dict, to adapt to.")
    with blaming("A rollout is not of this environment"):
        return Trials.join([_episode(design, rollout, f"Rollout {index}") for index, rollout in enumerate(listed)])


def _episode(design: Design, rollout: Mapping[str, Any], name: str) -> Trials:
    observations = _observations(design, rollout.get("observations", ()))
    moves = np.asarray(rollout.get("actions", ()))
    rewards = torch.tensor([number("reward", each) for each in rollout.get("rewards", ())])
    steps = len(rewards)
    if len(moves) and not same_axes(moves.shape[1:], design.action_space.shape or ()):
        raise UserError(f"{name} has actions of shape {moves.shape}, which do not fit {design.action_space}.")
    if not (steps and len(observations) == steps + 1 and len(moves) == steps):
        raise UserError(
            f"{name} has {len(observations)} observations, {len(moves)} actions and {steps} rewards. "
            "Expected as many actions as rewards, and one more observation: the last."
        )
    actions = design.actions.from_env(moves)
    if not (actions.isfinite().all() and rewards.isfinite().all()):
        raise UserError(f"{name} holds a value that is not finite. Remove it.")

    ended = torch.arange(steps + 1) == steps
    episode = Trials(
        observations=observations,
        outputs=torch.zeros(steps + 1, design.actions.outputs),
        actions=F.pad(actions, (0, 0, 0, 1)),
        rewards=F.pad(rewards, (0, 1)),
        acted=~ended,
        ended=ended,
        terminated=ended & bool(np.any(rollout.get("terminated", False))),
        info=torch.zeros(1, 0),
    )
    return episode.map(lambda tensor: tensor[None, None])


def _observations(design: Design, observations: Any) -> Tensor:
    """A sequence of observations, or a dict with a sequence for each part -> [rows, size]."""
    space = design.observation_space
    if isinstance(observations, Mapping):
        return flattened(space, observations, batch_size(space, observations) or 1)
    rows = [flattened(space, each) for each in observations]
    return torch.cat(rows) if rows else torch.zeros(0)

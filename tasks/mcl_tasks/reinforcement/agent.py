"""An online learner at work on one task after another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import flatdim
from numpy.typing import NDArray
from torch import Tensor, nn

from mcl import Learner, UserError, files
from mcl_envs.copies import flag, number
from mcl_envs.spaces import as_array, same_axes
from mcl_tasks.exporting import write_onnx
from mcl_tasks.inputs.spaces import batch_size, blaming, flattened
from mcl_tasks.reinforcement.model import Controller
from mcl_tasks.reinforcement.online.acting import Actor, State
from mcl_tasks.reinforcement.online.design import OnlineDesign
from mcl_tasks.reinforcement.running import check_finite

Arrays = tuple[NDArray[Any], ...]
NO_REWARDS = (
    "This agent learns its task from rewards, but predict() was called again without one, so it acts blind to them. "
    "Call agent.observe(...) after each predict(), or give evaluate_policy callback=agent.callback."
)


class _Moment(NamedTuple):
    """Where an agent stands between two observations, in each of a batch of environments."""

    state: State
    reward: Tensor
    """[environments]: what the last action earned, or NaN until that is observed."""

    def arrays(self) -> Arrays:
        """They share their numbers with the tensors, so what is observed later shows in them too."""
        return tuple(tensor.numpy() for tensor in (*self.state, self.reward))

    @staticmethod
    def of(arrays: Arrays) -> "_Moment":
        *state, reward = map(torch.as_tensor, arrays)
        return _Moment(State(*state), reward)


class Agent(Controller):
    """A copy of an online learner, with the memory of one task.

    Call `act` (or `predict`) and `observe` in turn. The memory carries over episodes until `reset`.
    """

    kind = "agent"
    design_class = OnlineDesign

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner)
        self._actor = Actor(self._learner)
        if self._actor.learner.scaffold.met_masks:
            self._design = replace(self._design, masked=True)
        self.reset()

    @property
    def categories(self) -> dict[str, list[str]]:
        """For each of a log's columns of names, those that the numbers 0, 1 and so on stand for."""
        return self._actor.design.categories

    def reset(self) -> None:
        """Forget everything, for a new task. A new episode of the same task needs no call."""
        self._memory = _Moment(self._actor.start(1), torch.zeros(1))
        self._chosen: _Moment | None = None

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The most likely action that `mask` allows, in the environment's own space.

        The memory moves on only with `observe`.
        """
        flat = flattened(self._design.observation_space, observation)
        self._chosen = self._choose(self._memory, flat, mask, episode_start=False, deterministic=True)
        return self._design.actions.to_env(self._chosen.state.action)[0]

    def predict(
        self,
        observation: Any,
        state: Arrays | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Arrays]:
        """Stable-Baselines3's protocol: the action for one observation or the actions for a batch, and a state.

        Without a `state` it goes on from the agent's own memory. That lasts through an `episode_start`, since the
        task does. The protocol passes no reward, so call `observe` in between: it completes the last state too.
        """
        before = self._memory if state is None else _Moment.of(state)
        unobserved = self._chosen is not None if state is None else before.reward.isnan().any()
        if unobserved:
            self._remark(NO_REWARDS)
        space = self._design.observation_space
        count = batch_size(space, observation)
        flat = flattened(space, observation, count or 1)
        self._chosen = self._choose(before, flat, action_masks, episode_start, deterministic)
        moves = self._design.actions.to_env(self._chosen.state.action)
        return (moves if count else moves[0]), self._chosen.arrays()

    def observe(
        self,
        next_observation: Any,
        reward: Any,
        terminated: Any = False,
        truncated: Any = False,
        infos: Sequence[Mapping[str, Any]] = (),
        *,
        action: Any = None,
    ) -> None:
        """What the environment's `step` gave for the last action, or for the last batch of them.

        Give the `action` that was really taken, if it may not be the one that the agent chose.
        Stable-Baselines3's vector environments put an episode's last observation into `infos`, so pass those on.
        """
        chosen = self._chosen
        if chosen is None:
            raise UserError("There is no action for this outcome. Call act(observation) before each observe().")
        count = len(chosen.reward)
        with blaming():
            earned = torch.tensor([number("reward", each) for each in _one_each("rewards", reward, count)])
            ended = _flags("terminated", terminated, count) | _flags("truncated", truncated, count)
        check_finite("reward", earned.numpy(), "here")
        taken = chosen.state if action is None else chosen.state._replace(action=self._taken(action, count))
        after = taken
        if ended.any():  # Any other observation is read when the agent acts on it.
            last = self._last_observations(next_observation, infos, count)
            with torch.no_grad():
                after, _ = self._actor(taken, last, earned, torch.ones(count), torch.zeros(()))
        for field, going_on, over in zip(chosen.state, taken, after, strict=True):
            field.copy_(torch.where(ended[:, None], over, going_on))
        chosen.reward.copy_(earned)
        self._memory, self._chosen = chosen, None

    def callback(self, step: Mapping[str, Any], _globals: Mapping[str, Any]) -> None:
        """Observes each step of `evaluate_policy(agent, env, callback=agent.callback)`."""
        if self._chosen is not None:  # It is called once for each environment, and the first call takes them all.
            seen = step.get("new_observations", step["observations"])  # sb3-contrib's has only the second.
            self.observe(seen, step["rewards"], step["dones"], infos=step["infos"])

    def export(self, path: str | Path) -> None:
        """Write one step as ONNX, with the state as an input and an output."""
        inputs = {
            "state": torch.cat(self._actor.start(2), 1),
            "observation": torch.zeros(2, flatdim(self._design.observation_space)),
            "reward": torch.zeros(2),
            "ended": torch.zeros(2, dtype=torch.bool),
        }
        inputs |= self._mask_input()
        write_onnx(_Step(self._actor), inputs, ["action", "next_state"], self._design.layout, Path(path))

    @torch.no_grad()
    def _choose(self, before: _Moment, flat: Tensor, masks: Any, episode_start: Any, deterministic: bool) -> _Moment:
        """Read a batch of observations. The new state holds the actions."""
        count, remembered = len(flat), len(before.reward)
        if remembered not in (1, count):
            raise UserError(
                f"The memory is of {remembered} environments, but these observations are of {count}. "
                "Call reset() before you change their number."
            )
        state = State(*(field.expand(count, -1) for field in before.state))
        if np.any(episode_start):
            with blaming():
                state = state.restarted(_flags("episode_start", episode_start, count))
        # A reward that was never given is read as training's mean, which tells the memory the least.
        reward = before.reward.nan_to_num(float(self._actor.learner.scaffold.rewards.mean)).expand(count)
        noise, mask = self._noise(count, deterministic), self._mask(masks, count)
        state, _ = self._actor(state, flat, reward, torch.zeros(count), noise, mask)
        # `observe` writes into these, so they must share nothing with the state before.
        return _Moment(State(*(field.clone() for field in state)), torch.full((count,), torch.nan))

    def _taken(self, action: Any, count: int) -> Tensor:
        space, moves = self._design.action_space, as_array(action)
        if not same_axes(moves.shape, (count, *(space.shape or ()))) or moves.dtype.kind not in "biuf":
            raise UserError(f"Expected {count} of the actions of {space}, but 'action' is {action!r:.80}.")
        check_finite("action", moves, "here")
        with blaming("This action is not of the environment"):
            return self._design.actions.from_env(moves)

    def _last_observations(self, observations: Any, infos: Sequence[Mapping[str, Any]], count: int) -> Tensor:
        space = self._design.observation_space
        flat = flattened(space, observations, count)
        for index, info in enumerate(infos):
            if "terminal_observation" in info:
                flat[index] = flattened(space, info["terminal_observation"])[0]
        return flat

    def _experience(self) -> dict[str, Tensor]:
        state = {f"state.{name}": tensor for name, tensor in self._memory.state._asdict().items()}
        return state | {"reward": self._memory.reward}

    def _take_experience(self, tensors: dict[str, Tensor]) -> None:
        self._memory = _Moment(State(**files.under("state.", tensors)), tensors["reward"])


def _one_each(name: str, values: Any, count: int) -> Sequence[Any]:
    """A single environment's value, or a batch's values."""
    if count == 1:
        return [values]
    if np.ndim(values) == 0 or len(values) != count:
        raise UserError(f"The agent acts in {count} environments, so it needs {count} {name}. Give one for each.")
    return list(values)


def _flags(name: str, values: Any, count: int) -> Tensor:
    """One flag may stand for all the environments."""
    each = [values] * count if np.ndim(values) == 0 else _one_each(f"flags '{name}'", values, count)
    return torch.tensor([flag(name, value) for value in each])


class _Step(nn.Module):
    """The actor with one tensor as its state, and actions in the environment's own space."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor

    def forward(
        self, state: Tensor, observation: Tensor, reward: Tensor, ended: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        before = State(*state.split(self.actor.sizes, 1))
        after, _ = self.actor(before, observation, reward, ended.float(), torch.zeros(()), mask)
        return self.actor.design.actions.to_env_tensor(after.action), torch.cat(after, 1)

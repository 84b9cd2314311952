"""An online learner at work on one task after another."""

import logging
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mcl import Learner, UserError, files
from mcl.storage.models import ModelFile
from mcl.storage.runs import Run
from mcl_envs.copies import flag, number
from mcl_tasks.inputs.spaces import blaming, flattened
from mcl_tasks.reinforcement import storage
from mcl_tasks.reinforcement.design import design_of
from mcl_tasks.reinforcement.online.acting import Actor, State
from mcl_tasks.reinforcement.online.export import export
from mcl_tasks.reinforcement.running import check_finite

logger = logging.getLogger(__name__)


class Agent:
    """A copy of an online learner, with the memory of one task. It takes its most likely action.

    Call `act` and `observe` in turn. The memory carries over episodes until `reset`.
    """

    def __init__(self, learner: Learner) -> None:
        self._design = design_of(learner)
        self._actor = Actor(deepcopy(learner).cpu().eval())
        self.reset()

    @classmethod
    def from_run(cls, run: str | Path, *, learner: Any = None, extractor: nn.Module | None = None, **code: Any) -> Self:
        """A run's best weights. A learner's class, an extractor or a `pooling` of your own must be given again."""
        stored = Run(run)
        if not stored.config["tasks"].get("online"):
            raise UserError(f"{run} was not trained online. Train with --online, or deploy it with mcl_tasks.Policy.")
        if not stored.trained:
            logger.warning("%s is unfinished, so this uses its best weights so far.", run)
        # What `load` needs for the environment does no harm here.
        code = {name: value for name, value in code.items() if name not in stored.config["tasks"]}
        return cls(storage.rebuilt(stored.config, stored.best_weights(), learner, extractor, code))

    @classmethod
    def load(cls, path: str | Path, *, learner: Any = None, extractor: nn.Module | None = None, **code: Any) -> Self:
        """The agent as it was saved, memory and all. It needs no environment."""
        file = ModelFile.read(Path(path), "agent")
        tensors, notes = file.tensors, file.notes
        agent = cls(storage.rebuilt(notes["design"], file.weights, learner, extractor, code))
        agent._state, agent._reward = State(**files.under("state.", tensors)), tensors["reward"]
        return agent

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        memory = {f"state.{name}": tensor for name, tensor in self._state._asdict().items()}
        storage.save(Path(path), "agent", self._actor.learner, memory | {"reward": self._reward}, overwrite)

    def export(self, path: str | Path) -> None:
        """Write one step as ONNX, with the state as an input and an output."""
        export(self._actor, self._design, Path(path))

    def reset(self) -> None:
        """Forget everything, for a new task. A new episode of the same task needs no call."""
        self._state, self._reward = self._actor.start(1), torch.zeros(1)
        self._chosen: State | None = None

    def act(self, observation: Any) -> Any:
        """The action, in the environment's own space. The memory moves on only with `observe`."""
        self._chosen = self._read(self._state, observation, self._reward, ended=False)
        return self._design.actions.to_env(self._chosen.action)[0]

    def observe(self, next_observation: Any, reward: Any, terminated: Any = False, truncated: Any = False) -> None:
        """What the environment's `step` gave for the last action."""
        if self._chosen is None:
            raise UserError("There is no action for this outcome. Call act(observation) before each observe().")
        with blaming():
            earned = torch.tensor([number("reward", reward)])
            ended = flag("terminated", terminated) or flag("truncated", truncated)
        check_finite("reward", earned.numpy(), "here")
        # Any other observation is read when the agent acts on it.
        self._state = self._read(self._chosen, next_observation, earned, ended=True) if ended else self._chosen
        self._reward, self._chosen = earned, None

    @torch.no_grad()
    def _read(self, state: State, observation: Any, reward: Tensor, *, ended: bool) -> State:
        flat = flattened(self._design.observation_space, observation)
        return self._actor.forward(state, flat, reward, torch.tensor([float(ended)]), torch.zeros(()))[0]

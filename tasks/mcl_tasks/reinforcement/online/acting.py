"""One step of an online policy. Training's rollouts, the `Agent` and its ONNX file all take this one."""

from math import log1p
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mcl import Learner, UserError
from mcl.learners.online import Online
from mcl_tasks.reinforcement.design import design_of


class State(NamedTuple):
    """All that a player remembers. Each field is [tasks, size], and a trial starts with zeros."""

    memory: Tensor
    features: Tensor
    action: Tensor
    counts: Tensor
    """The actions taken in this episode (0 if the next row begins one), the episodes finished, and the rows."""


class Actor(nn.Module):
    def __init__(self, learner: Learner) -> None:
        super().__init__()
        design = design_of(learner)
        if not (design.online and isinstance(learner, Online)):
            raise UserError("This learner adapts once, and not online. Deploy it with mcl_tasks.Policy.")
        self.learner, self.actions = learner, design.actions
        self.horizon, self.episodes = design.horizon, design.rollouts
        self.sizes = [learner.memory.state_size, learner.scaffold.features, design.actions.size, 3]
        self.longest = design.rollouts * (design.horizon + 1)

    def start(self, tasks: int) -> State:
        return State(*(torch.zeros(tasks, size, device=self.learner.device) for size in self.sizes))

    def clock(self, counts: Tensor) -> Tensor:
        """The share of the episode, the share of the trial, and the log of the rows, each from 0 to 1.

        A player who goes on past the trained length stays in the trial's last episode.
        """
        steps, episodes, rows = counts.unbind(-1)
        episode = (steps / self.horizon).clamp(max=1)
        trial = (episodes.clamp(max=self.episodes - 1) + episode) / self.episodes
        return torch.stack([episode, trial, (rows.log1p() / log1p(self.longest)).clamp(max=1)], -1)

    def forward(
        self, state: State, observation: Tensor, reward: Tensor, ended: Tensor, noise: Tensor
    ) -> tuple[State, Tensor]:
        """Read one row, and choose an action. Returns the new state, which holds that action, and the outputs."""
        scaffold = self.learner.scaffold
        steps, episodes, rows = state.counts.unbind(-1)
        features, flags = scaffold.see(observation), torch.stack([steps.clamp(max=1), ended], -1)
        transition = scaffold.transition(state.features, state.action, reward, features, flags)
        x = torch.cat([features, self.clock(state.counts)], -1)
        memory, outputs = self.learner.advance(state.memory, x, transition)
        counts = torch.stack([(steps + 1) * (1 - ended), episodes + ended, rows + 1], -1)
        return State(memory, features, self.actions.sample(outputs, noise), counts), outputs

"""An online policy in its two forms. Playing, the `Agent` and its ONNX file take one step; training takes all."""

from math import log1p
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from mcl import Learner, UserError
from mcl.learners.online import Online
from mcl_tasks.reinforcement.actions import masked
from mcl_tasks.reinforcement.design import design_of
from mcl_tasks.reinforcement.online.design import OnlineDesign
from mcl_tasks.reinforcement.play import Behaviour, Trials
from mcl_tasks.reinforcement.running import Row


class State(NamedTuple):
    """All that a player remembers. Each field is [tasks, size], and a trial starts with zeros."""

    memory: Tensor
    features: Tensor
    action: Tensor
    counts: Tensor
    """The actions taken in this episode (0 if the next row begins one), the episodes finished, and the rows."""

    def restarted(self, starts: Tensor) -> "State":
        """This state, if the next row begins an episode where `starts` [tasks], whether or not the last one ended."""
        steps, episodes, rows = self.counts.unbind(-1)
        cut_short = starts & (steps > 0)
        return self._replace(counts=torch.stack([steps * ~cut_short, episodes + cut_short, rows + cut_short], -1))


class Actor(nn.Module):
    def __init__(self, learner: Learner) -> None:
        super().__init__()
        design = design_of(learner)
        if not (isinstance(design, OnlineDesign) and isinstance(learner, Online)):
            raise UserError("This learner adapts once, and not online. Deploy it with mcl_tasks.Policy.")
        self.learner, self.design = learner, design
        self.sizes = [learner.state_size, learner.scaffold.features, design.actions.size, 3]

    def start(self, tasks: int) -> State:
        return State(*(torch.zeros(tasks, size, device=self.learner.device) for size in self.sizes))

    def clock(self, steps: Tensor, episodes: Tensor, rows: Tensor) -> Tensor:
        """The share of the episode, the share of the trial, and the log of the rows, each from 0 to 1.

        A player who goes on past the trained number of episodes stays in the trial's last. In an episode that outlasts
        the horizon no end is in sight, so the clock goes back to the design's `rest`, and stays there.
        """
        design = self.design
        if design.rest < 1:
            back = (steps - design.rest * design.horizon) * (steps > design.horizon)
            steps, rows = steps - back, rows - back
        episode = (steps / design.horizon).clamp(max=1)
        trial = (episodes.clamp(max=design.rollouts - 1) + episode) / design.rollouts
        return torch.stack([episode, trial, (rows.log1p() / log1p(design.rows)).clamp(max=1)], -1)

    def forward(
        self,
        state: State,
        observation: Tensor,
        reward: Tensor,
        ended: Tensor,
        noise: Tensor,
        mask: Tensor | NDArray[Any] | None = None,
    ) -> tuple[State, Tensor]:
        """Read one row, and choose an action. Returns the new state, which holds that action, and the outputs."""
        scaffold = self.learner.scaffold
        steps, episodes, rows = state.counts.unbind(-1)
        features = scaffold.see(observation)
        flags = torch.stack([steps.clamp(max=1), ended], -1)
        transition = scaffold.transition(state.features, state.action, reward, features, flags)
        x = torch.cat([features, self.clock(steps, episodes, rows)], -1)
        memory, outputs = self.learner.advance(state.memory, x, transition)
        outputs = masked(outputs, mask)
        counts = torch.stack([(steps + 1) * (1 - ended), episodes + ended, rows + 1], -1)
        return State(memory, features, self.design.actions.sample(outputs, noise), counts), outputs

    def behaviour(self, tasks: int) -> Behaviour:
        """Plays one trial of each task, from an empty memory."""
        state, device = self.start(tasks), self.learner.device

        @torch.inference_mode()
        def behave(row: Row, noise: Tensor) -> tuple[Tensor, Tensor]:
            nonlocal state
            observation, reward, ended = (
                torch.from_numpy(each).to(device) for each in (row.observation, row.reward, row.ended)
            )
            state, outputs = self(state, observation, reward, ended.float(), noise.to(device), row.mask)
            return outputs, state.action

        return behave

    def recall(self, trials: Trials) -> tuple[Tensor, Tensor]:
        """The policy's inputs and the transitions at every row, as the learner's present weights see them."""
        scaffold = self.learner.scaffold
        features = scaffold.see(trials.observations)
        flags = torch.stack([_earlier(trials.acted), trials.ended], -1).float()
        action, reward = _earlier(trials.actions), _earlier(trials.rewards)
        transitions = scaffold.transition(_earlier(features), action, reward, features, flags)
        rows = torch.arange(features.shape[1], device=features.device).expand_as(reward)
        x = torch.cat([features, self.clock(trials.step, trials.episode, rows)], -1)
        return x, transitions


def _earlier(values: Tensor) -> Tensor:
    """Each row gets the values of the row before it, and the first gets zeros."""
    return F.pad(values, [0, 0] * (values.dim() - 2) + [1, -1])

"""Online adaptation: the predictor follows a trial step by step.

Eq. 8 to 10 of MCL summarise a set of transitions. Here that summary is taken of every prefix of a trial:

    summary[t] = memory(transitions[: t + 1]), and the clock
    outputs[t] = learner.respond(x[t], summary[t])

Training takes all prefixes at once. Acting takes one step at a time, with a state that belongs to whoever plays.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, cast

import torch
from torch import Tensor, nn

from mcl.errors import UserError
from mcl.learners.base import Learner
from mcl.protocol import Examples, Kind, Predictor, Spec
from mcl.random import seeded

Network = TypeVar("Network", bound=nn.Module)


class Memory(Protocol):
    """A module that summarises the items so far, in two forms that must agree."""

    width: int
    """The size of a summary."""
    state_size: int

    def prefixes(self, items: Tensor) -> Tensor:
        """[tasks, steps, features] -> [tasks, steps, width]. A summary reads its own item, and no later one."""

    def step(self, state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """[tasks, state_size], [tasks, features] -> the new state, and the summary. A state starts as zeros."""


class Outcome(NamedTuple):
    """What a transition says of an action. All are standardised, and have a transition's leading axes."""

    action: Tensor
    reward: Tensor
    observation: Tensor
    """The one that followed."""
    acted: Tensor
    """1 if there was an action, and 0 in an episode's first row."""


@dataclass(frozen=True, kw_only=True)
class TrialSpec(Spec):
    """The spec of the kind "trials"."""

    steps: int
    """The length of the longest trial."""
    clock: int
    """The count of numbers that say how far the trial has come. They end each x and each summary."""
    observed: int
    """The size of an observation."""
    actions: int
    """The size of an action. `outputs` is that for discrete actions, and twice that for continuous ones."""
    read: Callable[[Tensor], Outcome]
    """Finds those in a transition."""
    scaffold: Callable[[int], nn.Module]
    """Builds the domain's own weights, such as a value function, for summaries of a given size."""


@dataclass(eq=False, repr=False, kw_only=True)
class Online(Learner):
    """A method that can adapt at every step. On "trials", `build` sets `self.context` to a `Memory`.

    That memory learns from the return. A method may also set `self.solver` to one that learns from its own
    `losses(items)` alone, and whose part of the summary comes first.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("trials",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.spec, TrialSpec):
            if not hasattr(getattr(self, "context", None), "prefixes"):
                raise UserError(f"'{self.method}' has no memory. In build(), set self.context to one: see mcl.Online.")
            self.solver: Any = getattr(self, "solver", Forgetful())
            with seeded(self.seed + 1):
                self.scaffold: Any = self.spec.scaffold(self.solver.width + self.memory.width + self.spec.clock)

    @property
    def state_size(self) -> int:
        return int(self.solver.state_size + self.memory.state_size)

    @property
    def memory(self) -> Memory:
        return cast(Memory, self.context)

    def respond(self, x: Tensor, summary: Tensor) -> Tensor:
        """[tasks, steps, inputs], [tasks, steps, width + clock] -> [tasks, steps, outputs], each step by itself."""
        raise NotImplementedError(f"'{self.method}' lists the kind 'trials', so it must define respond(x, summary).")

    def forward(self, support: Examples) -> Predictor:
        raise UserError(f"'{self.method}' is built for the online mode, which has no support set. Use mcl_tasks.Agent.")

    def summaries(self, x: Tensor, transitions: Tensor, solved: Tensor | None = None) -> Tensor:
        """The summary at every step of whole trials. Training gives the solver's part as `solved`, with no gradient."""
        solved = self.solver.prefixes(transitions) if solved is None else solved
        return self._joined(solved, self.memory.prefixes(transitions), x)

    def expected_reward(self, summary: Tensor, action: Tensor) -> Tensor:
        """What the solver predicts of an action, standardised, less what all actions share. Without one it is zero."""
        expected: Tensor = self.solver.expected(summary, action)
        return expected

    def advance(self, state: Tensor, x: Tensor, transition: Tensor) -> tuple[Tensor, Tensor]:
        """The new state and the outputs, at one step. No tensor has a step axis."""
        of_solver, of_memory = state.split([self.solver.state_size, self.memory.state_size], -1)
        of_solver, solved = self.solver.step(of_solver, transition)
        of_memory, remembered = self.memory.step(of_memory, transition)
        outputs = self.respond(x[:, None], self._joined(solved, remembered, x)[:, None])[:, 0]
        return torch.cat([of_solver, of_memory], -1), outputs

    def _joined(self, solved: Tensor, remembered: Tensor, x: Tensor) -> Tensor:
        assert isinstance(self.spec, TrialSpec)
        return torch.cat([solved, remembered, x[..., -self.spec.clock :]], -1)


def lively(network: Network) -> Network:
    """The network with its starting weights doubled. At torch's own scale a signal fades from layer to layer, and
    a memory's features would all be alike at first."""
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                layer.weight.mul_(2)
    return network


class Forgetful(nn.Module):
    """The memory that keeps nothing."""

    width = state_size = 0

    def prefixes(self, items: Tensor) -> Tensor:
        return items[..., :0]

    def step(self, state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        return state, item[..., :0]

    def losses(self, items: Tensor) -> Tensor:
        return items.new_zeros(len(items))

    def expected(self, summary: Tensor, action: Tensor) -> Tensor:
        return action.new_zeros(action.shape[:-1])

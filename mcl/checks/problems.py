"""A small problem of each kind. Its numbers are random, since no check needs anything to be learned."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.encoders.base import MLP
from mcl.encoders.convnets import Conv4
from mcl.learners.base import Learner
from mcl.learners.online import Outcome, TrialSpec
from mcl.protocol import Examples, Kind, Spec

TASKS, WAYS = 3, 3
Problem = Literal["maps"] | Kind
"""A kind, or classes whose features are maps."""
KINDS: dict[Problem, Kind] = {**{kind: kind for kind in get_args(Kind)}, "maps": "classes"}


@dataclass(frozen=True)
class Steps(Examples):
    """What a support holds in RL: x is the observation and y the action."""

    reward: Tensor
    change: Tensor
    advantage: Tensor
    behaviour: Tensor

    @property
    def context(self) -> Tensor:
        return torch.cat([self.x, self.y, self.reward[..., None], self.change], -1)


def _outcome(context: Tensor) -> Outcome:
    observation, action, reward, _ = context.split([2, WAYS, 1, 2], -1)
    return Outcome(action, reward[..., 0], observation, torch.ones_like(reward[..., 0]))


def _cross_entropy(logits: Tensor, examples: Examples) -> Tensor:
    return -examples.mean((logits.log_softmax(-1) * examples.y).sum(-1))


def _squared_error(outputs: Tensor, examples: Examples) -> Tensor:
    return examples.mean((outputs[..., 0] - examples.y[..., 0]).square())


def _policy_gradient(outputs: Tensor, steps: Steps) -> Tensor:
    return -steps.mean(steps.advantage * (outputs.log_softmax(-1) * steps.y).sum(-1))


def spec_of(problem: Problem, shots: int = 2, outputs: int = 1) -> Spec:
    """`outputs` counts only for values."""
    losses: dict[Problem, Any] = {"values": _squared_error, "actions": _policy_gradient}
    spec = Spec(
        kind=KINDS[problem],
        encoder=lambda extra: Conv4(2, 4) if problem == "maps" else MLP([2 + extra, 6], torch.tanh),
        features=(2, 2, 4) if problem == "maps" else (6,),
        outputs=outputs if problem == "values" else WAYS,
        loss=losses.get(problem, _cross_entropy),
        context=2 + WAYS + 1 + 2 if problem in ("actions", "trials") else 3,
        shots=shots,
    )
    if problem == "classes":  # A backbone that offers its layers is frozen.
        frozen = replace(spec, encoder=lambda extra: spec.encoder(extra).requires_grad_(False))
        return replace(spec, layered=lambda: replace(frozen, features=(3, 2), layers=3))
    if problem == "trials":
        sizes: dict[str, Any] = {"steps": WAYS * shots, "clock": 1, "observed": 2, "actions": WAYS}
        return TrialSpec(**vars(spec), **sizes, read=_outcome, scaffold=nn.Identity)
    return spec


def examples_of(problem: Problem, each: int) -> Examples:
    size = TASKS, WAYS * each
    x = torch.randn(*size, *((16, 16, 2) if problem == "maps" else (2,)))
    labels = F.one_hot(torch.stack([torch.randperm(WAYS * each) % WAYS for _ in range(TASKS)])).to(x)
    examples = Examples.unpadded(x, torch.randn(*size, 1) if problem == "values" else labels)
    if problem not in ("actions", "trials"):
        return examples
    return Steps(x, labels, examples.mask, torch.randn(size), torch.randn_like(x), torch.randn(size), 0 * labels)


class Toy(NamedTuple):
    learner: Learner
    support: Examples
    query: Examples


def toy(method: type[Learner], spec: Spec, problem: Problem, settings: dict[str, Any], shake: float = 0.2) -> Toy:
    """A learner in eval mode, with a support and a query in torch's default precision."""
    learner = method(spec, **settings).eval()
    with torch.no_grad():  # Special starting values, such as zeros, would hide mistakes.
        for weight in learner.parameters():
            weight.add_(shake * torch.randn_like(weight))
    return Toy(learner, examples_of(problem, spec.shots), examples_of(problem, 2))

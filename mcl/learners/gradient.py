"""Baselines that adapt a network's weights by gradient descent, for all tasks at once."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mcl.encoders.base import Dense
from mcl.encoders.scope import Scope
from mcl.errors import UserError
from mcl.inner import descend
from mcl.learners.base import HeadLearner, Learner
from mcl.protocol import Examples, Predictor, Spec
from mcl.settings import Count, Positive


def linear_head(spec: Spec) -> Dense:
    """A head that starts near zero, so that a policy starts by exploring and no class is favoured."""
    head = Dense(spec.width, spec.outputs)
    with torch.no_grad():
        head.weight.mul_(0.1)
        head.bias.zero_()
    return head


def for_each_task(weight: Tensor, tasks: int) -> Tensor:
    return weight.expand(tasks, *weight.shape)


@dataclass(eq=False, repr=False, kw_only=True)
class Descending(Learner):
    """The settings of an inner loop."""

    inner_steps: Count = 1
    test_inner_steps: Count | None = None
    """The steps at validation and test time, if they differ."""
    step_size: Positive = 0.01
    first_order: bool = False

    def support_loss(self, outputs: Tensor, support: Examples) -> Tensor:
        if self.spec.kind == "classes" and support.y.shape[-1] != self.spec.outputs:
            raise UserError(
                f"'{self.method}' learned a head for {self.spec.outputs} classes, but got {support.y.shape[-1]}. "
                "Keep the ways that it was trained with."
            )
        return self.spec.loss(outputs, support)

    @property
    def steps(self) -> int:
        return self.inner_steps if self.training else self.test_inner_steps or self.inner_steps


@dataclass(eq=False, repr=False, kw_only=True)
class MAML(Descending):
    """MAML (Finn et al., 2017): every weight adapts, from a learned start."""

    method = "maml"

    def build(self) -> None:
        self.head = linear_head(self.spec)

    def prior(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.encoder(x, Scope(self.norm)).flatten(2))
        return outputs

    def step_sizes(self, count: int) -> list[Tensor | float]:
        return [self.step_size] * count

    def forward(self, support: Examples) -> Predictor:
        scope = self.scope()
        shared = {name: weight for name, weight in self.encoder.named_parameters() if weight.requires_grad}

        def run(weights: list[Tensor], x: Tensor, scope: Scope) -> Tensor:
            *inner, matrix, bias = weights
            named = dict(zip(shared, inner, strict=True))
            features = torch.func.functional_call(self.encoder, named, (x, scope), tie_weights=False)
            return torch.baddbmm(bias[:, None], features.flatten(2), matrix.mT)

        def loss(weights: list[Tensor]) -> Tensor:
            scope.statistics.clear()
            return self.support_loss(run(weights, support.x, scope.over(support.mask)), support)

        start = [for_each_task(weight, len(support.x)) for weight in (*shared.values(), *self.head.parameters())]
        adapted = descend(loss, start, [self.step_sizes(len(start))] * self.steps, second_order=not self.first_order)
        if scope.statistics:
            loss(adapted)  # The queries need the support's statistics under the final weights.
        return lambda x: run(adapted, x, scope)


@dataclass(eq=False, repr=False, kw_only=True)
class MetaSGD(MAML):
    """Meta-SGD (Li et al., 2017): MAML with a learned step size for each weight."""

    method = "meta-sgd"

    def build(self) -> None:
        super().build()
        adapted = [weight for weight in self.parameters() if weight.requires_grad]
        self.step_factors = nn.ParameterList(torch.ones_like(weight) for weight in adapted)

    def step_sizes(self, count: int) -> list[Tensor | float]:
        return [self.step_size * factor for factor in self.step_factors]


@dataclass(eq=False, repr=False, kw_only=True)
class ANIL(HeadLearner, Descending):
    """ANIL (Raghu et al., 2020): only the head adapts."""

    method = "anil"

    inner_steps: Count = 5

    def build(self) -> None:
        self.head = linear_head(self.spec)

    def prior(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.encoder(x, Scope(self.norm)).flatten(2))
        return outputs

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        def run(weights: list[Tensor], features: Tensor) -> Tensor:
            return torch.baddbmm(weights[1][:, None], features, weights[0].mT)

        adapted = descend(
            lambda weights: self.support_loss(run(weights, features), support),
            [for_each_task(weight, len(features)) for weight in self.head.parameters()],
            [[self.step_size] * 2] * self.steps,
            second_order=not self.first_order,
        )
        return lambda queries: run(adapted, queries)

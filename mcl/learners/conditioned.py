"""Baselines that tell one fixed network about the task through its input, or do not tell it at all."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl.encoders.scope import Scope
from mcl.inner import descend
from mcl.learners.base import Learner
from mcl.learners.gradient import Descending, linear_head
from mcl.learners.online import Forgetful, Online
from mcl.learners.summarising import Summarising
from mcl.protocol import Examples, Kind, Predictor
from mcl.settings import Count, Positive


@dataclass(eq=False, repr=False, kw_only=True)
class Conditioned(Learner):
    """One network for all tasks, whose inputs end with a code for the task."""

    def build(self) -> None:
        self.head = linear_head(self.spec)

    def conditioned(self, code: Tensor, scope: Scope) -> Predictor:
        """The network, with each task's code [tasks, extra inputs] appended to its inputs."""

        def predict(x: Tensor) -> Tensor:
            inputs = torch.cat([x, code[:, None].expand(-1, x.shape[1], -1)], -1)
            outputs: Tensor = self.head(self.encoder(inputs, scope).flatten(2))
            return outputs

        return predict


@dataclass(eq=False, repr=False, kw_only=True)
class Pooled(Conditioned, Online):
    """A network that ignores the support: what can be had without adapting."""

    method = "pooled"
    kinds: ClassVar[tuple[Kind, ...]] = ("values", "actions", "trials")

    def build(self) -> None:
        super().build()
        if self.spec.kind == "trials":
            self.context: Any = Forgetful()

    def respond(self, x: Tensor, summary: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.encoder(x, self.scope()))
        return outputs

    def forward(self, support: Examples) -> Predictor:
        return self.conditioned(support.x.new_zeros(len(support.x), 0), self.scope())


@dataclass(eq=False, repr=False, kw_only=True)
class Concat(Pooled, Summarising):
    """MCL's task summary as further inputs: the control that shows whether components matter."""

    method = "concat"

    @property
    def extra_inputs(self) -> int:
        return self.summary_width

    def build(self) -> None:
        super().build()
        self.context = self.context_encoder()

    def respond(self, x: Tensor, summary: Tensor) -> Tensor:
        return super().respond(torch.cat([x, self.context.after(summary)], -1), summary)

    def forward(self, support: Examples) -> Predictor:
        summary = self.context(support.context, support.mask)
        # Like MCL's cosine, this takes only the summary's direction, here at the scale of the other inputs.
        return self.conditioned(F.layer_norm(summary, summary.shape[1:]), self.scope())


@dataclass(eq=False, repr=False, kw_only=True)
class CAVIA(Conditioned, Descending):
    """CAVIA (Zintgraf et al., 2019): only a few further inputs adapt, from zero."""

    method = "cavia"
    kinds = ("values", "actions")

    context_inputs: Count = 5
    step_size: Positive = 1.0

    @property
    def extra_inputs(self) -> int:
        return self.context_inputs

    def prior(self, x: Tensor) -> Tensor:
        return self.conditioned(x.new_zeros(len(x), self.context_inputs), Scope(self.norm))(x)

    def forward(self, support: Examples) -> Predictor:
        scope = self.scope()
        (code,) = descend(
            lambda codes: self.spec.loss(self.conditioned(codes[0], scope)(support.x), support),
            [support.x.new_zeros(len(support.x), self.context_inputs)],
            [[self.step_size]] * self.steps,
            second_order=not self.first_order,
        )
        return self.conditioned(code, scope)

"""MCL and AMCL (Zeng, "Toward Better Generalization in Few-Shot Learning through the Meta-Component
Combination"). Equation numbers are that paper's."""

from dataclasses import dataclass
from math import log
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.components import MetaComponents
from mcl.encoders.scope import Scope
from mcl.inner import descend
from mcl.learners.base import HeadLearner
from mcl.learners.l2ae import ChannelAttention
from mcl.learners.online import Online, TrialSpec
from mcl.learners.solver import Chooser, Solver
from mcl.learners.summarising import Summarising
from mcl.protocol import Examples, Kind, Predictor
from mcl.settings import Count, NonNegative, Positive, Width


@dataclass(eq=False, repr=False, kw_only=True)
class MCL(HeadLearner, Summarising, Online):
    """The predictor is a sum of meta-components, weighted by their cosine to a summary of the support.

    Classes get one summary and one sum each. Values and actions get one for the whole task, and
    trials one at every step.
    """

    method = "mcl"
    kinds: ClassVar[tuple[Kind, ...]] = ("classes", "values", "actions", "trials")
    ONLINE_GAIN = 8.0
    """Online, cosines are multiplied by this, so that the policy can become sure in few updates."""

    components: Width | None = None
    """None takes the domain's default."""
    beta: NonNegative = 0.01

    def build(self, further: int = 0) -> None:
        """Online, the scores may read `further` numbers in the summary."""
        spec = self.spec
        self.components = count = self.components or spec.components or spec.width
        if spec.kind == "classes":
            self.pool = ChannelAttention(spec) if self.pooling == "l2ae" else self.set_function(spec.width)
            self.bank = MetaComponents(count, (1, spec.width))
            self.log_temperature = nn.Parameter(torch.tensor(log(10.0)))
        else:
            self.context = self.context_encoder(further)
            self.bank = MetaComponents(count, (spec.outputs, spec.width + 1), key_dim=self.summary_width)
        if spec.kind == "trials":
            self.bank.components.data *= 0.1  # The first policy is close to uniform, and so explores.

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        weights = self.weights(features, support)
        return lambda queries: self.inputs(queries) @ weights.mT

    def weights(self, features: Tensor, support: Examples) -> Tensor:
        """The head's weights (eq. 4): [tasks, outputs, inputs]."""
        return self.bank.combine(self.scores(features, support)).flatten(1, 2)

    def scores(self, features: Tensor, support: Examples) -> Tensor:
        """Each class's scores (eq. 2 and 3) or the task's (eq. 8 to 10): [tasks, ways or 1, components]."""
        if self.spec.kind == "classes":
            return self.bank.scores(self.pool(features, support.members))
        return self.bank.scores(self.context(support.context, support.mask))[:, None]

    def inputs(self, features: Tensor) -> Tensor:
        """What the weights multiply: for classes, features at a learned length; else features and a 1."""
        if self.spec.kind == "classes":
            lengths: Tensor = features.norm(dim=-1, keepdim=True).clamp(min=1e-12)
            return features * (self.log_temperature.exp() / lengths)
        return F.pad(features, (0, 1), value=1.0)

    def basis(self, features: Tensor) -> Tensor:
        """What each component alone predicts: [tasks, examples, components, outputs per summary]."""
        return self.bank.each(self.inputs(features))

    def respond(self, x: Tensor, summary: Tensor) -> Tensor:
        """Online, each step has scores of its own, so the sum is over what the components predict."""
        scores = self.ONLINE_GAIN * self.bank.scores(self.context.after(summary))
        # With the components last, the product and the sum run over contiguous numbers.
        components = self.bank.components.transpose(0, 1)
        basis = self.inputs(self.encoder(x, self.scope())) @ components.flatten(0, 1).T
        return (scores[..., None, :] * basis.view(*x.shape[:2], *components.shape[:2])).sum(-1)

    def penalty(self) -> Tensor:
        """Eq. 7's second term."""
        return self.beta * self.bank.penalty()


@dataclass(eq=False, repr=False, kw_only=True)
class AMCL(MCL):
    """MCL, with the scores then adapted by gradient descent on the support loss (eq. 5).

    Each step has its own learned size. With `relative_steps` it is divided by the task's mean squared basis,
    which bounds the loss's curvature, so that no unusual task makes the steps diverge.

    Online, the descent is taken to its limit after every step: see `mcl.learners.solver`.
    """

    method = "amcl"

    inner_steps: Count = 10
    step_size: Positive = 0.5
    relative_steps: bool = True
    solved_components: Width = 48
    """Online, how many components predict the rewards."""

    @property
    def unused(self) -> tuple[str, ...]:
        online = isinstance(self.spec, TrialSpec)
        return super().unused + (("inner_steps", "step_size", "relative_steps") if online else ("solved_components",))

    def build(self, further: int = 0) -> None:
        if isinstance(self.spec, TrialSpec):
            self.solver, self.chooser = Solver(self.spec, self.solved_components), Chooser(self.spec)
            super().build(self.solver.width)
            # Where rewards are hard to predict, the solver's summary is noise. So it starts with no say in the scores.
            self.context.after.get_parameter("0.weight").data[:, : self.solver.width] = 0
        else:
            super().build()
            self.log_step_sizes = nn.Parameter(torch.full((self.inner_steps,), log(self.step_size)))

    def respond(self, x: Tensor, summary: Tensor) -> Tensor:
        outputs: Tensor = super().respond(x, summary) + self.chooser(summary)
        return outputs

    def scores(self, features: Tensor, support: Examples) -> Tensor:
        basis = self.basis(features)
        tasks, examples, _, outputs = basis.shape
        matrix = basis.transpose(1, 2).flatten(2)

        def loss(scores: list[Tensor]) -> Tensor:
            predictions = (scores[0] @ matrix).view(tasks, -1, examples, outputs)
            return self.spec.loss(predictions.transpose(1, 2).flatten(2), support)

        sizes = self.log_step_sizes.exp().view(-1, 1, 1, 1)
        if self.relative_steps:
            sizes = sizes / support.mean(basis.square().sum((2, 3))).clamp(min=1e-12).view(-1, 1, 1)
        return descend(loss, [super().scores(features, support)], ([size] for size in sizes))[0]

"""AMCL with a head that is solved for exactly, which squared error allows. This goes beyond the paper."""

import logging
from dataclasses import dataclass
from math import log

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl import kernels, posterior
from mcl.components import MetaComponents
from mcl.encoders.scope import Scope
from mcl.learners.base import HeadLearner
from mcl.learners.summarising import Summarising
from mcl.protocol import Examples, Predictor, Spec
from mcl.sets import ContextEncoder
from mcl.settings import NonNegative, Positive, Width

logger = logging.getLogger(__name__)


class ValuesHead(nn.Module):
    """Linear components, whose scores minimise the support's squared error plus a learned ridge toward MCL's scores.

    That is the posterior mean when the scores have a Gaussian prior around MCL's, and the targets Gaussian noise. If
    the tasks ask for two outputs per target, a mean and the log of a spread, then the second gives each example's
    noise, and the predicted spread also holds the posterior's.
    """

    def __init__(self, spec: Spec, components: int, ridge: float, context: ContextEncoder | None) -> None:
        """Without a `context` encoder, all tasks share one set of prior scores."""
        super().__init__()
        self.context = context
        self.bank = MetaComponents(components, (spec.outputs, spec.width + 1), context.width if context else None)
        if context is None:
            self.prior_scores = nn.Parameter(torch.zeros(components))
        self.log_ridge = nn.Parameter(torch.tensor(log(ridge)))

    def basis(self, features: Tensor) -> Tensor:
        """What each component alone predicts: [tasks, examples, components, outputs]."""
        return self.bank.each(F.pad(features, (0, 1), value=1.0))

    def forward(self, features: Tensor, support: Examples) -> Predictor:
        targets = support.y.shape[-1]
        if self.context is None:
            start = self.prior_scores.expand(len(features), -1)
        else:
            start = self.bank.scores(self.context(support.context, support.mask))

        def prior(features: Tensor) -> list[Tensor]:
            """With one row per example and target: the basis [tasks, rows, components], the mean and the noise."""
            basis = self.basis(features).mT
            mean, log_spread = (basis @ start[:, None, :, None]).tensor_split([targets], 2)
            log_noise = self.log_ridge / 2 + (log_spread if log_spread.shape[2] else torch.zeros_like(mean))
            # Nearly equal rows make the posterior's system ill-conditioned.
            return [each.flatten(1, 2).double() for each in (basis[:, :, :targets], mean, log_noise.exp())]

        basis, mean, noise = prior(features)
        weight = support.mask.repeat_interleave(targets, 1)[..., None] / noise
        change = posterior.whole(basis * weight, (support.y.flatten(1)[..., None] - mean) * weight)

        def head(queries: Tensor) -> Tensor:
            basis, mean, noise = prior(queries)
            outputs = [mean + basis @ change.scores]
            if self.bank.components.shape[1] > targets:
                outputs.append((change.variance(basis)[..., None] + noise.square()).log() / 2)
            return torch.cat([each.view(*queries.shape[:2], -1) for each in outputs], -1).to(queries.dtype)

        return head


class ClassesHead(nn.Module):
    """The backbone's layers as kernels, scored by the leave-one-out loss: see `mcl.kernels`."""

    def __init__(self, spec: Spec, balanced: bool) -> None:
        super().__init__()
        self.layers, self.balanced = spec.layers, balanced
        self.log_temperature = nn.Parameter(torch.zeros(()))

    def forward(self, features: Tensor, support: Examples) -> Predictor:
        support = Examples(features.unflatten(2, (self.layers, -1)), support.y, support.mask)
        sharpness = self.log_temperature.exp() * kernels.sharpness(support.y.shape[-1])
        return kernels.solve(support, kernels.scores(support), sharpness, "discriminant" if self.balanced else "ridge")[
            0
        ]


@dataclass(eq=False, repr=False, kw_only=True)
class AMCLRidge(HeadLearner, Summarising):
    """For values, linear components with scores that are solved for. For classes, a backbone's layers as kernels."""

    method = "amcl-ridge"
    kinds = ("classes", "values")

    components: Width | None = None
    """None takes the domain's default."""
    beta: NonNegative = 0.01
    ridge: Positive = 0.01
    """The starting ratio of the noise's variance to the prior's."""
    summarise: bool = True
    """False learns one set of prior scores for all tasks. A summary overfits when there are few tasks."""
    all_layers: bool = True
    """For classes, weigh all the layers that the backbone offers. False takes its own output alone."""
    balanced: bool = True
    """Let each class count alike, by discriminant analysis. False is ridge regression, which favours large ones."""

    def __post_init__(self) -> None:
        if self.all_layers and self.spec.layered:
            self.spec = self.spec.layered()
        super().__post_init__()

    @property
    def unused(self) -> tuple[str, ...]:
        of_summary = "pooling", "summary_width", "deep_summary"
        if self.spec.kind == "classes":
            return *super().unused, *of_summary, "components", "beta", "ridge", "summarise"
        return *super().unused, "all_layers", "balanced", *(() if self.summarise else of_summary)

    def build(self) -> None:
        self.head: ClassesHead | ValuesHead
        if self.spec.kind == "classes":
            for name in self.unused:
                if getattr(self, name) != getattr(type(self), name):
                    logger.warning("For classes, '%s' has no use for '%s'.", self.method, name)
            self.head = ClassesHead(self.spec, self.balanced)
        else:
            self.components = self.components or self.spec.components or self.spec.width
            context = self.context_encoder() if self.summarise else None
            self.head = ValuesHead(self.spec, self.components, self.ridge, context)

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        head: Predictor = self.head(features, support)
        return head

    def penalty(self) -> Tensor | float:
        return self.beta * self.head.bank.penalty() if isinstance(self.head, ValuesHead) else 0.0

"""AMCL with the scores solved for exactly, which squared error allows. This goes beyond the paper."""

import logging
from dataclasses import dataclass
from math import log

import torch
from torch import Tensor, nn

from mcl.encoders.scope import Scope
from mcl.learners.layers import fit_classes
from mcl.learners.mcl import MCL
from mcl.protocol import Examples, Predictor
from mcl.settings import Positive

logger = logging.getLogger(__name__)


@dataclass(eq=False, repr=False, kw_only=True)
class AMCLRidge(MCL):
    """The scores minimise the support's squared error plus a learned ridge toward MCL's scores.

    That is the posterior mean when the scores have a Gaussian prior around MCL's, and the targets Gaussian
    noise. If the tasks ask for two outputs per target, a mean and the log of a spread, then the second
    gives each example's noise, and the predicted spread also holds the posterior's.

    For classes the components are kernels and there is no bank: see `mcl.learners.layers`.
    """

    method = "amcl-ridge"
    kinds = ("classes", "values")

    ridge: Positive = 0.01
    """The starting ratio of the noise's variance to the prior's."""
    summarise: bool = True
    """False learns one set of prior scores for all tasks. A summary overfits when there are few tasks."""

    def build(self) -> None:
        if self.spec.kind == "classes":
            for name in ("components", "beta", "pooling", "ridge", "summarise"):
                if getattr(self, name) != getattr(type(self), name):
                    logger.warning("For classes, '%s' has no use for '%s'.", self.method, name)
            self.log_temperature = nn.Parameter(torch.zeros(()))
            return
        super().build()
        if not self.summarise:
            del self.context
            self.bank.keys = None
            self.prior_scores = nn.Parameter(torch.zeros(len(self.bank.components)))
        self.log_ridge = nn.Parameter(torch.tensor(log(self.ridge)))

    def scores(self, features: Tensor, support: Examples) -> Tensor:
        return super().scores(features, support) if self.summarise else self.prior_scores.expand(len(features), 1, -1)

    def penalty(self) -> Tensor:
        return self.log_temperature.new_zeros(()) if self.spec.kind == "classes" else super().penalty()

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        if self.spec.kind == "classes":
            logits = fit_classes(features, support)
            return lambda queries: self.log_temperature.exp() * logits(queries)
        start = self.scores(features, support)
        targets = support.y.shape[-1]

        def prior(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """The basis [tasks, rows, components], and each row's prior mean and noise [tasks, rows, 1]."""
            basis = self.basis(features).mT
            mean, log_spread = (basis @ start[..., None]).tensor_split([targets], 2)
            log_noise = self.log_ridge / 2 + (log_spread if log_spread.numel() else torch.zeros_like(mean))
            # Nearly equal rows make the system below ill-conditioned.
            basis, mean, noise = (
                each.flatten(1, 2).double() for each in (basis[:, :, :targets], mean, log_noise.exp())
            )
            return basis, mean, noise

        basis, mean, noise = prior(features)
        weight = support.mask.repeat_interleave(targets, 1)[..., None] / noise
        rows, errors = basis * weight, (support.y.flatten(1)[..., None] - mean) * weight
        gain = ridge_gain(rows)
        change = gain @ errors

        def head(queries: Tensor) -> Tensor:
            basis, mean, noise = prior(queries)
            outputs = [mean + basis @ change]
            if self.spec.outputs > targets:
                variance = (basis * (basis - basis @ (gain @ rows))).sum(-1, keepdim=True)
                outputs.append((variance.clamp(min=0) + noise.square()).log() / 2)
            return torch.cat([each.view(*queries.shape[:2], -1) for each in outputs], -1).to(queries.dtype)

        return head


def ridge_gain(rows: Tensor) -> Tensor:
    """(R'R + I)^-1 R', which equals R'(RR' + I)^-1, by whichever system is smaller."""
    identity = torch.eye(min(rows.shape[1:]), dtype=rows.dtype, device=rows.device)
    gain: Tensor
    if rows.shape[1] < rows.shape[2]:
        gain = torch.linalg.solve_ex(rows @ rows.mT + identity, rows).result.mT
    else:
        gain = torch.linalg.solve_ex(rows.mT @ rows + identity, rows.mT).result
    return gain

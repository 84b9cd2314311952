"""What every source of a table's components shares: a few hyperparameters, fitted once by their posterior's mode."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mcl.posterior import cholesky, whiten
from mcl.processes import JITTER

FLAT = 30.0
"""So wide a prior leaves the choice to the likelihood."""


class Prior(NamedTuple):
    """A normal prior on a hyperparameter. Those that must be positive are logarithms."""

    mean: float
    spread: float
    size: int = 1


class Opinion(NamedTuple):
    """What a source of components makes of a support."""

    evidence: Tensor
    """The support's log-likelihood, but for a constant that all sources share: [tasks]."""
    at: Callable[[Tensor], tuple[Tensor, Tensor]]
    """The mean and the variance of a new value: [tasks, rows, inputs] -> twice [tasks, rows]."""


class Fitted(nn.Module):
    MOST_ITERATIONS, TOLERANCE = 50, 2e-3
    standard: Tensor
    """The hyperparameters, as distances from their priors' means."""

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        super().__init__()
        self.priors = dict(priors)
        self.register_buffer("standard", torch.zeros(sum(prior.size for prior in priors.values())).double())

    def _prior(self) -> Tensor:
        """Each hyperparameter's mean and spread: [2, hyperparameters]."""
        return self.standard.new_tensor([prior[:2] for prior in self.priors.values() for _ in range(prior.size)]).T

    @property
    def hyper(self) -> SimpleNamespace:
        """The hyperparameters by name. They are bounded, so that no step of a line search overflows."""
        values = self._prior()[0] + 10 * (self.standard / 10).tanh()
        sizes = [prior.size for prior in self.priors.values()]
        return SimpleNamespace(**dict(zip(self.priors, values.split(sizes), strict=True)))

    @torch.enable_grad()
    def maximise(self, evidence: Callable[[SimpleNamespace], Tensor]) -> None:
        """Find the hyperparameters' posterior mode by L-BFGS."""
        spread, standard = self._prior()[1], self.standard.requires_grad_()
        optimizer = torch.optim.LBFGS(
            [standard], max_iter=self.MOST_ITERATIONS, tolerance_change=self.TOLERANCE, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            value = (standard / spread).square().sum() / 2 - evidence(self.hyper)
            (standard.grad,) = torch.autograd.grad(value, standard)
            return value.detach()

        optimizer.step(loss)
        self.standard = standard.detach()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The data decide how large the buffers are, so they take the stored sizes."""
        for name, buffer in self.named_buffers(recurse=False):
            if prefix + name in state_dict:
                setattr(self, name, buffer.new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *rest)


def spread_out(points: Tensor, most: int) -> Tensor:
    """Up to `most` different points of [points, inputs], each as far as can be from those before it."""
    chosen, gaps = [points[0]], (points - points[0]).norm(dim=1)
    while len(chosen) < most and gaps.max() > 1e-3:
        chosen.append(points[gaps.argmax()])
        gaps = gaps.minimum((points - chosen[-1]).norm(dim=1))
    return torch.stack(chosen)


def nystrom(kernel: Callable[[Tensor, Tensor], Tensor], x: Tensor, knots: Tensor) -> Tensor:
    """Features whose products are the kernel: exactly at the knots, and nearly so between them."""
    features = whiten(cholesky(kernel(knots, knots), JITTER), kernel(knots, x.flatten(0, -2)))
    return features.T.reshape(*x.shape[:-1], -1)


def once_each(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A function of rows [..., inputs], worked out once for each different one. Tasks often share their settings."""
    if torch.compiler.is_exporting():
        return function(x)
    rows = x.flatten(0, -2)
    keys, places = (
        (rows.double() * torch.arange(1, 1 + rows.shape[1]).to(rows).double().sin()).sum(1).unique(return_inverse=True)
    )
    some = places.new_zeros(len(keys)).scatter(0, places, torch.arange(len(rows), device=x.device))
    return function(rows[some])[places].view(*x.shape[:-1], -1)

"""`amcl-ridge` for classes: each of a backbone's layers is a component, and the support sets their scores.

A layer's component is a Gaussian kernel on its features. The head is ridge regression onto one-hot classes with the
scored sum of those kernels. As in AMCL, the scores start from a prior and descend the support's loss, but each example
is left out of its own prediction, since ridge regression fits any labels. This goes beyond the paper.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log10

import torch
from torch import Tensor

from mcl.protocol import Examples, Predictor

# Chosen on classes of CIFAR-100, CUB, miniImageNet, Omniglot and CLINC150. Halving or doubling one changes little.
RIDGE, PULL, STEPS, STEP_SIZE = 0.05, 0.15, 25, 0.25
MOST_ANCHORS = 3000


@dataclass(frozen=True)
class Kernels:
    """Each layer's likeness to some of the support's examples, in units of the support's spread in that layer."""

    centre: Tensor
    spread: Tensor
    anchors: Tensor
    real: Tensor
    """False for an anchor that is padding. Nothing is like it."""

    @staticmethod
    def of(features: Tensor, mask: Tensor) -> "Kernels":
        """`features` is [tasks, examples, layers, width]. Past `MOST_ANCHORS`, evenly spaced examples stand for all."""
        share = (mask / mask.sum(1, keepdim=True).clamp(min=1))[..., None, None]
        centre = (share * features).sum(1, keepdim=True)
        variance = (share * (features - centre).square()).sum((1, 3), keepdim=True)
        spread = torch.where(variance > 0, variance, 1).sqrt()
        chosen = torch.linspace(0, mask.shape[1] - 1, min(mask.shape[1], MOST_ANCHORS)).round().long()
        return Kernels(centre, spread, (features[:, chosen] - centre) / spread, mask[:, chosen])

    def each(self, features: Tensor) -> Iterator[Tensor]:
        """One layer at a time: [tasks, examples, anchors]."""
        for x, anchors in zip(((features - self.centre) / self.spread).unbind(2), self.anchors.unbind(2), strict=True):
            squares = x.square().sum(-1)[..., None] + anchors.square().sum(-1)[:, None]
            yield (x @ anchors.mT - squares / 2).clamp(max=0).exp() * self.real[:, None]

    def combine(self, features: Tensor, scores: Tensor) -> Tensor:
        terms = (scores[:, layer, None, None] * kernel for layer, kernel in enumerate(self.each(features)))
        return sum(terms, next(terms))


def logits(outputs: Tensor) -> Tensor:
    """Among more classes, the right one needs a longer lead."""
    return 8 * max(1, log10(outputs.shape[-1])) * outputs


def prior_scores(layers: int) -> Tensor:
    """The first layer, which is the backbone's own output, counts as much as all the others."""
    scores = torch.tensor([max(layers - 1, 1)] + [1] * (layers - 1))
    return scores / scores.sum()


def adapted_scores(features: Tensor, support: Examples) -> Tensor:
    """[tasks, layers], each row summing to 1. The support may have at most `MOST_ANCHORS` examples."""
    tasks, examples, layers, _ = features.shape
    prior = prior_scores(layers).to(features.device)
    if layers == 1:
        return prior.expand(tasks, -1)
    with torch.inference_mode(False), torch.enable_grad():
        mask, features = support.mask.clone(), features.detach().clone()
        y = support.y * mask[..., None]
        kernels = torch.stack([*Kernels.of(features, mask).each(features)], -1)
        kernels = kernels * mask[..., None, None]
        testable = y * (y.sum(1, keepdim=True) > 1)
        start, ridge = prior.clone().log(), RIDGE * torch.eye(examples, device=y.device)
        change = y.new_zeros(tasks, layers, requires_grad=True)
        mean, square = torch.zeros_like(change), torch.zeros_like(change)
        for step in range(1, STEPS + 1):
            scores = (start + change).softmax(-1)
            inverse = torch.linalg.inv((kernels @ scores[:, None, :, None])[..., 0] + ridge)
            left_out = y - inverse @ y / inverse.diagonal(0, 1, 2)[..., None]
            loss = PULL * change.square().sum() - (logits(left_out).log_softmax(-1) * testable).sum()
            (gradient,) = torch.autograd.grad(loss, change)
            # Adam's step, written out: torch.optim takes seconds to import its compiler.
            mean, square = mean.lerp(gradient, 0.3), square.lerp(gradient.square(), 0.05)
            change = change - STEP_SIZE * mean / (1 - 0.7**step) / ((square / (1 - 0.95**step)).sqrt() + 1e-8)
    return (start + change.detach()).softmax(-1)


def solve(features: Tensor, support: Examples, scores: Tensor) -> tuple[Predictor, Tensor]:
    """The head, and its outputs for each example were that one left out: [tasks, examples, ways].

    An output estimates a one-hot class, and tends to 1 / ways far from the support.
    """
    kernels, chance = Kernels.of(features, support.mask), 1 / support.y.shape[-1]
    basis = kernels.combine(features, scores).double() * support.mask[..., None]
    anchors = kernels.anchors * kernels.spread + kernels.centre
    among = kernels.combine(anchors, scores).double() * kernels.real[..., None]
    among = among + 1e-3 * torch.eye(among.shape[1], device=among.device)  # Two anchors may be equal.
    gain = torch.linalg.solve(basis.mT @ basis + RIDGE * among, basis.mT)
    targets, leverage = (support.y - chance).double(), (basis * gain.mT).sum(-1, keepdim=True)
    weights = gain @ targets
    left_out = (basis @ weights - leverage * targets) / (1 - leverage)
    weights = weights.to(features.dtype)
    return lambda queries: kernels.combine(queries, scores) @ weights + chance, left_out.to(features.dtype) + chance


def fit_classes(features: Tensor, support: Examples, layers: int = 1) -> Predictor:
    """A `HeadLearner`'s head: from features [tasks, examples, layers x width] to logits."""
    features = features.unflatten(2, (layers, -1))
    head, _ = solve(features, support, adapted_scores(features, support))
    return lambda queries: logits(head(queries.unflatten(2, (layers, -1))))

"""Components that are kernels, one for each of a backbone's layers, scored by the leave-one-out loss.

This is `amcl-ridge` for classes, and goes beyond the paper. The prediction is a linear head in the space of the
kernels' scored sum. As in AMCL, the scores start from a prior and descend the support's loss, which is that of ridge
regression onto the labels. Each example is left out of its own prediction there, since ridge regression fits any
labels.

Features are [tasks, examples, layers, width] throughout.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import log10
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import posterior
from mcl.discriminant import Discriminant
from mcl.inner import Adam, descend
from mcl.protocol import Examples

# Chosen on classes of CIFAR-100, CUB, miniImageNet, Omniglot and CLINC150. Halving or doubling one changes little.
RIDGE, PULL, STEPS, STEP_SIZE = 0.05, 0.15, 25, 0.25
SCATTER_RIDGE, MEMBER = 0.1, 0.6
"""The discriminant's ridge, and a factor that gives its outputs about the size of ridge regression's."""
MOST_ANCHORS = 3000
MOST_TO_SCORE, FEWEST_PER_CLASS = 500, 10


@dataclass(frozen=True)
class Kernels:
    """Each layer's Gaussian likeness to some of the support's examples, in units of the support's spread there."""

    centre: Tensor
    spread: Tensor
    places: Tensor
    """Which examples are the anchors: [tasks, anchors]."""
    anchors: Tensor
    real: Tensor
    """False for an anchor that is padding. Nothing is like it."""

    @staticmethod
    def of(support: Examples, places: Tensor | None = None) -> "Kernels":
        """By default every example is an anchor."""
        features, mask = support.x, support.mask
        share = (mask / mask.sum(1, keepdim=True).clamp(min=1))[..., None, None]
        centre = (share * features).sum(1, keepdim=True)
        variance = (share * (features - centre).square()).sum((1, 3), keepdim=True)
        places = torch.arange(mask.shape[1], device=mask.device).expand_as(mask) if places is None else places
        return Kernels.at(features, mask, centre, torch.where(variance > 0, variance, 1).sqrt(), places)

    @staticmethod
    def at(features: Tensor, mask: Tensor, centre: Tensor, spread: Tensor, places: Tensor) -> "Kernels":
        task = torch.arange(len(places), device=places.device)[:, None]
        return Kernels(centre, spread, places, (features[task, places] - centre) / spread, mask[task, places])

    def each(self, features: Tensor) -> Iterator[Tensor]:
        """The components, one layer at a time: [tasks, examples, anchors]."""
        scaled = (features - self.centre) / self.spread
        for x, anchors in zip(scaled.unbind(2), self.anchors.unbind(2), strict=True):
            squares = x.square().sum(-1)[..., None] + anchors.square().sum(-1)[:, None]
            yield (x @ anchors.mT - squares / 2).clamp(max=0).exp() * self.real[:, None]

    def combine(self, features: Tensor, scores: Tensor) -> Tensor:
        """The components' sum, weighted by the scores [tasks, layers] (as in eq. 4)."""
        terms = (scores[:, layer, None, None] * kernel for layer, kernel in enumerate(self.each(features)))
        return sum(terms, next(terms))


def sharpness(ways: int) -> float:
    """From outputs to logits. Among more classes, the right one needs a longer lead."""
    return 8 * max(1, log10(ways))


def prior_scores(layers: int) -> Tensor:
    """The first layer, which is the backbone's own output, counts as much as all the others."""
    scores = torch.tensor([max(layers - 1, 1)] + [1] * (layers - 1))
    return scores / scores.sum()


@torch.inference_mode(False)
def scores(support: Examples, *, several: bool = False) -> Tensor:
    """[tasks, layers], each row summing to 1, for a support whose `x` is features. They have no gradient.

    With `several`, an example may have any number of labels.
    """
    tasks, _, layers, _ = support.x.shape
    prior = prior_scores(layers).to(support.x.device).expand(tasks, -1)
    if layers == 1:
        return prior
    support = support.map(Tensor.detach)
    some = _at(support, _in_turns(support, MOST_TO_SCORE)) if several else _some_of_each_class(support)
    y = some.y * some.mask[..., None]
    components = torch.stack([*Kernels.of(some).each(some.x)], -1) * some.mask[..., None, None]
    ridge = RIDGE * posterior.identity(y.shape[1], y)
    testable = y * (y.sum(1, keepdim=True) > 1)  # A class's only example cannot be predicted from the others.

    def loss(logs: list[Tensor]) -> Tensor:
        kernel = (components @ logs[0].softmax(-1)[:, None, :, None])[..., 0]
        logits = sharpness(y.shape[-1]) * posterior.left_out(kernel + ridge, y)
        fits = (
            F.logsigmoid((2 * y - 1) * (logits - sharpness(y.shape[-1]) / 2)) * some.mask[..., None]
            if several
            else logits.log_softmax(-1) * testable
        )
        return PULL * (logs[0] - prior.log()).square().sum(1) - fits.sum((1, 2))

    (logs,) = descend(loss, [prior.log()], [[STEP_SIZE]] * STEPS, second_order=False, steering=Adam(0.7, 0.95))
    return logs.softmax(-1)


def _some_of_each_class(support: Examples) -> Examples:
    """A few scores need few examples. Of many, these are the first of each class, for as many classes as fit."""
    ways = support.y.shape[-1]
    y = support.y * support.mask[..., None]
    place_in_class = (y.cumsum(1) * y).sum(-1)
    wanted = support.mask & (place_in_class <= max(FEWEST_PER_CLASS, MOST_TO_SCORE // ways))
    count = min(int(wanted.sum(1).max()), MOST_TO_SCORE)
    by_class = torch.where(wanted, y.argmax(-1), ways).argsort(stable=True)  # The unwanted ones come last.
    return _at(replace(support, mask=wanted), by_class[:, :count])


def _at(examples: Examples, places: Tensor) -> Examples:
    task = torch.arange(len(places), device=places.device)[:, None]
    return examples.map(lambda values: values[task, places])


def _in_turns(support: Examples, most: int) -> Tensor:
    """The places of up to `most` examples. The classes take turns, so that no rare one is missed."""
    y, examples = support.y * support.mask[..., None], support.mask.shape[1]
    if examples <= most:
        return torch.arange(examples, device=y.device).expand_as(support.mask)
    order = torch.randperm(examples, generator=torch.Generator().manual_seed(0)).to(y.device)
    turns = torch.where(y[:, order] > 0, y[:, order].cumsum(1), examples).amin(-1) + examples * ~support.mask[:, order]
    return order[turns.argsort(stable=True)[:, :most]]


@dataclass(frozen=True)
class KernelHead:
    """A solved head. Its logits are its outputs times `sharpness`."""

    kernels: Kernels
    scores: Tensor
    weights: Tensor
    """[tasks, anchors, ways]."""
    bias: Tensor
    sharpness: Tensor | float

    def __call__(self, features: Tensor) -> Tensor:
        """The logits [tasks, examples, ways], for features whose layers may also lie side by side."""
        features = features.reshape(*features.shape[:2], *self.kernels.centre.shape[2:])
        return self.sharpness * (self.kernels.combine(features, self.scores) @ self.weights + self.bias)


Method = Literal["discriminant", "several", "ridge"]
"""Discriminant analysis, which treats classes alike; ridge regression on each of several labels; or on one-hot classes,
which favours the larger ones."""


def solve(
    support: Examples, scores: Tensor, sharpness: Tensor | float, method: Method
) -> tuple[KernelHead, Callable[[], Tensor]]:
    """The head, and a function that gives the logits for each of the support's examples, had that one been left out."""
    places = _in_turns(support, MOST_ANCHORS)
    if method == "ridge":
        places = torch.linspace(0, support.mask.shape[1] - 1, places.shape[1]).round().to(places).expand_as(places)
    kernels, real = Kernels.of(support, places), support.mask[..., None]
    likeness, y = kernels.combine(support.x, scores).double() * real, support.y.double() * real

    # Whitened by the anchors' own kernel, likenesses are rows whose products are the kernel (Nystrom's method).
    ridge = SCATTER_RIDGE if method == "discriminant" else RIDGE
    apart = 1e-3 * posterior.identity(places.shape[1], likeness)  # Two anchors may be equal.
    factor = posterior.cholesky(ridge * (likeness.take_along_dim(places[..., None], 1) + apart))
    rows = posterior.whiten(factor, likeness.mT).mT
    del likeness

    if method == "discriminant":
        solved = Discriminant(rows, y, (1 / ridge - rows.square().sum(-1)) * support.mask)
        weights, bias = MEMBER * solved.weights, MEMBER * solved.bias

        def left_out() -> Tensor:
            return MEMBER * solved.left_out()
    else:
        bias = y.sum(1, keepdim=True) / real.sum(1, keepdim=True)
        bias = bias if method == "several" else torch.full_like(bias, 1 / y.shape[-1])
        regression = posterior.whole(rows, y - bias)
        weights = regression.scores

        def left_out() -> Tensor:
            return posterior.left_out_by_rows(regression, rows, y - bias) + bias

    # Undoing the whitening gives one weight for each anchor and class.
    weights = torch.linalg.solve_triangular(factor.mT, weights, upper=True).to(support.x)
    head = KernelHead(kernels, scores, weights, bias.to(support.x), sharpness)
    return head, lambda: sharpness * left_out().to(support.x)

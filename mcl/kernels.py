"""Components that are kernels, one for each of a backbone's layers, scored by the leave-one-out loss.

This is `amcl-ridge` for classes, and goes beyond the paper. The prediction is ridge regression onto one-hot classes
with the scored sum of the kernels. As in AMCL, the scores start from a prior and descend the support's loss. Each
example is left out of its own prediction there, since ridge regression fits any labels.

Features are [tasks, examples, layers, width] throughout.
"""

from collections.abc import Iterator
from math import log10

import torch
from torch import Tensor

from mcl import posterior
from mcl.inner import Adam, descend
from mcl.protocol import Examples

# Chosen on classes of CIFAR-100, CUB, miniImageNet, Omniglot and CLINC150. Halving or doubling one changes little.
RIDGE, PULL, STEPS, STEP_SIZE = 0.05, 0.15, 25, 0.25
MOST_ANCHORS = 3000
MOST_TO_SCORE, FEWEST_PER_CLASS = 500, 10


class Kernels:
    """Each layer's Gaussian likeness to some of the support's examples, in units of the support's spread there."""

    def __init__(self, features: Tensor, mask: Tensor) -> None:
        share = (mask / mask.sum(1, keepdim=True).clamp(min=1))[..., None, None]
        self.centre = (share * features).sum(1, keepdim=True)
        variance = (share * (features - self.centre).square()).sum((1, 3), keepdim=True)
        self.spread = torch.where(variance > 0, variance, 1).sqrt()
        examples = mask.shape[1]
        self.places = torch.linspace(0, examples - 1, min(examples, MOST_ANCHORS), device=mask.device).round().long()
        """Which examples are the anchors: all, or evenly spaced ones that stand for all."""
        self.anchors = (features[:, self.places] - self.centre) / self.spread
        self.real = mask[:, self.places]
        """False for an anchor that is padding. Nothing is like it."""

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
def scores(support: Examples) -> Tensor:
    """[tasks, layers], each row summing to 1, for a support whose `x` is features. They have no gradient."""
    tasks, _, layers, _ = support.x.shape
    prior = prior_scores(layers).to(support.x.device).expand(tasks, -1)
    if layers == 1:
        return prior
    some = _some_of_each_class(support.map(Tensor.detach))
    y = some.y * some.mask[..., None]
    components = torch.stack([*Kernels(some.x, some.mask).each(some.x)], -1) * some.mask[..., None, None]
    ridge = RIDGE * posterior.identity(y.shape[1], y)
    testable = y * (y.sum(1, keepdim=True) > 1)  # A class's only example cannot be predicted from the others.

    def loss(logs: list[Tensor]) -> Tensor:
        kernel = (components @ logs[0].softmax(-1)[:, None, :, None])[..., 0]
        logits = sharpness(y.shape[-1]) * posterior.left_out(kernel + ridge, y)
        return PULL * (logs[0] - prior.log()).square().sum(1) - (logits.log_softmax(-1) * testable).sum((1, 2))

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
    chosen = by_class[:, :count]
    task = torch.arange(len(y), device=y.device)[:, None]
    return Examples(support.x[task, chosen], support.y[task, chosen], wanted[task, chosen])


class KernelRidge:
    """Ridge regression with the scored kernel. Its outputs estimate a one-hot class, and tend to 1 / ways far from the
    support. Its logits are those times `sharpness`."""

    def __init__(self, support: Examples, scores: Tensor, sharpness: Tensor) -> None:
        self.kernels, self.scores, self.sharpness = Kernels(support.x, support.mask), scores, sharpness
        self.chance = 1 / support.y.shape[-1]
        likeness = self.kernels.combine(support.x, scores).double() * support.mask[..., None]

        # Whitened by the anchors' own kernel, likenesses are rows whose products are the kernel (Nystrom's method).
        among_anchors = likeness[:, self.kernels.places]
        apart = 1e-3 * posterior.identity(among_anchors.shape[1], likeness)  # Two anchors may be equal.
        factor = posterior.cholesky(RIDGE * (among_anchors + apart))
        self.rows, self.targets = posterior.whiten(factor, likeness.mT).mT, (support.y - self.chance).double()
        self.regression = posterior.whole(self.rows, self.targets)

        # Undoing the whitening gives one weight for each anchor and class.
        weights = torch.linalg.solve_triangular(factor.mT, self.regression.scores, upper=True)
        self.weights: Tensor = weights.to(support.x.dtype)

    def __call__(self, features: Tensor) -> Tensor:
        """The logits [tasks, examples, ways], for features whose layers may also lie side by side."""
        features = features.reshape(*features.shape[:2], *self.kernels.centre.shape[2:])
        return self.sharpness * (self.kernels.combine(features, self.scores) @ self.weights + self.chance)

    def left_out(self) -> Tensor:
        """The logits for each of the support's examples, had that one been left out."""
        outputs = posterior.left_out_by_rows(self.regression, self.rows, self.targets)
        return self.sharpness * (outputs.to(self.weights.dtype) + self.chance)

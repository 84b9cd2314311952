"""What a learner is fed of a split: features wherever they do not depend on the episode, and else pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mcl import Examples, HeadLearner, Learner, Scope, UserError
from mcl.encoders.layers import ConvNorm
from mcl_tasks.inputs.cache import Rows
from mcl_tasks.inputs.images.encoder import Features, ImageEncoder

GPU_BATCHES = 32
"""A GPU evaluates this many of a CPU's batches at once."""


@dataclass(frozen=True)
class Feed:
    rows: Rows
    take: Callable[[Tensor], Tensor]
    """From row numbers to an episode's inputs."""
    at_once: int
    """How many images to evaluate in one batch."""

    @staticmethod
    def plain(rows: Rows, at_once: int) -> "Feed":
        values = rows.values
        return Feed(rows, lambda numbers: values.index_select(0, numbers.to(values.device, non_blocking=True)), at_once)

    @staticmethod
    def of(rows: Rows, learner: Learner, *, training: bool) -> "Feed":
        """`rows` hold features if the learner's backbone is frozen, and else pixels."""
        encoder, device = image_encoder(learner), learner.device
        if device.type == "cuda" and rows.values.nbytes < torch.cuda.mem_get_info(device)[0] // 4:
            rows = replace(rows, values=rows.values.to(device))
        feed = Feed.plain(rows, encoder.preprocess.at_once * (1 if device.type == "cpu" else GPU_BATCHES))
        take = feed.take
        if not encoder.frozen:
            if training or learner.norm != "frozen" or not isinstance(learner, HeadLearner):
                return feed
            features = torch.empty(len(rows.values), *learner.spec.features, device=device)
            take = EmbeddedOnce(rows.values, embedder(encoder, device), features, feed.at_once)
        # A head that convolves pairs or stacks of features takes far more memory, as any head for maps may.
        head = set(learner.modules()) - set(encoder.modules())
        heavy = len(learner.spec.features) > 1 or any(isinstance(module, ConvNorm) for module in head)
        at_once = (2**21 if heavy else 2**25) // learner.spec.width
        return Feed(rows, lambda numbers: take(numbers).as_subclass(Features), at_once)


@dataclass
class EmbeddedOnce:
    """Rows' features, each computed when an episode first asks for it."""

    pixels: Tensor
    embed: Callable[[Tensor], Tensor]
    features: Tensor
    images_at_once: int

    def __post_init__(self) -> None:
        self.missing = torch.ones(len(self.pixels), dtype=torch.bool)

    def __call__(self, rows: Tensor) -> Tensor:
        needed = rows[self.missing[rows]].unique()
        for part in needed.split(self.images_at_once) if len(needed) else ():
            self.features[part] = self.embed(self.pixels[part].to(self.features.device))
        self.missing[needed] = False
        return self.features.index_select(0, rows.to(self.features.device))


def image_encoder(learner: Learner) -> ImageEncoder:
    if not isinstance(learner.encoder, ImageEncoder):
        raise UserError("This learner was built for other inputs than images. Build it from these tasks' spec.")
    return learner.encoder


def embedder(encoder: ImageEncoder, device: torch.device) -> Callable[[Tensor], Tensor]:
    return torch.no_grad()(lambda pixels: encoder.embed(pixels[None].to(device), Scope())[0])


def embedded(learner: Learner, examples: Examples, scope: Scope) -> Examples:
    """The examples on the learner's device, as features."""
    examples = examples.to(learner.device)
    if isinstance(examples.x, Features):
        return examples
    return replace(examples, x=image_encoder(learner).embed(examples.x, scope).as_subclass(Features))

"""N-way K-shot episodes over the rows of one split."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from mcl import Encoder, Examples, Given, Spec, TaskRandom
from mcl_tasks.inputs.cache import Rows
from mcl_tasks.inputs.images.backbones import Backbone

WHOLE_NETWORK_DEFAULTS = {
    method: {"inner_steps": 5, "test_inner_steps": 10, "norm": "batch"} for method in ("maml", "meta-sgd")
}
"""MAML's own protocol for images (Finn et al., 2017)."""


def cross_entropy(logits: Tensor, examples: Examples) -> Tensor:
    return -examples.mean((logits.log_softmax(-1) * examples.y).sum(-1))


def accuracy(logits: Tensor, examples: Examples) -> Tensor:
    return examples.mean(examples.y.gather(-1, logits.max(-1, keepdim=True).indices)[..., 0])


def class_spec(encoder: Callable[[int], Encoder], features: tuple[int, ...], ways: int, shots: int) -> Spec:
    return Spec(kind="classes", encoder=encoder, features=features, outputs=ways, loss=cross_entropy, shots=shots)


def image_spec(backbone: Backbone, ways: int, shots: int) -> Spec:
    spec = class_spec(backbone.encoder, backbone.features, ways, shots)
    spec = replace(spec, inputs={"preprocessing": backbone.preprocess}, defaults=WHOLE_NETWORK_DEFAULTS)
    if backbone.layers:
        return replace(spec, layers=backbone.features[0])
    if backbone.hub:
        return replace(spec, layered=lambda: image_spec(replace(backbone, layers=True), ways, shots))
    return spec


def draw_rows(rows: Rows, rng: TaskRandom, ways: int, each: int) -> Tensor:
    """`each` different rows of `ways` different classes: [tasks, ways, each]."""
    classes = rng.distinct(ways, below=torch.full((len(rng),), len(rows.names)))
    return rows.order.take(rows.starts[classes][..., None] + rng.distinct(each, below=rows.counts[classes]))


def episode(chosen: Tensor, shots: int, take: Callable[[Tensor], Tensor]) -> Given:
    """The episode in which each class's first `shots` rows of `chosen` are the support."""

    def examples(rows: Tensor) -> Examples:
        tasks, ways, each = rows.shape
        x = take(rows.flatten()).unflatten(0, (tasks, ways * each))
        y = torch.eye(ways, device=x.device).repeat_interleave(each, 0).expand(tasks, -1, -1)
        return Examples(x, y, y.new_ones(y.shape[:2], dtype=torch.bool))

    # The support is copied last, so it is still in the processor's cache when the learner reads it.
    return Given(asked=examples(chosen[..., shots:]), known=examples(chosen[..., :shots]))

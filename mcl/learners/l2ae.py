"""L2AE and L2AE-D (Song, Torres Torres, Özcan and Triguero, "L2AE-D: Learning to Aggregate Embeddings for
Few-shot Learning with Meta-level Dropout")."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.encoders.layers import ConvNorm
from mcl.encoders.scope import Scope
from mcl.errors import UserError
from mcl.learners.base import HeadLearner
from mcl.learners.metric import closeness
from mcl.protocol import Examples, Predictor, Spec
from mcl.settings import Share


class ChannelAttention(nn.Module):
    """A set function that weighs the examples' feature maps anew in every channel (section 3.2).

    With several shots it aggregates a class's own examples. With one, it aggregates the class's example and
    then the other classes', in cyclic order. It is tied to that number of maps, and sees their order.
    """

    def __init__(self, spec: Spec, filters: int = 32) -> None:
        super().__init__()
        self.shape = (1, 1, *spec.features)[-3:]
        self.shots = spec.shots
        self.size = spec.outputs if spec.shots == 1 else spec.shots
        self.blocks = nn.ModuleList([ConvNorm(self.size, filters), ConvNorm(filters, filters)])
        self.output = nn.Linear(filters * self.shape[0] * self.shape[1], self.size)
        # Start as the plain prototype, so that pre-trained features are of use from the first step.
        with torch.no_grad():
            self.output.weight.zero_()
            self.output.bias.zero_()[0] = spec.shots == 1

    def stacks(self, items: Tensor, members: Tensor) -> Tensor:
        """The maps that each class aggregates (F in the paper): [tasks, ways, channels, height, width, size]."""
        tasks, ways, examples = members.shape
        if examples != ways * self.shots or (self.shots == 1 and ways != self.size):
            trained = f"{self.size}-way 1-shot" if self.shots == 1 else f"{self.shots}-shot"
            raise UserError(
                f"L2AE's attention was built for {trained} tasks, but got {examples} examples of {ways} classes. "
                "Keep the size that it was trained with, or train a run of this size."
            )
        order = members.int().argmax(1).argsort(stable=True).view(tasks, ways, self.shots)
        if self.shots == 1:
            classes = torch.arange(ways, device=items.device)
            order = order[:, (classes[:, None] + classes) % ways, 0]
        chosen = items[torch.arange(tasks, device=items.device)[:, None, None], order]
        return chosen.view(tasks, ways, self.size, *self.shape).transpose(2, 5)

    def attend(self, stacks: Tensor, scope: Scope) -> Tensor:
        """Each map's weight (w in the paper): [tasks, ways, channels, size]."""
        # This network sees only the support, so its own batch's statistics leak nothing between queries.
        scope = replace(scope, norm="batch")
        hidden = stacks.flatten(1, 2)
        for block in self.blocks:
            hidden = scope.drop(block, F.relu(block(hidden, scope)))
        weights: Tensor = self.output(hidden.flatten(2)).view(*stacks.shape[:3], self.size)
        return weights if self.shots == 1 else weights.softmax(-1)

    def forward(self, items: Tensor, members: Tensor, scope: Scope | None = None) -> Tensor:
        stacks = self.stacks(items, members)
        weights = self.attend(stacks, scope or Scope())
        return (stacks * weights[:, :, :, None, None]).sum(-1).movedim(2, -1).flatten(2)


@dataclass(eq=False, repr=False, kw_only=True)
class L2AE(HeadLearner):
    """The logits are minus the Euclidean distances to the aggregated embeddings."""

    method = "l2ae"
    kinds = ("classes",)

    def build(self) -> None:
        self.pool = ChannelAttention(self.spec)

    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        classes = self.pool(features, support.members, scope)
        return lambda queries: (
            -(queries.square().sum(-1, keepdim=True) - closeness(queries, classes)).clamp(min=1e-12).sqrt()
        )


@dataclass(eq=False, repr=False, kw_only=True)
class L2AED(L2AE):
    """L2AE with meta-level dropout (section 3.4)."""

    method = "l2ae-d"

    dropout: Share = 0.5

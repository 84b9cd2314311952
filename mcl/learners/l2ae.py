"""L2AE and L2AE-D (Song, Torres Torres, Özcan and Triguero, "L2AE-D: Learning to Aggregate Embeddings for
Few-shot Learning with Meta-level Dropout")."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.encoders.layers import ConvNorm
from mcl.encoders.scope import Scope
from mcl.learners.base import HeadLearner
from mcl.learners.metric import closeness
from mcl.protocol import Examples, Predictor, Spec
from mcl.sets import set_means
from mcl.settings import Share


class ChannelAttention(nn.Module):
    """A set function that weighs the examples' feature maps anew in every channel (section 3.2).

    Built for several shots, it aggregates a class's own examples. Built for one, it aggregates the class's example
    and then the other classes', in cyclic order. The network sees a fixed number of maps, and their order;
    `groups` and `rivals` bring a support of any other size to that number.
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

    def forward(self, items: Tensor, members: Tensor, scope: Scope | None = None) -> Tensor:
        stacks, weights = self.weigh(items, members, scope or Scope())
        return (stacks * weights[..., None, None, :]).sum((2, -1)).movedim(2, -1).flatten(2)

    def weigh(self, items: Tensor, members: Tensor, scope: Scope) -> tuple[Tensor, Tensor]:
        """The maps that each class aggregates, and their weights (F and w in the paper).

        They are [tasks, ways, groups, channels, height, width, size] and [tasks, ways, groups, channels, size].
        """
        if self.shots == 1:
            items, (places, shares) = set_means(items, members), self.rivals(members)
        else:
            places, shares = self.groups(members)
        chosen = items[torch.arange(len(items), device=items.device).view(-1, 1, 1, 1), places]
        stacks = chosen.view(*places.shape, *self.shape).transpose(3, 6)
        outputs, shares = self.attend(stacks, shares.any(-1), scope), shares[..., None, :]
        if self.shots == 1:
            return stacks, outputs * shares
        weights = outputs.softmax(-1) * shares
        return stacks, weights / weights.sum((2, 4), keepdim=True).clamp(min=1e-12)

    def groups(self, members: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's examples, dealt into groups: their places and shares, both [tasks, ways, groups, size].

        The last group is filled up from the start. An example that stands twice has half a share each time, so that
        even attention gives the mean.
        """
        counts = members.sum(-1, keepdim=True)
        groups = (counts + self.size - 1) // self.size
        slots = torch.arange(max(1, int(groups.max())) * self.size, device=members.device)
        ranks, used = slots % counts.clamp(min=1), slots < groups * self.size
        times = torch.zeros_like(ranks).scatter_add(-1, ranks, used.long()).gather(-1, ranks)
        places = (~members).int().argsort(stable=True).gather(-1, ranks)
        return places.unflatten(-1, (-1, self.size)), (used / times.clamp(min=1)).unflatten(-1, (-1, self.size))

    def rivals(self, members: Tensor) -> tuple[Tensor, Tensor]:
        """Each class, then those after it, going round as often as it takes; in the form that `groups` has."""
        tasks, ways, _ = members.shape
        classes, slots = (torch.arange(count, device=members.device) for count in (ways, self.size))
        steps = torch.where(slots > 0, (slots - 1) % max(1, ways - 1) + 1, 0)
        places = ((classes[:, None] + steps) % ways)[:, None].expand(tasks, -1, -1, -1)
        return places, members.any(-1)[..., None, None].expand_as(places)

    def attend(self, stacks: Tensor, real: Tensor, scope: Scope) -> Tensor:
        """The network g. `real` [tasks, ways, groups] is false for stacks that only pad."""
        # It sees only the support, so its own batch's statistics leak nothing between queries.
        scope = replace(scope, norm="batch").over(real.flatten(1).repeat_interleave(self.shape[2], 1))
        hidden = stacks.flatten(1, 3)
        for block in self.blocks:
            hidden = scope.drop(block, F.relu(block(hidden, scope)))
        outputs: Tensor = self.output(hidden.flatten(2))
        return outputs.view(*stacks.shape[:4], self.size)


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

"""Kinds of series: the components that training learns, where series run along a time."""

from dataclasses import dataclass, replace
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcl.components import MetaComponents
from mcl.errors import UserError
from mcl.learners.base import Learner
from mcl.learners.processes.fitted import Opinion
from mcl.learners.processes.hierarchy import SIZES, Hierarchy
from mcl.learners.processes.mixed import cautious
from mcl.processes import Informed, Process, combine
from mcl.protocol import Examples
from mcl.settings import Width


@dataclass(eq=False, repr=False, kw_only=True)
class Kinds(Learner):
    """Each kind is a learned change to the curve and the sizes of one `Hierarchy`. All start close to it, so few series
    lose nothing."""

    MOST_IN_A_STEP = 40

    components: Width = 32
    """At most this many kinds are used, and two for every twelve series that `start` is given."""

    def build(self) -> None:
        spec = self.spec
        if spec.outputs > 2:
            raise UserError(f"'{self.method}' predicts one value and its spread, not {spec.outputs} outputs.")
        self.hierarchy = Hierarchy(spec.context - 1)
        # A perceptron starts all but linear, and would take most of the training to learn to bend.
        first = next((each for each in self.encoder.modules() if isinstance(each, nn.Linear)), nn.Identity())
        for weight in first.parameters():
            weight.detach().mul_(5)
        self.bank = MetaComponents(self.components, (1 + SIZES, spec.width + 1))
        self.bank.components.detach().mul_(0.1)
        # Each component's prior odds, length and overall size, as logarithms. Opposite pairs keep them centred.
        drawn = torch.randn(3, self.components) * torch.tensor([[0.0], [0.2], [0.2]])
        self.traits = nn.Parameter(torch.stack([drawn, -drawn], -1).flatten(1)[:, : self.components].contiguous())

    def _in_use(self, count: int) -> tuple[Tensor, Tensor]:
        """The components and their traits.

        A crowd of components would learn the series by heart. So each step trains a random few, which must do well
        by themselves, and their sizes are mostly the crowd's mean, scaled so that this learns the faster.
        """
        bank, traits = self.bank.components[:count], self.traits[:, :count].double()
        if len(bank) <= self.MOST_IN_A_STEP:
            return bank, traits
        curves, sizes = bank[:, :1], bank[:, 1:]
        chosen = torch.randperm(len(bank))[: self.MOST_IN_A_STEP] if self.training else slice(None)
        return torch.cat([curves, 0.15 * sizes + 4 * sizes.mean(0)], 1)[chosen], traits[:, chosen]

    def _kinds(self, support: Examples) -> Opinion:
        hierarchy, hyper, scope = self.hierarchy, self.hierarchy.hyper, self.scope()
        series = int(hierarchy.count)
        bank, (log_odds, log_length, log_size) = self._in_use(2 * ceil(series / 12) or self.components)
        warp = hierarchy.warp(1, hyper)

        def processes(x: Tensor) -> Process:
            """Every component at these rows: [tasks, components, rows]."""
            places = hierarchy.places(x.double(), hyper)
            nearby = hierarchy.nearby(places)
            shared = hierarchy.features(nearby, hyper)[:, :, None]
            phi = F.pad(torch.stack([self.encoder(each.to(x.dtype), scope) for each in nearby]), (0, 1), value=1.0)
            curves = shared @ hierarchy.weights + bank[:, 0] @ phi.mT
            changes = torch.einsum("trf,csf->tcrs", phi[0], bank[:, 1:])
            log_sizes = (changes + log_size[:, None, None]).clamp(-8, 8)
            each = hierarchy.around(places[:, None], hyper, curves, log_sizes, log_length.exp()[:, None, None])
            return replace(each, bases=(*each.bases, shared[0] @ hierarchy.doubt))

        y = support.y.double().mT
        informed = Informed(processes(support.x), warp(y), support.mask[:, None])
        joint = log_odds.log_softmax(0) + informed.evidence
        evidence = joint.logsumexp(1) + (warp.log_slope(y[:, 0]) * support.mask).sum(1)
        scores = joint.softmax(1)
        return cautious(Opinion(evidence, lambda x: combine(scores, *warp.moments(*informed.at(processes(x))))), series)

"""Meta-components that are Gaussian processes, scored by Bayes' rule. This goes beyond the paper."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl.learners.processes.bounds import Bounds
from mcl.learners.processes.fitted import Opinion
from mcl.learners.processes.kinds import Kinds
from mcl.learners.processes.mixed import PlainProcess, as_predictor, cautious, has_time
from mcl.learners.processes.precedents import Precedents
from mcl.learners.processes.warps import Unskewing
from mcl.processes import combine
from mcl.protocol import Examples, Predictor

LEAST_SHARE = 1e-3
TELLING_ROWS = 8
"""A series counts for at most this many rows when the sources' shares are found, since a support has few."""


@dataclass(eq=False, repr=False, kw_only=True)
class AMCLProcess(Kinds):
    """The components are Gaussian processes. Each one's score is the probability that the support is of its kind, and
    the prediction is the scored sum of their posteriors (as in eq. 4). They come from three sources:

    - where series run along a time, the `Kinds` of series;
    - the past tasks' own curves (`Precedents`);
    - the `PlainProcess`.

    `start` fits all three, and gives each the share of past tasks that it explains best. Training then moves the kinds
    apart, into shapes that no one Gaussian process holds.
    """

    method = "amcl-process"
    kinds = ("values",)

    mixture: bool = True
    """Without it, the kinds are the only source."""
    guarded: bool = True
    """Unskew the inputs, and bound predictions outside their range."""

    def build(self) -> None:
        super().build()
        spec = self.spec
        self._judged: tuple[Any, ...] = ()
        """From `start`: some series, each source's evidence for them, and that of the untrained kinds."""
        if self.mixture:
            self.precedents, self.plain = Precedents(spec.groups or (1,) * (spec.context - 1)), PlainProcess()
            self.shares: Tensor
            self.register_buffer("shares", torch.tensor([1.0, 0.0, 0.0]).double())
        if self.guarded:
            self.unskewing, self.bounds = Unskewing(spec.context - 1), Bounds(spec.context)

    @torch.no_grad()
    def start(self, series: Examples, past: Examples | None = None) -> None:
        """Fit the sources to whole training series, before the first step.

        `past` are the first few of the same series, which may have more of their rows. Their curves are kept.
        """
        past = past or series
        if self.guarded:
            self.unskewing.fit(series.x[series.mask])
            self.bounds.fit(torch.cat([each.context[each.mask] for each in (series, past)]))
        even = self._unskewed(series)
        if not self.mixture:
            self.hierarchy.fit(even)
            return
        count = len(past.mask)
        evidences = [
            self.hierarchy.fit(even) if has_time(series) else series.y.new_full((count,), -torch.inf),
            self.precedents.fit(self._unskewed(past), even.map(lambda values: values[:count])),
            self.plain.fit(series),
        ]
        judged, left_out = even.map(lambda values: values[:count]), torch.stack([each[:count] for each in evidences], 1)
        self.shares = _shares(left_out, judged)
        if has_time(series):
            self._judged = judged, left_out, self._kinds_evidence(judged)

    def train(self, mode: bool = True) -> Self:
        """Whenever training pauses, the shares take account of what the kinds have gained."""
        pauses = self.training and not mode
        super().train(mode)
        if pauses and self._judged:
            judged, left_out, at_start = (each.to(self.device) for each in self._judged)
            self.shares = _shares(left_out + F.pad((self._kinds_evidence(judged) - at_start)[:, None], (0, 2)), judged)
        return self

    @torch.no_grad()
    def _kinds_evidence(self, series: Examples) -> Tensor:
        """Under all the kinds, a few series at a time."""
        training = self.training
        super().train(False)
        parts = zip(series.x.split(8), series.y.split(8), series.mask.split(8), strict=True)
        evidence = torch.cat([self._kinds(Examples(*part)).evidence for part in parts])
        super().train(training)
        return evidence

    def _unskewed(self, examples: Examples) -> Examples:
        return replace(examples, x=self._even(examples.x))

    def _even(self, x: Tensor) -> Tensor:
        return self.unskewing.forward(x) if self.guarded else x

    def forward(self, support: Examples) -> Predictor:
        """In training it is the kinds' alone, since the other sources have nothing more to learn."""
        sources: list[Callable[[Examples], Opinion]] = [self._on_even(self._kinds)]
        shares = support.y.new_ones(1)
        if self.mixture and not self.training:
            sources += [self._on_even(self.precedents.opinion), self._plain]
            sources = [source for source, share in zip(sources, self.shares, strict=True) if share]
            shares = self.shares[self.shares > 0]
        opinions = [source(support) for source in sources]
        scores = (shares.log() + torch.stack([each.evidence for each in opinions], 1)).log_softmax(1)

        def at(x: Tensor) -> tuple[Tensor, Tensor]:
            means, variances = zip(*(each.at(x) for each in opinions), strict=True)
            return combine(scores.exp(), torch.stack(means, 1), torch.stack(variances, 1))

        opinion = Opinion(scores.logsumexp(1), at)
        predictor = as_predictor(self.bounds(opinion, support) if self.guarded and not self.training else opinion)
        return lambda x: predictor(x)[..., : self.spec.outputs]

    def _on_even(self, source: Callable[[Examples], Opinion]) -> Callable[[Examples], Opinion]:
        def opinion(support: Examples) -> Opinion:
            evidence, at = source(self._unskewed(support))
            return Opinion(evidence, lambda x: at(self._even(x)))

        return opinion

    def _plain(self, support: Examples) -> Opinion:
        return cautious(self.plain.opinion(support), len(self.precedents.sizes))


def _shares(evidences: Tensor, tasks: Examples) -> Tensor:
    """The share of the past tasks that each source explains, by EM: [tasks, sources] -> [sources]."""
    weights = (TELLING_ROWS / tasks.mask.sum(1, keepdim=True)).clamp(max=1)
    evidences = evidences.nan_to_num(-1e30, neginf=-1e30) * weights
    counts = torch.zeros_like(evidences[0])
    for _ in range(50):
        # Half a task for each keeps a source in the running that only a few tasks speak for.
        counts = ((counts + 0.5).log() + evidences).softmax(1).sum(0)
    shares = counts / counts.sum()
    return shares * (shares > LEAST_SHARE)

"""Past tasks' curves as components, for inputs of any kind.

    a new task = the shared curve + a pull toward one past task's departure from it
                 + normal scores on all the past departures + a process of its own + noise

Which past task it is pulled toward is scored by evidence, and its overall size is left open, as in Student's t. All but
the pull is one Gaussian process, so one factorisation serves every past task.
"""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

from mcl import posterior
from mcl.learners.processes.fitted import Opinion, Prior, once_each, spread_out
from mcl.learners.processes.surfaces import OverInputs, Recalled, Surfaces, pieces
from mcl.learners.processes.warps import Warp
from mcl.processes import JITTER, Process, Weighed, smooth
from mcl.protocol import Examples

MOST_KNOTS = 300
SAME, LOST = 0.01, 0.1
"""Settings this close are the same one, and this share of the noise's variance is smoothed away there."""


class Curves(NamedTuple):
    """What the past tasks say at some rows."""

    shared: Tensor
    """[tasks, rows]."""
    departures: Tensor
    """[tasks, rows, past tasks]."""


class Precedents(OverInputs):
    ROWS, PIECES = 16, 160
    knots: Tensor
    weights: Tensor
    """From the likeness to each knot, to the shared curve and each past departure: [knots, 1 + past tasks]."""
    sizes: Tensor
    """The log of how much each past task varies, less their mean."""

    def __init__(self, groups: Sequence[int]) -> None:
        further = {
            "gain": Prior(1, 0.2),  # Of the shared curve.
            "pull": Prior(0.5, 0.3),  # Toward one past departure.
            "sway": Prior(-0.5, 0.7),  # The spread of the scores on all departures.
            "stretch": Prior(-1.5, 1),  # The spread of a task's own gain.
            "growth": Prior(0, 0.3),  # Of a task's own process, with the shared curve.
            "kinship": Prior(0.5, 0.5),  # How far a task's size follows that of the one it is pulled toward.
        }
        super().__init__(groups, **further)
        self.alone = Surfaces(groups)
        """It smooths the past tasks, and its warp is the one in which their curves stand."""
        self.register_buffer("knots", torch.zeros(1, sum(groups)).double())
        self.register_buffer("weights", torch.zeros(1, 1).double())
        self.register_buffer("sizes", torch.zeros(0).double())

    @property
    def warp(self) -> Warp:
        return Warp(self.alone.quantiles, self.alone.hyper.width)

    def _likeness(self, x: Tensor) -> Tensor:
        """The curves' kernel to each knot.

        What looks like noise in one task may be shared by others that tried the very same setting. So the curves keep
        nearly all of it, and the hyperparameters then decide how much it tells.
        """
        hyper = self.alone.hyper
        kernel = self.alone.process(x, hyper).covariance(self.alone.process(self.knots, hyper))
        noise: Tensor = (2 * hyper.noise).exp()
        return kernel + noise * smooth(x, self.knots, SAME)

    def fit(self, tasks: Examples, judged: Examples) -> Tensor:
        """Returns the evidence of `judged`, which are rows of the same tasks, each under what the others give."""
        self.alone.fit(tasks)
        shared_by_others = self._smooth(tasks)

        def left_out(some: Recalled) -> Curves:
            likeness = once_each(self._likeness, some.x.double())
            return Curves((likeness @ shared_by_others[some.place[:, 0]])[..., 0], likeness @ self.weights[:, 1:])

        some = pieces(tasks, self.ROWS, self.PIECES)
        curves = left_out(some)
        self.maximise(lambda hyper: self._weighed(some, curves, hyper).evidence.sum())
        whole = pieces(judged, judged.mask.shape[1], len(tasks.mask))
        return self._weighed(whole, left_out(whole), self.hyper).evidence + self._log_slopes(whole)

    def _smooth(self, tasks: Examples) -> Tensor:
        """Find the curves. Returns the shared one's weights without each task: [tasks, knots, 1]."""
        x, y, mask = tasks.x.double(), self.warp(tasks.y.double()), tasks.mask
        self.knots = spread_out(x[mask].unique(dim=0), MOST_KNOTS)
        factor = posterior.cholesky(self._likeness(self.knots), JITTER)
        likeness = once_each(self._likeness, x) * mask[..., None]
        features = posterior.whiten(factor, likeness.flatten(0, 1).T).T.view_as(likeness)

        # A task's departure has the same kernel as the shared curve. What the knots miss of it counts as noise.
        alone = self.alone.process(x, self.alone.hyper)
        noise = ((alone.variance - features.square().sum(-1)).clamp(min=0) + LOST * alone.noise.square()).sqrt()
        system = Process(0 * noise, noise, (features,)).system(torch.cat([features, y], -1), mask)
        rows, errors = system.surprises[..., :-1], system.surprises[..., -1:]
        shared = posterior.ByComponents(rows.flatten(0, 1), errors.flatten(0, 1))
        departures = (rows.mT @ (errors - rows @ shared.scores))[..., 0]

        def at_knots(weights: Tensor) -> Tensor:
            """From weights of the features to those of the likenesses."""
            undone: Tensor = torch.linalg.solve_triangular(factor.T, weights, upper=True)
            return undone

        self.weights = at_knots(torch.cat([shared.scores, departures.T], 1)).contiguous()
        variances = tasks.mean((y[..., 0] - tasks.mean(y[..., 0])[:, None]).square())
        sizes = (variances + variances.mean() / 20 + 1e-12).log() / 2
        self.sizes = sizes - sizes.mean()
        return at_knots(posterior.groups_left_out(shared, rows, errors)[0][..., 0].T).T[..., None]

    def _prior_at(self, x: Tensor, curves: Curves, counted: Tensor, hyper: SimpleNamespace) -> tuple[Process, Tensor]:
        """The process that all past tasks share, and the mean for each: [tasks, rows, past tasks]."""
        count = counted.sum(-1)[:, None, None].clamp(min=1)
        apart = (curves.departures - curves.departures @ counted[..., None] / count) * counted[:, None]
        own = self.process(x.double(), hyper, (hyper.growth * curves.shared).clamp(-3, 3).exp())
        bases = apart * (hyper.sway.exp() / count.sqrt()), curves.shared[..., None] * hyper.stretch.exp()
        return replace(own, bases=(*own.bases, *bases)), hyper.gain * curves.shared[..., None] + hyper.pull * apart

    def _counted(self, support: Examples) -> Tensor:
        """1 for each past task that is not the support's own: [tasks, past tasks]."""
        own = support.place if isinstance(support, Recalled) else self.group.new_full((len(support.mask), 1), -1)
        return (torch.arange(len(self.sizes), device=own.device) != own).double()

    def _weighed(self, support: Examples, curves: Curves, hyper: SimpleNamespace) -> Weighed:
        counted = self._counted(support)
        process, means = self._prior_at(support.x, curves, counted, hyper)
        errors, freedom = self.warp(support.y.double()) - means, 2 + hyper.freedom.exp()
        return Weighed(process, errors, support.mask, freedom, (hyper.kinship * self.sizes).exp(), counted)

    def _log_slopes(self, support: Examples) -> Tensor:
        return (self.warp.log_slope(support.y[..., 0].double()) * support.mask).sum(1)

    def opinion(self, support: Examples) -> Opinion:
        hyper, counted, warp = self.hyper, self._counted(support), self.warp

        def curves(x: Tensor) -> Curves:
            values = once_each(lambda rows: self._likeness(rows.double()) @ self.weights, x)
            return Curves(values[..., 0], values[..., 1:])

        weighed = self._weighed(support, curves(support.x), hyper)

        def at(x: Tensor) -> tuple[Tensor, Tensor]:
            return warp.moments(*weighed.at(*self._prior_at(x, curves(x), counted, hyper)))

        return Opinion(weighed.evidence + self._log_slopes(support), at)

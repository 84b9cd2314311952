"""The settings of every method that summarises its support by a set function."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from mcl.errors import UserError
from mcl.learners.base import Learner
from mcl.learners.online import TrialSpec, lively
from mcl.sets import ContextEncoder, Pooling, set_function
from mcl.settings import Width


@dataclass(eq=False, repr=False, kw_only=True)
class Summarising(Learner):
    pooling: Pooling | None = None
    """None is "mean", or online "max-sum"."""
    summary_width: Width = 64
    deep_summary: bool = True

    def __setattr__(self, name: str, value: Any) -> None:
        """A module given as `pooling` is a setting. The learner trains a copy of it."""
        (object if name == "pooling" else nn.Module).__setattr__(self, name, value)

    def set_function(self, features: int) -> nn.Module:
        if not isinstance(self.spec, TrialSpec):
            self.pooling = "mean" if self.pooling is None else self.pooling
            return set_function(self.pooling, features)
        self.pooling = "max-sum" if self.pooling is None else self.pooling
        pool = set_function(self.pooling, features, self.spec.steps)
        if not all(hasattr(pool, name) for name in ("prefixes", "step", "state_size")):
            raise UserError(
                f"The pooling {self.pooling!r} has no running form, which the online mode needs. "
                "Choose max-sum, or give your set function prefixes(items), step(state, item) and state_size."
            )
        return pool

    def context_encoder(self) -> ContextEncoder:
        spec, width = self.spec, self.summary_width
        encoder = partial(ContextEncoder, spec.context, width, self.set_function(width), deep=self.deep_summary)
        return lively(encoder(clock=spec.clock)) if isinstance(spec, TrialSpec) else encoder()

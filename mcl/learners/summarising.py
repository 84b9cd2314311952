"""The settings of every method that summarises its support by a set function."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import Field
from torch import nn

from mcl.errors import UserError
from mcl.learners.base import Learner
from mcl.learners.online import TrialSpec, lively
from mcl.sets import ContextEncoder, Fading, Pooling, set_function
from mcl.settings import Width


@dataclass(eq=False, repr=False, kw_only=True)
class Summarising(Learner):
    pooling: Pooling | None = None
    """None is "mean", or online "max-sum"."""
    summary_width: Width = 64
    deep_summary: bool = True
    fading: Annotated[int, Field(ge=0, le=16_384, multiple_of=2)] = 128
    """Online, how many fading sums stand beside the pooled summary. They give the memory its sense of order."""

    def __setattr__(self, name: str, value: Any) -> None:
        """A module given as `pooling` is a setting. The learner trains a copy of it."""
        (object if name == "pooling" else nn.Module).__setattr__(self, name, value)

    @property
    def unused(self) -> tuple[str, ...]:
        return () if isinstance(self.spec, TrialSpec) else ("fading",)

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

    def context_encoder(self, further: int = 0) -> ContextEncoder:
        """Online, its last network reads the clock and any `further` numbers too."""
        spec, width = self.spec, self.summary_width
        encoder = partial(ContextEncoder, spec.context, width, self.set_function(width), deep=self.deep_summary)
        if not isinstance(spec, TrialSpec):
            return encoder()
        fading = Fading(spec.context, self.fading, spec.steps) if self.fading else None
        return lively(encoder(further=further + spec.clock, fading=fading))

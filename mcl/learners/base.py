"""What every method shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from mcl.encoders.scope import Norm, Scope
from mcl.errors import UserError
from mcl.protocol import Examples, Kind, Predictor, Spec
from mcl.random import seeded
from mcl.runtime.plugins import own_name
from mcl.settings import Configurable, Natural, Share, redeclared


@dataclass(eq=False, repr=False)
class Learner(Configurable, nn.Module, ABC):
    """Maps a support set to a predictor, and keeps no state of any task.

    A method is a dataclass whose fields are its settings. Those that are not given take the domain's defaults
    (`Spec.defaults`), or else their own. The predictor that it returns reads the learner's live weights, so copy the
    learner first if training goes on.
    """

    method: ClassVar[str]
    kinds: ClassVar[tuple[Kind, ...]] = ("classes", "values", "actions")
    _given: ClassVar[frozenset[str]]
    _has_own_init: ClassVar[bool] = False

    spec: Spec = field(metadata={"setting": False})
    _: KW_ONLY
    norm: Norm = "frozen"
    dropout: Share = 0.0
    """The share of units that meta-level dropout drops while training."""
    shared_mask: bool = True
    seed: Natural = 0

    def __init_subclass__(cls) -> None:
        """A subclass is another method, so it never goes by its parent's name."""
        super().__init_subclass__()
        cls.method = vars(cls).get("method", cls.__name__)
        cls._has_own_init |= "__init__" in vars(cls)  # A dataclass gets its own only after this.

    def __new__(cls, *arguments: Any, **given: Any) -> Self:
        """A dataclass does not know which of its fields were given, so that is noted here."""
        self = super().__new__(cls)
        vars(self)["_given"] = frozenset(given)
        return self

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        # A hand-written __init__ may have passed on settings that `_given` knows nothing of.
        for name, value in self.defaults_for(self.spec).items():
            if name not in self._given and not self._has_own_init:
                setattr(self, name, value)
        Configurable.__post_init__(self)
        if self.spec.kind not in self.kinds:
            raise UserError(f"'{self.method}' predicts {' or '.join(self.kinds)}, not {self.spec.kind}.")
        with seeded(self.seed):
            self.encoder = self.spec.encoder(self.extra_inputs)
            self.build()

    @classmethod
    def defaults_for(cls, spec: Spec) -> dict[str, Any]:
        """The domain's defaults for this method, but for those that a subclass of the user's own declares anew."""
        return {name: value for name, value in cls.entry_in(spec.defaults).items() if not redeclared(cls, name)}

    @classmethod
    def entry_in(cls, table: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Any]:
        """This method's settings in a table by method. A subclass of the user's own may take its built-in parent's."""
        built_in = next(each for each in cls.mro() if not own_name(each) and issubclass(each, Learner))
        return table.get(cls.method, table.get(getattr(built_in, "method", ""), {}))

    @property
    def unused(self) -> tuple[str, ...]:
        """The settings that have no part in this kind of task."""
        return ()

    @property
    def extra_inputs(self) -> int:
        """How many inputs of its own the method appends to x."""
        return 0

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device

    @abstractmethod
    def build(self) -> None:
        """Create the method's weights, beside `self.encoder`."""

    @abstractmethod
    def forward(self, support: Examples) -> Predictor: ...

    def prior(self, x: Tensor) -> Tensor:
        """The prediction before any support is seen. In RL it gathers the support, and zeros explore."""
        return x.new_zeros(*x.shape[:2], self.spec.outputs)

    def penalty(self) -> Tensor | float:
        """What training adds to the query loss."""
        return 0.0

    def scope(self) -> Scope:
        return Scope(self.norm, self.dropout if self.training else 0.0, self.shared_mask)


@dataclass(eq=False, repr=False)
class HeadLearner(Learner):
    """A method that encodes every task alike, and fits only a head to the support's features."""

    @abstractmethod
    def fit(self, features: Tensor, support: Examples, scope: Scope) -> Predictor:
        """The head for the support's features [tasks, examples, width]. It maps features to outputs."""

    def forward(self, support: Examples) -> Predictor:
        scope = self.scope()
        head = self.fit(self.encoder(support.x, scope.over(support.mask)).flatten(2), support, scope)
        return lambda x: head(self.encoder(x, scope).flatten(2))

"""What a task family brings to the command line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from mcl import METHODS, Learner, Tasks

Settings = dict[str, Any]


def no_preset(method: str, chosen: Settings) -> Settings:
    return {}


@dataclass(frozen=True)
class Domain:
    tasks: type[Tasks]
    methods: Mapping[str, type[Learner]]
    """The methods that fit. The first is the default."""
    presets: Mapping[str, Callable[[str, Settings], Settings]] = field(default_factory=lambda: {"quick": no_preset})
    """Each gives the settings that differ from the defaults, for a method and the user's own settings."""
    plots: Callable[[Any, Learner], dict[str, Figure]] | None = None
    changeable: tuple[str, ...] = ()
    """The tasks' settings that may differ when a run is opened again. Its weights or its split fix the rest."""


def methods_for(kind: str, default: str) -> dict[str, type[Learner]]:
    return {default: METHODS[default]} | {name: learner for name, learner in METHODS.items() if kind in learner.kinds}

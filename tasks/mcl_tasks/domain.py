"""What a task family brings beside its tasks: the methods that fit, presets and plots."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from mcl import METHODS, Learner, Tasks
from mcl.settings import check_names, setting_names
from mcl_tasks.plotting import Animation

Settings = dict[str, Any]


def no_preset(method: str, chosen: Settings) -> Settings:
    return {}


@dataclass(frozen=True)
class Domain:
    tasks: type[Tasks]
    methods: Mapping[str, type[Learner]]
    """The methods that fit. The first is the default."""
    presets: Mapping[str, Callable[[str, Settings], Settings]] = field(default_factory=lambda: {"quick": no_preset})
    """Each gives the settings that differ from the defaults, for a method and the user's own settings.

    A method of the user's own goes by the name of the built-in one that it derives from, or else by
    "module:Class".
    """
    plots: Callable[[Any, Learner], Mapping[str, Figure | Animation]] | None = None
    changeable: tuple[str, ...] = ()
    """The tasks' settings that may differ when a run is opened again. Its weights or its split fix the rest."""
    default: Callable[[Settings], str | None] = lambda chosen: None
    """The default method, where it depends on the user's settings."""
    inherited: Callable[[Settings], Settings] = lambda chosen: {}
    """The settings that a new run takes over from an earlier one, where the user's settings name one."""


def methods_for(kind: str, default: str) -> dict[str, type[Learner]]:
    return {default: METHODS[default]} | {name: learner for name, learner in METHODS.items() if kind in learner.kinds}


def if_taken(method: str, **settings: Any) -> Settings:
    """For a preset: those of these learners' settings that this method has. One that no method has is an error."""
    check_names(settings, *METHODS.values())
    taken = setting_names(METHODS[method]) if method in METHODS else []
    return {name: value for name, value in settings.items() if name in taken}

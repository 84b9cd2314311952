"""The one way from stored settings back to objects.

A design is what a file notes of a learner or a task family: its name, its settings, and its class if that is the
user's own. A file may come from anyone, so the user must give again whatever code it names.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor

from mcl.errors import UserError, listed
from mcl.learners import METHODS
from mcl.learners.base import Learner
from mcl.learners.pretrain import Pretrain
from mcl.protocol import Spec
from mcl.runtime.plugins import Group, as_given, is_named, own_name, registered, resolve
from mcl.settings import OWN_OBJECT, Configurable, check_names
from mcl.storage.migration import UNNOTED
from mcl.tasks import Tasks

Design = dict[str, Any]
Entry = TypeVar("Entry")


def describe(value: Learner | Tasks) -> Design:
    name = {"method": value.method} if isinstance(value, Learner) else {"name": value.name}
    own_class = own_name(type(value))
    return name | ({"class": own_class} if own_class else {}) | value.settings


def is_made_with(design: Design, cls: type) -> bool:
    key, noted = _key(design), design.get("class")
    if noted == UNNOTED:
        return any(getattr(each, key, None) == design[key] for each in cls.mro())
    if noted:
        return is_named(cls, noted)
    return not own_name(cls) and getattr(cls, key) == design[key]


def _key(design: Design) -> str:
    return "method" if "method" in design else "name"


@dataclass(frozen=True)
class Catalogue(Generic[Entry]):
    """The methods or the domains: ours, those of installed plug-ins, and the user's own."""

    noun: str
    """What one is called, which is also the flag that gives one."""
    argument: str
    """The argument that gives one in Python."""
    ours: Mapping[str, Entry]
    plugins: Group
    accept: Callable[[Any], Entry]
    """The entry for an object that the user gives. It refuses any other kind."""
    class_of: Callable[[Entry], type]

    def named(self, given: Any) -> Entry:
        """What the user means by one of our names, a plug-in's name, "module:Class" or the object itself."""
        if not isinstance(given, str):
            return self.accept(given)
        if given in self.ours:
            return self.ours[given]
        plugins = registered(self.plugins)
        if given in plugins:
            return self.accept(plugins[given].load())
        if ":" in given:
            return self.accept(resolve(given))
        raise UserError(
            f"The {self.noun} '{given}' does not exist here. "
            f"Choose one of: {listed([*self.ours, *plugins], 40)}, or give module:Class."
        )

    def is_ours(self, design: Design) -> bool:
        ours = self.ours.get(design[_key(design)])
        return ours is not None and is_made_with(design, self.class_of(ours))

    def stored(self, design: Design, given: Any = None) -> Entry:
        """What a design was made with: the one that the user gives, one of ours, or an installed plug-in."""
        name = design[_key(design)]
        noted = name if design.get("class", UNNOTED) == UNNOTED else design["class"]
        if given is not None:
            entry = self.named(given)
            cls = self.class_of(entry)
            if is_made_with(design, cls):
                return entry
            remedy = "Leave that out" if self.is_ours(design) else "Give that class"
            raise UserError(f"This was made with {noted}, not with {own_name(cls) or cls.__name__}. {remedy}.")
        if self.is_ours(design):
            return self.ours[name]
        for plugin in registered(self.plugins).values():
            if plugin.name == name or plugin.value == noted:
                entry = self.accept(plugin.load())
                if is_made_with(design, self.class_of(entry)):
                    return entry
        raise UserError(
            f"This was made with a {self.noun} of your own ({noted}), and a stored file never imports code. "
            f"Name it again: --{self.noun} {as_given(noted)}, or {self.argument}=Class in Python."
        )


def _as_method(given: Any) -> type[Learner]:
    if not (isinstance(given, type) and issubclass(given, Learner)):
        raise UserError(f"A method is a subclass of mcl.Learner, and {given!r} is not. Give the class itself.")
    return given


def methods(ours: Mapping[str, type[Learner]] = METHODS | {"pretrain": Pretrain}) -> Catalogue[type[Learner]]:
    return Catalogue("method", "learner", ours, "mcl.methods", _as_method, lambda cls: cls)


def own_code(design: Design, cls: type[Configurable]) -> list[str]:
    """The settings in which the user's own code stood."""
    return [
        name
        for name, value in design.items()
        if OWN_OBJECT in str(value) or (name in cls.importing and ":" in str(value))
    ]


def stored_settings(design: Design, cls: type[Configurable], given: Mapping[str, Any]) -> dict[str, Any]:
    """A design's settings, with those that the user gives, which must include any code."""
    settings = {name: value for name, value in design.items() if name not in ("name", "method", "class")}
    check_names({**settings, **given}, cls)
    for name in own_code(settings, cls):
        if name not in given:
            flag = "--env " if name == "env" else f"--set {name}="
            spelled = f", or {flag}{settings[name]}" if name in cls.importing else ""
            raise UserError(
                f"This was made with code of your own ({name} = {settings[name]}), which a stored file never loads "
                f"by itself. Give it again: {name}=... in Python{spelled.replace(OWN_OBJECT, 'module:name')}."
            )
    return {**settings, **given}


def build_learner(
    design: Design, spec: Spec, weights: Mapping[str, Tensor] | None = None, *, learner: Any = None, **code: Any
) -> Learner:
    """A stored learner, in eval mode. `learner` is its class and `code` its settings, where they are the user's own."""
    cls = methods().stored(design, learner)
    if others := code.keys() - own_code(design, cls):
        raise UserError(f"'{min(others)}' is no code of your own that this was made with. Leave it out.")
    built = cls(spec, **stored_settings(design, cls, code))
    if weights is not None:
        try:
            built.load_state_dict(weights)
        except RuntimeError:
            raise UserError(
                "The stored weights do not fit their settings. Give the code that was trained, and undo any change."
            ) from None
    return built.eval()

"""A design is what a file notes of a learner or a task family, so that it can be built again."""

from collections.abc import Mapping
from typing import Any

from mcl.errors import UserError, listed
from mcl.learners import METHODS
from mcl.learners.base import Learner
from mcl.protocol import Spec
from mcl.runtime.plugins import as_given, is_named, own_name, registered, resolve
from mcl.settings import OWN_OBJECT, Configurable, check_names
from mcl.tasks import Tasks

Design = dict[str, Any]


def describe_learner(learner: Learner) -> Design:
    return {"method": learner.method, **_class_of(learner), **learner.settings}


def describe_tasks(tasks: Tasks) -> Design:
    return {"name": tasks.name, **_class_of(tasks), **tasks.settings}


def _class_of(value: object) -> Design:
    return {"class": name} if (name := own_name(type(value))) else {}


def method_named(method: Any, known: Mapping[str, type[Learner]] = METHODS) -> type[Learner]:
    """The class that the user means by a built-in name, a plug-in's name, "module:Class" or the class itself."""
    if isinstance(method, str):
        if method in known:
            return known[method]
        plugins = registered("mcl.methods")
        if method not in plugins and ":" not in method:
            raise UserError(
                f"The method '{method}' does not exist for these tasks. "
                f"Choose one of: {listed([*known, *plugins], 40)}, or give module:Class."
            )
        method = plugins[method].load() if method in plugins else resolve(method)
    if not (isinstance(method, type) and issubclass(method, Learner)):
        raise UserError(f"A method is a subclass of mcl.Learner, and {method!r} is not. Give the class itself.")
    return method


def is_made_with(design: Design, cls: type[Learner]) -> bool:
    """Format 1 noted a class of the user's own by its `method` alone."""
    return is_named(cls, design["class"]) if "class" in design else cls.method == design["method"]


def method_of(design: Design, given: Any = None, known: Mapping[str, type[Learner]] = METHODS) -> type[Learner]:
    """A stored learner's class: the one that the user gives, one of ours, or an installed plug-in."""
    name, method = str(design.get("class", design["method"])), design["method"]
    if given is not None:
        cls = method_named(given, known)
        # In format 1 a subclass went by its parent's name.
        if is_made_with(design, cls) or ("class" not in design and method in known and issubclass(cls, known[method])):
            return cls
        raise UserError(f"This was trained as {name}, not as {own_name(cls) or cls.method}. Give that class.")
    if method in known and is_made_with(design, known[method]):
        return known[method]
    for entry in registered("mcl.methods").values():
        if (entry.name == method or entry.value == name) and is_made_with(design, cls := method_named(entry.load())):
            return cls
    raise UserError(
        f"This was trained with a method of your own ({name}), and a stored file never imports code. "
        f"Name it again: --method {as_given(name)}, or learner=Class in Python."
    )


def own_code(design: Design, cls: type[Configurable]) -> list[str]:
    """The settings in which the user's own code stood."""
    return [
        name
        for name, value in design.items()
        if OWN_OBJECT in str(value) or (name in cls.importing and ":" in str(value))
    ]


def stored_settings(design: Design, cls: type[Configurable], given: Mapping[str, Any]) -> dict[str, Any]:
    """A design's settings, with those that the user gives. A file may come from anyone, so code must be given."""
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


def build_learner(design: Design, spec: Spec, learner: Any = None, **code: Any) -> Learner:
    """A stored learner, without its weights. `learner` is its class and `code` its settings that are the user's own."""
    cls = method_of(design, learner)
    if others := code.keys() - own_code(design, cls):
        raise UserError(f"'{min(others)}' is no code of your own that this was made with. Leave it out.")
    return cls(spec, **stored_settings(design, cls, code))

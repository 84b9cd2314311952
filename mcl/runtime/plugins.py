"""The user's own code: finding it by name, and telling it from ours.

A stored file never makes us import code. It notes what it was made with, and the user names that again.
"""

import sys
from importlib import import_module, invalidate_caches
from importlib.metadata import EntryPoint, entry_points
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from mcl.errors import UserError

Group = Literal["mcl.methods", "mcl.domains"]


def module_named(name: str) -> Any:
    """A module from the current folder, or an installed one."""
    if name.endswith(".py") or not all(map(str.isidentifier, name.split("."))):
        raise UserError(f"'{name}' is not a module's name. From its folder, give {Path(name).stem}:NAME.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    invalidate_caches()
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"Cannot import '{name}' from {Path.cwd()}: {error}. Run from the folder that holds it."
        ) from None


def resolve(reference: str) -> Any:
    """What "module:name" stands for. Call it only on text that the user gave, never on a stored file's."""
    module_name, _, name = reference.rpartition(":")
    module = module_named(module_name)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise UserError(f"{module.__file__ or module_name} defines no '{name}'. Check the spelling.") from None


def registered(group: Group) -> dict[str, EntryPoint]:
    """What installed packages offer, by name. Nothing is imported until an entry is loaded."""
    return {entry.name: entry for entry in entry_points(group=group)}


def own_name(code: Any) -> str | None:
    """The "module:name" of a class or function, or None if it is one of ours."""
    if code.__module__.partition(".")[0] in ("mcl", "mcl_tasks", "mcl_envs"):
        return None
    return f"{code.__module__}:{code.__qualname__}"


def as_given(stored: str) -> str:
    """How to name a noted class on the command line. A script's own module is `__main__`."""
    return stored.replace("__main__:", "your_script:") if ":" in stored else "module:Class"


def is_named(cls: type, stored: str) -> bool:
    """Whether this is the class that a file noted. Its module may differ: a script's is `__main__`."""
    return own_name(cls) is not None and cls.__name__ == stored.rpartition(":")[2].rpartition(".")[2]

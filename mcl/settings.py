"""Settings are the fields of a dataclass: checked on creation, and stored with a run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, ClassVar, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from mcl.errors import UserError, quoted
from mcl.runtime.plugins import own_name

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Width = Annotated[int, Field(ge=1, le=16_384)]
"""A count whose square must fit in memory, such as a layer's units."""
Natural = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]

# A run holds no code. This marks where an object of the user's own stood.
OWN_OBJECT = "<own object>"


@cache
def _checkers(cls: type) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(cls, include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True)
    return {name: TypeAdapter(hints[name], config=config) for name in setting_names(cls)}


def setting_names(cls: type) -> list[str]:
    return [each.name for each in fields(cls) if each.metadata.get("setting", True)]


@dataclass(eq=False, repr=False)
class Configurable:
    """Base of the learners, the task families and the recipe."""

    importing: ClassVar[tuple[str, ...]] = ("env", "pooling")
    """The settings in which "module:name" imports code. A stored file is never trusted with one of those."""
    locations: ClassVar[tuple[str, ...]] = ()
    """The settings that say where files are, which may move."""
    speed_only: ClassVar[tuple[str, ...]] = ()
    """The settings that change speed and memory, and no result beyond its rounding. A run may resume with others."""

    def __post_init__(self) -> None:
        cls: type = type(self)
        for name, checker in _checkers(cls).items():
            value = getattr(self, name)
            try:
                setattr(self, name, checker.validate_python(value))
            except ValidationError as error:
                expected = error.errors()[0]["msg"].replace("Input should", "it should", 1)
                raise UserError(f"'{name}' is {quoted(value)}, but {expected}. Set another value.") from None

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as JSON values."""
        values = {name: getattr(self, name) for name in setting_names(type(self))}
        values |= {name: OWN_OBJECT for name, value in values.items() if _is_code(value)}
        return dict(to_jsonable_python(values, fallback=lambda _: OWN_OBJECT))


def _is_code(value: object) -> bool:
    """pydantic would run an iterator to its end, and take a callable dataclass of the user's own for data."""
    return isinstance(value, Iterator) or (callable(value) and own_name(type(value)) is not None)


def redeclared(cls: Any, name: str) -> bool:
    """Whether a subclass of the user's own gives one of our settings a default, which then beats a domain's."""
    ours = next(each for each in cls.mro() if not own_name(each))
    inherited = {each.name: each for each in fields(ours)}
    return any(each.name == name and inherited.get(name, each) is not each for each in fields(cls))


def same_setting(one: str, other: str) -> bool:
    """Whether two names stand for one setting, as "rate" and "recipe.rate" do. Only the seed is several parts' own."""
    return one == other or (one != "seed" != other and (one.endswith(f".{other}") or other.endswith(f".{one}")))


def check_names(names: Iterable[str], *classes: type) -> None:
    known = sorted({name for cls in classes for name in setting_names(cls)})
    for name in names:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Its settings are: {', '.join(known)}."
            raise UserError(f"{quoted(name)} is not a setting of this command and method. {hint}")

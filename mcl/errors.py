"""The errors that are the user's to fix."""

import reprlib
from collections.abc import Collection
from itertools import islice


class UserError(ValueError):
    """Bad input or settings. The message says what was expected, what was found and what to do."""


class DivergedError(UserError):
    """The loss or a weight is no longer finite."""


class WriteError(UserError, OSError):
    """A file could not be written."""


def check_size(what: str, size: int, most: int, remedy: str) -> None:
    """Refuse a size past a limit that docs/reference.md states, before any work is done on it."""
    if size > most:
        raise UserError(f"{what} is {size:,}, but the limit is {most:,}. {remedy}")


def listed(names: Collection[object], most: int = 20) -> str:
    """Names for a message, which stays short however many and however long they are."""
    shown = ", ".join(text if len(text) <= 60 else f"{text[:57]}..." for text in map(str, islice(names, most)))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def quoted(value: object) -> str:
    """A value for a message, shortened likewise."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 120
    return shortener.repr(value)

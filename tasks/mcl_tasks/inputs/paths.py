"""Paths for files that are shared, which must not name the user's folders.

A path is told from a starting folder. Where the way there leads through the root, and so would tell all, its folder
goes by an alias that only this machine's cache can resolve.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from mcl import files
from mcl_tasks.inputs.cache import cache_folder, short_digest

ALIASED = re.compile(r"~(?P<alias>[0-9a-f]{24})/(?P<name>[^/]+)")
ABSOLUTE_FOLDER = re.compile(r"""(?<![^\s'"(])(/|[A-Za-z]:\\|\\\\)[^\s/][^:\n]*[/\\]""")
"""From the root of an absolute path, on any system, to the last separator. A colon ends a path in a message."""


def without_folders(text: str) -> str:
    return ABSOLUTE_FOLDER.sub("", text)


def way_to(path: str | Path, start: Path) -> str | None:
    """The way from the folder `start`, or None if it leads through the root."""
    start, target = start.resolve(), Path(path).parent.resolve() / Path(path).name
    return Path(os.path.relpath(target, start)).as_posix() if start.parts[:2] == target.parts[:2] else None


def shareable(path: str | Path, start: Path) -> str:
    if way := way_to(path, start):
        return way
    folder = Path(path).parent.resolve()
    remember(alias := short_digest(str(folder)), folder)
    return f"~{alias}/{Path(path).name}"


def followed(way: str, start: Path) -> str | None:
    """Undoes `shareable`. None is for an alias that this machine does not know."""
    if aliased := ALIASED.fullmatch(way):
        folder = recalled(aliased["alias"])
        return folder and str(Path(folder, aliased["name"]))
    return os.path.normpath(start.resolve() / way)


def remember(alias: str, folder: Path) -> None:
    if recalled(alias) != str(folder):
        with suppress(OSError), files.replacing(_note_of(alias)) as note:
            note.write_bytes(os.fsencode(folder))


def recalled(alias: str) -> str | None:
    return os.fsdecode(_note_of(alias).read_bytes()) if _note_of(alias).is_file() else None


def _note_of(alias: str) -> Path:
    return cache_folder() / "folders" / Path(alias).name

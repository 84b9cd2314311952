"""Predictions laid out as class folders of copies."""

import filecmp
import logging
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

from mcl import UserError, files
from mcl_tasks.classification.classifier.labels import each_of
from mcl_tasks.classification.classifier.piles import UNKNOWN_FOLDER, Entry, Record

logger = logging.getLogger(__name__)


def folder_name(label: Any) -> str:
    """A class's name, with whatever some file system would refuse, hide or follow spelled as in a URL."""
    unsafe = rf'[\x00-\x1f\x7f<>:"/\\|?*]|^[. ]|[. ]$|^(?={UNKNOWN_FOLDER}$).|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)$).'
    return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", str(label)) or "%00"


def to_sort(entries: list[Entry], folder: Path) -> list[Entry]:
    """The files that are not in the folder already, as earlier copies are if it lies within the pile."""
    if any("line" in entry.place for entry in entries):
        raise UserError("Only files can be sorted into folders. For the rows of a table, use --csv.")
    inside = folder.resolve()
    outside = [
        entry
        for entry in entries
        if not (entry.place and Path(entry.place["path"]).parent.resolve().is_relative_to(inside))
    ]
    if not outside:
        raise UserError(f"These files are in {folder} already. Sort them into another folder.")
    return outside


def sorted_into(folder: Path, records: Iterable[Record]) -> Iterator[Record]:
    """Copy each record's file as it passes. A copy from an earlier run stays wherever the user has since moved it."""
    earlier, kept = defaultdict(list), 0
    for path in filter(Path.is_file, folder.glob("*/*")):
        earlier[_first_name(path)].append(path)
    for record in records:
        if "error" not in record:
            source = Path(record["path"])
            if any(filecmp.cmp(source, copy, shallow=False) for copy in earlier[_first_name(source)]):
                kept += 1
            else:
                try:
                    for name in [*map(folder_name, each_of(record.get("labels", record.get("label"))))] or [
                        UNKNOWN_FOLDER
                    ]:
                        _copy(source, folder, name)
                except UserError as error:
                    record = record | {"error": str(error)}
        yield record
    if kept:
        logger.warning("%s had %d of these files already, and they stay where they are.", folder, kept)


def _first_name(path: Path) -> str:
    return re.sub(r"(~\d+)+$", "", path.stem) + path.suffix


def _copy(source: Path, folder: Path, class_name: str) -> None:
    """The copy gets its name only once it is whole, and under a lock, so that no other process takes that name."""
    into = folder / class_name
    names = chain([source.name], (f"{source.stem}~{number}{source.suffix}" for number in count(2)))
    with files.writing(into / source.name), files.partial_file(folder) as temporary:
        shutil.copy2(source, temporary)
        with files.locked(into):
            into.mkdir(exist_ok=True)
            temporary.rename(next(into / name for name in names if not os.path.lexists(into / name)))

"""The library speaks through `logging`. This shows that, and progress bars, on standard error when asked to."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mcl.runtime.distributed import rank

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=rank() > 0)
logger = logging.getLogger(__name__)
_quiet: ContextVar[bool | None] = ContextVar("quiet", default=None)


def printable(text: str) -> str:
    """Users' text for a terminal: control codes, and bytes that are no characters, are spelled out."""
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(unsafe, lambda found: ascii(found[0])[1:-1], text)


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not _quiet.get():
            console.print(printable(record.getMessage()))


@contextmanager
def shown(*, quiet: bool = False, insist: bool = False) -> Iterator[None]:
    """Show progress and our log for a block or, with `quiet`, nothing there or in any block within it.

    A program that has set up logging keeps its own handlers and levels, unless we `insist`.
    """
    ours = map(logging.getLogger, ("mcl", "mcl_tasks", "mcl_envs"))
    loggers = [each for each in ours if insist or not each.hasHandlers()]
    levels, handler, token = [each.level for each in loggers], _ToConsole(), _quiet.set(quiet or bool(_quiet.get()))
    for each in loggers:
        each.addHandler(handler)
        each.setLevel(each.level or logging.INFO)
    try:
        yield
    finally:
        _quiet.reset(token)
        for each, level in zip(loggers, levels, strict=True):
            each.removeHandler(handler)
            each.setLevel(level)


@contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much more is done. `total` is None for a stream of unknown length.

    A terminal gets a bar with the time left. A log gets a line after a few seconds, then one a minute.
    """
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    started = time.monotonic()
    next_line, count, first = started + 10, done, True
    drawn = console.is_terminal and _quiet.get() is False
    # rich moves what is printed meanwhile above the bar, which would take it out of a redirected standard output.
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    with bar if drawn else nullcontext():
        task = bar.add_task(printable(title), total=total, completed=done)

        def advance(amount: int) -> None:
            nonlocal started, done, next_line, count, first
            count += amount
            bar.update(task, completed=count)
            now = time.monotonic()
            if first:  # It has paid for loading and warming up, so it says little about the rest.
                started, done, next_line, first = now, count, max(next_line, now + 5), False
            if total and not drawn and now > next_line and done < count < total:
                left = timedelta(seconds=round((now - started) / (count - done) * (total - count)))
                logger.info("%s: %d of %d, about %s left", title, count, total, left)
                next_line = now + 60

        yield advance

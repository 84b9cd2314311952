"""Progress and remarks, on standard error, from the first process alone."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mcl.distributed import rank

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=rank() > 0)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much more is done.

    A terminal gets a bar with the time left. A log gets a line after a few seconds, then one a minute.
    """
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    started = time.monotonic()
    next_line, count, first = started + 10, done, True
    with Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=total, completed=done)

        def advance(amount: int) -> None:
            nonlocal started, done, next_line, count, first
            count += amount
            bar.update(task, completed=count)
            now = time.monotonic()
            if first:  # It has paid for loading and warming up, so it says little about the rest.
                started, done, next_line, first = now, count, max(next_line, now + 5), False
            if bar.disable and now > next_line and done < count < total:
                left = timedelta(seconds=round((now - started) / (count - done) * (total - count)))
                console.print(f"{title}: {count} of {total}, about {left} left")
                next_line = now + 60

        yield advance

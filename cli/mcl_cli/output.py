"""Standard output holds the result and nothing else."""

import errno
import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any


@contextmanager
def working() -> Iterator[None]:
    """Set the process up for training. The library's log and warnings, and whatever users' environments print,
    go to standard error."""
    from mcl.runtime.hardware import keep_freed_memory
    from mcl.runtime.progress import console, printable, shown

    keep_freed_memory()
    with shown(insist=True), warnings.catch_warnings(), redirect_stdout(sys.stderr):
        # Ours are remarks to the user, which no filter may hide or turn into a traceback.
        warnings.filterwarnings("default", category=UserWarning, module=r"mcl(_tasks|_envs|_cli)?(\.|$)")
        warnings.showwarning = lambda message, *_: console.print(printable(f"Warning: {message}"))
        yield


def explained(error: Exception) -> str | None:
    """The message for an error that is about the user's input or machine. Any other is a fault, and keeps its trace."""
    from mcl import UserError
    from mcl.runtime.hardware import is_out_of_memory
    from mcl.runtime.progress import printable

    if is_out_of_memory(error):
        return "There is not enough memory. Lower the sizes that you set, such as 'batch'."
    about_disk = isinstance(error, OSError) and (error.filename or error.errno in (errno.ENOSPC, errno.EFBIG))
    if not (isinstance(error, UserError) or about_disk):
        return None
    message = printable(str(error))
    return message if len(message) <= 2000 else f"{message[:1500]} ... {message[-400:]}"


def emit(value: Any, lines: list[str], as_json: bool) -> None:
    """Each of the lines stays one, whatever a user's name in it holds."""
    from mcl.runtime.distributed import rank

    if rank() == 0:
        print(json.dumps(value) if as_json else "\n".join(map(escaped, lines)))


def escaped(text: str, breaks: bool = False) -> str:
    """Control codes are spelled out, and so are tabs and line ends unless `breaks` may stay."""
    if text.isprintable():
        return text
    from mcl.runtime.progress import printable

    if breaks:
        return "\r".join(map(printable, text.split("\r")))
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def brief(results: dict[str, Any]) -> dict[str, Any]:
    """The per-task values stay in results.json."""
    return {name: value for name, value in results.items() if name not in ("values", "distinct")}


def emit_results(results: dict[str, Any], as_json: bool) -> None:
    from mcl_tasks.experiments.prose import sentences

    emit(brief(results), [*sentences(results), f"Run: {results['run']}"], as_json)

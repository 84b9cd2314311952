"""Standard output holds the result and nothing else."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any


@contextmanager
def working() -> Iterator[None]:
    """Set the process up for training, and send whatever users' environments print to standard error."""
    from mcl.hardware import keep_freed_memory

    keep_freed_memory()
    with redirect_stdout(sys.stderr):
        yield


def emit(value: Any, lines: list[str], as_json: bool) -> None:
    from mcl.distributed import rank

    if rank() == 0:
        print(json.dumps(value) if as_json else "\n".join(lines))


def brief(results: dict[str, Any]) -> dict[str, Any]:
    """The per-task values stay in results.json."""
    return {name: value for name, value in results.items() if name not in ("values", "distinct")}


def emit_results(results: dict[str, Any], as_json: bool) -> None:
    from mcl_tasks.experiments.prose import sentences

    emit(brief(results), [*sentences(results), f"Run: {results['run']}"], as_json)

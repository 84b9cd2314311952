"""The `mcl` command: parse, call the library, print. A command imports torch only when it runs."""

import atexit
import gc
import io
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

from mcl_cli import data, models, navigate, regress, runs, studies, training
from mcl_cli.output import explained


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser would keep a repeated flag's last value, and pass over the others."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, times in Counter(given).items():
            if times > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                raise typer.BadParameter(f"{flag.opts[0]} takes one value, but is given {times} times. Give it once.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Learn from a few examples: image classification, regression and meta-RL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(regress.regress, navigate.navigate, training.classify, training.pretrain, training.train),
    *(runs.evaluate, runs.resume, studies.report, studies.analyse, studies.sweep),
    *(*models.COMMANDS, data.data),
):
    app.command(cls=Command)(command)


def main() -> None:
    # Importing the libraries makes a million objects that stay. By default the collector looks through them again and
    # again, and once more at the end, which is a third of a short command's time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file gets UTF-8, since the code page that Windows would give it may lack a user's letters.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        app()
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        if not (message := explained(error)):
            raise
        sys.exit(f"Error: {message}")

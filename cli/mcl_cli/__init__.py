"""The `mcl` command: parse, call the library, print. A command imports torch only when it runs."""

import io
import sys

import typer

from mcl_cli import data, models, regress, runs, studies, training
from mcl_cli.output import explained

app = typer.Typer(
    help="Learn from a few examples: image classification, regression and meta-RL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(regress.regress, training.navigate, training.classify, training.pretrain, training.train),
    *(runs.evaluate, runs.resume, studies.report, studies.analyse, studies.sweep),
    *(*models.COMMANDS, data.data),
):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A redirected stream may have a code page that lacks a user's text.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        if not (message := explained(error)):
            raise
        sys.exit(f"Error: {message}")

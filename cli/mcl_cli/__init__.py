"""The `mcl` command: parse, call the library, print. A command imports torch only when it runs."""

import sys

import typer

from mcl_cli import data, models, regress, runs, studies, training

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
    try:
        app()
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        from mcl import UserError
        from mcl.hardware import is_out_of_memory
        from mcl.progress import printable

        if is_out_of_memory(error):
            sys.exit("Error: There is not enough memory. Lower the sizes that you set, such as 'batch'.")
        # An OSError that names a file is about the user's disk. Any other error is a fault, and keeps its trace.
        if not (isinstance(error, UserError) or getattr(error, "filename", None)):
            raise
        sys.exit(printable(f"Error: {error}"))

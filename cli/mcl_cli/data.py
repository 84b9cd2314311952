"""The command for data sets."""

from typing import Annotated

from typer import Argument

from mcl_cli import options as o
from mcl_cli.output import emit, working


def data(
    name: Annotated[str | None, Argument(help="A data set or a folder.", show_default=False)] = None,
    data_dir: o.DataDir = None,
    as_json: o.Json = False,
) -> None:
    """List the data sets, or verify one. It is downloaded if need be, and all its images are read."""
    with working():
        from mcl_tasks.classification.datasets.inventory import inventory, verify
        from mcl_tasks.experiments.prose import as_lines

        rows = verify(name, data_dir) if name else inventory(data_dir)
    emit(rows, as_lines([list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)], "text"), as_json)

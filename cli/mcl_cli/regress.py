"""The command that trains on sinusoids or on a table."""

from typing import Annotated

from typer import Option

from mcl_cli import options as o
from mcl_cli.training import start


def regress(
    shots: o.Shots = None,
    table: o.TableFile = None,
    task: Annotated[
        list[str] | None, Option(help="The column that names each row's series. Repeat it to nest.")
    ] = None,
    x: Annotated[list[str] | None, Option(help="An input column. It can repeat.")] = None,
    y: Annotated[str | None, Option(help="The column to predict.")] = None,
    categorical: Annotated[list[str] | None, Option(help="An input whose numbers are categories.")] = None,
    maximise: Annotated[bool, Option("--maximise", help="Test suggestions that aim for the highest target.")] = False,
    minimise: Annotated[bool, Option("--minimise", help="Test suggestions that aim for the lowest target.")] = False,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    sheet: o.Sheet = None,
    method: o.Method = None,
    preset: o.Preset = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    out: o.Out = None,
    config: o.Config = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Train, test and plot on sinusoids, or on a table."""
    o.check_found([table], "Give the table's path with --table.")
    settings = o.gather(config, assignments, method=method, preset=preset, steps=steps, seed=seed)
    settings |= o.given(shots=shots, table=table, task=task, x=x, y=y, categorical=categorical)
    settings |= o.given(decimal=decimal, dates=dates, sheet=sheet, goal=o.goal(maximise, minimise))
    start("regress", settings, out, device, as_json)

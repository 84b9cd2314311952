"""The commands that show and compare what runs learned."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mcl_cli import options as o
from mcl_cli.output import brief, emit, working


class Analysis(StrEnum):
    components = "components"
    attributes = "attributes"
    outliers = "outliers"
    embeddings = "embeddings"


def report(
    folders: o.Runs,
    out: Annotated[Path | None, Option(help="By default report.html, inside the run if there is only one.")] = None,
    tensorboard: Annotated[Path | None, Option(help="Also write the learning curves here, for TensorBoard.")] = None,
) -> None:
    """Write one self-contained HTML page about runs."""
    with working():
        from mcl.files import together
        from mcl.storage.runs import Run
        from mcl_tasks.experiments.report import write_report
        from mcl_tasks.experiments.tensorboard import write_tensorboard

        out = out or (folders[0] if len(folders) == 1 else Path()) / "report.html"
        runs = [Run(folder) for folder in folders]
        with together():
            write_report(runs, out)
            if tensorboard:
                write_tensorboard(runs, tensorboard)
    emit(None, [f"Wrote {out}"], as_json=False)


def analyse(
    analysis: Analysis,
    folder: Annotated[Path, Argument(metavar="RUN")],
    data_dir: o.DataDir = None,
    method: o.OwnMethod = None,
    domain: o.OwnDomain = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Redo one of the papers' analyses on a run on images. The picture joins the run's plots."""
    with working():
        from mcl import UserError
        from mcl.storage.runs import Run
        from mcl.training.results import written
        from mcl_tasks import Images, load, plotting
        from mcl_tasks.classification.analyses import ANALYSES

        run = Run(folder)
        changes = o.gather(None, assignments, data_dir=data_dir)
        learner, tasks = load(folder, learner=method, tasks=domain, **changes)
        if not isinstance(tasks, Images):
            raise UserError(f"{folder} is not a run on images. Its own pictures are in {run.plots}.")
        picture, figures = ANALYSES[analysis](tasks, learner)
        path = run.plots / f"{analysis}.png"
        plotting.save(picture, path)
    shown = {name: written(value, "accuracy") if isinstance(value, dict) else value for name, value in figures.items()}
    lines = [
        f"{name}: {value:.3f}" if isinstance(value, float) else f"{name}: {value}" for name, value in shown.items()
    ]
    emit(figures | {"plot": str(path)}, [*lines, f"Wrote {path}"], as_json)


def sweep(
    command: Annotated[str, Argument(help="regress, navigate, classify, pretrain, a domain's name or module:Class.")],
    over: Annotated[list[str], Option(metavar="NAME=A,B,C", help="A setting and its values. It can repeat.")],
    out: Annotated[Path, Option(help="The folder for the runs. The same command goes on where it stopped.")],
    method: o.Method = None,
    preset: o.Preset = None,
    steps: o.Steps = None,
    config: o.Config = None,
    assignments: o.Set = None,
    data_dir: o.DataDir = None,
    style: o.Format = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Run a training command for every combination of settings. Seeds are pooled, and validation chooses."""
    o.check_one_form(as_json, style, "--format")
    with working():
        from mcl_tasks.experiments.prose import as_lines, comparison
        from mcl_tasks.experiments.registry import domain_named
        from mcl_tasks.experiments.sweep import sweep

        fixed = o.gather(config, assignments, method=method, preset=preset, data_dir=data_dir) | o.given(steps=steps)
        axes = {name: o.parse_values(text) for name, text in o.assigned(over).items()}
        results = sweep(domain_named(command, fixed | axes), fixed, axes, out, device)
    emit([brief(each) for each in results], as_lines(comparison(results), style or "text"), as_json)

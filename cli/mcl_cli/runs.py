"""The commands that take runs."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mcl_cli import options as o
from mcl_cli.output import brief, emit, emit_results, working

if TYPE_CHECKING:
    from mcl.runs import Run

Runs = Annotated[list[Path], Argument(metavar="RUN...", show_default=False)]


class Style(StrEnum):
    text = "text"
    markdown = "markdown"
    latex = "latex"


def _located(run: "Run", data_dir: Path | None) -> dict[str, Any]:
    """MCL_DATA_DIR may be set for good, so runs that read no data set pass over it."""
    return {"data_dir": data_dir} if data_dir and "data_dir" in run.config["tasks"] else {}


def evaluate(
    folders: Runs,
    episodes: Annotated[int | None, Option(help="Test tasks. By default, as many as the first run had.")] = None,
    shots: o.Shots = None,
    seed: Annotated[int, Option(help="Seed of the test tasks.")] = 0,
    data_dir: o.DataDir = None,
    env: o.Env = None,
    table: o.TableFile = None,
    style: Annotated[Style | None, Option("--format", help="Print a table in this form.")] = None,
    device: o.Device = "auto",
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Test runs again. Several give a paired comparison with the first."""
    with working():
        from mcl.hardware import pick_device
        from mcl.runs import Run
        from mcl_tasks.experiments import trained
        from mcl_tasks.results import as_text, comparison, figure, paired, summarise

        changes = o.gather(None, assignments, shots=shots, env=env, table=table)
        experiments = [(run, trained(run, changes | _located(run, data_dir))) for run in map(Run, folders)]
        results = []
        for run, each in experiments:
            each.learner.to(pick_device(device))
            score = each.test(episodes, seed)
            episodes = score.episodes
            results.append(summarise(score, each.tasks, each.learner, each.recipe, run, seed))
    if len(results) == 1 and (as_json or not style):
        emit_results(results[0], as_json)
        return
    notes = [] if style in (Style.markdown, Style.latex) else dict.fromkeys(n for r in results for n in r["notes"])
    gaps = [paired(each, results[0]) for each in results]
    value = [brief(each) | {"difference": gap and figure(gap)} for each, gap in zip(results, gaps, strict=True)]
    emit(value, [as_text(comparison(results), style or Style.text), *notes], as_json)


def resume(
    folder: Annotated[Path, Argument(metavar="RUN")],
    data_dir: o.DataDir = None,
    env: o.Env = None,
    table: o.TableFile = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Go on after an interruption, to the result of an unbroken run."""
    with working():
        from mcl.files import read_json
        from mcl.runs import Run
        from mcl_tasks.experiments import Experiment

        run = Run(folder)
        if run.results_file.exists():
            results = read_json(run.results_file) | {"run": str(folder)}
        else:
            changes = o.given(env=env, table=table) | _located(run, data_dir)
            results = Experiment.reopen(run, changes).carry_out(folder, device, resume=True)
    emit_results(results, as_json)

"""The commands that take runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mcl_cli import options as o
from mcl_cli.output import brief, emit, emit_results, working


def evaluate(
    folders: o.Runs,
    episodes: Annotated[int | None, Option(help="Test tasks. By default, as many as the first run had.")] = None,
    shots: o.Shots = None,
    seed: Annotated[int, Option(help="Seed of the test tasks.")] = 0,
    data_dir: o.DataDir = None,
    env: o.Env = None,
    table: o.TableFile = None,
    style: o.Format = None,
    device: o.Device = "auto",
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Test runs again. Several give a paired comparison with the first."""
    with working():
        from mcl.hardware import pick_device
        from mcl.runs import Run
        from mcl_tasks.experiments.experiment import trained
        from mcl_tasks.experiments.prose import as_text, comparison
        from mcl_tasks.experiments.results import figure, paired, summarise

        changes = o.gather(None, assignments, shots=shots, env=env, table=table)
        experiments = [(run, trained(run, changes | o.located(run, data_dir))) for run in map(Run, folders)]
        results = []
        for run, each in experiments:
            each.learner.to(pick_device(device))
            score = each.test(episodes, seed)
            episodes = score.episodes
            results.append(summarise(score, each.tasks, each.learner, each.recipe, run, seed))
    if len(results) == 1 and (as_json or not style):
        emit_results(results[0], as_json)
        return
    notes = [] if style in (o.Style.markdown, o.Style.latex) else dict.fromkeys(n for r in results for n in r["notes"])
    gaps = [paired(each, results[0]) for each in results]
    value = [brief(each) | {"difference": gap and figure(gap)} for each, gap in zip(results, gaps, strict=True)]
    emit(value, [as_text(comparison(results), style or o.Style.text), *notes], as_json)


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
        from mcl_tasks.experiments.experiment import Experiment

        run = Run(folder)
        if run.results_file.exists():
            results = read_json(run.results_file) | {"run": str(folder)}
        else:
            changes = o.given(env=env, table=table) | o.located(run, data_dir)
            results = Experiment.reopen(run, changes).carry_out(folder, device, resume=True)
    emit_results(results, as_json)

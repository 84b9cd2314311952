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
    split: Annotated[str | None, Option(help="A named split of an environment's tasks.")] = None,
    data_dir: o.DataDir = None,
    env: o.Env = None,
    table: o.TableFile = None,
    methods: o.OwnMethods = None,
    domains: o.OwnDomains = None,
    style: o.Format = None,
    device: o.Device = "auto",
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Test runs again. Several give a paired comparison with the first."""
    o.check_one_form(as_json, style, "--format")
    o.check_found(folders, o.NO_RUN)
    with working():
        from mcl.storage.runs import Run
        from mcl.training.results import paired
        from mcl_tasks.experiments.comparing import evaluate_runs
        from mcl_tasks.experiments.prose import as_lines, comparison

        runs = [Run(folder) for folder in folders]
        changes = o.gather(None, assignments, shots=shots, split=split, env=env, table=table, data_dir=data_dir)
        results = evaluate_runs(
            runs, changes, methods or (), domains or (), episodes=episodes, seed=seed, device=device
        )
    if len(results) == 1 and not style:
        emit_results(results[0], as_json)
        return
    notes = [] if style in (o.Style.markdown, o.Style.latex) else dict.fromkeys(n for r in results for n in r["notes"])
    value = [brief(each) | {"difference": paired(each, results[0])} for each in results]
    emit(value, [*as_lines(comparison(results), style or o.Style.text), *notes], as_json)


def resume(
    folder: Annotated[Path, Argument(metavar="RUN")],
    steps: Annotated[int | None, Option(help="Train longer, to this many steps in all.")] = None,
    tensorboard: o.TensorBoard = None,
    data_dir: o.DataDir = None,
    env: o.Env = None,
    table: o.TableFile = None,
    method: o.OwnMethod = None,
    domain: o.OwnDomain = None,
    device: o.Device = "auto",
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Go on after an interruption, to the result of an unbroken run. With --steps, train a run longer."""
    o.check_found([folder], o.NO_RUN)
    with working():
        from mcl.storage.runs import Run
        from mcl_tasks.experiments.experiment import resume

        changes = o.gather(None, assignments, env=env, table=table, data_dir=data_dir)
        results = resume(Run(folder), changes, method, domain, device, steps=steps, tensorboard=tensorboard)
    emit_results(results, as_json)

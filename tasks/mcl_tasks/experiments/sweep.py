"""One run for every combination of some settings' values."""

from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mcl import UserError, distributed
from mcl.errors import DivergedError
from mcl.files import read_json, write_json
from mcl.progress import console
from mcl.runs import Run
from mcl_tasks.experiments.domain import Domain, Settings
from mcl_tasks.experiments.experiment import Experiment
from mcl_tasks.experiments.results import Results, pooled_over_seeds


def sweep(domain: Domain, fixed: Settings, axes: dict[str, list[Any]], out: Path, device: str) -> list[Results]:
    """One result per combination, with the seeds' results pooled. Called again, it goes on where it stopped."""
    record = out / "sweep.json"
    started = {"tasks": domain.tasks.name} | {name: str(value) for name, value in fixed.items() if name != "data_dir"}
    if record.exists() and read_json(record) != started:
        raise UserError(f"{out} holds a sweep with other fixed settings: {read_json(record)}. Choose another --out.")
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    for point in points:
        Experiment.plan(domain, fixed | point)  # A bad value late in the sweep should not wait its turn.
    if distributed.rank() == 0 and not record.exists():
        Run(out).check_unused()
        write_json(record, started)
    groups: dict[str, list[Results]] = {}
    for point in points:
        run = Run(out / ",".join(f"{name}={quote(str(value), safe='')}" for name, value in sorted(point.items())))
        if run.results_file.exists():
            results = read_json(run.results_file)
        else:
            try:
                results = Experiment.plan(domain, fixed | point).carry_out(run.folder, device, resume=True)
            except DivergedError as error:
                console.print(f"{run.folder} is left out. {error}")
                continue
        label = ", ".join(f"{name}={value}" for name, value in point.items() if name != "seed")
        groups.setdefault(label or "all seeds", []).append(results)
    if not groups:
        raise UserError("Every run of the sweep diverged. Try lower values.")
    return [pooled_over_seeds(group) | {"run": label} for label, group in groups.items()]

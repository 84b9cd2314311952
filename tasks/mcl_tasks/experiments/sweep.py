"""One run for every combination of some settings' values."""

import logging
import math
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from mcl import Score, UserError
from mcl.errors import DivergedError, check_size
from mcl.files import read_json, write_json
from mcl.runtime import distributed
from mcl.settings import same_setting
from mcl.storage.runs import Run
from mcl.training.results import Results, finite, over_seeds, same_tasks, score_of
from mcl_tasks.domain import Domain, Settings
from mcl_tasks.experiments.experiment import Experiment

logger = logging.getLogger(__name__)


def sweep(domain: Domain, fixed: Settings, axes: dict[str, list[Any]], out: Path, device: str) -> list[Results]:
    """One result per combination, with the seeds' results pooled. Called again, it goes on where it stopped.

    Among combinations that meet the same tasks, the one that validates best is `chosen`.
    """
    if both := {name for name in axes if any(same_setting(name, other) for other in fixed)}:
        raise UserError(f"'{min(both)}' is both fixed and swept over. Give it once.")
    record = out / "sweep.json"
    movable = domain.tasks.locations
    started = {"tasks": domain.tasks.name} | {name: str(value) for name, value in fixed.items() if name not in movable}
    if record.exists() and read_json(record) != started:
        raise UserError(f"{out} holds a sweep with other fixed settings: {read_json(record)}. Choose another --out.")
    check_size("The number of runs in the sweep", math.prod(map(len, axes.values())), 10_000, "Give fewer values.")
    points = {
        _folder(point): point for values in product(*axes.values()) if (point := dict(zip(axes, values, strict=True)))
    }
    if not points:
        raise UserError("A sweep needs values to try. Give --over NAME=A,B.")
    for folder, point in points.items():  # A bad value late in the sweep should not wait its turn.
        planned, run = Experiment.plan(domain, fixed | point), Run(out / folder)
        if run.config_file.exists():
            run.check_same(planned.learner, planned.tasks.seen_by(planned.learner), planned.recipe)
    if distributed.rank() == 0 and not record.exists():
        Run(out).check_unused()
        write_json(record, started)
    groups: dict[str, list[Results]] = {}
    sign = 1 if domain.tasks.higher_is_better else -1
    for folder, point in points.items():
        run = Run(out / folder)
        try:
            if not (run.trained and run.results_file.exists()):
                Experiment.plan(domain, fixed | point).run(run.folder, device=device, resume=True)
        except DivergedError as error:
            logger.warning("%s is left out. %s", run.folder, error)
            continue
        finally:
            if [*out.glob("*")] == [record]:  # No run began, so the folder stays free for a corrected command.
                with suppress(OSError):
                    record.unlink()
                    out.rmdir()
        label = ", ".join(f"{name}={value}" for name, value in point.items() if name != "seed")
        groups.setdefault(label or "all seeds", []).append(run.results | {"validation": _validation(run, sign)})
    if not groups:
        raise UserError("Every run of the sweep diverged. Try lower values.")
    rows = [pooled_over_seeds(group) | {"run": label} for label, group in groups.items()]
    for row in rows:
        rivals = [other for other in rows if same_tasks(other, row) and other["validation"] is not None]
        row["chosen"] = len(rivals) > 1 and row is max(rivals, key=lambda other: sign * other["validation"])
    return rows


def _folder(point: Settings) -> str:
    return ",".join(f"{name}={quote(str(value), safe='')}" for name, value in sorted(point.items()))


def _validation(run: Run, sign: int) -> float:
    """The validation score of the weights that the run kept."""
    scores = [row[run.results["metric"]] for row in run.history]
    if run.config["recipe"].get("keep") == "last":
        return scores[-1]
    return sign * max((sign * score for score in scores if math.isfinite(score)), default=math.nan)


def pooled_over_seeds(runs: list[Results]) -> Results:
    """Each task's mean over runs on the same tasks, with each run's mean in `seeds`."""
    first, seeds = runs[0], [each["mean"] for each in runs]
    score = Score(first["metric"], np.mean([score_of(each).values for each in runs], 0), distinct=first["distinct"])
    kept = {name: first[name] for name in ("metric", "episodes", "method", "protocol", "notes", "distinct")}
    validation = finite(float(np.mean([each["validation"] for each in runs])))
    return kept | over_seeds(score, seeds) | {"seeds": seeds, "validation": validation, "values": score.values.tolist()}

"""Several runs, tested on the same tasks."""

from collections.abc import Sequence
from typing import Any, TypeVar

from mcl import UserError
from mcl.runtime.hardware import pick_device
from mcl.storage import building
from mcl.storage.runs import Run
from mcl.training.results import Results, summarise
from mcl_tasks.domain import Settings
from mcl_tasks.experiments.experiment import Experiment
from mcl_tasks.experiments.registry import CATALOGUE

Entry = TypeVar("Entry")


def evaluate_runs(
    runs: Sequence[Run],
    changes: Settings,
    methods: Sequence[Any] = (),
    domains: Sequence[Any] = (),
    *,
    episodes: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> list[Results]:
    """Test each run again, by default on as many tasks as the first had. Each takes the user's code that it needs."""
    learners = _dealt(methods, building.methods(), [run.config["learner"] for run in runs])
    families = _dealt(domains, CATALOGUE, [run.config["tasks"] for run in runs])
    experiments = [
        Experiment.reopen(run, _meant_for(run, runs, changes), learner, family, trained=True)
        for run, learner, family in zip(runs, learners, families, strict=True)
    ]
    results: list[Results] = []
    for run, experiment in zip(runs, experiments, strict=True):
        experiment.learner.to(pick_device(device))
        score = experiment.test(results[0]["episodes"] if results else episodes, seed)
        results.append(summarise(score, experiment.tasks, experiment.learner, experiment.recipe, run))
    return results


def _dealt(
    given: Sequence[Any], catalogue: building.Catalogue[Entry], designs: list[building.Design]
) -> list[Entry | None]:
    """For each design, the one of the user's classes that it was made with, if it needs one."""
    dealt: list[Entry | None] = [None] * len(designs)
    for name in given:
        entry = catalogue.named(name)
        takers = [at for at, design in enumerate(designs) if building.is_made_with(design, catalogue.class_of(entry))]
        if len(designs) > 1:  # A subclass may go by its parent's name, and must not take the parent's run.
            takers = [at for at in takers if not catalogue.is_ours(designs[at])]
        if not takers:
            raise UserError(f"None of these runs needs the {catalogue.noun} {name}. Leave it out.")
        for at in takers:
            dealt[at] = entry
    return dealt


def _meant_for(run: Run, runs: Sequence[Run], changes: Settings) -> Settings:
    """The changes, less any setting that only other runs have, and any code that only they name."""

    def takes(each: Run, name: str) -> bool:
        return name in each.config["tasks"] or ":" in str(each.config["learner"].get(name))

    for_others = {name for name in changes if not takes(run, name) and any(takes(each, name) for each in runs)}
    return {name: value for name, value in changes.items() if name not in for_others}

"""Several runs, tested on the same tasks."""

from collections.abc import Sequence
from typing import Any

from mcl import METHODS
from mcl.runtime.hardware import pick_device
from mcl.storage.building import is_made_with, method_named
from mcl.storage.runs import Run
from mcl.training.results import Results, summarise
from mcl_tasks.experiments.domain import Settings
from mcl_tasks.experiments.experiment import trained
from mcl_tasks.experiments.registry import domain_named, is_made_on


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
    learners, families = [method_named(each) for each in methods], [domain_named(each) for each in domains]
    experiments = []
    for run in runs:
        design, tasks = run.config["learner"], run.config["tasks"]
        # A subclass may go by its parent's name, and must not take the parent's run.
        own_method, own_tasks = "class" in design or design["method"] not in METHODS, "class" in tasks
        learner = next((each for each in learners if own_method and is_made_with(design, each)), None)
        family = next((each for each in families if own_tasks and is_made_on(tasks, each)), None)
        if len(runs) == 1:
            learner, family = learner or next(iter(learners), None), family or next(iter(families), None)
        experiments.append(trained(run, _meant_for(run, runs, changes), learner, family))
    results: list[Results] = []
    for run, experiment in zip(runs, experiments, strict=True):
        experiment.learner.to(pick_device(device))
        score = experiment.test(results[0]["episodes"] if results else episodes, seed)
        results.append(summarise(score, experiment.tasks, experiment.learner, experiment.recipe, run))
    return results


def _meant_for(run: Run, runs: Sequence[Run], changes: Settings) -> Settings:
    """Without `data_dir` if the run reads no data set, and without code that only other runs' learners name."""

    def is_code(each: Run, name: str) -> bool:
        return ":" in str(each.config["learner"].get(name))

    others = {name for name in changes if not is_code(run, name) and any(is_code(each, name) for each in runs)}
    unused = others | ({"data_dir"} - run.config["tasks"].keys())
    return {name: value for name, value in changes.items() if name not in unused}

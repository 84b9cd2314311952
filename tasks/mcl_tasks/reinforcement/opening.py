"""From settings to a checked environment and a log that is read."""

from functools import partial
from pathlib import Path

from mcl import UserError
from mcl_envs.copies import time_limit
from mcl_tasks.reinforcement.checker import check, check_form
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.logs.datasets import is_dataset, read_dataset
from mcl_tasks.reinforcement.logs.log import Log, Spaces
from mcl_tasks.reinforcement.logs.table import read_table
from mcl_tasks.reinforcement.logs.trainer import Absent
from mcl_tasks.reinforcement.settings import Settings


def opened(tasks: Settings) -> Family:
    """Also fills in what only the environment or the log can tell, such as the horizon."""
    if tasks.env is None:
        family = Family(partial(Absent, *_read(tasks, None).spaces), None, None, 0)
    else:
        keys, processes = tuple(dict.fromkeys(["success", *tasks.info_keys])), tasks.parallel * tasks.processes
        family = Family(tasks.env, tasks.sample_task, tasks.set_task, processes, keys, tasks.split)
        check_form(family, online=tasks.online)
        if tasks.logs is not None:
            _read(tasks, (family.env.observation_space, family.env.action_space))

    checked_before = tasks.budget and tasks.checked_steps and tasks.horizon
    if tasks.budget == 0:
        tasks.horizon = tasks.horizon or time_limit(family.env) or (tasks.log.horizon if tasks.log else None)
    elif not checked_before:
        manner = {"sparse": tasks.sparse, "online": tasks.online, "trained": tasks.layout is not None}
        tasks.horizon, steps = check(family, tasks.horizon, tasks.budget, **manner)
        tasks.checked_steps = steps if tasks.budget else None
    return family


def _read(tasks: Settings, spaces: Spaces | None) -> Log:
    if is_dataset(tasks.logs):
        log = read_dataset(tasks.logs, tasks.task, spaces)
    else:
        tasks.logs = Path(tasks.logs).resolve() if isinstance(tasks.logs, str | Path) else tasks.logs
        log = read_table(tasks, spaces)
    summary = {"steps": log.steps, "checksum": log.digest}
    if tasks.layout and tasks.env is None and summary != tasks.log_summary:
        raise UserError(f"{log.name} is not the log that this run held tasks out of. Give that one: --set logs=FILE")
    tasks.log, tasks.log_summary = log, summary
    return log

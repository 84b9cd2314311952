"""A Minari data set as a log."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mcl import UserError
from mcl_envs.copies import MASK
from mcl_envs.spaces import allowed, rows
from mcl_tasks.inputs.spaces import blaming, check_observations
from mcl_tasks.reinforcement.actions import actions_of
from mcl_tasks.reinforcement.design import check_fits
from mcl_tasks.reinforcement.logs.log import Episode, Log, Spaces
from mcl_tasks.reinforcement.running import LARGEST

PREFIX = "minari:"


def is_dataset(logs: Any) -> bool:
    return hasattr(logs, "iterate_episodes") or (isinstance(logs, str) and logs.startswith(PREFIX))


def read_dataset(logs: Any, task: str | None, spaces: Spaces | None) -> Log:
    """`task` is a key of the episodes' infos. Without one, each episode is a task. `spaces` are the environment's."""
    dataset = _opened(logs.removeprefix(PREFIX)) if isinstance(logs, str) else logs
    name, own = f"The data set {dataset.id}", (dataset.observation_space, dataset.action_space)
    check_observations(own[0])
    if spaces:
        check_fits(own, spaces, f"{name} has")
    with blaming(f"{name} does not fit its own spaces"):
        episodes = [_episode(each, own, task, name) for each in dataset.iterate_episodes() if len(each)]
    if not episodes:
        raise UserError(f"{name} has no steps. Give another.")
    return Log(name, spaces or own, episodes)


def _opened(name: str) -> Any:
    try:
        return import_module("minari").load_dataset(name)
    except ImportError:
        raise UserError("A Minari data set needs Minari: pip install 'mcl-toolkit[minari]'") from None
    except (FileNotFoundError, ValueError):
        raise UserError(f"Minari has no data set '{name}' here. Get it with: minari download {Path(name)}") from None


def _episode(recorded: Any, spaces: Spaces, task: str | None, name: str) -> Episode:
    infos, steps = recorded.infos or {}, len(recorded)
    if task is not None and task not in infos:
        raise UserError(f"{name} has no '{task}' in the infos of episode {recorded.id}. Name another, or no task.")
    values = {
        "an observation": torch.from_numpy(rows(spaces[0], recorded.observations, steps + 1)),
        "an action": actions_of(spaces[1]).from_env(np.asarray(recorded.actions)),
        "a reward": torch.tensor(recorded.rewards, dtype=torch.float32),
    }
    for what, numbers in values.items():
        if not numbers.abs().max() < LARGEST:
            raise UserError(f"{name} has {what} that is not finite in episode {recorded.id}. Leave that episode out.")
    observations, actions, rewards = values.values()
    masks = torch.from_numpy(allowed(spaces[1], infos[MASK][:steps], steps)) if MASK in infos else None
    label = recorded.id if task is None else np.asarray(infos[task][0]).tobytes()
    return Episode(label, observations, actions, rewards, bool(recorded.terminations[-1]), masks)

"""Says what is wrong with an environment before any training."""

from contextlib import closing
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mcl import TaskRandom, UserError
from mcl_envs.copies import OneEpisode, method_of
from mcl_tasks.reinforcement.actions import actions_of
from mcl_tasks.reinforcement.family import Family

LONGEST_EPISODE = 10_000
TRIAL_TASKS = 12


def check(family: Family, horizon: int | None, *, sparse: bool) -> int:
    """Try a few tasks with the same random actions, and return the time limit."""
    env = family.env
    actions_of(env.action_space)
    _check_observations(env.observation_space)
    if not (family.sample_task or method_of(env, "sample_tasks")):
        raise UserError("The environment has no tasks. Give it a sample_tasks(count) method, or pass sample_task=.")
    if not (family.set_task or method_of(env, "set_task")):
        raise UserError("The environment cannot take a task. Give it a set_task(task) method, or pass set_task=.")
    horizon = horizon or method_of(env, "_max_episode_steps")
    tasks = family.draw(TaskRandom(range(TRIAL_TASKS), split="train"))
    with closing(OneEpisode(family.factory, family.set_task)) as copy:
        if not horizon:
            trace, truncated = _play(copy, tasks[0], LONGEST_EPISODE)
            if not truncated:
                raise UserError(
                    "The environment has no time limit: an episode of random actions was never truncated. "
                    "Wrap it in gymnasium.wrappers.TimeLimit, or set 'horizon'."
                )
            horizon = len(trace)
        if all(a == b for a, b in pairwise(_play(copy, task, horizon)[0] for task in tasks)) and not sparse:
            raise UserError(
                f"Setting a task changes nothing: {TRIAL_TASKS} drawn tasks gave the same observations and rewards. "
                "Check that the tasks differ, and that the setter reaches env.unwrapped and survives reset(). "
                "If rewards are just sparse, set sparse = true."
            )
    return int(horizon)


def _check_observations(space: Space[Any]) -> None:
    if isinstance(space, spaces.Dict):
        for part in space.values():
            _check_observations(part)
    elif not isinstance(space, spaces.Box | spaces.Discrete):
        raise UserError(
            f"Observations must be Box, Discrete or a Dict of those, but there is a {space}. "
            "Convert it with a gymnasium.ObservationWrapper."
        )


def _play(env: OneEpisode, task: Any, steps: int) -> tuple[list[list[float]], bool]:
    """Each step's observation and reward, and whether the episode was truncated."""
    env.assignment = (task,)
    env.reset(seed=0)
    space = deepcopy(env.action_space)
    space.seed(0)
    trace = []
    for step in range(1, steps + 1):
        observation, reward, terminated, truncated, _ = env.step(space.sample())
        for name, value in (("reward", float(reward)), ("observation", observation)):
            if not np.isfinite(value).all():
                raise UserError(f"The {name} at step {step} of task {task!r} is {value}. Make it finite.")
        trace.append([*observation.tolist(), float(reward)])
        if terminated or truncated:
            break
    return trace, bool(truncated)

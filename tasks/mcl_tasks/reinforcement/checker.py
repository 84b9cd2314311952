"""Says what is wrong with an environment before any training."""

import logging
from contextlib import closing
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import combinations
from typing import Any

import numpy as np

from mcl import TaskRandom, UserError
from mcl.errors import listed
from mcl_envs.copies import Assignment, Copy, method_of
from mcl_tasks.inputs.spaces import blaming, check_observations
from mcl_tasks.reinforcement.actions import Gaussian, actions_of
from mcl_tasks.reinforcement.family import Family, identity_of
from mcl_tasks.reinforcement.running import check_finite

logger = logging.getLogger(__name__)

LONGEST_EPISODE = 10_000
TRIAL_TASKS = 12
PATIENCE = 20_000
"""The steps spent in looking for a difference between tasks."""
FINGERPRINT_STEPS = 200
"""Enough that an environment with noise of its own hardly ever repeats by chance."""
TRY_ONLINE = "The online mode (--online, or online=True) learns how to explore."


@dataclass
class Trace:
    """One episode of random actions. Two are equal if their observations and rewards are."""

    digest: bytes
    length: int
    terminated: bool = field(compare=False)
    truncated: bool = field(compare=False)
    rewards: list[float] = field(compare=False)


def check(family: Family, horizon: int | None, *, sparse: bool, online: bool) -> int:
    """Try a few tasks with the same random actions, and return the time limit."""
    env = family.env
    if isinstance(actions := actions_of(env.action_space), Gaussian) and actions.off_centre:
        logger.warning("Actions with one bound start near 0, which %s rules out. Give both bounds.", env.action_space)
    check_observations(env.observation_space)
    tasks = family.draw(TaskRandom(range(TRIAL_TASKS), split="train"))
    if not (family.remade or family.set_task or method_of(env, "set_task")):
        raise UserError(
            "The environment cannot take a task. Give it a set_task(task) method, or pass set_task=: "
            'a function, or "options" for reset(options=task).'
        )
    with closing(family.copy()) as copy, blaming():
        horizon = int(horizon or method_of(env, "_max_episode_steps") or _time_limit(copy, tasks))
        _compare(copy, tasks, horizon, sparse=sparse, online=online)
    return horizon


def fingerprint(family: Family, tasks: list[Any], horizon: int) -> str | None:
    """A digest of what random actions earn in these tasks, or None if three plays are not all the same."""

    def played(_: np.random.Generator) -> list[Trace]:
        with closing(family.copy()) as copy, blaming():
            return [_play(copy, task, horizon, 0) for task in tasks * (1 + FINGERPRINT_STEPS // horizon // len(tasks))]

    first, second, third = (TaskRandom(range(1), split="test").each(played)[0] for _ in range(3))
    earned = repr([f"{sum(trace.rewards):.4g}" for trace in first])
    return sha256(earned.encode()).hexdigest()[:12] if first == second == third else None


def _time_limit(copy: Copy, tasks: list[Any]) -> int:
    """The step at which the environment truncates by itself, if that is always the same and no episode outlasts it."""
    traces = []
    for seed, task in enumerate(tasks):
        traces.append(_play(copy, task, LONGEST_EPISODE, seed))
        if traces[-1].length == LONGEST_EPISODE:
            break
    # Some environments raise both flags at an early ending, so such endings count only if there are no others.
    only_both = all(trace.truncated and trace.terminated for trace in traces)
    lengths = {trace.length for trace in traces if trace.truncated and (only_both or not trace.terminated)}
    longest = max(trace.length for trace in traces)
    if lengths != {longest} or longest == LONGEST_EPISODE:
        spread = f"{min(lengths)} to {max(lengths)}" if len(lengths) > 1 else listed(lengths)
        seen = f"truncated after {spread} steps, and lasted up to {longest}" if lengths else "not truncated"
        raise UserError(
            f"The environment has no time limit that can be told: episodes of random actions were {seen}. "
            "Wrap it in gymnasium.wrappers.TimeLimit, or set 'horizon'."
        )
    return longest


def _compare(copy: Copy, tasks: list[Any], horizon: int, *, sparse: bool, online: bool) -> None:
    traces = [_play(copy, task, horizon, 0) for task in tasks]
    names = [identity_of(task) for task in tasks]
    pairs = [(one, other) for one, other in combinations(range(len(tasks)), 2) if names[one] != names[other]]
    if not pairs:
        logger.warning("All %d tasks drawn were the same, so there is nothing to adapt to.", len(tasks))
        return
    alike = sum(traces[one] == traces[other] for one, other in pairs) / len(pairs)
    if alike == 1 and not sparse:
        _search(copy, tasks, horizon, online=online)
    if alike > 1 / 4 and not online:
        logger.warning(
            "Random rollouts tell these tasks apart poorly: %.0f%% of pairs of tasks gave the same one. %s",
            *(100 * alike, TRY_ONLINE),
        )


def _search(copy: Copy, tasks: list[Any], horizon: int, *, online: bool) -> None:
    """Look harder for any difference. Actions that are held for a while reach further than independent ones."""
    rewards: set[float] = set()
    for seed in range(1, 2 + min(PATIENCE // (horizon * len(tasks)), 100)):
        traces = [_play(copy, task, horizon, seed, hold=2 ** (seed % 5)) for task in tasks]
        if any(trace != traces[0] for trace in traces):
            return
        rewards.update(traces[0].rewards)
    if online and len(rewards) == 1:
        logger.warning("Random actions never changed the reward, so training may find nothing to learn from.")
        return
    raise UserError(
        f"Setting a task changes nothing: {len(tasks)} drawn tasks gave the same observations and rewards. "
        "Check that the tasks differ, and that the setter reaches env.unwrapped and survives reset(). "
        f"If rewards are just sparse, set sparse = true. {'' if online else TRY_ONLINE}".strip()
    )


def _play(copy: Copy, task: Any, steps: int, seed: int, hold: int = 1) -> Trace:
    copy.assignment = Assignment(task, steps)
    observation, _ = copy.reset(seed=seed)
    check_finite("observation", observation, f"after a reset to task {task!r:.80}")
    actions, digest, rewards = actions_of(copy.action_space), sha256(observation.tobytes()), []
    moves = actions.to_env(actions.noise(TaskRandom(range(1), split="train", seed=seed), steps // hold + 1)[0])
    for step in range(steps):
        observation, reward, terminated, truncated, _ = copy.step(moves[step // hold])
        for name, value in (("reward", reward), ("observation", observation)):
            check_finite(name, value, f"at step {step + 1} of task {task!r:.80}")
        digest.update(np.append(observation, reward).tobytes())
        rewards.append(reward)
        if terminated or truncated:
            break
    return Trace(digest.digest(), step + 1, terminated, truncated, rewards)

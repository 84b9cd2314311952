"""Says what is wrong with an environment before any training."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import combinations
from math import inf
from typing import Any, NamedTuple

import numpy as np

from mcl import TaskRandom, UserError
from mcl_envs.copies import MASK, Assignment, Copy, method_of, time_limit
from mcl_tasks.inputs.spaces import blaming, check_observations
from mcl_tasks.reinforcement.actions import Gaussian, actions_of, check_choice_left, masked
from mcl_tasks.reinforcement.family import Family, identity_of
from mcl_tasks.reinforcement.running import check_finite

logger = logging.getLogger(__name__)

LONGEST_EPISODE = 10_000
TRIAL_TASKS = 12
PATIENCE = 20_000
"""The steps spent in looking for a difference between tasks."""
BUDGET_SHARE = 0.01
"""The checks' allowance under a budget: once to find the time limit, and once to compare tasks."""
LONGEST_TRY = 10
"""In allowances, the longest episode that they play."""
FINGERPRINT_STEPS = 200
"""Enough that an environment with noise of its own hardly ever repeats by chance."""
TRY_ONLINE = "The online mode (--online, or online=True) learns how to explore."
CHECK_SETTER = "Check that the tasks differ, and that the setter reaches env.unwrapped and survives reset()."

Copies = Callable[[], AbstractContextManager[Copy]]
"""Gives the copy in which to try one task."""


@dataclass
class Trace:
    """One episode of random actions. Two are equal if their observations and rewards are."""

    digest: bytes
    length: int
    terminated: bool = field(compare=False)
    truncated: bool = field(compare=False)
    rewards: list[float] = field(compare=False)


class Checked(NamedTuple):
    horizon: int
    steps: int
    """Those of the environment that the checks took."""


def check_form(family: Family, *, online: bool) -> None:
    """What can be told without a step."""
    env, actions = family.env, family.actions
    if isinstance(actions, Gaussian) and actions.off_centre:
        logger.warning("Actions with one bound start near 0, which %s rules out. Give both bounds.", env.action_space)
    check_observations(env.observation_space)
    family.draw(TaskRandom(range(1), split="train"))
    if not (family.has_tasks or online):
        raise UserError(
            "The environment has no tasks. Give it a sample_tasks(count) method, or pass sample_task=. "
            "If it draws its own at each reset, or has none, use the online mode (--online, or online=True)."
        )
    if family.has_tasks and not (family.remade or family.set_task or method_of(env, "set_task")):
        raise UserError(
            "The environment cannot take a task. Give it a set_task(task) method, or pass set_task=: "
            'a function, or "options" for reset(options=task).'
        )


def check(
    family: Family, horizon: int | None, budget: int | None, *, sparse: bool, online: bool, trained: bool
) -> Checked:
    """Try a few tasks with the same random actions, and find the time limit. Under a budget, all tries are brief.

    A run that is `trained` already must still open, so there a task that changes nothing only draws a remark.
    """
    tasks, made = family.draw(TaskRandom(range(TRIAL_TASKS), split="train")), []
    allowance = inf if budget is None else min(BUDGET_SHARE * budget, PATIENCE)

    def new_copy() -> Copy:
        made.append(family.copy())
        return made[-1]

    with closing(new_copy()) as copy, blaming():
        horizon = horizon or _horizon(copy, tasks, allowance)
        steps = max(int(min(horizon, allowance / (len(tasks) + 2))), 1)
        # A copy that remembers its past, as a normalising wrapper does, would make any two tasks seem to differ.
        repeats = _replay(copy, tasks[0], steps, 0) == _replay(copy, tasks[0], steps, 0)
        copies: Copies = (lambda: nullcontext(copy)) if repeats else new_copy
        manner = {"sparse": sparse, "online": online, "brief": budget is not None}
        fault = _compare(copies, tasks, steps, **manner) if family.has_tasks else None
        family.masked = copy.masked
    if fault and not trained:
        raise UserError(fault)
    if fault:
        logger.warning(fault)
    return Checked(horizon, sum(each.steps_taken for each in made))


def fingerprint(family: Family, tasks: list[Any], horizon: int) -> str | None:
    """A digest of what random actions earn in these tasks, or None if three plays are not all the same."""
    repeats = 1 + FINGERPRINT_STEPS // horizon // len(tasks)

    def played(_: np.random.Generator) -> list[Trace]:
        with closing(family.copy()) as copy, blaming():
            return [_play(copy, task, horizon, 0) for task in tasks * repeats]

    first, second, third = (TaskRandom(range(1), split="test").each(played)[0] for _ in range(3))
    earned = repr([f"{sum(trace.rewards):.4g}" for trace in first])
    return sha256(earned.encode()).hexdigest()[:12] if first == second == third else None


def _episodes(copy: Copy, tasks: list[Any], count: int, steps: int, allowance: float) -> Iterator[Trace]:
    """Of one task after another. Past the second, one starts only while the copy is within its allowance."""
    for seed in range(count):
        if seed > 1 and copy.steps_taken >= allowance:
            return
        yield _play(copy, tasks[seed % len(tasks)], steps, seed)


def _horizon(copy: Copy, tasks: list[Any], allowance: float) -> int:
    """The shortest time limit: that of any wrapper, or the environment's own."""
    limit, most = time_limit(copy.env), max(allowance * LONGEST_TRY, 1)
    if limit is None:
        return _own_limit(copy, tasks, int(min(LONGEST_EPISODE, most)), allowance)
    lengths, steps = set(), int(min(limit, most))
    for trace in _episodes(copy, tasks, len(tasks), steps, allowance):
        lengths.add(trace.length)
        if trace.terminated or trace.length == steps or len(lengths) > 1:
            return limit
    logger.warning(
        "Every episode was truncated after %d steps, so that is the horizon, and not the time limit of %d. "
        "If better play can last longer, set 'horizon'.",
        trace.length,
        limit,
    )
    return trace.length


def _own_limit(copy: Copy, tasks: list[Any], most: int, allowance: float) -> int:
    """The step at which the environment truncates by itself, if that is always the same and no episode outlasts it."""
    traces = []
    for trace in _episodes(copy, tasks, len(tasks), most, allowance):
        traces.append(trace)
        if trace.length == most:
            break
    # Some environments raise both flags at an early ending, so such endings count only if there are no others.
    only_both = all(trace.truncated and trace.terminated for trace in traces)
    lengths = {trace.length for trace in traces if trace.truncated and (only_both or not trace.terminated)}
    longest = max(trace.length for trace in traces)
    if longest == most:
        raise UserError(
            f"The environment has no time limit, and an episode of random actions lasted {longest:,} steps. "
            "Wrap it in gymnasium.wrappers.TimeLimit, or set 'horizon'."
        )
    return longest if lengths == {longest} else _ample_limit(copy, tasks, longest, most, allowance)


def _ample_limit(copy: Copy, tasks: list[Any], longest: int, most: int, allowance: float) -> int:
    """For episodes that end by themselves. It is the length that they state, as POPGym's do, or all have, or ample."""
    stated = method_of(copy.env, "max_episode_length")
    if isinstance(stated, int | np.integer) and stated >= longest:
        return int(stated)
    more = _episodes(copy, tasks, min(PATIENCE // longest, 200) + 2, most, allowance)
    lengths = {longest} | {trace.length for trace in more}
    shortest, longest = min(lengths), max(lengths)
    horizon = longest if shortest == longest else min(10 * longest, max(2 * longest, 1000))
    logger.warning(
        "There is no time limit, and episodes of random actions lasted %s steps, so the horizon is %d. "
        "If better play can last longer, set 'horizon'.",
        longest if shortest == longest else f"{shortest} to {longest}",
        horizon,
    )
    return horizon


def _compare(copies: Copies, tasks: list[Any], horizon: int, *, sparse: bool, online: bool, brief: bool) -> str | None:
    """Remarks on tasks that are hard to tell apart. Returns the fault, if they do not differ at all."""
    traces = []
    for task in tasks:
        with copies() as copy:
            traces.append(_replay(copy, task, horizon, 0))
    names = [identity_of(task) for task in tasks]
    pairs = [(one, other) for one, other in combinations(range(len(tasks)), 2) if names[one] != names[other]]
    if not pairs:
        logger.warning("All %d tasks drawn were the same, so there is nothing to adapt to.", len(tasks))
        return None
    alike = sum(traces[one] == traces[other] for one, other in pairs) / len(pairs)
    suspect = alike == 1 and not sparse
    shared = _search(copies, tasks, horizon) if suspect and not brief else []
    if suspect and brief and not _all_earn_alike(traces):
        logger.warning("The few steps that the budget spares showed no difference between tasks. %s", CHECK_SETTER)
    elif shared and online and _all_earn_alike(shared):
        logger.warning(
            "Random actions never changed the reward, so training may find nothing to learn from. "
            "Nor did they show that the task setter changes anything. %s",
            CHECK_SETTER,
        )
    elif shared:
        return (
            f"Setting a task changes nothing: {len(tasks)} drawn tasks gave the same observations and rewards. "
            f"{CHECK_SETTER} If rewards are just sparse, set sparse = true. {'' if online else TRY_ONLINE}"
        ).strip()
    elif alike > 1 / 4 and not online:
        logger.warning(
            "Random rollouts tell these tasks apart poorly: %.0f%% of pairs of tasks gave the same one. %s",
            100 * alike,
            TRY_ONLINE,
        )
    return None


def _search(copies: Copies, tasks: list[Any], horizon: int) -> list[Trace]:
    """Look harder for any difference. Returns the episodes that all tasks had in common, or none if one differed."""
    seeds = range(1, 2 + min(PATIENCE // (horizon * len(tasks)), 100))
    shared: dict[int, Trace] = {}
    for task in tasks:
        with copies() as copy:
            for seed in seeds:
                # Actions that are held for a while reach further than independent ones.
                trace = _replay(copy, task, horizon, seed, hold=2 ** (seed % 5))
                if shared.setdefault(seed, trace) != trace:
                    return []
    return list(shared.values())


def _all_earn_alike(traces: list[Trace]) -> bool:
    """Whether actions had no effect on what was earned, as with a goal that is never found. Lasting longer is one."""
    rewards = {reward for trace in traces for reward in trace.rewards}
    returns = {sum(trace.rewards) for trace in traces}
    return len(rewards) == len(returns) == 1


def _replay(copy: Copy, task: Any, steps: int, seed: int, hold: int = 1) -> Trace:
    """As `_play`, with the global generators seeded too, since an environment may take its noise from those."""
    return TaskRandom(range(1), split="train", seed=seed).each(lambda _: _play(copy, task, steps, seed, hold))[0]


def _play(copy: Copy, task: Any, steps: int, seed: int, hold: int = 1) -> Trace:
    copy.assignment = Assignment(task, steps)
    observation, info = copy.reset(seed=seed)
    check_finite("observation", observation, f"after a reset to task {task!r:.80}")
    actions, digest, rewards = actions_of(copy.action_space), sha256(observation.tobytes()), []
    rng = TaskRandom(range(1), split="train", seed=seed)
    noise = actions.noise(rng, steps // hold + 1)[0]
    moves = actions.to_env(noise)
    for step in range(steps):
        move = moves[step // hold]
        if MASK in info:
            check_choice_left(actions, info[MASK][None], f"after {step} steps")
            move = actions.to_env(masked(noise[step // hold], info[MASK]))[0]
        observation, reward, terminated, truncated, info = copy.step(move)
        for name, value in (("reward", reward), ("observation", observation)):
            check_finite(name, value, f"at step {step + 1} of task {task!r:.80}")
        digest.update(np.append(observation, reward).tobytes())
        rewards.append(reward)
        if terminated or truncated:
            break
    return Trace(digest.digest(), step + 1, terminated, truncated, rewards)

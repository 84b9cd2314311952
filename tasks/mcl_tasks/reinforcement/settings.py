"""Meta-RL's settings."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SkipValidation
from torch import nn

from mcl import Tasks, UserError
from mcl.settings import Count, Natural, NonNegative, Positive, Width
from mcl_envs.copies import Setter
from mcl_tasks.inputs.tables.numbers import DecimalMark
from mcl_tasks.reinforcement.family import Pool
from mcl_tasks.reinforcement.logs.log import Log
from mcl_tasks.reinforcement.online.recipe import REPLAY_BELOW
from mcl_tasks.reinforcement.transitions import Scaling

NAVIGATION = "mcl/Navigation-v0"
SINGLE, SEVERAL = ("task", "episode", "reward", "terminated"), ("x", "action", "mask")
"""The settings that name one of a log's columns, and those that name several."""
OF_A_TABLE = (*SINGLE, *SEVERAL, "categorical", "decimal", "sheet")
Fraction = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
"""One name may stand for the list."""


@dataclass(eq=False, repr=False)
class Settings(Tasks):
    """The fields of `Reinforcement`, which its trainers read."""

    env: str | Callable[..., Any] | None = None
    """None is the built-in navigation or, with `logs`, no environment."""
    _: KW_ONLY
    online: bool = False
    """Adapt at every step of a trial of `rollouts` episodes, and learn how to explore."""
    budget: Natural | None = None
    """The most steps of the environment that training may take, with its checks. None is no limit, or 0 with `logs`."""
    replay: bool | None = None
    """Train by replay, and not by PPO. None does so with `logs`, or with a small `budget`."""
    logs: SkipValidation[Any] = None
    """Steps to learn from: a table's file, a data frame, or a Minari data set or its name."""
    task: str | None = None
    """The log's column that says which task a step belongs to. This and the next six default to `save_logs`' names."""
    episode: str | None = None
    x: Names | None = None
    """The columns of what was seen before acting."""
    action: Names | None = None
    reward: str | None = None
    terminated: str | None = None
    mask: Names | None = None
    """A column for each choice, which says whether it was allowed."""
    categorical: Names = field(default_factory=list)
    """The log's columns whose numbers are categories."""
    decimal: DecimalMark | None = None
    sheet: str | None = None
    save_logs: Path | None = None
    """A CSV file for the steps that training takes."""
    sample_task: SkipValidation[Pool | dict[str, Pool] | None] = None
    """A function of a NumPy generator, or a list of tasks; or one of those for "train" and for each further split."""
    set_task: Setter | None = None
    """A function of the environment and a task, or "options" for `reset(options=task)`."""
    split: str = "test"
    """The split that tests draw from."""
    info_keys: list[str] = field(default_factory=list)
    """Entries of `info` to report, each as the mean of its last value in an episode."""
    extractor: nn.Module | None = None
    """Goes before the hidden layers. Stable-Baselines3's features extractors fit."""
    hidden: Annotated[list[Width], Field(min_length=1)] | None = None
    """None is [100, 100], or online [64, 64]."""
    rollouts: Count | None = None
    """A test task's support (None is 20). Online, a trial's episodes (None is the family's own, or 2, or
    1 in an environment without task methods)."""
    query_rollouts: Count = 40
    training_rollouts: Count | None = None
    """None is 4, or 8 when adapting once to navigation."""
    training_query_rollouts: Count = 4
    transitions: Count | None = None
    """The most that a training task's support or query keeps. None is 256, or 128 when adapting once to navigation."""
    horizon: Count | None = None
    """None takes the environment's time limit."""
    discount: Fraction | None = None
    """None is 0.99, 0.9 when adapting once to navigation, or online 0.97."""
    smoothing: Fraction | None = None
    """GAE's lambda. None is 0.9, 0.8 when adapting once to navigation, online 0.7, or in replay 0.5."""
    clip_ratio: Positive = 0.2
    entropy: NonNegative | None = None
    """Online, the weight of the entropy bonus at the first step. It falls to zero. None is 0.01 to 0.1."""
    sparse: bool = False
    """Random actions seldom earn a reward, so the checker cannot expect tasks to differ."""
    parallel: bool = False
    """Share the copies of a plain environment among `processes`. That changes the speed, and no result."""
    processes: Count = 8
    copies: Count | None = None
    """The most copies of a plain environment. None is 128, or online 256. Adapting once, each task has at least one."""
    start_from: Path | None = None
    """A run whose weights training starts from. Its environment must have the same spaces."""
    scaling: Scaling | None = None
    """A run stores this. None measures it when a learner is first built. An online learner has units of its own."""
    layout: dict[str, Any] | None = None
    """A run stores this: the spaces and the size of a trial in training. With them a policy opens by itself."""
    checked_steps: Natural | None = None
    """A run with a budget stores this: the steps that the checks took, which are then not taken again."""
    log_summary: dict[str, Any] | None = None
    """A run stores this: the count of logged steps, and their checksum."""
    log: Log | None = field(default=None, init=False, metadata={"setting": False})
    """`logs`, once read."""

    def __post_init__(self) -> None:
        """A budget or a log implies the online mode, and says how it trains."""
        super().__post_init__()
        logged = self.logs is not None or self.log_summary is not None
        if self.env is None and not logged:
            self.env = NAVIGATION
        if logged and self.budget is None:
            self.budget = 0
        if self.replay is None and self.budget is not None:
            self.replay = logged or self.budget < REPLAY_BELOW
        self.online |= self.budget is not None
        idle = [name for name in OF_A_TABLE if getattr(self, name)]
        for wrong, message in (
            (idle and not logged, f"'{min(idle, default='')}' is about a log. Give the log too, with --logs."),
            (self.budget == 0 and not logged, "A budget of 0 leaves nothing to learn from. Raise it, or give --logs."),
            (self.budget and self.env is None, "A budget is of an environment's steps. Give the environment: --env."),
            (self.replay and self.budget is None, "Replay needs to know how many steps it may take. Give --budget."),
            (logged and not self.replay, "Only replay learns from a log. Leave out 'replay'."),
            (self.save_logs and not self.budget, "Only a run with a budget saves its steps. Give --budget."),
            (self.replay and self.discount == 1, "In replay a time limit is no ending, so 'discount' must be under 1."),
            (self.entropy and self.replay, "Replay sets its own entropy bonus. Leave out 'entropy'."),
            (
                self.entropy and not self.online,
                "Only the online mode has an entropy bonus. Leave out 'entropy', or add --online.",
            ),
        ):
            if wrong:
                raise UserError(message)
        self.save_logs = self.save_logs and self.save_logs.resolve()

"""Meta-RL's settings."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SkipValidation
from torch import nn

from mcl import Tasks
from mcl.settings import Count, NonNegative, Positive, Width
from mcl_envs.copies import Setter
from mcl_tasks.reinforcement.family import Pool
from mcl_tasks.reinforcement.transitions import Scaling

NAVIGATION = "mcl/Navigation-v0"
Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(eq=False, repr=False)
class Settings(Tasks):
    """The fields of `Reinforcement`, which its trainers read."""

    env: str | Callable[..., Any] = NAVIGATION
    _: KW_ONLY
    online: bool = False
    """Adapt at every step of a trial of `rollouts` episodes, and learn how to explore."""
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
    """GAE's lambda. None is 0.9, 0.8 when adapting once to navigation, or online 0.7."""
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

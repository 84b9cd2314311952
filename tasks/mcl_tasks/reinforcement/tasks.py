"""Meta-RL's tasks, in either mode."""

import inspect
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from hashlib import sha256
from typing import Annotated, Any

import torch
from gymnasium.spaces import flatdim
from pydantic import Field, SkipValidation
from torch import Tensor, nn

from mcl import Learner, Recipe, Score, Spec, TaskRandom, Tasks, UserError
from mcl.errors import check_size, listed
from mcl.protocol import Predictor
from mcl.random import Split
from mcl.settings import OWN_OBJECT, Count, NonNegative, Positive, Width
from mcl.training.results import finite
from mcl_envs.copies import Setter, method_of
from mcl_tasks.reinforcement.actions import actions_of
from mcl_tasks.reinforcement.batches import Batch
from mcl_tasks.reinforcement.checker import check, fingerprint
from mcl_tasks.reinforcement.design import Design, design_of
from mcl_tasks.reinforcement.family import Family, Pool, identity_of
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.recipe import entropy_bonus, online_recipe
from mcl_tasks.reinforcement.online.training import Training
from mcl_tasks.reinforcement.online.trials import Trials, play
from mcl_tasks.reinforcement.ppo import clipped_gain
from mcl_tasks.reinforcement.rollouts import Player
from mcl_tasks.reinforcement.transitions import Scaling, Transitions

NAVIGATION = "mcl/Navigation-v0"
Fraction = Annotated[float, Field(ge=0, le=1)]
# How many numbers the observations may hold: of one task, of a training batch, and of a test batch.
MOST_NUMBERS, BATCH_NUMBERS, TEST_NUMBERS = 2**31, 2**26, 2**25

logger = logging.getLogger(__name__)


def _digest(tasks: list[Any]) -> str:
    return sha256(b"".join(map(identity_of, tasks))).hexdigest()[:12]


@dataclass(eq=False, repr=False)
class Reinforcement(Tasks):
    """Tasks in a Gymnasium environment, which is checked on creation.

    `env` is a function that makes one, a registered ID, or "module:function". Tasks come from `sample_task` and go
    in by `set_task`; without those, by the environment's own `sample_tasks(count)` and `set_task(task)`. A function
    that needs an argument is called with each task.
    """

    name = "reinforcement"
    metric = "return"
    protocol = ("env", "rollouts", "query_rollouts", "horizon", "online", "split")
    baselines = ("optimal",)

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
    """A test task's support (None is 20). Online, a trial's episodes (None is the family's own, or 2)."""
    query_rollouts: Count = 40
    training_rollouts: Count = 4
    training_query_rollouts: Count = 4
    transitions: Count = 256
    """The most transitions that a training task's support or query keeps."""
    horizon: Count | None = None
    """None takes the environment's time limit."""
    discount: Fraction | None = None
    """None is 0.99, or online 0.97."""
    smoothing: Fraction | None = None
    """GAE's lambda. None is 0.9, or online 0.7."""
    clip_ratio: Positive = 0.2
    entropy: NonNegative | None = None
    """Online, the weight of the entropy bonus at the first step. It falls to zero. None is 0.02 to 0.1."""
    sparse: bool = False
    """Random actions seldom earn a reward, so the checker cannot expect tasks to differ."""
    parallel: bool = False
    """Run each copy of the environment in a process of its own."""
    copies: Count | None = None
    """The most copies of a plain environment, but at least one per task of a batch. None is 128, online 256, or 8
    processes."""
    scaling: Scaling | None = None
    """None measures it. An online learner has its own."""
    layout: dict[str, Any] | None = None
    """The spaces and the size of a trial in training. None works them out. With them an agent opens by itself."""

    def __post_init__(self) -> None:
        super().__post_init__()
        keys = tuple(dict.fromkeys(["success", *self.info_keys]))
        self.family = Family(self.env, self.sample_task, self.set_task, self.parallel, keys, self.split)
        env, online = self.family.env, self.online
        if taken := {"return", "before", "optimal", "by_episode", "step", "loss", "ci95"}.intersection(keys):
            raise UserError(f"Results already have a figure '{min(taken)}'. Give that entry of info another key.")
        self.hidden = self.hidden or ([64, 64] if online else [100, 100])
        self.rollouts = self.episodes_played = self.rollouts or (
            method_of(env, "trial_episodes") or 2 if online else 20
        )
        self.discount = (0.97 if online else 0.99) if self.discount is None else self.discount
        self.smoothing = (0.7 if online else 0.9) if self.smoothing is None else self.smoothing
        self.horizon = check(self.family, self.horizon, sparse=self.sparse, online=online)
        self.actions = actions_of(env.action_space)
        if self.entropy is None:
            self.entropy = entropy_bonus(self.actions, self.rollouts * self.horizon)
        self.training = Training(self.discount, self.smoothing, self.clip_ratio, self.entropy)
        copies = self.copies or (8 if self.parallel else 256 if online else 128)
        self.player = Player(self.family, self.actions, self.horizon, copies)
        check_size(
            "One task's rollouts x horizon x observation size", self._numbers, MOST_NUMBERS, "Lower one of the three."
        )
        self.scaling = self.scaling or (None if online else self._measure_scaling())
        trial = self.layout or {"horizon": self.horizon, "rollouts": self.rollouts}
        spaces = env.observation_space, env.action_space
        self.design = Design(
            *spaces, self.hidden, self.extractor, online, trial["horizon"], trial["rollouts"], self.scaling
        )
        self.layout, self._steps_used = self.design.layout, 0

    @property
    def settings(self) -> dict[str, Any]:
        """Listed tasks are stored only if they come back from JSON as they are."""
        try:
            stored = json.loads(json.dumps(self.sample_task, allow_nan=False))
        except (TypeError, ValueError):
            stored = OWN_OBJECT
        plain = copy(self)
        plain.sample_task = stored if stored == OWN_OBJECT or stored == self.sample_task else OWN_OBJECT
        return super(Reinforcement, plain).settings

    @property
    def _numbers(self) -> int:
        """What one test task's observations hold."""
        rollouts = self.episodes_played + (0 if self.online else self.query_rollouts)
        return rollouts * self.player.horizon * flatdim(self.family.env.observation_space)

    def _measure_scaling(self) -> Scaling:
        def at_random(x: Tensor) -> Tensor:
            return x.new_zeros(*x.shape[:2], self.actions.outputs)

        rng = TaskRandom(range(16), split="train")
        with closing(self):
            return Scaling.of(self.player.play(at_random, self.family.draw(rng), 1, rng))

    @property
    def spec(self) -> Spec:
        return self.design.spec

    @property
    def recipe(self) -> Recipe:
        if self.online:
            most = min(max(self.player.copies, 16), BATCH_NUMBERS // self._numbers)
            return online_recipe(self.actions, self.episodes_played, self.player.horizon, most)
        return Recipe(steps=300, batch=32, minibatches=4, rate=2e-3, validation_episodes=20, episodes=200)

    @property
    def at_once(self) -> int:
        most = 250 if self.online and self.family.native else 100
        return max(1, min(most, self.player.copies, TEST_NUMBERS // self._numbers))

    def seen_by(self, learner: Learner) -> Tasks:
        design, env = design_of(learner), self.family.env
        if design.online != self.online:
            raise UserError(f"This learner was built with online={design.online}. Give the tasks the same.")
        design.check_fits(env.observation_space, env.action_space)
        return super().seen_by(learner)

    def named_split(self, name: str) -> "Reinforcement":
        return replace(self, split=name)

    def tested_on(self, split: Split) -> dict[str, Any]:
        settings = self.settings
        identity = {name: settings[name] for name in self.protocol if not (self.online and name == "query_rollouts")}
        own_code, evidence = callable(self.env) or callable(self.set_task), dict[str, Any]()
        if self.sample_task is None and not own_code:
            return identity
        # No setting tells what the user's own code draws, or what it makes of a task. Its first tasks do.
        tasks, pool = self.family.draw(TaskRandom(range(8), split=split)), self.family.pool(split)
        if self.sample_task is not None or callable(self.env):
            identity["drawn"] = _digest(tasks)
        if self.sample_task is not None and not callable(pool):
            evidence["listed"] = _digest([len(pool), *pool[:: 1 + len(pool) // 1000]])
        if own_code:
            evidence["earned"] = fingerprint(self.family, tasks[:4], self.player.horizon)
        return identity | ({"evidence": evidence} if evidence else {})

    def labels(self, learner: Learner) -> dict[str, str]:
        random = type(learner).prior is Learner.prior
        return {
            "before": "random actions" if random else "the exploring rollouts",
            "last_success": "in the last episode",
        }

    def reported(self, score: Score, learner: Learner, recipe: Recipe) -> dict[str, Any]:
        if absent := [key for key in self.info_keys if key not in score.beside]:
            logger.warning(f"No test episode's info held {listed(absent)}. Check the spelling in 'info_keys'.")
        if not self.online:
            return {"optimal": score.beside["optimal"].mean} if "optimal" in score.beside else {}
        curve = score.curves["by_episode"]
        return {
            "by_episode": [each.mean for each in curve],
            "by_episode_ci95": [finite(each.ci95) for each in curve],
            "sentences": [f"by episode: {', '.join(f'{each.mean:.4g}' for each in curve)}"],
        }

    def tally(self) -> dict[str, int]:
        return {"environment_steps": self._steps_used}

    def distinct(self, split: Split) -> int | None:
        """A held-out list is a sample of tasks, however often it is played."""
        pool = self.family.pool(split)
        return None if callable(pool) or pool is self.family.pool("train") else len(pool)

    def notes(self) -> list[str]:
        pool = self.family.pool("test")
        seen = not callable(pool) and pool is self.family.pool("train")
        return ["The test tasks are the listed training tasks, so the result says nothing of others."] * seen

    def sample(self, rng: TaskRandom) -> Batch:
        if self.online:
            raise UserError("Online tasks have no support and query. Use mcl.train, mcl.evaluate or mcl_tasks.Agent.")
        sizes = (
            (self.training_rollouts, self.training_query_rollouts, self.transitions)
            if rng.split == "train"
            else (self.episodes_played, self.query_rollouts, None)
        )
        tasks, training = self.family.draw(rng), self.training
        return Batch(tasks, rng, self.player, self.design.scale, training.discount, training.smoothing, *sizes)

    def objective(self, outputs: Tensor, query: Transitions) -> Tensor:
        new, old = (self.actions.log_probability(each, query.y) for each in (outputs, query.behaviour))
        return -query.mean(clipped_gain(new, old, query.advantage, self.clip_ratio))

    def measure(self, episode: Batch, support: Transitions, predictor: Predictor) -> dict[str, Tensor]:
        after = episode.play(predictor, self.query_rollouts)
        figures = {"return": after.returns, "before": episode.played[0].returns} | self._reported(after.info)
        if optimal := self._optimal_return():
            figures["optimal"] = torch.tensor([optimal(task) for task in episode.hidden_tasks])
        return figures

    def _optimal_return(self) -> Callable[[Any], float] | None:
        """The environment's own, if it holds for this horizon."""
        env = self.family.env
        if (optimal := method_of(env, "optimal_return")) and "horizon" in inspect.signature(optimal).parameters:
            return lambda task: optimal(task, horizon=self.horizon)
        return optimal if method_of(env, "_max_episode_steps") in (None, self.horizon) else None

    def _reported(self, info: Tensor) -> dict[str, Tensor]:
        """Each key's mean over a task's episodes, from [tasks, episodes, keys]."""
        means = info.nan_to_num().mean(1).where(~info.isnan().all(1), torch.nan)
        return dict(zip(self.family.info_keys, means.T, strict=True))

    def trials(self, learner: Learner, rng: TaskRandom) -> tuple[list[Any], Trials]:
        """Online: a batch of tasks, and the learner's trial of each."""
        tasks = self.family.draw(rng)
        return tasks, play(Actor(learner), self.family, tasks, rng, self.player.horizon, self.episodes_played)

    def batch_losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        before = self.family.steps_taken
        if self.online:
            yield from self.training.losses(Actor(learner), self.trials(learner, rng)[1], recipe, rng)
        else:
            yield from super().batch_losses(learner, rng, recipe)
        self._steps_used = self.family.steps_taken - before

    def batch_figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        if not self.online:
            return super().batch_figures(learner, rng)
        _, trials = self.trials(learner, rng)
        figures = {"return": trials.returns.sum(1), "by_episode": trials.returns} | self._reported(trials.info)
        return figures | {"last_success": trials.info[:, -1, 0]}

    def close(self) -> None:
        self.family.close()

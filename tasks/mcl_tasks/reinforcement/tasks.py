"""Meta-RL's tasks: the settings, and the choice of a trainer."""

import json
import logging
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from torch import Tensor

from mcl import Learner, Recipe, Score, Spec, TaskRandom, Tasks, UserError
from mcl.errors import check_size, listed
from mcl.protocol import Predictor
from mcl.random import Split
from mcl.settings import OWN_OBJECT
from mcl_tasks.reinforcement.checker import check, fingerprint
from mcl_tasks.reinforcement.design import check_fits, design_of
from mcl_tasks.reinforcement.family import Family, identity_of
from mcl_tasks.reinforcement.inheriting import source_config, take_weights
from mcl_tasks.reinforcement.once.trainer import OnceTrainer
from mcl_tasks.reinforcement.online.recipe import entropy_bonus
from mcl_tasks.reinforcement.online.trainer import OnlineTrainer
from mcl_tasks.reinforcement.ppo import clipped_gain
from mcl_tasks.reinforcement.settings import Settings
from mcl_tasks.reinforcement.trainer import MOST_NUMBERS, Trainer
from mcl_tasks.reinforcement.transitions import Scaling, Transitions

FIGURES = {"return", "before", "optimal", "by_episode", "step", "loss", "ci95"}

logger = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class Reinforcement(Settings):
    """Tasks in a Gymnasium environment, which is checked on creation.

    `env` is a function that makes one, a registered ID, or "module:function". Tasks come from `sample_task` and go
    in by `set_task`; without those, by the environment's own `sample_tasks(count)` and `set_task(task)`. A function
    that needs an argument is called with each task. Online, an environment needs none of these.
    """

    name = "reinforcement"
    metric = "return"
    protocol = ("env", "rollouts", "query_rollouts", "horizon", "online", "split")
    baselines = ("optimal",)
    locations = ("start_from",)
    speed_only = ("parallel", "processes", "copies")

    def __post_init__(self) -> None:
        super().__post_init__()
        taken = FIGURES.intersection(self.info_keys)
        if taken:
            raise UserError(f"Results already have a figure '{min(taken)}'. Give that entry of info another key.")
        if self.entropy and not self.online:
            raise UserError("Only the online mode has an entropy bonus. Leave out 'entropy', or add --online.")
        if self.start_from:
            self.start_from, units = self.start_from.resolve(), source_config(self.start_from)["tasks"].get("scaling")
            self.scaling = self.scaling or (units and Scaling(**units))
        keys = tuple(dict.fromkeys(["success", *self.info_keys]))
        self.family = Family(
            self.env, self.sample_task, self.set_task, self.parallel * self.processes, keys, self.split
        )
        trained = self.layout is not None
        self.horizon = check(self.family, self.horizon, sparse=self.sparse, online=self.online, trained=trained)

        trainer = OnlineTrainer if self.online else OnceTrainer
        for name, value in trainer.defaults(self.family).items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        self.trainer: Trainer = trainer(self, self.family)
        if self.online and self.entropy is None:
            self.entropy = entropy_bonus(self.trainer.rollouts * self.horizon)
        size = "One task's rollouts x horizon x observation size"
        check_size(size, self.trainer.numbers, MOST_NUMBERS, "Lower one of the three.")

    @property
    def settings(self) -> dict[str, Any]:
        """With what a run needs to open without its environment: the layout, and any scaling."""
        design = self.trainer.design.settings
        return self._chosen | {name: design.get(name) for name in ("scaling", "layout")}

    @property
    def _chosen(self) -> dict[str, Any]:
        """The settings that need no measuring."""
        plain = copy(self)
        plain.sample_task = _storable(self.sample_task)
        return super(Reinforcement, plain).settings

    @property
    def spec(self) -> Spec:
        return self.trainer.design.spec

    @property
    def recipe(self) -> Recipe:
        return self.trainer.recipe

    @property
    def recipes(self) -> dict[str, dict[str, Any]]:
        return self.trainer.recipes

    @property
    def at_once(self) -> int:
        return self.trainer.at_once

    def sample(self, rng: TaskRandom) -> Any:
        return self.trainer.sample(rng)

    def objective(self, outputs: Tensor, query: Transitions) -> Tensor:
        outputs = self.family.actions.masked_as(outputs, query.behaviour)
        new, old = (self.family.actions.log_probability(each, query.y) for each in (outputs, query.behaviour))
        return -query.mean(clipped_gain(new, old, query.advantage, self.clip_ratio))

    def measure(self, episode: Any, support: Any, predictor: Predictor) -> dict[str, Tensor]:
        figures: dict[str, Tensor] = episode.figures(predictor)
        return figures

    def batch_losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        self.trainer.player.steps_taken = 0
        return self.trainer.losses(learner, rng, recipe)

    def batch_figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        return self.trainer.figures(learner, rng)

    def tally(self) -> dict[str, int]:
        return {"environment_steps": self.trainer.player.steps_taken}

    def training_figures(self) -> dict[str, float]:
        return self.trainer.latest

    @classmethod
    def reopening(cls, stored: dict[str, Any], *, has_weights: bool) -> dict[str, Any]:
        return stored | {"start_from": None} if has_weights else stored

    def initialise(self, learner: Learner) -> None:
        """A learner takes the weights once. If it trains again, it goes on from its own."""
        if self.start_from and getattr(learner, "started_from", None) != self.start_from:
            take_weights(learner, self.start_from)
            vars(learner)["started_from"] = self.start_from

    def seen_by(self, learner: Learner) -> Tasks:
        design, env = design_of(learner), self.family.env
        if design.online != self.online:
            raise UserError(f"This learner was built with online={design.online}. Give the tasks the same.")
        check_fits((design.observation_space, design.action_space), (env.observation_space, env.action_space))
        # A copy shares the environment, which needs no second check.
        seen = copy(self)
        seen.scaling = learner.spec.inputs.get("scaling")
        seen.trainer = type(self.trainer)(seen, self.family)
        return seen

    def named_split(self, name: str) -> "Reinforcement":
        return replace(self, split=name)

    def tested_on(self, split: Split) -> dict[str, Any]:
        settings = self._chosen
        identity = {name: settings[name] for name in self.protocol if name not in self.trainer.idle_settings}
        own_tasks = self.sample_task is not None
        own_code = callable(self.env) or callable(self.set_task)
        if not (own_tasks or own_code):
            return identity
        # No setting tells what the user's own code draws, or what it makes of a task. Its first tasks do.
        tasks, pool = self.family.draw(TaskRandom(range(8), split=split)), self.family.pool(split)
        evidence: dict[str, Any] = {}
        if own_tasks or callable(self.env):
            identity["drawn"] = _digest(tasks)
        if own_tasks and not callable(pool):
            evidence["listed"] = _digest([len(pool), *pool[:: 1 + len(pool) // 1000]])
        if own_code:
            evidence["earned"] = fingerprint(self.family, tasks[:4], self.trainer.horizon)
        if evidence:
            identity["evidence"] = evidence
        return identity

    def distinct(self, split: Split) -> int | None:
        """A held-out list is a sample of tasks, however often it is played."""
        pool = self.family.pool(split)
        return None if callable(pool) or pool is self.family.pool("train") else len(pool)

    def labels(self, learner: Learner) -> dict[str, str]:
        random = type(learner).prior is Learner.prior
        return {
            "before": "random actions" if random else "the exploring rollouts",
            "last_success": "in the last episode",
        }

    def reported(self, score: Score, learner: Learner, recipe: Recipe) -> dict[str, Any]:
        absent = [key for key in self.info_keys if key not in score.beside]
        if absent:
            logger.warning("No test episode's info held %s. Check the spelling in 'info_keys'.", listed(absent))
        return self.trainer.reported(score)

    def notes(self) -> list[str]:
        pool = self.family.pool("test")
        if callable(pool) or pool is not self.family.pool("train"):
            return []
        return ["The test tasks are the listed training tasks, so the result says nothing of others."]

    def close(self) -> None:
        self.family.close()


def _storable(tasks: Any) -> Any:
    """Listed tasks are stored only if they come back from JSON as they are."""
    try:
        stored = json.loads(json.dumps(tasks, allow_nan=False))
    except (TypeError, ValueError):
        return OWN_OBJECT
    return stored if stored == tasks else OWN_OBJECT


def _digest(tasks: list[Any]) -> str:
    return sha256(b"".join(map(identity_of, tasks))).hexdigest()[:12]

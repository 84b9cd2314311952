"""Meta-RL's tasks: the settings, and the choice of a trainer."""

import json
import logging
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mcl import Learner, Recipe, Score, Spec, TaskRandom, Tasks, UserError, files
from mcl.errors import check_size, listed
from mcl.protocol import Predictor
from mcl.random import Split
from mcl.runtime import distributed
from mcl.settings import OWN_OBJECT
from mcl_tasks.reinforcement.checker import fingerprint
from mcl_tasks.reinforcement.design import check_fits, design_of
from mcl_tasks.reinforcement.family import identity_of
from mcl_tasks.reinforcement.inheriting import source_config, take_weights
from mcl_tasks.reinforcement.logs.trainer import LogTrainer
from mcl_tasks.reinforcement.logs.writing import write_log
from mcl_tasks.reinforcement.once.trainer import OnceTrainer
from mcl_tasks.reinforcement.online.recipe import entropy_bonus
from mcl_tasks.reinforcement.online.trainer import OnlineTrainer
from mcl_tasks.reinforcement.opening import opened
from mcl_tasks.reinforcement.ppo import clipped_gain
from mcl_tasks.reinforcement.replay.trainer import ReplayTrainer
from mcl_tasks.reinforcement.settings import Settings
from mcl_tasks.reinforcement.store import Store
from mcl_tasks.reinforcement.trainer import MOST_NUMBERS, Trainer
from mcl_tasks.reinforcement.transitions import Scaling, Transitions

FIGURES = {"return", "before", "optimal", "by_episode", "step", "steps", "loss", "ci95"}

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
    baselines = ("optimal", "running_mean")
    locations = ("start_from", "logs", "save_logs")
    speed_only = ("parallel", "processes", "copies")

    def __post_init__(self) -> None:
        super().__post_init__()
        taken = FIGURES.intersection(self.info_keys)
        if taken:
            raise UserError(f"Results already have a figure '{min(taken)}'. Give that entry of info another key.")
        if self.start_from:
            self.start_from, units = self.start_from.resolve(), source_config(self.start_from)["tasks"].get("scaling")
            self.scaling = self.scaling or (units and Scaling(**units))
        self.family = opened(self)
        if self.env is None:
            vars(self)["metric"] = "reward_r2"
        trainer = self._trainer_class
        defaults = trainer.defaults(self.family)
        if self.log and self.horizon:
            usual = self.log.usual_episodes(self.horizon)
            defaults["rollouts"] = min(usual, defaults["rollouts"]) if self.env else usual
        for name, value in defaults.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        self.trainer: Trainer = trainer(self, self.family)
        if self.log and not self.budget:
            self.log.check_enough(self.trainer.horizon, self.trainer.rollouts)
        if self.online and self.entropy is None and not self.replay:
            self.entropy = entropy_bonus(self.trainer.rollouts * self.trainer.horizon)
        size = "One task's rollouts x horizon x observation size"
        check_size(size, self.trainer.numbers, MOST_NUMBERS, "Lower one of the three.")

    @property
    def _trainer_class(self) -> type[Trainer]:
        if self.replay:
            return ReplayTrainer if self.env else LogTrainer
        return OnlineTrainer if self.online else OnceTrainer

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
        plain.logs = self.logs if isinstance(self.logs, str | Path | None) else OWN_OBJECT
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
        first = rng.step == 0 and distributed.rank() == 0
        self.trainer.player.steps_taken = (self.checked_steps or 0) if first else 0
        return self.trainer.losses(learner, rng, recipe)

    def batch_figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        return self.trainer.figures(learner, rng)

    def tally(self) -> dict[str, int]:
        return {"environment_steps": self.trainer.player.steps_taken}

    def training_figures(self) -> dict[str, float]:
        return self.trainer.latest

    def gathered(self) -> dict[str, Tensor]:
        return self.trainer.store.tensors

    def take_gathered(self, gathered: dict[str, Tensor]) -> None:
        self.trainer.store = Store(gathered)

    def check_recipe(self, recipe: Recipe) -> None:
        self.trainer.check_recipe(recipe)

    def own_validation(self, recipe: Recipe) -> Score | None:
        """Under a budget it takes no step. The latest training trials stand for it: each met a new task."""
        if self.budget is None:
            return None
        assert isinstance(self.trainer, OnlineTrainer)
        returns = self.trainer.latest_returns(recipe.validation_episodes).numpy()
        return Score(self.metric, returns if len(returns) else np.array([np.nan]))

    def before_training(self) -> None:
        if self.save_logs:
            files.check_free(self.save_logs)
            with files.writing(self.save_logs), files.partial_file(self.save_logs.parent):
                pass

    def after_training(self) -> None:
        if self.save_logs and self.trainer.store.steps(logged=False):
            write_log(self.trainer.store, self.trainer.design, self.save_logs)

    @classmethod
    def reopening(cls, stored: dict[str, Any], *, has_weights: bool) -> dict[str, Any]:
        """A run keeps the logged trials that it learns from. It needs the log again only to be tested on it."""
        if not has_weights:
            return stored
        return stored | {"start_from": None} | ({"logs": None} if stored["env"] else {})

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
        if self.env is None:
            return identity | {"log": self.log_summary}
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
        if own_code and self.budget is None:
            evidence["earned"] = fingerprint(self.family, tasks[:4], self.trainer.horizon)
        if evidence:
            identity["evidence"] = evidence
        return identity

    def distinct(self, split: Split) -> int | None:
        """A held-out list is a sample of tasks, however often it is played."""
        if isinstance(self.trainer, LogTrainer):
            return self.trainer.test_trials
        pool = self.family.pool(split)
        return None if callable(pool) or pool is self.family.pool("train") else len(pool)

    def labels(self, learner: Learner) -> dict[str, str]:
        random = type(learner).prior is Learner.prior
        return {
            "before": "random actions" if random else "the exploring rollouts",
            "last_success": "in the last episode",
            "running_mean": "the mean of the trial's rewards so far",
        }

    def reported(self, score: Score, learner: Learner, recipe: Recipe) -> dict[str, Any]:
        absent = [key for key in self.info_keys if key not in score.beside]
        if absent:
            logger.warning("No test episode's info held %s. Check the spelling in 'info_keys'.", listed(absent))
        return self.trainer.reported(score)

    def notes(self) -> list[str]:
        return self.trainer.notes()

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

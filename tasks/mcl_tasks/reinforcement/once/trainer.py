"""PPO through the adaptation, by the same protocol as any supervised domain."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from mcl import Learner, Recipe, Score, TaskRandom, Tasks
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.once.batches import Batch, roll_out
from mcl_tasks.reinforcement.once.design import OnceDesign
from mcl_tasks.reinforcement.settings import NAVIGATION
from mcl_tasks.reinforcement.trainer import Trainer
from mcl_tasks.reinforcement.transitions import Scaling

SCALING_TASKS = 16


class OnceTrainer(Trainer):
    usual_copies = 128
    recipes: ClassVar[dict[str, dict[str, Any]]] = {"meta-sgd": {"rate": 3e-3}, "anil": {"rate": 3e-3}}

    @staticmethod
    def defaults(family: Family) -> dict[str, Any]:
        usual = Trainer.defaults(family) | {"hidden": [100, 100], "rollouts": 20, "discount": 0.99, "smoothing": 0.9}
        if family.source != NAVIGATION:
            return usual
        # Navigation rewards each move at once, so looking far ahead would add only noise.
        return usual | {"discount": 0.9, "smoothing": 0.8, "training_rollouts": 8, "transitions": 128}

    @cached_property
    def design(self) -> OnceDesign:
        scaling = self.tasks.scaling or self._measure_scaling()
        return OnceDesign(**self._networks, scaling=scaling, discount=self.discount, smoothing=self.smoothing)

    def _measure_scaling(self) -> Scaling:
        def at_random(x: Tensor) -> Tensor:
            return x.new_zeros(*x.shape[:2], self.family.actions.outputs)

        rng = TaskRandom(range(SCALING_TASKS), split="train")
        with closing(self.family):
            return Scaling.of(roll_out(self.player, self.copies, at_random, self.family.draw(rng), 1, rng))

    @property
    def recipe(self) -> Recipe:
        steps, rate = (500, 8e-3) if self.family.source == NAVIGATION else (300, 2e-3)
        return Recipe(steps=steps, batch=32, minibatches=4, rate=rate, validation_episodes=20, episodes=200)

    @property
    def test_episodes(self) -> int:
        return self.rollouts + self.tasks.query_rollouts

    def sample(self, rng: TaskRandom) -> Batch:
        tasks, training = self.tasks, rng.split == "train"
        assert tasks.training_rollouts
        return Batch(
            design=self.design,
            hidden_tasks=self.family.draw(rng),
            rng=rng,
            player=self.player,
            copies=self.copies,
            support_rollouts=tasks.training_rollouts if training else self.rollouts,
            query_rollouts=tasks.training_query_rollouts if training else tasks.query_rollouts,
            most_transitions=tasks.transitions if training else None,
        )

    def losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        return Tasks.batch_losses(self.tasks, learner, rng, recipe)

    def figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        return Tasks.batch_figures(self.tasks, learner, rng)

    def reported(self, score: Score) -> dict[str, Any]:
        return {"optimal": score.beside["optimal"].mean} if "optimal" in score.beside else {}

"""PPO on whole trials. It maximises a trial's return, so exploring early pays through what is earned later."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Learner, Recipe, Score, TaskRandom
from mcl.runtime import distributed
from mcl.training.results import finite
from mcl_envs.copies import method_of
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.design import OnlineDesign
from mcl_tasks.reinforcement.online.recipe import online_recipe
from mcl_tasks.reinforcement.online.sampling import draw, telling_share
from mcl_tasks.reinforcement.online.scaffold import Scaffold
from mcl_tasks.reinforcement.play import Player, Trials
from mcl_tasks.reinforcement.ppo import advantages, clipped_gain
from mcl_tasks.reinforcement.trainer import BATCH_NUMBERS, Trainer, info_figures
from mcl_tasks.reinforcement.units import moments

VALUE_WEIGHT = 0.5
RETURNS_MEMORY = 20
"""Returns grow as the policy learns, so their units follow about this many recent batches."""


@dataclass
class TrialBatch:
    """A batch of tasks, each to be played for one trial."""

    hidden_tasks: list[Any]
    rng: TaskRandom
    player: Player
    episodes: int

    def play(self, learner: Learner) -> Trials:
        """Training samples its actions, and a test takes the most likely ones."""
        seeds = self.rng.integers()
        noise = self.player.family.actions.noise(self.rng, self.episodes * (self.player.horizon + 1))
        if self.rng.split != "train":
            noise.zero_()
        behaviour = Actor(learner).behaviour(len(self.hidden_tasks))
        return self.player.play(self.hidden_tasks, seeds, self.episodes, behaviour, noise)

    def figures(self, learner: Learner) -> dict[str, Tensor]:
        trials = self.play(learner)
        figures = {"return": trials.returns.sum(1), "by_episode": trials.returns}
        figures |= info_figures(trials, self.player.family)
        return figures | {"last_success": trials.info[:, -1, self.player.family.info_keys.index("success")]}


class OnlineTrainer(Trainer):
    usual_copies = 256
    idle_settings = ("query_rollouts",)

    @staticmethod
    def defaults(family: Family) -> dict[str, Any]:
        episodes = method_of(family.env, "trial_episodes") or 2
        return Trainer.defaults(family) | {"hidden": [64, 64], "rollouts": episodes, "discount": 0.97, "smoothing": 0.7}

    @cached_property
    def design(self) -> OnlineDesign:
        return OnlineDesign(**self._networks)

    @property
    def recipe(self) -> Recipe:
        most_trials = min(max(self.copies, 16), BATCH_NUMBERS // self.numbers)
        return online_recipe(self.family.actions, self.rollouts, self.horizon, most_trials)

    @property
    def test_episodes(self) -> int:
        return self.rollouts

    @property
    def at_once(self) -> int:
        return self._fitting(250 if self.family.native else 100)

    def sample(self, rng: TaskRandom) -> TrialBatch:
        return TrialBatch(self.family.draw(rng), rng, self.player, self.rollouts)

    def figures(self, learner: Learner, rng: TaskRandom) -> dict[str, Tensor]:
        return self.sample(rng).figures(learner)

    def reported(self, score: Score) -> dict[str, Any]:
        curve = score.curves["by_episode"]
        return {
            "by_episode": [each.mean for each in curve],
            "by_episode_ci95": [finite(each.ci95) for each in curve],
            "sentences": [f"by episode: {', '.join(f'{each.mean:.4g}' for each in curve)}"],
        }

    def losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        """Every statistic is of the whole batch, however processes share it."""
        actor, actions = Actor(learner), self.family.actions
        scaffold, share = actor.learner.scaffold, len(rng) / recipe.batch
        trials = self.sample(rng).play(learner).map(lambda tensor: tensor.to(learner.device))
        count = min(recipe.minibatches, recipe.batch // distributed.world_size())
        minibatches = [slice(first, None, count) for first in range(count)]

        _follow_units(scaffold, trials, minibatches, 1 / (rng.step + 1), share)
        advantage, target = self._estimates(actor, trials, minibatches, rng.step, share)
        behaviour = actions.log_probability(trials.outputs, trials.actions)
        mean_length = moments(trials.acted.sum(1).float(), share)[0].item()
        mean_size = moments(advantage[trials.acted].abs(), share)[0]
        rows_drawn = ceil(mean_length * telling_share(mean_size))
        bonus = (self.tasks.entropy or 0.0) * (1 - rng.step / recipe.steps)

        for _ in range(recipe.epochs):
            sample = draw(advantage, trials.acted, rows_drawn, rng)
            for part in minibatches:
                rows = sample.take(part)
                x, summaries = map(rows.of, actor.recall(trials.take(part)))
                outputs = actor.learner.respond(x, summaries)
                errors = scaffold.value(x, summaries) - rows.of(target[part])
                now = actions.log_probability(outputs, rows.of(trials.actions[part]))
                gain = clipped_gain(now, rows.of(behaviour[part]), rows.of(advantage[part]), self.tasks.clip_ratio)
                loss = VALUE_WEIGHT * errors.square() - gain - bonus * actions.entropy(outputs)
                # A long trial weighs more than a short one, as its share of the steps says.
                yield (loss * rows.weights).sum(1) / mean_length

    @torch.no_grad()
    def _estimates(
        self, actor: Actor, trials: Trials, minibatches: list[slice], step: int, share: float
    ) -> tuple[Tensor, Tensor]:
        """Each row's advantage, and the critic's target there. Both are standardised."""
        scaffold = actor.learner.scaffold
        values = torch.empty_like(trials.rewards)
        for part in minibatches:
            values[part] = scaffold.returns.restore(scaffold.value(*actor.recall(trials.take(part))))
        advantage = trial_advantages(trials, values, actor.design.horizon, self.discount, self.smoothing)
        returns = values + advantage
        scaffold.returns.follow(returns[trials.acted], 1 / min(step + 1, RETURNS_MEMORY), share)
        mean, variance = moments(advantage[trials.acted], share)
        standardised = (advantage - mean) / variance.sqrt().clamp(min=1e-30)
        return standardised.float(), scaffold.returns(returns)


def trial_advantages(trials: Trials, values: Tensor, horizon: int, discount: float, smoothing: float) -> Tensor:
    """GAE, with value flowing across episodes to the trial's end: [tasks, rows].

    An episode that ends early counts as idle until its time limit. Otherwise the next episode's rewards would
    follow at once, and failing would seem to cost nothing.
    """
    discounts = discount ** torch.where(trials.ended, horizon - trials.step, 1).float()
    # The critic learns only where an action is taken, so an episode's last row has the value of the next one's first.
    values = values * trials.acted
    values = torch.where(trials.ended, discounts * F.pad(values, (-1, 1)), values)
    return advantages(trials, values, discounts, smoothing)


@torch.no_grad()
def _follow_units(scaffold: Scaffold, trials: Trials, minibatches: list[slice], weight: float, share: float) -> None:
    scaffold.observations.follow(trials.observations[trials.acted], weight, share)
    scaffold.rewards.follow(trials.rewards[trials.acted], weight, share)
    changes = [scaffold.see(trials.observations[part]).diff(dim=1)[trials.acted[part, :-1]] for part in minibatches]
    scaffold.changes.follow(torch.cat(changes), weight, share)

"""PPO on whole trials. It maximises a trial's return, so exploring early pays through what is earned later."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Recipe, TaskRandom
from mcl.runtime import distributed
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.sampling import draw, telling_share
from mcl_tasks.reinforcement.online.scaffold import Scaffold, moments
from mcl_tasks.reinforcement.online.trials import Trials
from mcl_tasks.reinforcement.ppo import clipped_gain, discounted

VALUE_WEIGHT = 0.5
RETURNS_MEMORY = 20
"""Returns grow as the policy learns, so their units follow about this many recent batches."""


def trial_advantages(trials: Trials, values: Tensor, horizon: int, discount: float, smoothing: float) -> Tensor:
    """GAE, with value flowing across episodes to the trial's end: [tasks, rows].

    An episode that ends early counts as idle until its time limit. Otherwise the next episode's rewards would
    follow at once, and failing would seem to cost nothing.
    """
    steps = trials.counts[..., 0]
    discounts = discount ** torch.where(trials.ended, horizon - steps, 1)
    # The critic learns only where an action is taken, so an episode's last row has the value of the next one's first.
    values = values * trials.acted
    values = torch.where(trials.ended, discounts * F.pad(values, (-1, 1)), values)
    errors = trials.rewards + discounts * F.pad(values, (-1, 1)) - values
    return discounted(errors, discounts * torch.where(trials.ended, 1, smoothing))


@dataclass(frozen=True)
class Training:
    discount: float
    smoothing: float
    clip_ratio: float
    entropy: float

    def losses(self, actor: Actor, played: Trials, recipe: Recipe, rng: TaskRandom) -> Iterator[Tensor]:
        """Each update's losses [trials]. Every statistic is of the whole batch, however processes share it."""
        learner, actions, scaffold = actor.learner, actor.actions, actor.learner.scaffold
        trials, share, step = played.to(learner.device), len(rng) / recipe.batch, rng.step
        count = min(recipe.minibatches, recipe.batch // distributed.world_size())
        parts = [slice(first, None, count) for first in range(count)]
        with torch.no_grad():
            _follow_units(scaffold, trials, parts, 1 / (step + 1), share)
            values = torch.empty_like(trials.rewards)
            for part in parts:
                values[part] = scaffold.returns.restore(scaffold.value(*trials.take(part).recall(learner)))
            advantage = trial_advantages(played, values.cpu(), actor.horizon, self.discount, self.smoothing).to(values)
            scaffold.returns.follow((values + advantage)[trials.acted], 1 / min(step + 1, RETURNS_MEMORY), share)
            target = scaffold.returns(values + advantage)
            mean, variance = moments(advantage[trials.acted], share)
            advantage = ((advantage - mean) / variance.sqrt().clamp(min=1e-30)).float()
            steps = moments(trials.acted.sum(1).float(), share)[0].item()
            drawn = ceil(steps * telling_share(moments(advantage[trials.acted].abs(), share)[0]))
            behaviour = actions.log_probability(trials.outputs, trials.actions)
        entropy = self.entropy * (1 - step / recipe.steps)
        for _ in range(recipe.epochs):
            sample = draw(advantage, trials.acted, drawn, rng)
            for part in parts:
                rows = sample.take(part)
                x, summaries = map(rows.of, trials.take(part).recall(learner))
                outputs, errors = learner.respond(x, summaries), scaffold.value(x, summaries) - rows.of(target[part])
                now = actions.log_probability(outputs, rows.of(trials.actions[part]))
                gain = clipped_gain(now, rows.of(behaviour[part]), rows.of(advantage[part]), self.clip_ratio)
                loss = VALUE_WEIGHT * errors.square() - gain - entropy * actions.entropy(outputs)
                # A long trial weighs more than a short one, as its share of the steps says.
                yield (loss * rows.weights).sum(1) / steps


def _follow_units(scaffold: Scaffold, trials: Trials, parts: list[slice], weight: float, share: float) -> None:
    scaffold.observations.follow(trials.observations[trials.acted], weight, share)
    scaffold.rewards.follow(trials.rewards[trials.acted], weight, share)
    changes = [scaffold.see(trials.observations[part]).diff(dim=1)[trials.acted[part, :-1]] for part in parts]
    scaffold.changes.follow(torch.cat(changes), weight, share)

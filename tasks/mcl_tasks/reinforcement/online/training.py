"""PPO on whole trials. It maximises a trial's return, so exploring early pays through what is earned later."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Recipe, distributed
from mcl_tasks.reinforcement.actions import Actions, Categorical
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.scaffold import Scaffold, moments
from mcl_tasks.reinforcement.online.trials import Trials
from mcl_tasks.reinforcement.ppo import clipped_gain, discounted

VALUE_WEIGHT = 0.5
RETURNS_MEMORY = 20
"""Returns grow as the policy learns, so their units follow about this many recent batches."""
BATCH_STEPS = 12_800
SHORT_TRIAL = 128


def online_recipe(episodes: int, horizon: int, most_trials: int) -> Recipe:
    """Batches of about equal size whatever a trial's length, and more of them for many episodes or long ones."""
    return Recipe(
        steps=min(max(40 * episodes, 3 * horizon // 2, 150), 500),
        batch=max(4, min(max(BATCH_STEPS // (episodes * horizon), 32), most_trials)),
        minibatches=4,
        epochs=2,
        rate=5e-3,
        validations=4,
        validation_episodes=64,
        # The rate falls to zero, and so few validation trials would choose by luck.
        keep="last",
        episodes=2000 if episodes * horizon <= SHORT_TRIAL else 1000,
    )


def entropy_bonus(actions: Actions, trial_steps: int) -> float:
    """A short discrete search soon settles on the first order of moves that works, unless it is kept trying others.
    A long one needs all its updates to become sure."""
    return 0.1 if isinstance(actions, Categorical) and trial_steps <= SHORT_TRIAL else 0.02


def trial_advantages(trials: Trials, values: Tensor, horizon: int, discount: float, smoothing: float) -> Tensor:
    """GAE, with value flowing across episodes to the trial's end: [tasks, rows].

    An episode that ends early counts as idle until its time limit. Otherwise the next episode's rewards would
    follow at once, and failing would seem to cost nothing.
    """
    steps, episodes, _ = trials.counts.unbind(-1)
    values = values * (episodes + trials.ended < trials.info.shape[1])
    discounts = discount ** torch.where(trials.ended, horizon - steps, 1)
    errors = trials.rewards + discounts * F.pad(values, (-1, 1)) - values
    return discounted(errors, discounts * torch.where(trials.ended, 1, smoothing))


@dataclass(frozen=True)
class Training:
    discount: float
    smoothing: float
    clip_ratio: float
    entropy: float

    def losses(self, actor: Actor, played: Trials, recipe: Recipe, step: int) -> Iterator[Tensor]:
        """Each update's losses [trials]. Every statistic is of the whole batch, however processes share it."""
        learner, actions, scaffold = actor.learner, actor.actions, actor.learner.scaffold
        trials, share = played.to(learner.device), len(played.acted) / recipe.batch
        count = min(recipe.minibatches, recipe.batch // distributed.world_size())
        parts = [slice(first, None, count) for first in range(count)]
        with torch.no_grad():
            _follow_units(scaffold, trials, 1 / (step + 1), share)
            values = torch.empty_like(trials.rewards)
            for part in parts:
                values[part] = scaffold.returns.restore(trials.take(part).replay(learner)[1])
            advantage = trial_advantages(played, values.cpu(), actor.horizon, self.discount, self.smoothing).to(values)
            scaffold.returns.follow((values + advantage)[trials.acted], 1 / min(step + 1, RETURNS_MEMORY), share)
            target = scaffold.returns(values + advantage)
            mean, variance = moments(advantage[trials.acted], share)
            advantage = ((advantage - mean) / variance.sqrt().clamp(min=1e-30)).float()
            # A long trial weighs more than a short one, as its share of the steps says.
            weight = trials.acted / moments(trials.acted.sum(1).float(), share)[0].float()
            behaviour = actions.log_probability(trials.outputs, trials.actions)
        entropy = self.entropy * (1 - step / recipe.steps)
        for part in parts * recipe.epochs:
            outputs, values = trials.take(part).replay(learner)
            now = actions.log_probability(outputs, trials.actions[part])
            gain = clipped_gain(now, behaviour[part], advantage[part], self.clip_ratio)
            loss = VALUE_WEIGHT * (values - target[part]).square() - gain - entropy * actions.entropy(outputs)
            yield (loss * weight[part]).sum(1)


def _follow_units(scaffold: Scaffold, trials: Trials, weight: float, share: float) -> None:
    scaffold.observations.follow(trials.observations[trials.acted], weight, share)
    scaffold.rewards.follow(trials.rewards[trials.acted], weight, share)
    changes = [scaffold.see(each).diff(dim=0, append=scaffold.see(each[-1:])) for each in trials.observations]
    scaffold.changes.follow(torch.stack(changes)[trials.acted], weight, share)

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
from mcl_tasks.reinforcement.actions import MASKED
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.design import REST, OnlineDesign
from mcl_tasks.reinforcement.online.recipe import online_recipe
from mcl_tasks.reinforcement.online.sampling import draw, telling_share
from mcl_tasks.reinforcement.online.scaffold import Scaffold
from mcl_tasks.reinforcement.play import Player, Trials
from mcl_tasks.reinforcement.ppo import advantages, clipped_gain
from mcl_tasks.reinforcement.trainer import BATCH_NUMBERS, Trainer, info_figures
from mcl_tasks.reinforcement.units import Units, moments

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
    copies: int

    def play(self, learner: Learner) -> Trials:
        """Training samples its actions, and a test takes the most likely ones.

        Trials beyond a plain environment's `copies` are played in turns.
        """
        seeds = self.rng.integers()
        noise = self.player.family.actions.noise(self.rng, self.episodes * (self.player.horizon + 1))
        if self.rng.split != "train":
            noise.zero_()

        def turn(first: int) -> Trials:
            part = slice(first, first + at_once)
            behaviour = Actor(learner).behaviour(len(seeds[part]))
            trials = self.player.play(self.hidden_tasks[part], seeds[part], self.episodes, behaviour, noise[part])
            return trials.map(lambda tensor: tensor[None])

        at_once = len(seeds) if self.player.family.native else self.copies
        return Trials.join([*map(turn, range(0, len(seeds), at_once))]).map(lambda tensor: tensor[0])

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
        episodes = method_of(family.env, "trial_episodes") or (2 if family.has_tasks else 1)
        return Trainer.defaults(family) | {"hidden": [64, 64], "rollouts": episodes, "discount": 0.97, "smoothing": 0.7}

    @cached_property
    def design(self) -> OnlineDesign:
        return OnlineDesign(**self._networks, rest=self.tasks.layout["rest"] if self.tasks.layout else REST)

    @property
    def recipe(self) -> Recipe:
        return online_recipe(self.rollouts, self.horizon, self.family.actions.outputs, BATCH_NUMBERS // self.numbers)

    @property
    def test_episodes(self) -> int:
        return self.rollouts

    @property
    def at_once(self) -> int:
        return self._fitting(250 if self.family.native else 100)

    def sample(self, rng: TaskRandom) -> TrialBatch:
        return TrialBatch(self.family.draw(rng), rng, self.player, self.rollouts, self.copies)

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

        _follow_units(scaffold, trials, minibatches, rng.step, share)
        scaffold.met_masks |= any(distributed.gather(bool((trials.outputs[trials.acted] <= MASKED).any())))
        solved, values = _reviewed(actor, trials, minibatches)
        advantage, target = self._estimates(actor, trials, values, rng.step, share)
        behaviour = actions.log_probability(trials.outputs, trials.actions)
        mean_length = moments(trials.acted.sum(1).float(), share)[0].item()
        mean_size = moments(advantage[trials.acted].abs(), share)[0]
        rows_drawn = ceil(mean_length * telling_share(mean_size))
        bonus = (self.tasks.entropy or 0.0) * (1 - rng.step / recipe.steps)

        updates = []
        for epoch in range(recipe.epochs):
            sample = draw(advantage, trials.acted, rows_drawn, rng)
            for part, solved_part in zip(minibatches, solved, strict=True):
                rows = sample.take(part)
                x, transitions = actor.recall(trials.take(part))
                x, summaries = rows.of(x), rows.of(actor.learner.summaries(x, transitions, solved_part))
                outputs = actions.masked_as(actor.learner.respond(x, summaries), rows.of(trials.outputs[part]))
                errors = scaffold.value(x, summaries) - rows.of(target[part])
                now = actions.log_probability(outputs, rows.of(trials.actions[part]))
                gain = clipped_gain(now, rows.of(behaviour[part]), rows.of(advantage[part]), self.tasks.clip_ratio)
                terms = {"value_loss": errors.square(), "policy_loss": -gain, "bonus": actions.bonus(outputs)}
                # A long trial weighs more than a short one, as its share of the steps says.
                terms = {name: (term * rows.weights).sum(1) / mean_length for name, term in terms.items()}
                # The solver needs each trial only once, so each epoch takes its share of them.
                unlikelihood = actor.learner.solver.losses(transitions[epoch :: recipe.epochs].detach())
                terms["reward_loss"] = unlikelihood.sum() / len(x)
                updates.append({name: term.detach().mean() for name, term in terms.items()})
                yield (
                    terms["policy_loss"]
                    + VALUE_WEIGHT * terms["value_loss"]
                    - bonus * terms["bonus"]
                    + terms["reward_loss"]
                )

        names = ["policy_loss", "value_loss", *["reward_loss"] * (actor.learner.solver.width > 0)]
        self.latest = {
            "return": trials.returns.sum(1).mean().item(),
            "entropy": actions.entropy(trials.outputs[trials.acted]).mean().item(),
            **{name: torch.stack([update[name] for update in updates]).mean().item() for name in names},
        }

    @torch.no_grad()
    def _estimates(
        self, actor: Actor, trials: Trials, values: Tensor, step: int, share: float
    ) -> tuple[Tensor, Tensor]:
        """Each row's advantage, and the critic's target there. Both are standardised."""
        scaffold = actor.learner.scaffold
        advantage = trial_advantages(trials, values, actor.design.horizon, self.discount, self.smoothing)
        returns = values + advantage
        scaffold.returns.follow(returns[trials.acted], 1 / min(step + 1, RETURNS_MEMORY), share)
        mean, variance = moments(advantage[trials.acted], share)
        standardised = (advantage - mean) / variance.sqrt().clamp(min=1e-30)
        return standardised.float(), scaffold.returns(returns)


@torch.no_grad()
def _reviewed(actor: Actor, trials: Trials, minibatches: list[slice]) -> tuple[list[Tensor], Tensor]:
    """Before any update: the solver's summaries of each minibatch, which its updates share, and the rows' values."""
    learner, solved, values = actor.learner, [], torch.empty_like(trials.rewards)
    for part in minibatches:
        x, transitions = actor.recall(trials.take(part))
        solved.append(learner.solver.prefixes(transitions))
        summaries = learner.summaries(x, transitions, solved[-1])
        values[part] = learner.scaffold.returns.restore(learner.scaffold.value(x, summaries))
    return solved, values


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
def _follow_units(scaffold: Scaffold, trials: Trials, minibatches: list[slice], step: int, share: float) -> None:
    """The units are those of all batches so far. A learner that trains again keeps those that its weights rely on."""
    if step == 0:
        scaffold.inherited.copy_(scaffold.returns.spread > 0)

    def follow(units: Units, values: Tensor) -> None:
        units.follow(values, (units.gain == 0).double() if scaffold.inherited else 1 / (step + 1), share)

    follow(scaffold.observations, trials.observations[trials.acted])
    follow(scaffold.rewards, trials.rewards[trials.acted])
    changes = [scaffold.see(trials.observations[part]).diff(dim=1)[trials.acted[part, :-1]] for part in minibatches]
    follow(scaffold.changes, torch.cat(changes))

"""PPO on whole trials. It maximises a trial's return, so exploring early pays through what is earned later."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import Learner, Recipe, Score, TaskRandom, UserError
from mcl.runtime import distributed
from mcl.training.results import finite
from mcl_envs.copies import method_of
from mcl_tasks.reinforcement.actions import MASKED
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.design import OnlineDesign, own_layout
from mcl_tasks.reinforcement.online.recipe import FEWEST_IN_BUDGET, online_recipe, test_trials, within
from mcl_tasks.reinforcement.online.sampling import draw, telling_share
from mcl_tasks.reinforcement.online.scaffold import Scaffold
from mcl_tasks.reinforcement.play import Player, Trials
from mcl_tasks.reinforcement.ppo import advantages, clipped_gain
from mcl_tasks.reinforcement.settings import Settings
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
        figures = {"return": trials.returns.sum(1), "by_episode": trials.returns, "steps": trials.acted.sum(1, True)}
        figures |= info_figures(trials, self.player.family)
        return figures | {"last_success": trials.info[:, -1, self.player.family.info_keys.index("success")]}


class OnlineTrainer(Trainer):
    usual_copies = 256
    idle_settings = ("query_rollouts",)

    @staticmethod
    def defaults(family: Family) -> dict[str, Any]:
        episodes = method_of(family.env, "trial_episodes") or (2 if family.has_tasks else 1)
        return Trainer.defaults(family) | {"hidden": [64, 64], "rollouts": episodes, "discount": 0.97, "smoothing": 0.7}

    def __init__(self, tasks: Settings, family: Family) -> None:
        super().__init__(tasks, family)
        self.length = self.rollouts * self.horizon
        """The most steps of a trial."""
        self.allowed = (tasks.budget or 0) - (tasks.checked_steps or 0)
        """What the checks have left of a budget."""
        self.logged_steps: int = tasks.log_summary["steps"] if tasks.log_summary else 0
        self._returns = torch.zeros(0)

    @cached_property
    def design(self) -> OnlineDesign:
        own: dict[str, Any] = {
            "replay": bool(self.tasks.replay),
            "categories": self.tasks.log.categories if self.tasks.log else {},
        }
        return OnlineDesign(**self._networks, **own | own_layout(self.tasks.layout or {}))

    @property
    def recipe(self) -> Recipe:
        recipe = online_recipe(self.rollouts, self.horizon, self.family.actions.outputs, BATCH_NUMBERS // self.numbers)
        recipe = replace(recipe, episodes=self.test_trials)
        return within(recipe, self.allowed // self.length) if self.tasks.budget else recipe

    @property
    def test_trials(self) -> int:
        return test_trials(self.length, self.tasks.budget)

    def check_recipe(self, recipe: Recipe) -> None:
        most = 0 if self.tasks.replay else recipe.steps * recipe.batch * self.length
        if self.tasks.budget and self.allowed < FEWEST_IN_BUDGET * self.length:
            raise UserError(
                f"A trial may take {self.length:,} steps, and a budget of {self.tasks.budget:,} does not pay for the "
                f"checks and {FEWEST_IN_BUDGET} trials. Raise it, or lower 'horizon' or 'rollouts'."
            )
        if self.tasks.budget and most > self.allowed:
            raise UserError(
                f"{recipe.steps:,} steps of {recipe.batch} trials may take {most:,} of the environment's steps, and "
                f"the budget leaves {self.allowed:,}. Ask for fewer. To spend more on a finished run, start a new one "
                "with --from RUN --budget N."
            )

    def latest_returns(self, count: int) -> Tensor:
        """Of the last training trials, as they were played."""
        return torch.cat(distributed.gather(self._returns))[-count:]

    def keep(self, parts: Sequence[Trials]) -> None:
        self.store.add(parts, logged=False)

    @staticmethod
    def minibatches(recipe: Recipe) -> list[slice]:
        count = min(recipe.minibatches, recipe.batch // distributed.world_size())
        return [slice(first, None, count) for first in range(count)]

    @staticmethod
    def mean_losses(actor: Actor, updates: list[dict[str, Tensor]]) -> dict[str, float]:
        unused = () if actor.learner.solver.width else ("reward_loss",)
        names = [name for name in updates[0] if name.endswith("_loss") and name not in unused]
        return {name: torch.stack([each[name] for each in updates if name in each]).mean().item() for name in names}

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
        curve, accounts = score.curves["by_episode"], self.accounts()
        earned = ", ".join(f"{each.mean:.4g}" for each in curve)
        lines = [f"each test episode is a whole trial, whose own episodes earn: {earned}"] * (len(curve) > 1)
        lines += accounts["sentences"]
        if self.tasks.budget is not None:
            accounts["test_steps"] = int(score.curves["steps"][0].values.sum())
            lines.append(f"this test took {accounts['test_steps']:,} steps, which are no part of the budget")
        by_episode = {"by_episode": [each.mean for each in curve], "by_episode_ci95": [finite(c.ci95) for c in curve]}
        return by_episode | accounts | {"sentences": lines}

    def accounts(self) -> dict[str, Any]:
        """How a run with a budget or a log was trained, for its results."""
        if self.tasks.budget is None:
            return {"sentences": []}
        way = "replay" if self.tasks.replay else "PPO"
        sources = [f"{self.logged_steps:,} logged steps"] if self.logged_steps else []
        sources += [f"at most {self.tasks.budget:,} steps of the environment"] if self.tasks.budget else []
        lines = [f"trained by {way}, from {' and '.join(sources)}"]
        for name, categories in self.design.categories.items():
            lines.append(f"{name} is read as {', '.join(f'{place} = {each}' for place, each in enumerate(categories))}")
        figures = {"trained_by": way.lower(), "budget": self.tasks.budget, "logged_steps": self.logged_steps}
        return figures | {"sentences": lines}

    def losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        """Every statistic is of the whole batch, however processes share it."""
        actor, actions = Actor(learner), self.family.actions
        scaffold, share = actor.learner.scaffold, len(rng) / recipe.batch
        trials, minibatches = self.sample(rng).play(learner), self.minibatches(recipe)
        self._returns = trials.returns.sum(1)
        if self.tasks.save_logs:
            self.keep(distributed.gather(trials))
        trials = trials.map(lambda tensor: tensor.to(learner.device))

        follow_units(scaffold, trials, minibatches, rng.step, share)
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
                terms = {"policy_loss": -gain, "value_loss": errors.square(), "bonus": actions.bonus(outputs)}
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

        self.latest = {
            "return": self._returns.mean().item(),
            "entropy": actions.entropy(trials.outputs[trials.acted]).mean().item(),
            **self.mean_losses(actor, updates),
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


def trial_advantages(
    trials: Trials, values: Tensor, horizon: int, discount: float, smoothing: float, cut_off: Tensor | None = None
) -> Tensor:
    """GAE, with value flowing across episodes to the trial's end: [tasks, rows].

    An episode that ends early counts as idle until its time limit. Otherwise the next episode's rewards would
    follow at once, and failing would seem to cost nothing. An episode that is `cut_off` instead goes on for ever, at
    the value of its last step.
    """
    discounts = discount ** torch.where(trials.ended, horizon - trials.step, 1).float()
    # The critic learns only where an action is taken, so an episode's last row has the value of the next one's first.
    values = values * trials.acted
    values = torch.where(trials.ended, discounts * F.pad(values, (-1, 1)), values)
    if cut_off is not None:
        values, discounts = torch.where(cut_off, F.pad(values, (1, -1)), values), discounts * ~cut_off
    return advantages(trials, values, discounts, smoothing)


@torch.no_grad()
def follow_units(
    scaffold: Scaffold, trials: Trials, minibatches: list[slice], step: int, share: float, *, settled: bool = False
) -> None:
    """The units are those of all batches so far. Once `settled`, only what has never varied can still get its own. So
    it is from the start for a learner that trains again, whose weights rely on its units."""
    if step == 0:
        scaffold.inherited.copy_(scaffold.returns.spread > 0)
    scaffold.met_masks |= any(distributed.gather(bool((trials.outputs[trials.acted] <= MASKED).any())))

    def follow(units: Units, values: Tensor) -> None:
        units.follow(values, (units.gain == 0).double() if settled or scaffold.inherited else 1 / (step + 1), share)

    follow(scaffold.observations, trials.observations[trials.acted])
    follow(scaffold.rewards, trials.rewards[trials.acted])
    changes = [scaffold.see(trials.observations[part]).diff(dim=1)[trials.acted[part, :-1]] for part in minibatches]
    follow(scaffold.changes, torch.cat(changes))

"""An actor and critics that learn from whole trials, played or logged at any time before.

Each step gathers the part of the budget that is due, and then learns from a batch of all the trials so far. The critics
learn what an action is worth under the present policy, and the policy climbs their slope. The memory learns from the
critics and from foreseeing what happens next, and the policy only reads it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from math import ceil
from typing import Any

import torch
from torch import Tensor

from mcl import Learner, Recipe, TaskRandom, UserError
from mcl.runtime import distributed
from mcl_tasks.reinforcement.family import Family
from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.sampling import Sample, draw
from mcl_tasks.reinforcement.online.trainer import RETURNS_MEMORY, OnlineTrainer, follow_units, trial_advantages
from mcl_tasks.reinforcement.play import Trials
from mcl_tasks.reinforcement.replay.climbing import Climbing, climbing_for
from mcl_tasks.reinforcement.replay.losses import Lesson, Manner, foresight_loss, policy_loss, value_loss, worth
from mcl_tasks.reinforcement.replay.recipe import ROWS, replay_recipe, share_due
from mcl_tasks.reinforcement.store import Store
from mcl_tasks.reinforcement.trainer import BATCH_NUMBERS
from mcl_tasks.reinforcement.units import moments

FIRST_SPREAD, LAST_SPREAD = 0.5, 0.15
"""How widely the policy samples, as a share of how widely an untrained one does."""
CAUTION = 0.5
"""What an action costs for its strangeness to a log, in spreads of the reward."""
SETTLING = 3
"""The units are those of this many first batches. A robot that later falls over would else shrink all that it sees
while upright."""
GATHERED = 0.03
"""The least share of the budget that is played at once. Playing more trials side by side takes hardly longer."""


class ReplayTrainer(OnlineTrainer):
    @staticmethod
    def defaults(family: Family) -> dict[str, Any]:
        return OnlineTrainer.defaults(family) | {"smoothing": 0.5}

    @cached_property
    def climbing(self) -> Climbing:
        return climbing_for(self.family.actions)

    @cached_property
    def store(self) -> Store:
        store = Store()
        if logged := self.logged:
            store.add(logged, logged=True)
        return store

    @property
    def logged(self) -> list[Trials]:
        """The log's trials that training may learn from."""
        return [*chain(*self.tasks.log.trials(self.horizon, self.rollouts))] if self.tasks.log else []

    @property
    def recipe(self) -> Recipe:
        steps = (self.tasks.budget or 0) + self.logged_steps
        return replace(replay_recipe(steps, self.length, BATCH_NUMBERS // self.numbers), episodes=self.test_trials)

    def latest_returns(self, count: int) -> Tensor:
        latest = self.store.places(logged=False)[-count:]
        return self.store.take(latest).returns.sum(1) if len(latest) else torch.zeros(0)

    def losses(self, learner: Learner, rng: TaskRandom, recipe: Recipe) -> Iterator[Tensor]:
        actor, share = Actor(learner), len(rng) / recipe.batch
        if not actor.design.replay:
            raise UserError("This learner was built for PPO, and has no critics. Build one from these tasks' spec.")
        self._gather(learner, rng.step, recipe)
        places = self.store.at_shares(rng.uniform())
        trials = self.store.take(places).map(lambda tensor: tensor.to(learner.device))
        minibatches = self.minibatches(recipe)
        follow_units(actor.learner.scaffold, trials, minibatches, rng.step, share, settled=rng.step >= SETTLING)
        lesson = self._lesson(actor, trials, self.store.tensors["logged"][places], rng, share)
        manner = self._manner(actor, rng.step / recipe.steps)

        # The memory learns from each trial once. The networks that read it are far cheaper, and learn more often.
        updates = []
        for update, part in enumerate(minibatches):
            x, transitions = actor.recall(trials.take(part))
            solved = lesson.summaries[part, :, : actor.learner.solver.width]
            afresh = replace(lesson.take(part), x=x, summaries=actor.learner.summaries(x, transitions, solved))
            rows = afresh.at(self._drawn(trials, rng, recipe.batch // len(minibatches)).take(part), self.climbing)
            terms = {"value_loss": value_loss(actor, rows), "foresight_loss": foresight_loss(actor, rows)}
            if update % 2 == 0:
                terms["reward_loss"] = actor.learner.solver.losses(transitions.detach()).mean()
            updates.append({name: term.detach() for name, term in terms.items()})
            yield torch.stack([*terms.values()]).sum()
        for _ in range(recipe.epochs):
            rows = lesson.at(self._drawn(trials, rng, recipe.batch), self.climbing)
            noise = self.family.actions.noise(rng, rows.x.shape[1]).to(learner.device)
            yield value_loss(actor, rows) + policy_loss(actor, rows, self.climbing, noise, manner)

        returns = self.latest_returns(recipe.validation_episodes)
        self.latest = {"return": returns.mean().item()} if self.tasks.budget else {}
        self.latest |= self.mean_losses(actor, updates)

    def _drawn(self, trials: Trials, rng: TaskRandom, among: int) -> Sample:
        """The rows of an update on so many trials."""
        return draw(torch.zeros_like(trials.rewards), trials.acted, min(ceil(ROWS / among), self.length), rng)

    @torch.no_grad()
    def _gather(self, learner: Learner, step: int, recipe: Recipe) -> None:
        """Play until the steps that are due have been taken. No trial starts that the budget might not finish."""
        due, first = self.allowed * share_due(step / max(recipe.steps - 1, 1)), recipe.batch
        while (spent := self.store.steps(logged=False)) < due and self.allowed - spent >= self.length:
            usual = spent / len(self.store.places(logged=False)) if spent else self.length
            count = min(ceil(max(due - spent, GATHERED * self.allowed) / usual), (self.allowed - spent) // self.length)
            # The batch's own random numbers have the places before `first`.
            rng = TaskRandom(range(first, first + count), split="train", seed=recipe.seed, step=step)
            self.keep([distributed.from_first(lambda: self.sample(rng).play(learner))])  # noqa: B023
            first += count

    @torch.no_grad()
    def _lesson(self, actor: Actor, trials: Trials, logged: Tensor, rng: TaskRandom, share: float) -> Lesson:
        learner, actions, scaffold = actor.learner, self.family.actions, actor.learner.scaffold
        if not scaffold.returns.spread:  # The critics start at what the mean reward adds up to.
            goes_on = 1 - moments(trials.terminated[:, 1:][trials.acted[:, :-1]].float(), share)[0]
            scaffold.returns.mean.copy_(scaffold.rewards.mean / (1 - self.discount * goes_on))
        x, transitions = actor.recall(trials)
        summaries = learner.summaries(x, transitions)
        outputs = actions.masked_as(learner.respond(x, summaries), trials.outputs)
        noise = actions.noise(rng, self.rollouts * (self.horizon + 1))[:, : x.shape[1]].to(x.device)
        action = self.climbing.proposed(outputs, noise)
        worths = worth(actor, scaffold.critics.situation(x, summaries), summaries, action)
        values = scaffold.returns.restore(worths.amin(-1))

        # With no clock, a time limit is no ending. Nor is a place where a log merely stops.
        cut_off = trials.ended & ~trials.terminated & (logged[:, None].to(x.device) | (trials.step == self.horizon))
        returns = values + trial_advantages(trials, values, self.horizon, self.discount, self.smoothing, cut_off)
        scaffold.returns.follow(returns[trials.acted], 1 / min(rng.step + 1, RETURNS_MEMORY), share)
        return Lesson(trials, x, summaries, scaffold.returns(returns))

    def _manner(self, actor: Actor, progress: float) -> Manner:
        """A log holds the policy by its share of the steps. One that comes trained is held until the critics learn."""
        of_log, own = self.store.steps(logged=True), self.store.steps(logged=False)
        held = max(of_log / (of_log + own), (1 - progress) * bool(actor.learner.scaffold.inherited))
        stored = self.store.tensors
        tried = torch.stack(stored["actions"][stored["acted"]].aminmax(dim=0)) if held else torch.empty(0)
        return Manner(FIRST_SPREAD * (LAST_SPREAD / FIRST_SPREAD) ** progress, CAUTION * held, tried)

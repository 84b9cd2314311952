"""What replay's networks learn from rows of past trials."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mcl_tasks.reinforcement.online.acting import Actor
from mcl_tasks.reinforcement.online.sampling import Sample
from mcl_tasks.reinforcement.play import Trials
from mcl_tasks.reinforcement.replay.climbing import Climbing

VALUE_WEIGHT = 5.0
"""The critics' errors are in spreads of the return, and so small beside the others that the memory learns from."""


class Rows(NamedTuple):
    """Those of one update. Each field starts with [tasks, drawn]."""

    x: Tensor
    summaries: Tensor
    outputs: Tensor
    """As they were played, which tells the masks."""
    action: Tensor
    reward: Tensor
    next_x: Tensor
    ends: Tensor
    """Whether the action was its episode's last."""
    target: Tensor


@dataclass
class Lesson:
    """Trials as the learner reads them. Each tensor starts with [tasks, rows]."""

    trials: Trials
    x: Tensor
    summaries: Tensor
    target: Tensor
    """The critics', standardised."""

    def take(self, tasks: slice) -> "Lesson":
        return Lesson(self.trials.take(tasks), self.x[tasks], self.summaries[tasks], self.target[tasks])

    def at(self, now: Sample, climbing: Climbing) -> Rows:
        trials, following = self.trials, replace(now, rows=now.rows + 1)
        return Rows(
            x=now.of(self.x),
            summaries=now.of(self.summaries),
            outputs=now.of(trials.outputs),
            action=climbing.executed(now.of(trials.actions)),
            reward=now.of(trials.rewards),
            next_x=following.of(self.x),
            ends=following.of(trials.ended),
            target=now.of(self.target),
        )


class Manner(NamedTuple):
    """What the policy is asked for beside the return, at one stage of training."""

    spread: float
    caution: float
    tried: Tensor
    """With caution, the least and the greatest action in any trial so far: [2, size]."""


def worth(actor: Actor, situation: Tensor, summaries: Tensor, action: Tensor) -> Tensor:
    """Each critic's, standardised: [..., 2]. They add to the reward that the solver expects."""
    scaffold = actor.learner.scaffold
    expected = actor.learner.expected_reward(summaries, action) * scaffold.rewards.spread * scaffold.returns.gain
    worths: Tensor = scaffold.critics.worth(situation, action) + expected[..., None]
    return worths


def foreseen(actor: Actor, x: Tensor, summaries: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """An action's reward and the change of the features, standardised. The network corrects the solver's reward."""
    critics = actor.learner.scaffold.critics
    reward, change = critics.foresee(critics.situation(x, summaries), action)
    return reward + actor.learner.expected_reward(summaries, action), change


def value_loss(actor: Actor, rows: Rows) -> Tensor:
    situation = actor.learner.scaffold.critics.situation(rows.x, rows.summaries)
    return (
        VALUE_WEIGHT * (worth(actor, situation, rows.summaries, rows.action) - rows.target[..., None]).square().mean()
    )


def foresight_loss(actor: Actor, rows: Rows) -> Tensor:
    scaffold = actor.learner.scaffold
    reward, change = foreseen(actor, rows.x, rows.summaries, rows.action)
    true_change = scaffold.changes((rows.next_x - rows.x).detach()[..., : scaffold.features])
    # A table lacks an episode's last observation.
    change_errors: Tensor = (change - true_change).square().mean(-1) * ~rows.ends
    reward_errors: Tensor = (reward - scaffold.rewards(rows.reward)).square()
    return (change_errors + reward_errors / 2).mean()


def policy_loss(actor: Actor, rows: Rows, climbing: Climbing, noise: Tensor, manner: Manner) -> Tensor:
    """With caution, the habit learns here too."""
    critics, actions = actor.learner.scaffold.critics, actor.design.actions
    outputs = actions.masked_as(actor.learner.respond(rows.x, rows.summaries), rows.outputs)
    situation = critics.situation(rows.x, rows.summaries).detach()
    proposed = climbing.proposed(outputs, noise).detach().requires_grad_()
    (slope,) = torch.autograd.grad(worth(actor, situation, rows.summaries, proposed).mean(-1).sum(), proposed)
    rewards = actor.learner.scaffold.rewards
    unit = torch.where(rewards.gain > 0, rewards.spread, rewards.mean.abs() + 1e-30)  # The reward may never vary.
    slope = slope * actor.learner.scaffold.returns.spread / unit
    losses = climbing.loss(outputs, slope, manner.spread)
    if manner.caution:
        habit = actions.masked_as(critics.habit(situation), rows.outputs)
        strangeness = manner.caution * climbing.strangeness(outputs, habit.detach(), slope, manner.tried)
        losses = losses + strangeness - actions.log_probability(habit, rows.action)
    return losses.mean()

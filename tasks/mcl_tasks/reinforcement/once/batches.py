"""A batch of tasks as the core's protocol meets it: the support and the query are rollouts."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from mcl import TaskRandom
from mcl.protocol import Predictor
from mcl_tasks.reinforcement.actions import Actions, masked
from mcl_tasks.reinforcement.once.design import OnceDesign
from mcl_tasks.reinforcement.play import Behaviour, Player, Trials
from mcl_tasks.reinforcement.running import Row
from mcl_tasks.reinforcement.trainer import info_figures
from mcl_tasks.reinforcement.transitions import Transitions


def following(policy: Predictor, actions: Actions, tasks: int) -> Behaviour:
    """Samples from a policy on unscaled observations. Each task has an equal share of the copies."""

    def behaviour(row: Row, noise: Tensor) -> tuple[Tensor, Tensor]:
        observations = row.observation.reshape(tasks, -1, row.observation.shape[1])
        outputs = masked(policy(torch.from_numpy(observations)).flatten(0, 1), row.mask)
        return outputs, actions.sample(outputs, noise)

    return behaviour


def roll_out(player: Player, copies: int, policy: Predictor, tasks: list[Any], count: int, rng: TaskRandom) -> Trials:
    """`count` episodes of each task, side by side. Those beyond a plain environment's `copies` are played in turns."""
    actions = player.family.actions
    behaviour = following(policy, actions, len(tasks))

    def turn(seeds: Tensor, noise: Tensor) -> Trials:
        each_copy = [task for task in tasks for _ in range(seeds.shape[1])]
        trials = player.play(each_copy, seeds.flatten(), 1, behaviour, noise.flatten(0, 1))
        return trials.map(lambda tensor: tensor.unflatten(0, seeds.shape))

    seeds, noise = rng.integers(count), actions.noise(rng, count, player.horizon)
    at_once = count if player.family.native else max(1, copies // len(tasks))
    return Trials.join(list(map(turn, seeds.split(at_once, 1), noise.split(at_once, 1))))


@dataclass(kw_only=True)
class Batch:
    """The tasks go to the environment alone; the learner gets transitions."""

    hidden_tasks: list[Any]
    rng: TaskRandom
    player: Player
    copies: int
    design: OnceDesign
    support_rollouts: int
    query_rollouts: int
    most_transitions: int | None
    played: list[Trials] = field(default_factory=list)

    def support(self, prior: Predictor, /) -> Transitions:
        return self._examples(self._roll_out(self.design.exploring(prior), self.support_rollouts))

    def query(self, predictor: Predictor, /) -> Transitions:
        return self._examples(self.play(predictor, self.query_rollouts))

    def play(self, predictor: Predictor, count: int) -> Trials:
        return self._roll_out(self.design.acting(predictor), count)

    def figures(self, predictor: Predictor) -> dict[str, Tensor]:
        """Each task's mean return after adapting, and before."""
        before, after = self.played[0], self.play(predictor, self.query_rollouts)
        figures = {"return": after.returns.mean((1, 2)), "before": before.returns.mean((1, 2))}
        figures |= info_figures(after, self.player.family)
        optimal = self.player.family.optimal_return(self.player.horizon)
        if optimal:
            figures["optimal"] = torch.tensor([optimal(task) for task in self.hidden_tasks])
        return figures

    def _roll_out(self, policy: Predictor, count: int) -> Trials:
        self.played.append(roll_out(self.player, self.copies, policy, self.hidden_tasks, count, self.rng))
        return self.played[-1]

    def _examples(self, rollouts: Trials) -> Transitions:
        priority = self.rng.uniform(rollouts.acted.shape[1], self.player.horizon)
        return self.design.examples(rollouts, priority, self.most_transitions)

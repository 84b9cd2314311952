"""The default mode (MCL, section 4.2): explore at random, adapt once, and then act."""

from dataclasses import dataclass, field
from typing import Any

from mcl import TaskRandom
from mcl.protocol import Predictor
from mcl_tasks.reinforcement.rollouts import Player, Rollouts
from mcl_tasks.reinforcement.transitions import Scaling, Transitions, transitions


@dataclass
class Batch:
    """A batch of tasks. They go to the environment alone; the learner gets transitions."""

    hidden_tasks: list[Any]
    rng: TaskRandom
    player: Player
    scaling: Scaling
    discount: float
    smoothing: float
    support_rollouts: int
    query_rollouts: int
    most_transitions: int | None
    played: list[Rollouts] = field(default_factory=list)

    def support(self, prior: Predictor, /) -> Transitions:
        return self._examples(self.play(lambda x: self.player.actions.exploring(prior(x)), self.support_rollouts))

    def query(self, predictor: Predictor, /) -> Transitions:
        return self._examples(self.play(predictor, self.query_rollouts))

    def play(self, predictor: Predictor, count: int) -> Rollouts:
        scale = self.scaling.observations
        self.played.append(self.player.play(lambda raw: predictor(scale(raw)), self.hidden_tasks, count, self.rng))
        return self.played[-1]

    def _examples(self, rollouts: Rollouts) -> Transitions:
        priority = self.rng.uniform(rollouts.lengths.shape[1], self.player.horizon)
        return transitions(rollouts, self.scaling, self.discount, self.smoothing, priority, self.most_transitions)

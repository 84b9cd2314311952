"""Meta-RL (MCL, section 4.2): the support and the query are rollouts."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Annotated, Any

import torch
from gymnasium.spaces import flatdim
from pydantic import Field
from torch import Tensor, nn

from mcl import MLP, Encoder, Recipe, Spec, TaskRandom, Tasks
from mcl.protocol import Predictor
from mcl.random import Split
from mcl.settings import Count, Positive
from mcl_envs.copies import method_of
from mcl_tasks.reinforcement.actions import actions_of
from mcl_tasks.reinforcement.checker import check
from mcl_tasks.reinforcement.encoder import Extracted
from mcl_tasks.reinforcement.family import Family, Sampler
from mcl_tasks.reinforcement.rollouts import Player, Rollouts
from mcl_tasks.reinforcement.transitions import Scaling, Transitions, transitions

NAVIGATION = "mcl/Navigation-v0"
Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(eq=False, repr=False)
class Reinforcement(Tasks):
    """Tasks in a Gymnasium environment, which is checked on creation.

    `env` is a function that makes one, a registered ID, or "module:function". Tasks come from
    `sample_task(rng)` and go in by `set_task(env, task)`; without those, by the environment's own
    `sample_tasks(count)` and `set_task(task)`.
    """

    name = "reinforcement"
    metric = "return"
    protocol = ("env", "rollouts", "query_rollouts", "horizon")

    env: str | Callable[[], Any] = NAVIGATION
    _: KW_ONLY
    sample_task: Sampler | Annotated[dict[Split, Sampler], Field(min_length=3)] | None = None
    """One function, or one each for "train", "val" and "test"."""
    set_task: Callable[[Any, Any], object] | None = None
    extractor: nn.Module | None = None
    """Goes before the hidden layers. Stable-Baselines3's features extractors fit."""
    hidden: Annotated[list[Count], Field(min_length=1)] = field(default_factory=lambda: [100, 100])
    rollouts: Count = 20
    query_rollouts: Count = 40
    """The support and query of a test or validation task."""
    training_rollouts: Count = 4
    training_query_rollouts: Count = 4
    transitions: Count = 256
    """The most transitions that a training task's support or query keeps."""
    horizon: Count | None = None
    """None takes the environment's time limit."""
    discount: Fraction = 0.99
    smoothing: Fraction = 0.9
    """GAE's lambda."""
    clip_ratio: Positive = 0.2
    sparse: bool = False
    """Random actions seldom earn a reward, so the checker cannot expect tasks to differ."""
    parallel: bool = False
    """Run each copy of the environment in a process of its own."""
    copies: Count | None = None
    """The most copies of a plain environment, but at least one per task of a batch. None is 128, or 8 processes."""
    scaling: Scaling | None = None
    """None measures it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.family = Family(self.env, self.sample_task, self.set_task, self.parallel)
        self.horizon = check(self.family, self.horizon, sparse=self.sparse)
        self.actions = actions_of(self.family.env.action_space)
        self.player = Player(self.family, self.actions, self.horizon, self.copies or (8 if self.parallel else 128))
        self.scale = self.scaling = self.scaling or self._measure_scaling()

    def _measure_scaling(self) -> Scaling:
        def at_random(x: Tensor) -> Tensor:
            return x.new_zeros(*x.shape[:2], self.actions.outputs)

        rng = TaskRandom(range(16), split="train")
        with closing(self):
            return Scaling.of(self.player.play(at_random, self.family.draw(rng), 1, rng))

    @cached_property
    def spec(self) -> Spec:
        space, hidden, extractor = self.family.env.observation_space, self.hidden, self.extractor

        def encoder(extra: int) -> Encoder:
            if extractor is None:
                return MLP([flatdim(space) + extra, *hidden])
            return Extracted(space, extractor, hidden, extra)

        actions = self.actions

        def policy_gradient(outputs: Tensor, support: Transitions) -> Tensor:
            """Its gradient is REINFORCE's, at the spread that gathered the support."""
            return -support.mean(support.advantage * actions.log_probability(actions.exploring(outputs), support.y))

        return Spec(
            kind="actions",
            encoder=encoder,
            features=(hidden[-1],),
            outputs=actions.outputs,
            loss=policy_gradient,
            context=2 * flatdim(space) + actions.size + 1,
            components=32,
        )

    @property
    def recipe(self) -> Recipe:
        return Recipe(steps=300, batch=32, minibatches=4, rate=2e-3, validation_episodes=20, episodes=200)

    @property
    def at_once(self) -> int:
        return min(100, self.player.copies)

    def sample(self, rng: TaskRandom) -> "Trial":
        return Trial(self, self.family.draw(rng), rng)

    def objective(self, outputs: Tensor, query: Transitions) -> Tensor:
        """PPO's clipped estimate of eq. 11."""
        new, old = (self.actions.log_probability(each, query.y) for each in (outputs, query.behaviour))
        ratio = (new - old).clamp(max=20).exp()
        clipped = ratio.clamp(1 - self.clip_ratio, 1 + self.clip_ratio)
        return -query.mean(torch.minimum(ratio * query.advantage, clipped * query.advantage))

    def measure(self, episode: "Trial", support: Transitions, predictor: Predictor) -> dict[str, Tensor]:
        after = episode.play(predictor, self.query_rollouts)
        figures = {"return": after.returns, "before": episode.explored.returns}
        figures["success"] = after.success.nan_to_num().mean(1).where(~after.success.isnan().all(1), torch.nan)
        if optimal := method_of(self.family.env, "optimal_return"):
            figures["optimal"] = torch.tensor([optimal(task) for task in episode.hidden_tasks])
        return figures

    def close(self) -> None:
        self.family.close()


@dataclass
class Trial:
    """A batch of tasks. They go to the environment alone; the learner gets transitions."""

    owner: Reinforcement
    hidden_tasks: list[Any]
    rng: TaskRandom

    def support(self, prior: Predictor, /) -> Transitions:
        owner = self.owner
        count = owner.training_rollouts if self.rng.split == "train" else owner.rollouts
        self.explored = self.play(lambda x: owner.actions.exploring(prior(x)), count)
        return self._examples(self.explored)

    def query(self, predictor: Predictor, /) -> Transitions:
        return self._examples(self.play(predictor, self.owner.training_query_rollouts))

    def play(self, predictor: Predictor, count: int) -> Rollouts:
        scale = self.owner.scale.observations
        return self.owner.player.play(lambda raw: predictor(scale(raw)), self.hidden_tasks, count, self.rng)

    def _examples(self, rollouts: Rollouts) -> Transitions:
        owner = self.owner
        priority = self.rng.uniform(rollouts.lengths.shape[1], owner.player.horizon)
        limit = owner.transitions if self.rng.split == "train" else None
        return transitions(rollouts, owner.scale, owner.discount, owner.smoothing, priority, limit)

"""Sinusoid regression (MCL, section 5.4)."""

from dataclasses import dataclass
from functools import cached_property
from math import pi
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from mcl import MLP, Examples, Given, Learner, Recipe, Score, Spec, TaskRandom, Tasks
from mcl.protocol import Predictor
from mcl.settings import NonNegative, Share
from mcl_tasks.published import published

LIMIT = 5.0
TEST_POINTS = 1000
TRAINING_QUERIES = 15
INNER_LOOPS: dict[str, dict[str, Any]] = {
    "amcl": {"inner_steps": 16},
    "maml": {"inner_steps": 3},
    "cavia": {"inner_steps": 3, "step_size": 0.1},
}


def squared_error(outputs: Tensor, examples: Examples) -> Tensor:
    return examples.mean((outputs - examples.y).square().mean(-1))


@dataclass(eq=False, repr=False, kw_only=True)
class Sinusoid(Tasks):
    """y = amplitude * sin(frequency * x - phase), with amplitude in [0.1, 5], phase in [0, pi], x in [-5, 5].

    A training task has 15 random queries. A test task has 1,000 evenly spaced points, of which `shots`
    random ones are the support and the rest the queries.
    """

    name = "sinusoid"
    metric = "mse"
    higher_is_better = False
    protocol = ("shots", "noise", "frequency_spread")

    shots: Annotated[int, Field(ge=1, lt=TEST_POINTS)] = 5
    noise: NonNegative = 0.0
    """The standard deviation of noise on the targets. Test queries stay clean, so 0 is still the best MSE."""
    frequency_spread: Share = 0.0
    """Frequencies are uniform within this distance of 1."""
    activation: Literal["silu", "relu"] = "silu"

    @cached_property
    def spec(self) -> Spec:
        activation = getattr(F, self.activation)
        return Spec(
            kind="values",
            encoder=lambda extra: MLP([1 + extra, 40, 40], activation),
            features=(40,),
            outputs=1,
            loss=squared_error,
            context=2,
            defaults=INNER_LOOPS,
        )

    @property
    def recipe(self) -> Recipe:
        return Recipe(steps=2800, batch=64, rate=1e-2, validations=6, validation_episodes=300)

    @property
    def recipes(self) -> dict[str, dict[str, Any]]:
        return {
            "mcl": {"steps": 4000, "batch": 128},
            "amcl": {"steps": 2200, "batch": 48},
            "amcl-ridge": {"steps": 3500, "rate": 5e-3},
            "maml": {"batch": 25, "rate": 3e-3},
            "meta-sgd": {"batch": 25, "rate": 3e-3},
            "anil": {"batch": 25, "rate": 5e-3},
            "cavia": {"batch": 25, "rate": 5e-3},
            "concat": {"steps": 4000, "batch": 128},
        }

    def sample(self, rng: TaskRandom) -> Given:
        amplitude = rng.uniform(1, 1, low=0.1, high=5.0)
        phase = rng.uniform(1, 1, high=pi)
        frequency = rng.uniform(1, 1, low=1 - self.frequency_spread, high=1 + self.frequency_spread)
        if rng.split == "train":
            x = rng.uniform(self.shots + TRAINING_QUERIES, 1, low=-LIMIT, high=LIMIT)
        else:
            x = torch.linspace(-LIMIT, LIMIT, TEST_POINTS)[rng.uniform(TEST_POINTS, 1).argsort(1)]
        y = amplitude * torch.sin(frequency * x - phase)
        if self.noise:
            noisy = y.shape[1] if rng.split == "train" else self.shots
            y[:, :noisy] += self.noise * rng.normal(noisy, 1)
        return Given.divide(Examples.unpadded(x, y), self.shots)

    def measure(self, episode: Given, support: Examples, predictor: Predictor) -> dict[str, Tensor]:
        return {"mse": squared_error(predictor(episode.asked.x), episode.asked)}

    def reported(self, score: Score, learner: Learner, recipe: Recipe) -> dict[str, Any]:
        return published(self, learner)

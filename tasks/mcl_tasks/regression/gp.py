"""The neural processes' benchmark in one dimension, on the protocol of Transformer Neural Processes."""

from dataclasses import dataclass
from functools import cached_property
from math import log, tau

import torch
import torch.nn.functional as F
from torch import Tensor

from mcl import MLP, Examples, Given, Learner, Recipe, Spec, TaskRandom, Tasks
from mcl.learners.processes.mixture import AMCLProcess
from mcl.posterior import cholesky
from mcl.processes import JITTER, Departure, Informed, Process
from mcl.protocol import Predictor
from mcl_tasks.regression.outputs import gaussian_loss, mean_error

LIMIT, NOISE = 2.0, 0.02
FEWEST, POINTS = 3, 49
TRAINING_TARGETS, STARTING_TASKS = 12, 200


@dataclass(frozen=True)
class Drawn(Given):
    """With the kernel that drew it, which only the reference may read. Both are [tasks, 1]."""

    amplitude: Tensor
    length: Tensor


def true_process(x: Tensor, amplitude: Tensor, length: Tensor) -> Process:
    ones = torch.ones_like(x[..., 0]).double()
    return Process(0 * ones, NOISE * ones, (), (Departure(amplitude * ones, x.double(), length[..., None]),))


def log_likelihood(outputs: Tensor, examples: Examples) -> Tensor:
    return -gaussian_loss(outputs, examples) - log(tau) / 2


@dataclass(eq=False, repr=False)
class GaussianCurves(Tasks):
    """Draws of an RBF Gaussian process: x in [-2, 2], length in [0.1, 0.6], amplitude in [0.1, 1], noise 0.02.

    A task has 3 to 46 known points, then at least 3 targets, and at most 49 in all. Its score is the mean
    log-likelihood of each target alone.
    """

    name = "gp"
    metric = "log_likelihood"
    baselines = ("true_process",)

    @cached_property
    def spec(self) -> Spec:
        return Spec(
            kind="values",
            encoder=lambda extra: MLP([1 + extra, 40, 40], F.silu),
            features=(40,),
            outputs=2,
            loss=mean_error,
            context=2,
            defaults={"amcl-process": {"components": 12, "mixture": False, "guarded": False}},
        )

    @property
    def recipe(self) -> Recipe:
        return Recipe(steps=3000, batch=16, validations=5, validation_episodes=300, episodes=3000)

    @property
    def recipes(self) -> dict[str, dict[str, float]]:
        return {"amcl-process": {"steps": 500, "batch": 12, "rate": 1e-2}}

    @property
    def at_once(self) -> int:
        return 20

    def sample(self, rng: TaskRandom) -> Drawn:
        amplitude, length = rng.uniform(1, low=0.1).double(), rng.uniform(1, low=0.1, high=0.6).double()
        known = FEWEST + rng.integers(1, below=POINTS - 2 * FEWEST + 1)
        total = known + FEWEST + rng.integers(1, below=POINTS - FEWEST + 1 - known)
        x, place = rng.uniform(POINTS, 1, low=-LIMIT, high=LIMIT), torch.arange(POINTS)
        factor = cholesky(true_process(x, amplitude, length).own_covariance(place < total), JITTER)
        y = (factor @ rng.normal(POINTS, 1).double()).float()
        support = Examples(x, y * (place < known)[..., None], place < known)
        asked = known + torch.arange(TRAINING_TARGETS if rng.split == "train" else POINTS - FEWEST)
        x, y = (part.gather(1, asked.clamp(max=POINTS - 1)[..., None]) for part in (x, y))
        return Drawn(support, Examples(x, y, asked < total), amplitude, length)

    def initialise(self, learner: Learner) -> None:
        if isinstance(learner, AMCLProcess):
            learner.start(self.sample(TaskRandom(range(STARTING_TASKS), split="train")).known.to(learner.device))

    def objective(self, outputs: Tensor, query: Examples) -> Tensor:
        return -log_likelihood(outputs, query)

    def measure(self, episode: Drawn, support: Examples, predictor: Predictor) -> dict[str, Tensor]:
        known, query = episode.known, episode.asked
        given, asked = (true_process(part.x, episode.amplitude, episode.length) for part in (known, query))
        mean, variance = Informed(given, known.y[..., 0], known.mask).at(asked)
        return {
            "log_likelihood": log_likelihood(predictor(query.x), query),
            "true_process": log_likelihood(torch.stack([mean, variance.log() / 2], -1), query),
        }

"""How a learner is trained and tested."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from mcl.errors import check_size
from mcl.settings import Configurable, Count, Natural, NonNegative, Positive, Share

MOST_EPISODES = 10_000_000


@dataclass(kw_only=True)
class Recipe(Configurable):
    steps: Natural = 1000
    batch: Annotated[int, Field(ge=1, le=65_536)] = 16
    """Tasks per step, over all processes."""
    minibatches: Count = 1
    epochs: Count = 1
    """A step makes `epochs` passes over its query sets, each in `minibatches` updates, as PPO does."""
    optimizer: Literal["soap", "adam", "sgd"] = "soap"
    rate: Positive = 5e-3
    encoder_rate: NonNegative = 1.0
    """The encoder's learning rate, as a multiple of `rate`."""
    momentum: Share | None = None
    """None is 0.95 for SOAP, and 0.9 for Adam and SGD."""
    schedule: Literal["linear", "constant", "halving"] = "linear"
    """"linear" warms up, then falls to zero; "halving" halves the rate every `halve_every` steps."""
    halve_every: Annotated[Natural, Field(ge=1)] = 20_000
    warm_up_from: Natural = 0
    """The step at which "linear" starts. A finished run that trains on has a new optimizer, and warms up again."""
    weight_decay: NonNegative = 0.0
    clip: NonNegative = 1.0
    """The largest norm of a gradient; 0 turns clipping off."""
    validations: Count = 10
    validation_episodes: Count = 500
    keep: Literal["best", "last"] = "best"
    """Which validation's weights are kept. "last" gives the runs of a comparison the same number of updates."""
    episodes: Count = 1000
    """Test tasks per draw."""
    draws: Count = 1
    seed: Natural = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size("'episodes' times 'draws'", self.episodes * self.draws, MOST_EPISODES, "Lower either.")

    def rate_factor(self, step: int) -> float:
        """The share of `rate` in force at a step, counted from 0."""
        if self.schedule == "halving":
            return float(0.5 ** (step // self.halve_every))
        if self.schedule == "linear":
            start = self.warm_up_from if step >= self.warm_up_from else 0
            warmed = (step - start + 1) / max(0.02 * self.steps, 10)
            return min(warmed * (1 - start / self.steps), 1 - step / self.steps)
        return 1.0

    def validates_after(self, steps: int) -> bool:
        """Whether validation is due once this many steps are done. It always is after the last."""
        return steps * self.validations % self.steps < self.validations

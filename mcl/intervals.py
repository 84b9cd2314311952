"""A test's figures, with their intervals. A `Score` here is how well a learner did, and not a component's weight."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from mcl.errors import UserError, listed


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """A metric's value on each task. `a - b` is the paired difference of two scores on the same tasks."""

    metric: str
    values: NDArray[np.float64]
    beside: dict[str, "Score"] = field(default_factory=dict)
    """Other figures on the same tasks, such as a baseline's."""
    distinct: int | None = None
    """If the episodes cycle through this many tasks, the interval is over those, not over the episodes."""
    curves: dict[str, list["Score"]] = field(default_factory=dict)
    """Figures that have several points for each task, such as the return of each episode."""
    tested_on: dict[str, Any] | None = None
    """What decided the tasks, if that is known."""

    def on(self, tested_on: dict[str, Any]) -> "Score":
        """This score and the figures beside it, marked with what decided their tasks."""
        beside = {name: other.on(tested_on) for name, other in self.beside.items()}
        curves = {name: [point.on(tested_on) for point in curve] for name, curve in self.curves.items()}
        return replace(self, beside=beside, curves=curves, tested_on=tested_on)

    @property
    def episodes(self) -> int:
        return len(self.values)

    @property
    def _independent(self) -> NDArray[np.float64]:
        task = np.arange(self.episodes) % (self.distinct or self.episodes)
        return np.bincount(task, self.values) / np.bincount(task)

    @property
    def mean(self) -> float:
        return float(self._independent.mean())

    @property
    def ci95(self) -> float:
        """Half the width of the mean's 95% interval, by Student's t. One task gives NaN."""
        values = self._independent
        if len(values) < 2:
            return float("nan")
        return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5)

    def __sub__(self, other: "Score") -> "Score":
        unlike = differences(self.tested_on, other.tested_on) if self.tested_on and other.tested_on else []
        if (self.episodes, self.distinct) != (other.episodes, other.distinct):
            unlike.append("episodes")
        if unlike:
            raise UserError(
                f"These scores are on different tasks (they differ in {listed(unlike)}), so they cannot be paired. "
                "Evaluate both learners on the same tasks, or compare the two means."
            )
        return Score(self.metric, self.values - other.values, distinct=self.distinct, tested_on=self.tested_on)

    def __repr__(self) -> str:
        return f"{self.metric} {self.mean:.4g} ± {float(f'{self.ci95:.2g}'):g} (95% interval, {self.episodes} episodes)"


def differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """Where two descriptions of test tasks disagree. A key that one lacks counts as None or False there.

    Entries under "evidence" cannot always be had, so each counts only if both descriptions have it.
    """
    ours, theirs = (each.get("evidence", {}) for each in (one, other))
    against = [key for key in ours if None not in (ours[key], theirs.get(key)) and ours[key] != theirs[key]]
    one, other = ({"split": "test"} | {k: v for k, v in each.items() if v is not False} for each in (one, other))
    return [key for key in one | other if key != "evidence" and one.get(key) != other.get(key)] + against

"""What all plots share. They use matplotlib's objects alone, so they need no screen and keep no global state."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image

from mcl import files

MARK = "Drawn by mcl-toolkit"
History = list[dict[str, float]]


def panels(rows: int, columns: int, width: float = 3.4, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """A user's text as a label: matplotlib reads dollars as mathematics, and hides a leading underscore."""
    return text.replace("$", r"\$").replace("_", " _", text.startswith("_"))


def check_replaceable(path: Path) -> None:
    files.check_replaceable(path, MARK, "a plot")


def save(figure: Figure, path: Path) -> None:
    with files.replacing(path) as temporary:
        figure.savefig(temporary, dpi=110, metadata={"Creator": MARK})


@dataclass
class Animation:
    frames: list[Image]
    seconds_each: float

    def save(self, path: Path) -> None:
        """As a GIF. Browsers slow down frames of under 20 ms."""
        first, *others = self.frames
        with files.replacing(path) as temporary:
            first.save(
                temporary, save_all=True, append_images=others, duration=max(1000 * self.seconds_each, 20), loop=0
            )


def training_curves(log: History) -> Figure:
    """One panel for each figure of the training batches."""
    names = [name for name in log[0] if name != "step"]
    figure, axes = panels(1, len(names), 2.6, 2.6)
    for each, name in zip(axes, names, strict=True):
        each.plot(*np.array([[row["step"], row[name]] for row in log]).T, lw=1)
        each.set_title(literal(name.replace("_", " ")), fontsize=10)
        each.set_xlabel("step")
    return figure


def learning_curves(histories: Mapping[str, History], metric: str, baselines: Iterable[str] = ()) -> Figure:
    """Validation scores with their 95% intervals, and the first run's baselines."""
    figure, (axes,) = panels(1, 1, 7.5, 3.6)
    for name, history in histories.items():
        steps, mean, interval = (np.array([row[key] for row in history], float) for key in ("step", metric, "ci95"))
        (line,) = axes.plot(steps, mean, marker=".", label=literal(name))
        # On a log scale, an interval that reaches below zero would stretch the axis without end.
        low = (mean - interval).clip(min=mean / 10 if metric == "mse" else -np.inf)
        # The band's edge is all that shows of a run with one validation.
        axes.fill_between(steps, low, mean + interval, alpha=0.2, color=line.get_color(), lw=2)
    history = next(iter(histories.values()))
    drawn = [name for name in baselines if all(name in row for row in history)]
    for name, style in zip(drawn, cycle(["x--", "+:", "1-.", "s--"]), strict=False):
        axes.plot(
            *np.array([[row["step"], row[name]] for row in history]).T, f"k{style}", ms=4, lw=1, label=literal(name)
        )
    measured = [row[metric] for row in history if not np.isnan(row[metric])]
    if not measured:
        axes.set_title("The first run had no validation" if len(histories) > 1 else "This run had no validation")
    elif metric == "mse":
        axes.set_yscale("log")
    elif max(measured) < 0:
        axes.set_yscale("symlog", linthresh=0.1)
        axes.yaxis.set_major_formatter("{x:g}")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.set(xlabel="step", ylabel=f"validation {metric}")
    figure.legend(loc="outside right upper", frameon=False)
    return figure

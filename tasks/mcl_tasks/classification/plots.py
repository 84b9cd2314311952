"""A test episode, with what the learner made of it."""

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mcl import Learner, TaskRandom
from mcl_tasks.classification.episodes import draw_rows, episode
from mcl_tasks.classification.tasks import Images
from mcl_tasks.inputs.images.preprocessing import Pixels
from mcl_tasks.plotting import literal, panels


def show(axes: Axes, pixels: Pixels, frame: str | None = None) -> None:
    axes.imshow(pixels, cmap="gray_r")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=frame is not None, color=frame or "none", linewidth=2.5)


@torch.no_grad()
def image_plots(tasks: Images, learner: Learner) -> dict[str, Figure]:
    tasks = tasks.prepared(learner, "test")
    feed = tasks.feed("test")
    chosen = draw_rows(feed.rows, TaskRandom(range(1), split="test"), tasks.ways, tasks.shots + tasks.queries)
    given = episode(chosen, tasks.shots, feed.take)
    guesses = learner(given.known.to(learner.device))(given.asked.x.to(learner.device)).argmax(-1).view(tasks.ways, -1)
    ways, shots, queries = min(tasks.ways, 8), min(tasks.shots, 3), min(tasks.queries, 7)
    columns = [*range(shots), *range(tasks.shots, tasks.shots + queries)]
    pictures = iter(tasks.pictures("test", chosen[0, :ways, columns].flatten().tolist()))
    figure, axes = panels(ways, len(columns), 0.95, 1.1)
    for way in range(ways):
        line = axes[way * len(columns) :]
        frames = [None] * shots + ["green" if guess == way else "red" for guess in guesses[way, :queries]]
        for each, frame in zip(line, frames, strict=False):
            show(each, next(pictures), frame)
        name = feed.rows.names[feed.rows.labels[chosen[0, way, 0]]]
        line[0].set_title(literal(name), loc="left", fontsize=8, pad=3)
    figure.suptitle(f"Support ({shots} of {tasks.shots}), then queries: green if right, red if wrong", fontsize=10)
    return {"episode": figure}

"""Meta-level dropout where it can matter: 5-way 1-shot miniImageNet with so few images that a Conv4 learns them.

MCL_DATA_DIR=DATA python benchmarks/dropout.py OUT
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

import mcl
from mcl.hardware import keep_freed_memory
from mcl_tasks import Images, plotting
from mcl_tasks.inputs.images.preprocessing import Preprocessing

IMAGES_PER_CLASS, TEST_EPISODES = 20, 1000
DROPOUTS = {"no dropout": 0.0, "dropout 0.5": 0.5}


class Scarce(Images):
    """Trains on each class's first images only, and scores training tasks beside each validation."""

    def rows(self, split, *arguments):
        rows = super().rows(split, *arguments)
        if split != "train":
            return rows
        first = rows.starts[:, None] + torch.arange(IMAGES_PER_CLASS)
        return replace(rows, order=rows.order[first.flatten()], counts=torch.full_like(rows.counts, IMAGES_PER_CLASS))

    def batch_figures(self, learner, rng):
        figures = super().batch_figures(learner, rng)
        if rng.split == "val":
            seen = super().batch_figures(learner, mcl.TaskRandom(rng.indices, split="train", step=2**32))
            figures["training"] = seen["accuracy"]
        return figures


def main(out):
    tasks = Scarce("miniimagenet", shots=1, queries=5, grid=0, preprocessing=Preprocessing(28))
    recipe = replace(tasks.recipe, steps=1500, validations=5, validation_episodes=200, episodes=10)
    figure, axes = plotting.panels(1, 2, 4.4, 3.4)
    for method, panel in zip(("protonet", "l2ae"), axes, strict=True):
        scores = {}
        for index, (name, dropout) in enumerate(DROPOUTS.items()):
            learner = mcl.METHODS[method](tasks.spec, norm="batch", dropout=dropout)
            history = mcl.train(learner, tasks, recipe, out=out / f"{method}-{index}", resume=True)
            scores[name] = mcl.evaluate(learner, tasks, TEST_EPISODES)
            last, gain = history[-1], scores[name] - scores["no dropout"]
            print(f"{method}, {name}: last training {last['training']:.3f} and validation {last['accuracy']:.3f}")
            print(f"  test {scores[name]}; gain {gain}", flush=True)
            if method == "l2ae":
                print(f"  over mean pooling {scores[name] - scores[name].beside['mean pooling']}")
            steps = [row["step"] for row in history]
            panel.plot(steps, [row["training"] for row in history], f"C{index}--")
            panel.plot(steps, [row["accuracy"] for row in history], f"C{index}.-", label=name)
        panel.set(title=method, xlabel="step", ylabel="accuracy", ylim=(0.2, 1))
    axes[0].legend(frameon=False)
    figure.suptitle("Training tasks (dashed) and validation tasks (solid)", fontsize=10)
    plotting.save(figure, out / "dropout.png")


if __name__ == "__main__":
    keep_freed_memory()
    main(Path(sys.argv[1]))

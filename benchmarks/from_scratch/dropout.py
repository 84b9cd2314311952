"""Meta-level dropout where it can matter: 5-way 1-shot miniImageNet with so few images that a Conv4 learns them.

MCL_DATA_DIR=DATA python benchmarks/from_scratch/dropout.py METHOD OUT
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

import mcl
from mcl.runtime.hardware import keep_freed_memory
from mcl_tasks import Images
from mcl_tasks.inputs.images.preprocessing import Preprocessing

IMAGES_PER_CLASS, TEST_EPISODES = 10, 600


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


def main(method, out):
    tasks = Scarce("miniimagenet", shots=1, queries=5, grid=0, preprocessing=Preprocessing(28))
    recipe = replace(tasks.recipe, steps=1000, validations=4, validation_episodes=100, episodes=10)
    scores = []
    for index, dropout in enumerate((0.0, 0.5)):
        learner = mcl.METHODS[method](tasks.spec, norm="batch", dropout=dropout)
        history = mcl.train(learner, tasks, recipe, out=out / f"{method}-{index}", resume=True)
        scores.append(mcl.evaluate(learner, tasks, TEST_EPISODES))
        print(f"Dropout {dropout}: test {scores[-1]}")
        for row in history:
            print(f"  step {row['step']}: training {row['training']:.1%}, validation {row['accuracy']:.1%}")
    print(f"Gain: {scores[1] - scores[0]}")


if __name__ == "__main__":
    keep_freed_memory()
    main(sys.argv[1], Path(sys.argv[2]))

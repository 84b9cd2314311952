"""Average the backbones of image runs that grew from one start, for further runs to start from.

    python benchmarks/from_scratch/average.py RUN RUN ... OUT

All else in OUT is the first run's. The mean of BatchNorm's statistics does not fit the mean of the weights, so train
from OUT a little, on batches like those that the runs saw, before you freeze it.
"""

import sys

import torch

from mcl.storage.runs import Run, State


def main(runs: list[Run], out: Run) -> None:
    first, every = runs[0], [run.best_weights() for run in runs]
    weights = every[0]
    for name in weights:
        if name.startswith("encoder.backbone."):
            weights[name] = torch.stack([each[name] for each in every]).mean(0)
    out.create(first.config)
    out.finish(State(best=weights, history=first.history))


if __name__ == "__main__":
    *runs, out = map(Run, sys.argv[1:])
    main(runs, out)

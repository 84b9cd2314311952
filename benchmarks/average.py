"""Average the backbones of image runs, one of which started from the other, for further runs to start from.

    python benchmarks/average.py RUN RUN OUT

All else in OUT is the first run's. The mean of BatchNorm's statistics does not fit the mean of the weights, so train
from OUT a little before you freeze it.
"""

import sys

from mcl.runs import Run, State


def main(first: Run, second: Run, out: Run) -> None:
    weights, others = first.best_weights(), second.best_weights()
    for name in weights:
        if name.startswith("encoder.backbone."):
            weights[name] = (weights[name] + others[name]) / 2
    out.create(first.config)
    out.finish(State(best=weights, history=first.history))


if __name__ == "__main__":
    main(*map(Run, sys.argv[1:]))

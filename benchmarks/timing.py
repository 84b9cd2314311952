"""What the benchmarks share."""

import time
from dataclasses import dataclass
from statistics import median


@dataclass
class Row:
    work: str
    peer: str
    peer_seconds: float
    seconds: float
    results: str


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def in_turn(works, rounds):
    """Each work's median seconds. They take turns, so a slow spell of the machine meets them all."""
    times = [[timed(lambda work=work, turn=turn: work(turn))[0] for work in works] for turn in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]

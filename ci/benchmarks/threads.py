"""How the dense workload's fit uses two cores: against one thread, beside a busy process, and its serial share.

The serial share is the part of the rounds that passes outside the backend's parallel steps. The other
figures are medians. Use an idle machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from typing import Any
from unittest import mock

from loops import timing_steps
from workloads import Workload, dense

import plboost


def fit(work: Workload, **options: Any) -> float:
    start = time.perf_counter()
    plboost.fit(work.train, "y", **{"n_estimators": work.rounds, "n_threads": 2, "progress": False} | options)
    return time.perf_counter() - start


def beside_a_neighbour(work: Workload) -> tuple[float, float]:
    """The fit's seconds, and the cores that the neighbour left to it."""
    before = os.times()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            seconds = fit(work)
        finally:
            neighbour.kill()
    used = sum(os.times()[2:4]) - sum(before[2:4])  # by children
    return seconds, 2 - used / seconds


def serial_share(work: Workload) -> float:
    steps: list[float] = []
    ends: list[tuple[float, float]] = []  # at the end of each round: the time, and that spent in parallel steps

    def score(*_: Any) -> None:
        ends.append((time.perf_counter(), sum(steps)))

    with (
        timing_steps(lambda _, seconds, *__: steps.append(seconds)),
        mock.patch("plboost.training.monitor.Monitor.score", score),
    ):
        fit(work)
    return 1 - (ends[-1][1] - ends[0][1]) / (ends[-1][0] - ends[0][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, work = parser.parse_args().repeats, dense(1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    fit(work, n_estimators=2)
    runs = [(fit(work, n_threads=1), fit(work), *beside_a_neighbour(work)) for _ in range(repeats)]
    one, two, crowded, cores = map(statistics.median, zip(*runs, strict=True))
    print(f"one thread {one:.2f} s, two {two:.2f} s: {one / two:.2f}x")
    print(f"beside a busy process {crowded:.2f} s: {crowded / two:.2f}x slower, with {2 / cores:.2f}x less CPU")
    print(f"serial share of a round {serial_share(work):.1%}")


if __name__ == "__main__":
    main()

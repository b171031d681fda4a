"""How the dense workload's fit uses two cores: against one thread, beside a busy process, and its serial share.

The serial share is the part of the rounds that passes outside the backend's parallel steps. Use an idle machine.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

from workloads import Workload, dense

import plboost
from plboost.backends.cpu.backend import CpuBackend

PARALLEL_STEPS = ("quantize", "build_histograms", "find_splits", "partition", "add_tree")


def fit(work: Workload, **options: Any) -> float:
    start = time.perf_counter()
    plboost.fit(work.train, "y", **{"n_estimators": work.rounds, "n_threads": 2, "progress": False} | options)
    return time.perf_counter() - start


def beside_a_neighbour(work: Workload) -> tuple[float, float]:
    """The fit's seconds, and the cores that the neighbour left to it."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            seconds = fit(work)
        finally:
            neighbour.kill()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, 2 - (used.ru_utime + used.ru_stime) / seconds


def serial_share(work: Workload) -> float:
    ends: list[tuple[float, float]] = []  # at the end of each round: the time, and that spent in parallel steps
    parallel = 0.0

    def timed(step: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal parallel
            start, result = time.perf_counter(), step(*arguments)
            parallel += time.perf_counter() - start
            return result

        return call

    def score(*_: Any) -> None:
        ends.append((time.perf_counter(), parallel))

    with ExitStack() as stack:
        for name in PARALLEL_STEPS:
            stack.enter_context(mock.patch.object(CpuBackend, name, timed(getattr(CpuBackend, name))))
        stack.enter_context(mock.patch("plboost.training.monitor.Monitor.score", score))
        fit(work)
    return 1 - (ends[-1][1] - ends[0][1]) / (ends[-1][0] - ends[0][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    repeats, work = parser.parse_args().repeats, dense(1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    fit(work, n_estimators=2)
    pairs = [(fit(work, n_threads=1), fit(work)) for _ in range(repeats)]
    one, two = map(min, zip(*pairs, strict=True))
    crowded, cores = beside_a_neighbour(work)
    print(f"one thread {one:.2f} s, two {two:.2f} s: {one / two:.2f}x")
    print(f"beside a busy process {crowded:.2f} s: {crowded / two:.2f}x slower, with {2 / cores:.2f}x less CPU")
    print(f"serial share of a round {serial_share(work):.1%}")


if __name__ == "__main__":
    main()

"""How fits use two cores: against one thread, and beside a busy process. It gives medians. Use an idle machine."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from typing import Any

from workloads import Workload, dense

import plboost


def fit(work: Workload, **options: Any) -> float:
    start = time.perf_counter()
    plboost.fit(work.train, "y", **{"n_threads": 2, "progress": False} | options)
    return time.perf_counter() - start


def beside_a_neighbour(work: Workload) -> tuple[float, float]:
    """The fit's seconds, and the cores that the neighbour left to it."""
    before = os.times()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            seconds = fit(work, n_estimators=work.rounds)
        finally:
            neighbour.kill()
    used = sum(os.times()[2:4]) - sum(before[2:4])  # by children
    return seconds, 2 - used / seconds


def without_options(n_rows: int, repeats: int) -> list[float]:
    """The seconds on one thread and on two."""
    work = dense(n_rows / 1_000_000)
    runs = [[fit(work, n_threads=n_threads) for n_threads in (1, 2)] for _ in range(1 + repeats)]
    return list(map(statistics.median, zip(*runs[1:], strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, work = parser.parse_args().repeats, dense(1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    fit(work, n_estimators=2)
    rounds = {"n_estimators": work.rounds}
    runs = [
        (fit(work, n_threads=1, **rounds), fit(work, **rounds), *beside_a_neighbour(work)) for _ in range(repeats)
    ]
    one, two, crowded, cores = map(statistics.median, zip(*runs, strict=True))
    print(f"dense: one thread {one:.2f} s, two {two:.2f} s: {one / two:.2f}x")
    print(f"beside a busy process {crowded:.2f} s: {crowded / two:.2f}x slower, with {2 / cores:.2f}x less CPU")
    for n_rows in (2_000, 20_000):
        one, two = without_options(n_rows, repeats)
        print(f"no options, {n_rows:,} rows: one thread {one:.2f} s, two {two:.2f} s: {one / two:.2f}x")


if __name__ == "__main__":
    main()

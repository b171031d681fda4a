"""What each step of a round costs on one thread, per unit of its work. Use an idle machine.

So that each can be timed, the steps are called from Python, a batch of nodes at a time.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from workloads import WORKLOADS, Workload

import plboost
from plboost.backends.cpu.backend import CpuBackend

STEPS = ("quantize", "build_histograms", "find_splits", "partition", "add_tree")


@contextmanager
def timing_steps(note: Callable[..., None]) -> Iterator[None]:
    """After each of the backend's steps, call `note` with its name, its seconds and its arguments."""

    def timed(name: str, step: Callable[..., Any]) -> Callable[..., Any]:
        def call(backend: CpuBackend, *arguments: Any) -> Any:
            start, result = time.thread_time(), step(backend, *arguments)
            note(name, time.thread_time() - start, *arguments)
            return result

        return call

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(CpuBackend, "programs", lambda *_: None))
        for name in STEPS:
            stack.enter_context(mock.patch.object(CpuBackend, name, timed(name, getattr(CpuBackend, name))))
        yield


def measure(work: Workload, rounds: int) -> dict[str, tuple[float, float]]:
    """Each step's share of all steps, and its nanoseconds per unit. Every feature is taken to have 256 bins."""
    seconds, units = Counter[str](), Counter[str]()

    def note(step: str, elapsed: float, *arguments: Any) -> None:
        count = len(work.train)
        if step == "build_histograms":
            tree, constraints, jobs = arguments
            step = "histograms of " + ("the root" if jobs["built"][0] == 0 else "other nodes") + ", per update"
            count = tree.nodes["size"][jobs["built"]].sum() * len(constraints.features)
        elif step == "find_splits":
            _, constraints, jobs = arguments
            step, count = (
                "split search, per bin",
                (len(jobs) + sum(jobs["derived"] >= 0)) * len(constraints.features) * 256,
            )
        elif step == "partition":
            tree, parents = arguments
            step, count = "partition, per row", tree.nodes["size"][parents].sum()
        else:
            step = {"quantize": "gradients", "add_tree": "scores"}[step] + ", per row"
        seconds[step] += elapsed
        units[step] += int(count)

    shape = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": work.leaves} if work.leaves else {}
    with timing_steps(note):
        plboost.fit(work.train, "y", n_estimators=rounds, n_threads=1, progress=False, **shape)
    return {step: (seconds[step] / seconds.total(), 1e9 * seconds[step] / units[step]) for step in seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    for name in ("dense", "leafwise", "wide"):
        work = WORKLOADS[name](1)
        measure(work, 1)
        runs = [measure(work, 20) for _ in range(repeats)]
        for step in runs[0]:
            share, nanoseconds = min((run[step] for run in runs), key=lambda pair: pair[1])
            print(f"{name:9}{step:40}{share:4.0%} {nanoseconds:5.2f} ns")


if __name__ == "__main__":
    main()

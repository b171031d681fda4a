"""How many threads to use, and a parallel map for work that is coarse enough to go through Python."""

import functools
import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from plboost.runtime.control_groups import control_groups, read_text

Item = TypeVar("Item")
Result = TypeVar("Result")


def default_threads() -> int:
    """The least of the cores that this process may use, its CPU quota and `POLARS_MAX_THREADS`."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += [math.ceil(quota) for quota in cpu_quotas()]
    if (asked := os.environ.get("POLARS_MAX_THREADS", "").strip()).isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)


@functools.cache  # reading them takes longer than scoring a thousand rows
def cpu_quotas(root: Path = Path("/")) -> list[float]:
    """The quotas, in cores, of this process's control groups and of their ancestors."""
    quotas = []
    for folder in control_groups("cpu", root):
        words = read_text(folder / "cpu.max").split() or [  # version 2, or else version 1
            read_text(folder / "cpu.cfs_quota_us"),
            read_text(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return quotas


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """`function` of each item, in order. The caller works too. An error or Ctrl-C drops the items not yet begun."""
    if min(n_threads, len(items)) <= 1:
        return [function(item) for item in items]
    waiting, results, errors = deque(enumerate(items)), dict[int, Result](), dict[int, BaseException]()

    def work() -> None:
        with suppress(IndexError):  # none is waiting
            while True:
                number, item = waiting.popleft()
                try:
                    results[number] = function(item)
                except BaseException as error:
                    waiting.clear()
                    errors[number if isinstance(error, Exception) else -1] = error

    with ThreadPoolExecutor(n_threads, thread_name_prefix="plboost") as pool:
        try:
            for _ in range(min(n_threads, len(items)) - 1):
                pool.submit(work)
            work()
        finally:
            waiting.clear()
    if errors:
        raise errors.pop(min(errors))
    return [results[number] for number in range(len(items))]

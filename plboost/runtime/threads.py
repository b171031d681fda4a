"""A parallel map for work that is coarse enough to go through Python."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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

"""A parallel map for work that is coarse enough to go through Python."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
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


def take_turns(tasks: Sequence[Iterator[None]], n_threads: int) -> None:
    """Run generators to their ends. One that yields goes to the back of the queue, so they end together."""
    waiting, has_failed = deque(tasks), threading.Event()

    def work(_: int) -> None:
        while not has_failed.is_set():
            try:
                task = waiting.popleft()
            except IndexError:
                return
            try:
                next(task)
            except StopIteration:
                continue
            except BaseException:
                has_failed.set()
                raise
            waiting.append(task)

    parallel_map(work, range(n_threads), n_threads)

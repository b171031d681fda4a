"""A parallel map for work that is coarse enough to go through Python."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, PriorityQueue
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class SharedMap(Generic[Item, Result]):
    """Items that several threads work off. An error or Ctrl-C drops those not yet begun."""

    def __init__(self, function: Callable[[Item, int], Result], items: Sequence[Item]) -> None:
        self._function, self._waiting = function, deque(enumerate(items))
        self._results, self._errors = dict[int, Result](), dict[int, BaseException]()

    def work(self, thread: int) -> None:
        with suppress(IndexError):  # none is waiting
            while True:
                number, item = self._waiting.popleft()
                try:
                    self._results[number] = self._function(item, thread)
                except BaseException as error:
                    self.drop_rest()
                    self._errors[number if isinstance(error, Exception) else -1] = error

    def drop_rest(self) -> None:
        self._waiting.clear()

    def results(self) -> list[Result]:
        """In order, once all threads have returned from `work`."""
        if self._errors:
            raise self._errors.pop(min(self._errors))
        return [self._results[number] for number in range(len(self._results))]


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """`function` of each item, in order. The caller works too."""
    if min(n_threads, len(items)) <= 1:
        return [function(item) for item in items]
    shared = SharedMap[Item, Result](lambda item, _: function(item), items)
    with ThreadPoolExecutor(n_threads, thread_name_prefix="plboost") as pool:
        try:
            for thread in range(1, min(n_threads, len(items))):
                pool.submit(shared.work, thread)
            shared.work(0)
        finally:
            shared.drop_rest()
    return shared.results()


def take_turns(tasks: Sequence[Generator[None, None, None]], n_threads: int) -> None:
    """Run generators to their ends. The one that has had the fewest turns goes next, so they end together.

    A single thread has no use for that, and ends each before it begins the next.
    """
    waiting, has_failed = PriorityQueue[tuple[int, int]](), threading.Event()
    for number in range(len(tasks)):
        waiting.put((0, number))

    def work(_: int) -> None:
        while not has_failed.is_set():
            try:
                n_turns, number = waiting.get_nowait()
            except Empty:
                return
            try:
                next(tasks[number])
            except StopIteration:
                continue
            except BaseException:
                has_failed.set()
                raise
            waiting.put((n_turns + (n_threads > 1), number))

    try:
        parallel_map(work, range(n_threads), n_threads)
    finally:
        for task in tasks:
            task.close()

"""`Lookahead`: a parallel map whose idle threads go on to what is likely to be asked for next."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from threading import Event
from typing import Generic, NamedTuple

from plboost.runtime.threads import Item, Result


class Share(NamedTuple):
    """What the work on an item is told."""

    n_at_once: int  # items, which share the machine
    is_dropped: Event  # it should then end soon, and its result is ignored


class Lookahead(Generic[Item, Result]):
    """Results are kept. A guess changes none of them, and its error is raised only if it is asked for."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads, self._pool = n_threads, ThreadPoolExecutor(n_threads, thread_name_prefix="plboost")
        self._begun: list[tuple[Item, Future[Result], Event]] = []  # items need not be hashable

    def map(
        self, work: Callable[[Item, Share], Result], items: Sequence[Item], guesses: Sequence[Item] = ()
    ) -> list[Result]:
        """A lone item is worked on by the caller, and so are all if there is one thread."""
        guesses, needed = guesses if self._n_threads > 1 else (), self._unfinished(items)
        if wanted := self._unfinished([*items, *guesses]):
            n_at_once = min(len(wanted) + (not needed), self._n_threads)
            self._drop_all_but([item for item in wanted[: max(n_at_once, len(needed))] if self._has_started(item)])
            for item in wanted:
                if self._future(item) is None:
                    self._begin(work, item, Share(n_at_once, Event()), n_at_once == 1 and item in needed)
            futures = [future for item, future, _ in self._begun if item in needed]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        self._drop_all_but(self._unfinished(wanted)[: self._n_threads - 1])  # the caller needs a core too
        return [next(future for own, future, _ in self._begun if own == item).result() for item in items]

    def close(self) -> None:
        self._drop_all_but([])
        self._pool.shutdown()

    def _begin(self, work: Callable[[Item, Share], Result], item: Item, share: Share, is_callers: bool) -> None:
        future = Future[Result]() if is_callers else self._pool.submit(work, item, share)
        if is_callers:
            future.set_result(work(item, share))
        self._begun.append((item, future, share.is_dropped))

    def _drop_all_but(self, items: Sequence[Item]) -> None:
        dropped = [each for each in self._begun if not each[1].done() and each[0] not in items]
        self._begun = [each for each in self._begun if not any(each is other for other in dropped)]
        for _, future, is_dropped in reversed(dropped):  # or a thread that is freed might begin a later one
            future.cancel()
            is_dropped.set()

    def _future(self, item: Item) -> Future[Result] | None:
        return next((future for own, future, _ in self._begun if own == item), None)

    def _has_started(self, item: Item) -> bool:
        return (future := self._future(item)) is not None and (future.running() or future.done())

    def _unfinished(self, items: Sequence[Item]) -> list[Item]:
        distinct = [item for at, item in enumerate(items) if item not in items[:at]]
        return [item for item in distinct if (future := self._future(item)) is None or not future.done()]

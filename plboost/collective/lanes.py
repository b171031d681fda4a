"""A parallel map whose function meets the other machines.

Several items are under way at once, each in a lane: a thread, with a communicator of its own. When all lanes are
waiting, their calls go to the other machines as one. So a hundred columns take the round trips of one.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import numpy as np

from plboost.collective.communicator import Communicator, Value
from plboost.runtime.threads import Item, Result, parallel_map

_MOST_LANES = 128


def map_in_lanes(
    function: Callable[[Item, Communicator], Result],
    items: Sequence[Item],
    comm: Communicator,
    n_threads: int,
    most_at_once: int = _MOST_LANES,
) -> list[Result]:
    """`function` of each item and a communicator, in order. `most_at_once` is what this machine has memory for."""
    if comm.size == 1:
        return parallel_map(lambda item: function(item, comm), items, min(n_threads, most_at_once))
    n_lanes, turns, results = min(_MOST_LANES, *comm.allgather(most_at_once)), threading.Semaphore(n_threads), []
    with ThreadPoolExecutor(n_lanes, thread_name_prefix="plboost") as pool:
        for start in range(0, len(items), n_lanes):
            lanes = {}
            try:
                for item in items[start : start + n_lanes]:
                    lane = _Lane(comm, turns)
                    lanes[lane] = pool.submit(lane.run, function, item)
                _serve(lanes, comm)
            finally:
                for lane in lanes:
                    lane.answers.put(None)
            results += [future.result() for future in lanes.values()]
    return results


class _Lane(Communicator):
    def __init__(self, comm: Communicator, turns: threading.Semaphore) -> None:
        self.rank, self.size, self._turns = comm.rank, comm.size, turns
        self.calls: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self.answers: SimpleQueue[Any] = SimpleQueue()  # None if there will be no more

    def run(self, function: Callable[[Item, Communicator], Result], item: Item) -> Result:
        try:
            with self._turns:
                return function(item, self)
        finally:
            self.calls.put(("end", None))

    def allgather(self, value: Value) -> list[Value]:
        return self._call("allgather", value)

    def allreduce(self, integers: np.ndarray) -> np.ndarray:
        return self._call("allreduce", integers.reshape(-1)).reshape(integers.shape)

    def _call(self, name: str, value: Any) -> Any:
        self.calls.put((name, value))
        self._turns.release()
        answer = self.answers.get()
        self._turns.acquire()
        if answer is None:
            raise CancelledError
        return answer


def _serve(lanes: dict[_Lane, Future[Any]], comm: Communicator) -> None:
    running = list(lanes)
    while running:
        calls: dict[str, dict[_Lane, Any]] = {"end": {}, "allgather": {}, "allreduce": {}}
        for lane in running:
            name, value = lane.calls.get()
            calls[name][lane] = value
        ended, gathers, sums = calls.values()
        for lane in ended:
            lanes[lane].result()  # its error, before this machine falls out of step
        if gathers:
            for lane, *values in zip(gathers, *comm.allgather(list(gathers.values())), strict=True):
                lane.answers.put(values)
        if sums:
            ends = np.cumsum([len(each) for each in sums.values()])[:-1]
            totals = np.split(comm.allreduce(np.concatenate([*sums.values()])), ends)
            for lane, total in zip(sums, totals, strict=True):
                lane.answers.put(total)
        running = [lane for lane in running if lane not in ended]

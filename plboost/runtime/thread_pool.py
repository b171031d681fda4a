"""A pool of threads that kernels hand work to, in about a microsecond and without the GIL.

    @task
    def _double(number, thread, values):
        values[number] *= 2

    @kernel
    def double(task_queue, values):
        run(task_queue, len(values), _double(values))

`run` deals the task numbers into one queue per thread. A thread empties its own queue, so that it meets
the same rows in every step, and then steals from the others. The caller works too and waits only for tasks
that were begun, so a worker that is asleep or has lost its core delays nothing.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numba import int64

from plboost.runtime.intrinsics import atomic_add, atomic_load, atomic_swap, nap, pause, yield_core
from plboost.runtime.jit import Compiled, helper, kernel
from plboost.runtime.numba_internals.jobs import call_job, job_maker
from plboost.runtime.threads import Item, Result, SharedMap

# The task queue is an int64 array. What different threads write lies on different cache lines.
_LINE = 16
_THREADS, _JOBS, _STOP, _FUNCTION, _ARGUMENTS, _TASKS, _FAILED, _ERRANDS = range(8)
_DONE = _LINE
_QUEUES = 2 * _LINE

_SPINS_BEFORE_YIELD = 2000
_SPINS_BEFORE_SLEEP = 4000  # about a millisecond: longer than the Python between two kernels
_NAPS = 16  # that a worker waits on for, once no job is under way


class ThreadPool:
    """The threads of one fit. No two fits share one, so concurrent fits and forks need no care."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._task_queue = np.zeros(_QUEUES + size * _LINE, np.int64)
        self._task_queue[_THREADS] = size
        self._asleep: list[threading.Event] = []
        self._alarms = [threading.Event() for _ in range(1, size)]
        self._workers: list[threading.Thread] = []
        self._errand: Callable[[int], None] | None = None  # Python code for each worker to run once
        self._on_errand = [threading.Lock() for _ in range(size)]

    def __enter__(self) -> Self:
        if self.size > 1:
            self._task_queue[_STOP] = 1
            _serve(self._task_queue, 0, 0)  # compile here, where Ctrl-C is heard
            self._task_queue[_STOP] = 0
        try:
            for thread, alarm in enumerate(self._alarms, start=1):
                worker = threading.Thread(target=self._work, args=(thread, alarm), name="plboost", daemon=True)
                worker.start()
                self._workers.append(worker)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._task_queue[_STOP] = 1
        for alarm in self._alarms:
            alarm.set()
        for worker in self._workers:
            worker.join()

    @property
    def task_queue(self) -> np.ndarray:
        """What `run` takes. Asking for it wakes the workers."""
        self.wake()
        return self._task_queue

    def wake(self) -> None:
        while self._asleep:
            self._asleep.pop().set()

    def map(self, function: Callable[[Item, int], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
        """As `parallel_map`, on so many threads. `function` also gets its thread, and may not use the pool."""
        shared = SharedMap(function, items)
        try:
            self._errand = lambda thread: shared.work(thread) if thread < n_threads else None
            self.task_queue[_ERRANDS] += 1
            shared.work(0)
        finally:
            self._errand = None
            shared.drop_rest()
            for lock in self._on_errand:
                with lock:
                    pass
        return shared.results()

    def _work(self, thread: int, alarm: threading.Event) -> None:
        n_errands = 0
        while not self._task_queue[_STOP]:
            _serve(self._task_queue, thread, n_errands)
            if n_errands != (n_errands := int(self._task_queue[_ERRANDS])):
                with self._on_errand[thread]:
                    if errand := self._errand:
                        errand(thread)
            else:
                self._asleep.append(alarm)
                alarm.wait()
                alarm.clear()


def task(function: Compiled) -> Compiled:
    """Turn `function(number, thread, *args)` into one that a kernel calls with `*args` to get a job."""
    return job_maker(helper(function))


@helper
def run(task_queue: np.ndarray, n_tasks: int, job: tuple[int, int]) -> None:
    """Call the job's function once for each task number, and return when all have ended."""
    task_queue[_FUNCTION], task_queue[_ARGUMENTS] = job
    task_queue[_TASKS], task_queue[_DONE] = n_tasks, 0
    for queue in range(task_queue[_THREADS]):
        length = _first_task(task_queue, queue + 1) - _first_task(task_queue, queue)
        atomic_swap(task_queue, _QUEUES + queue * _LINE, length)
    if n_tasks > 1:
        atomic_add(task_queue, _JOBS, 1)
    _drain(task_queue, int64(0))
    spins = 0
    while atomic_load(task_queue, _DONE) < n_tasks:
        spins = wait(spins)
    if task_queue[_FAILED]:
        raise RuntimeError("a plboost kernel failed on one of its threads")


@helper
def wait(spins: int) -> int:
    """One turn of a waiting loop."""
    if spins < _SPINS_BEFORE_YIELD:
        pause()
    elif spins < _SPINS_BEFORE_SLEEP:
        yield_core()
    else:  # whoever is waited for has probably lost its core
        nap()
    return spins + 1


@helper
def _first_task(task_queue: np.ndarray, queue: int) -> int:
    return (queue * task_queue[_TASKS] + task_queue[_THREADS] - 1) // task_queue[_THREADS]


@helper
def _drain(task_queue: np.ndarray, thread: int) -> None:
    n_done = 0
    for step in range(task_queue[_THREADS]):
        queue = (thread + step) % task_queue[_THREADS]
        at = _QUEUES + queue * _LINE
        while atomic_load(task_queue, at) > 0:
            left = atomic_add(task_queue, at, -1)
            if left > 0:  # The job is read only now: with a task claimed, it cannot end or be replaced.
                number = _first_task(task_queue, queue + 1) - left
                if call_job(task_queue[_FUNCTION], task_queue[_ARGUMENTS], number, thread):
                    task_queue[_FAILED] = 1
                n_done += 1
    if n_done:  # once, because each addition takes the cache line from another core
        atomic_add(task_queue, _DONE, n_done)


@kernel
def _serve(task_queue: np.ndarray, thread: int, n_errands: int) -> None:
    """Work on jobs until there has been none for a while. Only Python wakes a worker, and a tree has many jobs."""
    seen, spins = -1, int64(0)
    while spins < _SPINS_BEFORE_SLEEP + _NAPS and not atomic_load(task_queue, _STOP):
        if atomic_load(task_queue, _ERRANDS) != n_errands:
            return
        latest = atomic_load(task_queue, _JOBS)
        if latest == seen:
            if spins > _SPINS_BEFORE_SLEEP and atomic_load(task_queue, _DONE) < task_queue[_TASKS]:
                spins = _SPINS_BEFORE_SLEEP
            spins = wait(spins)
        else:
            seen, spins = latest, 0
            _drain(task_queue, thread)

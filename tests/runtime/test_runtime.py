"""The thread pool and the parallel map."""

import os
import threading
import time

import numpy as np
import pytest

from plboost.numerics.maths import scalar_exp
from plboost.runtime import threads
from plboost.runtime.intrinsics import atomic_add
from plboost.runtime.jit import kernel
from plboost.runtime.thread_pool import ThreadPool, run, task


@task
def state(number, thread, visits, visitors, effort):
    if effort < 0:
        raise ValueError
    x = 0.0
    for _ in range(effort):
        x = scalar_exp(-x)
    visitors[number] = thread if x >= 0 else -1
    atomic_add(visits, number, 1)


@kernel
def visit_all(task_queue, visits, visitors, effort):
    run(task_queue, len(visits), state(visits, visitors, effort))


def visitors_of(pool, n_tasks, effort):
    """Run a job, check that each task ran once, and return the threads that took part."""
    visits, visitors = np.zeros((2, n_tasks), np.int64)
    visit_all(pool.task_queue, visits, visitors, effort)
    assert visits.tolist() == [1] * n_tasks
    return set(visitors.tolist())


@pytest.mark.parametrize("size", [1, 2, 3, min(4 * (os.cpu_count() or 1) + 1, 200)], ids=["1", "2", "3", "crowded"])
def test_every_task_runs_exactly_once(size):
    with ThreadPool(size) as pool:
        for n_tasks in [0, 1, 2, 3, size - 1, size, size + 1, 100] * 100:
            assert visitors_of(pool, n_tasks, 50) <= set(range(size))


def test_workers_come_back_after_sleeping():
    with ThreadPool(3) as pool:
        for _ in range(3):
            time.sleep(0.1)
            assert any(visitors_of(pool, 64, 5000) - {0} for _ in range(1000))


def test_a_failing_task_raises_and_the_workers_end():
    before = set(threading.enumerate())
    with pytest.raises(RuntimeError, match="kernel failed"), ThreadPool(3) as pool:
        assert len(set(threading.enumerate()) - before) == 2
        visitors_of(pool, 10, -1)
    assert set(threading.enumerate()) <= before


def test_parallel_map_keeps_the_order_and_passes_errors_on():
    assert threads.parallel_map(str, range(100), 3) == [str(k) for k in range(100)]
    with pytest.raises(ZeroDivisionError):
        threads.parallel_map(lambda k: 1 / k, range(-5, 5), 3)


def test_parallel_map_raises_the_error_of_the_first_item_and_begins_no_more():
    begun, second_has_failed = [], threading.Event()

    def fail(number):
        begun.append(number)
        second_has_failed.set() if number else second_has_failed.wait()
        raise IndexError(number)

    with pytest.raises(IndexError, match="0"):
        threads.parallel_map(fail, range(100), 2)
    assert sorted(begun) == [0, 1]


def test_a_task_that_has_fallen_behind_gets_the_next_turns():
    turns, others_are_ahead, slow_has_ended = [], threading.Event(), threading.Event()

    def slow():
        assert others_are_ahead.wait(10)
        for _ in range(2):
            yield turns.append("slow")
        slow_has_ended.set()

    def quick(name):
        for turn in range(5):
            if (name, turn) == ("a", 3):
                others_are_ahead.set()
                assert slow_has_ended.wait(10)
            yield turns.append(name)

    threads.take_turns([slow(), quick("a"), quick("b")], 2)
    assert turns[:8] == ["a", "b"] * 3 + ["slow"] * 2
    assert len(turns) == 12

"""The group builder: (key, value) pairs into pointers and data, in two parallel passes.

Each task counts the keys of its part of the pairs. A prefix sum, over keys and then over parts, gives each
part its places, and each task scatters its values there. Values keep their order within a group.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from plboost.runtime.jit import kernel
from plboost.runtime.thread_pool import ThreadPool, run, task

_FEWEST_PAIRS = 8192  # in a part


class Groups(NamedTuple):
    """Group `k` holds `values[starts[k] : starts[k + 1]]`."""

    starts: np.ndarray
    values: np.ndarray


def build_groups(pool: ThreadPool, keys: np.ndarray, n_groups: int, values: np.ndarray | None = None) -> Groups:
    """`keys` are int32 from 0 to `n_groups - 1`. `values` are uint32, and by default the pairs' positions."""
    n_parts = max(1, min(2 * pool.size, len(keys) // max(_FEWEST_PAIRS, n_groups)))
    groups = Groups(np.empty(n_groups + 1, np.int64), np.empty(len(keys), np.uint32))
    places = np.zeros((n_parts, n_groups + 16), np.int64)  # the padding keeps parts off each other's lines
    _build(pool.task_queue, keys, np.empty(0, np.uint32) if values is None else values, places, groups)
    return groups


@task
def _count(part: int, thread: int, keys: np.ndarray, places: np.ndarray) -> None:
    own, counts = keys[len(keys) * part // len(places) : len(keys) * (part + 1) // len(places)], places[part]
    for i in range(len(own)):
        counts[uint64(own[i])] += 1


@task
def _scatter(
    part: int, thread: int, keys: np.ndarray, values: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    first, next_place = len(keys) * part // len(places), places[part]
    own = keys[first : len(keys) * (part + 1) // len(places)]
    for i in range(len(own)):
        out[uint64(next_place[uint64(own[i])])] = values[first + i] if len(values) else first + i
        next_place[uint64(own[i])] += 1


@kernel
def _build(
    task_queue: np.ndarray, keys: np.ndarray, values: np.ndarray, places: np.ndarray, groups: Groups
) -> None:
    run(task_queue, len(places), _count(keys, places))
    place = 0
    for key in range(len(groups.starts) - 1):
        groups.starts[key] = place
        for part in range(len(places)):
            place, places[part, key] = place + places[part, key], place
    groups.starts[-1] = place
    run(task_queue, len(places), _scatter(keys, values, places, groups.values))

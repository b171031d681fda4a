"""The histogram cache: which node owns which slot of the backend's one buffer.

Of two siblings the smaller is built, and the other takes over their parent's slot, to become the parent
minus the smaller. When slots run out, a node that is not in the current batch loses its own, and both of
its children will be built. So it is for a node that is too small to be worth one. Sums are exact, so none of
this changes the tree.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from plboost.backends.protocol import FLEETING
from plboost.runtime.jit import helper

DEFAULT_BYTES = 1 << 28
_N_FREE, _HAND = range(2)


class Cache(NamedTuple):
    owners: np.ndarray  # per slot
    free: np.ndarray  # a stack, so that the slot that was warm last is used next
    cursors: np.ndarray


def count_slots(asked: int | None, n_bins: int, most_leaves: int) -> int:
    """No more than a tree can use, and no fewer than two siblings need."""
    return max(2, min(most_leaves, max(16, DEFAULT_BYTES // (16 * n_bins)) if asked is None else asked))


def make_cache(n_slots: int) -> Cache:
    return Cache(
        np.empty(n_slots, np.int32), np.arange(n_slots, dtype=np.int32)[::-1].copy(), np.array([n_slots, 0])
    )


@helper
def acquire(cache: Cache, nodes: np.ndarray, node: int) -> None:
    """Give a slot to a node of the current batch. A batch never needs more than there are."""
    cursors = cache.cursors
    while not cursors[_N_FREE]:
        cursors[_HAND] = (cursors[_HAND] + 1) % len(cache.owners)
        owner = int64(cache.owners[cursors[_HAND]])
        if nodes[owner].batch != nodes[node].batch:
            release(cache, nodes, owner)
    cursors[_N_FREE] -= 1
    nodes[node].slot = cache.free[cursors[_N_FREE]]
    cache.owners[nodes[node].slot] = node


@helper
def release(cache: Cache, nodes: np.ndarray, node: int) -> None:
    if nodes[node].slot >= 0:
        cache.free[cache.cursors[_N_FREE]] = nodes[node].slot
        cache.cursors[_N_FREE] += 1
        nodes[node].slot = -1


@helper
def plan_children(
    cache: Cache, nodes: np.ndarray, parent: int, jobs: np.ndarray, n_jobs: int, few_rows: int
) -> int:
    """Append the jobs that give a parent's children their histograms, and return the new count."""
    left = int64(nodes[parent].left)
    smaller, larger = (left, left + 1) if nodes[left].size <= nodes[left + 1].size else (left + 1, left)
    nodes[smaller].batch = nodes[larger].batch = nodes[parent].batch
    acquire(cache, nodes, smaller)
    if nodes[parent].slot >= 0:
        cache.owners[nodes[parent].slot] = larger
        nodes[larger].slot, nodes[parent].slot = nodes[parent].slot, -1
        jobs[n_jobs].built, jobs[n_jobs].derived = smaller, larger
        return n_jobs + 1
    acquire(cache, nodes, larger)
    for k in range(2):
        child = larger if k else smaller
        jobs[n_jobs + k].built, jobs[n_jobs + k].derived = child, FLEETING if nodes[child].size <= few_rows else -1
    return n_jobs + 2

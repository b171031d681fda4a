"""A heap of nodes: the highest priority first, and among equals the one that entered the tree first."""

import numpy as np
from numba import int32

from plboost.runtime.jit import helper, inline


@inline
def _precedes(nodes: np.ndarray, a: int, b: int) -> bool:
    if nodes[a].priority != nodes[b].priority:
        return nodes[a].priority > nodes[b].priority
    return nodes[a].number < nodes[b].number


@helper
def push(heap: np.ndarray, size: int, nodes: np.ndarray, node: int) -> int:
    """Returns the new size."""
    at = size
    while at and _precedes(nodes, int32(node), heap[(at - 1) >> 1]):
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at] = node
    return size + 1


@helper
def pop(heap: np.ndarray, size: int, nodes: np.ndarray) -> int:
    """Remove `heap[0]`, and return the new size."""
    size -= 1
    node, at = heap[size], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _precedes(nodes, heap[child + 1], heap[child]):
            child += 1
        if not _precedes(nodes, heap[child], node):
            break
        heap[at], at = heap[child], child
    heap[at] = node
    return size

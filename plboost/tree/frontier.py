"""The grow policies, depthwise and lossguide: the order in which nodes are split.

Both policies keep the best leaf of a queue: level-wise growth ranks leaves by depth, best-first growth by
gain. A leaf can be kept only once its children's own splits are known, and asking a backend about one leaf
at a time is slow. So each batch also takes the leaves that are likely to come next. What turns out not to
be needed is left out of the tree, which is the same as if nothing had been tried ahead.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.protocol import Totals, Tree, best_step, can_split
from plboost.numerics.hashing import mix
from plboost.runtime.jit import helper, inline
from plboost.runtime.simd import stay_small
from plboost.tree.cache import Cache, acquire, plan_children, release
from plboost.tree.queue import pop, push

STATE = np.dtype(
    [
        (name, "i8")
        for name in ("max_depth", "max_leaves", "is_best_first", "n_nodes", "n_kept", "n_queued", "batch")
    ]
    + [("rate", "f8"), ("largest_leaf", "f8")]  # the rate is from a step in integer units to a leaf's value
)
_UNNUMBERED = 2**31 - 1
_CAUTION = 3  # best-first growth looks ahead by this fraction of the leaves that remain


class Frontier(NamedTuple):
    state: np.ndarray  # one STATE
    kept: np.ndarray  # the nodes of the finished tree, by number
    queue: np.ndarray  # its leaves that have a split
    trial: np.ndarray  # a copy of the queue, to look ahead in
    parents: np.ndarray  # the batch
    jobs: np.ndarray


@helper
def _add_node(
    state: Any, tree: Tree, sums: tuple[int, int, int], bounds: tuple[float, float], depth: int, key: int
) -> None:
    node, (grad, hess, count), (lower, upper) = tree.nodes[state.n_nodes], sums, bounds
    node.grad, node.hess, node.count, node.size, node.lower, node.upper = grad, hess, count, hess, lower, upper
    value = state.rate * best_step(float(grad), float(hess), tree.params[0], lower, upper)
    node.value = min(max(value, -state.largest_leaf), state.largest_leaf) + 0.0
    node.depth, node.key, node.number = depth, key, _UNNUMBERED
    node.parent = node.left = node.slot = node.batch = -1
    node.is_ready = node.is_partitioned = node.is_kept = False
    state.n_nodes += 1


@helper
def plant(frontier: Frontier, cache: Cache, tree: Tree, totals: Totals, bound: float, key: int) -> None:
    """Start a tree, with a job for its root."""
    stay_small()
    state, (grad, hess, count) = frontier.state[0], totals
    for node in range(state.n_nodes):
        release(cache, tree.nodes, node)
    state.n_nodes = state.n_queued = state.batch = 0
    _add_node(state, tree, (grad, hess, count), (-bound, bound), int64(0), uint64(key))
    tree.nodes[0].size, tree.nodes[0].number, tree.nodes[0].batch = count, 0, 0
    frontier.kept[0], state.n_kept = 0, 1
    acquire(cache, tree.nodes, int64(0))
    frontier.jobs[0].built, frontier.jobs[0].derived = 0, -1


@inline
def _add_children(state: Any, tree: Tree, parent: int, monotone: np.ndarray) -> None:
    node, split, params = tree.nodes[parent], tree.splits[parent], tree.params[0]
    left = (split.left_grad, split.left_hess, split.left_count)
    right = (node.grad - split.left_grad, node.hess - split.left_hess, node.count - split.left_count)
    # Under a monotone constraint, all leaves on one side stay below a value that the others stay above.
    sign, lower, upper = monotone[split.feature], node.lower, node.upper
    left_step = best_step(float(left[0]), float(left[1]), params, lower, upper)
    middle = (left_step + best_step(float(right[0]), float(right[1]), params, lower, upper)) / 2
    node.left, depth = state.n_nodes, node.depth + 1
    bounds = (middle if sign < 0 else lower, middle if sign > 0 else upper)
    _add_node(state, tree, left, bounds, depth, mix(node.key, uint64(1)))
    bounds = (middle if sign > 0 else lower, middle if sign < 0 else upper)
    _add_node(state, tree, right, bounds, depth, mix(node.key, uint64(2)))
    tree.nodes[node.left].parent = tree.nodes[node.left + 1].parent = parent
    node.priority = split.gain if state.is_best_first else -node.depth
    may_grow = can_split(tree.nodes[node.left], params) or can_split(tree.nodes[node.left + 1], params)
    node.is_ready = depth >= state.max_depth or not may_grow


@helper
def _push_children(heap: np.ndarray, size: int, nodes: np.ndarray, parent: int) -> int:
    for child in range(nodes[parent].left, nodes[parent].left + 2):
        if nodes[child].left >= 0:
            size = push(heap, size, nodes, int64(child))
    return size


@helper
def advance(
    frontier: Frontier,
    cache: Cache,
    tree: Tree,
    monotone: np.ndarray,
    n_jobs: int,
    looks_ahead: bool,
    few_rows: int,
) -> int:
    """Take in the splits of the last jobs, keep all that is settled, and return the size of the next batch."""
    state, nodes, queue = frontier.state[0], tree.nodes, frontier.queue
    for k in range(2 * n_jobs):
        node = int64(frontier.jobs[k >> 1].derived if k & 1 else frontier.jobs[k >> 1].built)
        if node >= 0:
            if tree.splits[node].feature >= 0:
                _add_children(state, tree, node, monotone)
            if nodes[node].left < 0 or nodes[node].is_ready or nodes[node].size <= few_rows:
                release(cache, nodes, node)
    if state.batch == 0 and nodes[0].left >= 0:
        queue[0], state.n_queued = 0, 1

    remaining = state.max_leaves - (state.n_kept + 1) // 2
    while state.n_queued and remaining and (nodes[queue[0]].is_ready or remaining == 1):
        parent = int64(queue[0])
        nodes[parent].is_kept = True
        for child in range(nodes[parent].left, nodes[parent].left + 2):
            nodes[child].number, frontier.kept[state.n_kept] = state.n_kept, child
            state.n_kept += 1
        state.n_queued = _push_children(queue, pop(queue, state.n_queued, nodes), nodes, parent)
        remaining -= 1
    return _next_batch(frontier, nodes, remaining, looks_ahead)


@helper
def _next_batch(frontier: Frontier, nodes: np.ndarray, remaining: int, looks_ahead: bool) -> int:
    stay_small()
    state, queue = frontier.state[0], frontier.queue
    state.batch += 1
    if not looks_ahead and state.max_leaves >> min(state.max_depth, 30):
        # Every split will be kept, so go depth first: few histograms are then alive, and they stay in the cache.
        for parent in range(state.n_nodes - 1, -1, -1):
            if nodes[parent].left >= 0 and not nodes[parent].is_ready:
                nodes[parent].batch, frontier.parents[0] = state.batch, parent
                return 1
    trial, n_trial, n_parents = frontier.trial, state.n_queued if looks_ahead else min(state.n_queued, 1), 0
    for k in range(n_trial):
        trial[k] = queue[k]
    for _ in range((remaining + _CAUTION - 2) // _CAUTION if state.is_best_first else remaining - 1):
        if not n_trial or n_parents == len(frontier.parents):
            break
        parent = int64(trial[0])
        n_trial = pop(trial, n_trial, nodes)
        if nodes[parent].is_ready:
            n_trial = _push_children(trial, n_trial, nodes, parent)
        else:
            nodes[parent].batch, frontier.parents[n_parents] = state.batch, parent
            n_parents += 1
    return n_parents


@helper
def plan_jobs(frontier: Frontier, cache: Cache, tree: Tree, n_parents: int, few_rows: int) -> int:
    """Once a batch is partitioned, plan its children's histograms. Returns the number of jobs."""
    n_jobs = int64(0)
    for k in range(n_parents):
        parent = int64(frontier.parents[k])
        tree.nodes[parent].is_partitioned = tree.nodes[parent].is_ready = True
        n_jobs = plan_children(cache, tree.nodes, parent, frontier.jobs, n_jobs, few_rows)
    return n_jobs

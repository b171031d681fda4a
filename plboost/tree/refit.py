"""Refitting leaves to a quantile of their rows' residuals.

The gradient of an absolute or quantile loss is bounded. It finds good splits, but says nothing of how
far a leaf should move.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.index.groups import Groups, build_groups
from plboost.numerics.hashing import mix
from plboost.numerics.order import Ordered, quantiles
from plboost.objectives.targets import Targets
from plboost.options.params import Params
from plboost.runtime.jit import helper, kernel
from plboost.runtime.thread_pool import ThreadPool, run, task
from plboost.runtime.threads import parallel_map


class _Residuals(NamedTuple):
    target: np.ndarray
    raw: np.ndarray
    weights: np.ndarray  # per row, as integers; empty if there are none
    grouped: np.ndarray  # scratch space, by leaf
    grouped_weights: np.ndarray


class Refitter:
    def __init__(self, targets: Targets, params: Params, pool: ThreadPool) -> None:
        counts, self._comm = targets.integer_weights(), targets.comm
        self._weights = np.empty(0, np.int64) if counts is None else counts
        self._is_weighted = counts is not None
        self._scratch = np.empty(len(targets)), np.empty_like(self._weights)
        self._rate, self._bound, self._pool = params.learning_rate, params.max_delta_step or np.inf, pool

    def __call__(
        self,
        quantile: float,
        target: np.ndarray,
        raw: np.ndarray,
        nodes: np.ndarray,
        leaves: np.ndarray,
        monotone: np.ndarray,
    ) -> np.ndarray:
        steps, groups = np.zeros(len(nodes)), build_groups(self._pool, leaves, len(nodes))
        if self._comm.size == 1:
            residuals = _Residuals(target, raw, self._weights, *self._scratch)
            _leaf_quantiles(self._pool.task_queue, groups, residuals, quantile, steps)
        else:
            steps[nodes["left"] < 0] = self._across_machines(groups, nodes, target - raw, quantile)
        constrain(nodes, monotone, self._bound, steps, np.empty((len(nodes), 2)))
        return self._rate * steps + 0.0

    def _across_machines(
        self, groups: Groups, nodes: np.ndarray, residuals: np.ndarray, quantile: float
    ) -> np.ndarray:
        """For each leaf, what `_select` would make of all machines' rows."""

        def ordered(leaf: int) -> Ordered:
            rows = groups.values[groups.starts[leaf] : groups.starts[leaf + 1]]
            return Ordered(residuals[rows], self._weights[rows] if self._is_weighted else None)

        leaves = parallel_map(ordered, np.flatnonzero(nodes["left"] < 0).tolist(), self._pool.size)
        return quantiles(leaves, quantile, self._comm)


@helper
def _select(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """The least value with that share of the weight at or below it; half-way to the next if it has just that.

    A quickselect without branches on the values: each pass counts, and then keeps one side.
    """
    total = 0 if len(weights) else len(values)
    for i in range(len(weights)):
        total += weights[i]
    rank, passed, next_above = quantile * total, 0, np.inf
    while True:
        a, b = values[mix(uint64(len(values)), uint64(1)) % uint64(len(values))], values[len(values) >> 1]
        pivot = max(min(a, b), min(max(a, b), values[0]))
        below = through = passed
        for i in range(len(values)):
            weight = weights[i] if len(weights) else 1
            below += weight if values[i] < pivot else 0
            through += weight if values[i] <= pivot else 0
        if rank > through:
            sign, passed = -1.0, through
        elif rank <= below:
            sign, next_above = 1.0, pivot
        else:
            for i in range(len(values) if rank == through else 0):
                next_above = min(next_above, values[i] if values[i] > pivot else np.inf)
            return pivot / 2 + next_above / 2 if rank == through and next_above < np.inf else pivot
        kept = uint64(0)
        for i in range(len(values)):
            values[kept] = value = values[i]
            if len(weights):
                weights[kept] = weights[i]
            kept += uint64(sign * value < sign * pivot)
        values, weights = values[: int64(kept)], weights[: int64(kept)]


@task
def _leaf_quantile(
    leaf: int, thread: int, groups: Groups, residuals: _Residuals, quantile: float, steps: np.ndarray
) -> None:
    start, stop = groups.starts[leaf], groups.starts[leaf + 1]
    rows, target, raw = groups.values[start:stop], residuals.target, residuals.raw
    values = residuals.grouped[start:stop]
    weights = residuals.grouped_weights[start:stop]
    for i in range(len(rows)):
        values[i] = target[rows[i]] - raw[rows[i]]
    for i in range(len(weights)):
        weights[i] = residuals.weights[rows[i]]
    if len(rows):
        steps[leaf] = _select(values, weights, quantile)


@kernel
def _leaf_quantiles(
    task_queue: np.ndarray, groups: Groups, residuals: _Residuals, quantile: float, steps: np.ndarray
) -> None:
    run(task_queue, len(steps), _leaf_quantile(groups, residuals, quantile, steps))


@kernel
def constrain(nodes: np.ndarray, monotone: np.ndarray, bound: float, steps: np.ndarray, bounds: np.ndarray) -> None:
    """Give each split the mean of its leaves, and then keep the sides of a monotone split on their sides of it.

    The bounds of growth are of no use here, because they were in units of the gradient.
    """
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node].left
        if left >= 0:
            share = nodes[left].cover / (nodes[left].cover + nodes[left + 1].cover)
            steps[node] = share * steps[left] + (1 - share) * steps[left + 1]
    bounds[0, 0], bounds[0, 1] = -bound, bound
    for node in range(len(nodes)):
        lower, upper, left = bounds[node, 0], bounds[node, 1], nodes[node].left
        steps[node] = min(max(steps[node], lower), upper)
        if left >= 0:
            sign, middle = monotone[nodes[node].feature], steps[node]
            if sign * (steps[left + 1] - steps[left]) > 0:
                middle = min(max(steps[left] / 2 + steps[left + 1] / 2, lower), upper)
            bounds[left, 0], bounds[left, 1] = middle if sign < 0 else lower, middle if sign > 0 else upper
            bounds[left + 1, 0], bounds[left + 1, 1] = middle if sign > 0 else lower, middle if sign < 0 else upper

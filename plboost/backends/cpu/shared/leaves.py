"""Summing each output's derivatives by leaf, and adding the leaves' vectors to the scores."""

import numpy as np
from numba import int64, uint32, uint64

from plboost.backends.cpu.shared.projections import TILE, Losses, derive, factors
from plboost.runtime.jit import helper, kernel
from plboost.runtime.thread_pool import run, task

_ROWS = 2048  # in a task that adds vectors


@helper
def _round(values: np.ndarray, scale: float, least: float, before: np.ndarray, after: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = max(np.rint(values[i] * before[i] * scale), least) * after[i]


@helper
def _add_pairs(g: np.ndarray, h: np.ndarray, leaves: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(g)):
        at = uint64(2) * uint32(leaves[i])
        sums[at] += int64(g[i])
        sums[at + uint64(1)] += int64(h[i])


@task
def _sum_part(
    number: int,
    thread: int,
    losses: Losses,
    leaves: np.ndarray,
    scales: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    part, output = divmod(number, len(scales))
    first, end, own = len(leaves) * part // len(sums), len(leaves) * (part + 1) // len(sums), scratch[thread]
    for start in range(first, end, TILE):
        count = min(TILE, end - start)
        g, h, before, after = own[0][:count], own[1][:count], own[2][:count], own[3][:count]
        if start == first or len(losses.weights):
            factors(losses, start, before, after)
        derive(losses, output, start, g, h)
        _round(g, scales[output, 0], -np.inf, before, after)
        _round(h, scales[output, 1], 1.0, before, after)
        _add_pairs(g, h, leaves[start:], sums[part, output])


@kernel
def sum_leaves(
    task_queue: np.ndarray,
    losses: Losses,
    leaves: np.ndarray,
    scales: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums`, which is (parts of the rows, outputs, 2 * nodes)."""
    run(task_queue, len(sums) * len(scales), _sum_part(losses, leaves, scales, scratch, sums))


@helper
def _add_values(leaves: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    for i in range(len(leaves)):
        scores[i] += values[uint32(leaves[i])]


@task
def _add_to_rows(number: int, thread: int, leaves: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    own = leaves[number * _ROWS :][:_ROWS]
    for output in range(len(scores)):
        _add_values(own, values[output], scores[output][number * _ROWS :])
    for i in range(len(own)):
        own[i] = 0


@kernel
def add_vectors(task_queue: np.ndarray, leaves: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    """`values` is (outputs, nodes). The leaves are set back to zero."""
    run(task_queue, (len(leaves) + _ROWS - 1) // _ROWS, _add_to_rows(leaves, values, scores))

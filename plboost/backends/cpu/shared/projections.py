"""Projecting all outputs' gradients, and rounding the projections to integers."""

from typing import NamedTuple

import numpy as np
from numba import int32, int64

from plboost.backends.protocol import BUCKETS, SQUARE_SHIFT, Projection
from plboost.objectives.elementwise import derivatives
from plboost.runtime.intrinsics import bits_of
from plboost.runtime.jit import helper, inline, kernel, view
from plboost.runtime.thread_pool import run, task

TILE = 512  # rows whose float derivatives exist at a time
N_STATS = 16  # five, and the rest of two cache lines
_LIMIT = 2.0**30 - 1
_G, _H, _BEFORE, _AFTER = range(2 * BUCKETS, 2 * BUCKETS + 4)  # lines of the scratch space, after the buckets'
N_LINES = _AFTER + 1


class Losses(NamedTuple):
    """What the derivatives of the training rows come from."""

    loss: int
    parameters: np.ndarray  # per output
    targets: np.ndarray  # these two have a row per output, or one for all
    extras: np.ndarray
    scores: np.ndarray
    weights: np.ndarray  # empty if there are none
    weights_are_counts: bool


class Projected(NamedTuple):
    buckets: np.ndarray  # (rows, 2 * BUCKETS) int32: the gradients, and then the Hessians
    packed: np.ndarray  # the sums of the gradients' magnitudes and of the Hessians, which rows are sampled by
    stats: np.ndarray  # (threads, N_STATS)
    maxima: np.ndarray  # (threads, outputs and a cache line, 2): the bits of the largest unweighted derivatives
    scratch: np.ndarray  # (threads, N_LINES, TILE)


@view
def _line_for(matrix: np.ndarray, output: int, start: int) -> np.ndarray:
    return matrix[output % len(matrix)][start:]


@helper
def derive(losses: Losses, output: int, start: int, g: np.ndarray, h: np.ndarray) -> None:
    """One output's unweighted derivatives, for as many rows as `g` is long."""
    target, extra = _line_for(losses.targets, output, start), _line_for(losses.extras, output, start)
    raw = losses.scores[output][start : start + len(g)]
    derivatives(losses.loss, losses.parameters[output], target, raw, extra, g, h)


@helper
def _fill(values: np.ndarray, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@helper
def factors(losses: Losses, start: int, before: np.ndarray, after: np.ndarray) -> None:
    """The weights to apply before and after rounding. Rounding first makes a count of k exactly k copies."""
    _fill(before, 1.0)
    _fill(after, 1.0)
    weights, into = losses.weights[start : start + len(before)], after if losses.weights_are_counts else before
    for i in range(len(weights)):
        into[i] = weights[i]


@helper
def _add(values: np.ndarray, sign: float, sums: np.ndarray) -> int:
    """Returns the bits of the largest magnitude."""
    largest = 0
    for i in range(len(values)):
        sums[i] += sign * values[i]
        largest = max(largest, bits_of(abs(values[i])))
    return largest


@inline
def _clipped(value: float) -> int:
    # NaN fails both comparisons and becomes a bound: it is reported through the maxima.
    value = value if value > -_LIMIT else -_LIMIT
    return int64(int32(value if value < _LIMIT else _LIMIT))


@helper
def _round_bucket(
    scratch: np.ndarray, bucket: int, scales: tuple[float, float], buckets: np.ndarray, stats: np.ndarray
) -> None:
    """Also adds the bucket's weighted magnitudes to the lines _G and _H."""
    g, h, before, after = scratch[bucket], scratch[BUCKETS + bucket], scratch[_BEFORE], scratch[_AFTER]
    sizes, curvatures, squares = scratch[_G], scratch[_H], 0
    for i in range(len(buckets)):
        sizes[i] += abs(g[i] * before[i] * after[i])
        curvatures[i] += h[i] * before[i] * after[i]
    for i in range(len(buckets)):
        g[i] = np.rint(g[i] * before[i] * scales[0])
        h[i] = max(np.rint(h[i] * before[i] * scales[1]), 1.0)
        single = _clipped(g[i])
        squares += (single * single >> SQUARE_SHIFT) * int32(after[i])
    for i in range(len(buckets)):
        buckets[i, bucket], buckets[i, BUCKETS + bucket] = _clipped(g[i] * after[i]), _clipped(h[i] * after[i])
    stats[2] += squares


@helper
def _summarise(scratch: np.ndarray, buckets: np.ndarray, packed: np.ndarray, stats: np.ndarray) -> None:
    sizes, curvatures, all_sizes, all_hess, grad_max, hess_max = scratch[_G], scratch[_H], 0, 0, 0, 0
    for i in range(len(buckets)):
        size = hess = 0
        for bucket in range(BUCKETS):
            size, hess = size + abs(int64(buckets[i, bucket])), hess + buckets[i, BUCKETS + bucket]
        packed[i], all_sizes, all_hess = (size << 32) + hess, all_sizes + size, all_hess + hess
    for i in range(len(buckets)):
        grad_max, hess_max = max(grad_max, bits_of(abs(sizes[i]))), max(hess_max, bits_of(abs(curvatures[i])))
    stats[0], stats[1] = stats[0] + all_sizes, stats[1] + all_hess
    stats[3], stats[4] = max(stats[3], grad_max), max(stats[4], hess_max)


@task
def _project_tile(
    number: int, thread: int, out: Projected, losses: Losses, projection: Projection, scales: tuple[float, float]
) -> None:
    start, scratch, maxima = number * TILE, out.scratch[thread], out.maxima[thread]
    buckets = out.buckets[start : start + TILE]
    g, h = scratch[_G][: len(buckets)], scratch[_H][: len(buckets)]
    for line in range(2 * BUCKETS):
        _fill(scratch[line], 0.0)
    for output in range(len(losses.scores)):
        derive(losses, output, start, g, h)
        bucket = projection.buckets[output]
        maxima[output, 0] = max(maxima[output, 0], _add(g, projection.signs[output], scratch[bucket]))
        maxima[output, 1] = max(maxima[output, 1], _add(h, 1.0, scratch[BUCKETS + bucket]))
    _fill(g, 0.0)
    _fill(h, 0.0)
    factors(losses, start, scratch[_BEFORE][: len(buckets)], scratch[_AFTER][: len(buckets)])
    for bucket in range(min(BUCKETS, len(losses.scores))):
        _round_bucket(scratch, bucket, scales, buckets, out.stats[thread])
    _summarise(scratch, buckets, out.packed[start:], out.stats[thread])


@kernel
def project(
    task_queue: np.ndarray, out: Projected, losses: Losses, projection: Projection, scales: tuple[float, float]
) -> None:
    """The stats and maxima start at zero. The stats get the sums, the squares and the maxima of `Magnitudes`."""
    run(task_queue, (len(out.buckets) + TILE - 1) // TILE, _project_tile(out, losses, projection, scales))


@task
def _reweigh_tile(number: int, thread: int, buckets: np.ndarray, packed: np.ndarray) -> None:
    for row in range(number * TILE, min((number + 1) * TILE, len(buckets))):
        own, old, new, so_far, given = buckets[row], 0, packed[row] & 0xFFFFFFFF, 0, 0
        for bucket in range(BUCKETS):
            old += own[BUCKETS + bucket]
        for bucket in range(BUCKETS if new != old else 0):
            own[bucket] = _clipped(np.rint(own[bucket] * (new / old)))
            so_far += own[BUCKETS + bucket]
            own[BUCKETS + bucket], given = so_far * new // old - given, so_far * new // old


@kernel
def reweigh(task_queue: np.ndarray, buckets: np.ndarray, packed: np.ndarray) -> None:
    """Sampling has raised some packed pairs. Raise their buckets alike, so that the Hessians add up again."""
    run(task_queue, (len(buckets) + TILE - 1) // TILE, _reweigh_tile(buckets, packed))

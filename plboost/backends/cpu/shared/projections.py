"""Projecting all outputs' gradients, and rounding the projections to integers."""

from typing import NamedTuple

import numpy as np
from numba import int32, int64

from plboost.backends.protocol import PLANES, SQUARE_SHIFT, Projection
from plboost.objectives.elementwise import derivatives
from plboost.runtime.intrinsics import bits_of
from plboost.runtime.jit import helper, inline, kernel, view
from plboost.runtime.thread_pool import run, task

TILE = 512  # rows whose float derivatives exist at a time
N_STATS = 16  # five, and the rest of two cache lines
_LIMIT = 2.0**30 - 1
_G, _H, _BEFORE, _AFTER = range(2 * PLANES, 2 * PLANES + 4)  # lines of the scratch space, after the planes'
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
    planes: np.ndarray  # (rows, 2 * PLANES) int32: the gradients, and then the Hessians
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
def _round_plane(
    scratch: np.ndarray, plane: int, scales: tuple[float, float], planes: np.ndarray, stats: np.ndarray
) -> None:
    """Also adds the plane's weighted magnitudes to the lines _G and _H."""
    g, h, before, after = scratch[plane], scratch[PLANES + plane], scratch[_BEFORE], scratch[_AFTER]
    sizes, curvatures, squares = scratch[_G], scratch[_H], 0
    for i in range(len(planes)):
        sizes[i] += abs(g[i] * before[i] * after[i])
        curvatures[i] += h[i] * before[i] * after[i]
    for i in range(len(planes)):
        g[i] = np.rint(g[i] * before[i] * scales[0])
        h[i] = max(np.rint(h[i] * before[i] * scales[1]), 1.0)
        single = _clipped(g[i])
        squares += (single * single >> SQUARE_SHIFT) * int32(after[i])
    for i in range(len(planes)):
        planes[i, plane], planes[i, PLANES + plane] = _clipped(g[i] * after[i]), _clipped(h[i] * after[i])
    stats[2] += squares


@helper
def _summarise(scratch: np.ndarray, planes: np.ndarray, packed: np.ndarray, stats: np.ndarray) -> None:
    sizes, curvatures, all_sizes, all_hess, grad_max, hess_max = scratch[_G], scratch[_H], 0, 0, 0, 0
    for i in range(len(planes)):
        size = hess = 0
        for plane in range(PLANES):
            size, hess = size + abs(int64(planes[i, plane])), hess + planes[i, PLANES + plane]
        packed[i], all_sizes, all_hess = (size << 32) + hess, all_sizes + size, all_hess + hess
    for i in range(len(planes)):
        grad_max, hess_max = max(grad_max, bits_of(abs(sizes[i]))), max(hess_max, bits_of(abs(curvatures[i])))
    stats[0], stats[1] = stats[0] + all_sizes, stats[1] + all_hess
    stats[3], stats[4] = max(stats[3], grad_max), max(stats[4], hess_max)


@task
def _project_tile(
    number: int, thread: int, out: Projected, losses: Losses, projection: Projection, scales: tuple[float, float]
) -> None:
    start, scratch, maxima = number * TILE, out.scratch[thread], out.maxima[thread]
    planes = out.planes[start : start + TILE]
    g, h = scratch[_G][: len(planes)], scratch[_H][: len(planes)]
    for line in range(2 * PLANES):
        _fill(scratch[line], 0.0)
    for output in range(len(losses.scores)):
        derive(losses, output, start, g, h)
        plane = projection.planes[output]
        maxima[output, 0] = max(maxima[output, 0], _add(g, projection.signs[output], scratch[plane]))
        maxima[output, 1] = max(maxima[output, 1], _add(h, 1.0, scratch[PLANES + plane]))
    _fill(g, 0.0)
    _fill(h, 0.0)
    factors(losses, start, scratch[_BEFORE][: len(planes)], scratch[_AFTER][: len(planes)])
    for plane in range(min(PLANES, len(losses.scores))):
        _round_plane(scratch, plane, scales, planes, out.stats[thread])
    _summarise(scratch, planes, out.packed[start:], out.stats[thread])


@kernel
def project(
    task_queue: np.ndarray, out: Projected, losses: Losses, projection: Projection, scales: tuple[float, float]
) -> None:
    """The stats and maxima start at zero. The stats get the sums, the squares and the maxima of `Magnitudes`."""
    run(task_queue, (len(out.planes) + TILE - 1) // TILE, _project_tile(out, losses, projection, scales))


@task
def _reweigh_tile(number: int, thread: int, planes: np.ndarray, packed: np.ndarray) -> None:
    for row in range(number * TILE, min((number + 1) * TILE, len(planes))):
        own, old, new, so_far, given = planes[row], 0, packed[row] & 0xFFFFFFFF, 0, 0
        for plane in range(PLANES):
            old += own[PLANES + plane]
        for plane in range(PLANES if new != old else 0):
            own[plane] = _clipped(np.rint(own[plane] * (new / old)))
            so_far += own[PLANES + plane]
            own[PLANES + plane], given = so_far * new // old - given, so_far * new // old


@kernel
def reweigh(task_queue: np.ndarray, planes: np.ndarray, packed: np.ndarray) -> None:
    """Sampling has raised some packed pairs. Raise their planes alike, so that the Hessians add up again."""
    run(task_queue, (len(planes) + TILE - 1) // TILE, _reweigh_tile(planes, packed))

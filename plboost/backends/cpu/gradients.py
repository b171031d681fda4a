"""Gradients, rounded to integers and packed.

A row's pair is one int64, `(gradient << 32) + hessian`, so that a histogram update is a single addition.
"""

from struct import Struct
from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint32

from plboost.backends.cpu.cells import prefetch
from plboost.backends.protocol import SQUARE_SHIFT
from plboost.numerics.maths import finish_exp, rounded_bits, scalar_log, start_exp
from plboost.objectives.elementwise import derivatives
from plboost.runtime.intrinsics import bits_of
from plboost.runtime.jit import helper, inline
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task

TILE = 256  # rows whose float derivatives exist at a time
_LIMIT = 2.0**30 - 1  # so that a row's two magnitudes together stay below 2^31
# The sums of the gradients, the Hessians, the gradients' magnitudes and their squares; the two largest magnitudes.
STATS = Struct("4q2d")
_Sums = tuple[int, int, int, int]


class Gradients(NamedTuple):
    packed: np.ndarray
    weights: np.ndarray  # empty if there are none
    weights_are_counts: bool
    length: int  # of a shard
    stats: np.ndarray  # (shards, 8): a cache line for each shard's `STATS`
    scratch: np.ndarray  # (threads, 3, TILE)


@inline
def pack(grad: float, hess: float) -> int:
    """Rounds both. NaN fails the comparisons and becomes a bound: it is reported through the maxima."""
    grad = grad if grad > -_LIMIT else -_LIMIT
    grad = grad if grad < _LIMIT else _LIMIT
    hess = hess if hess < _LIMIT else _LIMIT
    return rounded_bits(grad) << 32 | rounded_bits(hess) & 0xFFFFFFFF


@helper
def _round(g: np.ndarray, h: np.ndarray, grad_scale: float, hess_scale: float, packed: np.ndarray) -> _Sums:
    grad = hess = magnitude = squares = 0
    for i in range(len(packed)):
        packed[i] = pair = pack(g[i] * grad_scale, max(h[i] * hess_scale, 1.0))
        own = int64(int32(pair >> 32))
        grad, hess, magnitude = grad + own, hess + (pair & 0xFFFFFFFF), magnitude + uint32(abs(int32(own)))
        squares += own * own >> SQUARE_SHIFT
    return grad, hess, magnitude, squares


@helper
def _repeat(packed: np.ndarray, counts: np.ndarray) -> _Sums:
    """Rounding before a count is applied makes weight k exactly k copies."""
    grad = hess = magnitude = squares = 0
    for i in range(len(packed)):
        packed[i] = pack(int32(packed[i] >> 32) * counts[i], int32(packed[i]) * counts[i])
        own = int32(packed[i] >> 32)
        grad, hess, magnitude = grad + own, hess + (packed[i] & 0xFFFFFFFF), magnitude + abs(int64(own))
        single = int64(int32(own / counts[i]))
        squares += (single * single >> SQUARE_SHIFT) * int32(counts[i])
    return grad, hess, magnitude, squares


@helper
def _weigh(weights: np.ndarray, g: np.ndarray, h: np.ndarray) -> None:
    for i in range(len(weights)):
        g[i], h[i] = g[i] * weights[i], h[i] * weights[i]


@helper
def _largest_bits(values: np.ndarray) -> int:
    """Those of the largest magnitude, or of a NaN."""
    largest = 0
    for i in range(len(values)):
        largest = max(largest, bits_of(abs(values[i])))
    return largest


@task
def _quantize_shard(
    shard: int,
    thread: int,
    gradients: Gradients,
    loss: int,
    parameter: float,
    target: np.ndarray,
    raw: np.ndarray,
    extra: np.ndarray,
    grad_scale: float,
    hess_scale: float,
) -> None:
    stats, end = gradients.stats[shard], min(len(raw), (shard + 1) * gradients.length)
    stats[0] = stats[1] = stats[2] = stats[3] = stats[4] = stats[5] = 0
    for start in range(shard * gradients.length, end, TILE):
        stop = min(start + TILE, end)
        packed, weights = gradients.packed[start:stop], gradients.weights[start:stop]
        coming = slice(stop, min(stop + TILE, end))
        g, h = gradients.scratch[thread][0][: len(packed)], gradients.scratch[thread][1][: len(packed)]
        prefetch(raw[coming])  # a tile is too short for the processor to see what comes next
        prefetch(target[coming])
        derivatives(loss, parameter, target[start:], raw[start:stop], extra[start:], g, h)
        prefetch(gradients.packed[coming])
        if not gradients.weights_are_counts:
            _weigh(weights, g, h)
        sums = _round(g, h, grad_scale, hess_scale, packed)
        if gradients.weights_are_counts:
            sums = _repeat(packed, weights)
            _weigh(weights, g, h)
        for k in range(4):
            stats[k] += sums[k]
        stats[4], stats[5] = max(stats[4], _largest_bits(g)), max(stats[5], _largest_bits(h))


@step
def quantize(
    _: int,
    __: int,
    task_queue: np.ndarray,
    gradients: Gradients,
    loss: int,
    parameter: float,
    target: np.ndarray,
    raw: np.ndarray,
    extra: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Leaves the `STATS` of all rows in place of the first shard's."""
    job = _quantize_shard(gradients, loss, parameter, target, raw, extra, scales[0], scales[1])
    run(task_queue, len(gradients.stats), job)
    whole = gradients.stats[0]
    for shard in range(1, len(gradients.stats)):
        for k in range(6):
            own = gradients.stats[shard, k]
            whole[k] = whole[k] + own if k < 4 else max(whole[k], own)


@helper
def sum_exponentials(scores: np.ndarray, start: int, scratch: np.ndarray, out: np.ndarray) -> None:
    """For as many rows as `out` has room for: their top scores in `scratch[0]`, and sums relative to those in 1."""
    top, total, powers = scratch[0], scratch[1], scratch[2]
    for i in range(len(out)):
        top[i], total[i] = -np.inf, 0.0
    for output in range(len(scores)):
        raw = scores[output][start:]
        for i in range(len(out)):
            top[i] = max(top[i], raw[i]) + 0.0  # or it becomes a masked store, which some processors do slowly
    for output in range(len(scores)):
        raw = scores[output][start:]
        for i in range(len(out)):
            out[i], powers[i] = start_exp(raw[i] - top[i])
        finish_exp(out, powers)
        for i in range(len(out)):
            total[i] += out[i] + 0 * raw[i]  # NaN unless the scores are finite


@task
def _normalise_tile(number: int, thread: int, scores: np.ndarray, out: np.ndarray, scratch: np.ndarray) -> None:
    top, total, out = scratch[thread][0], scratch[thread][1], out[number * TILE :][:TILE]
    sum_exponentials(scores, number * TILE, scratch[thread], out)
    for i in range(len(out)):
        out[i] = top[i] + scalar_log(total[i])


@step
def log_sum_exp(
    _: int, __: int, task_queue: np.ndarray, scores: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> None:
    """What softmax subtracts from each row's scores."""
    run(task_queue, (len(out) + TILE - 1) // TILE, _normalise_tile(scores, out, scratch))

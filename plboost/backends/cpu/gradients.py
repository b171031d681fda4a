"""Gradients, rounded to integers and packed.

A row's pair is one int64, `(gradient << 32) + hessian`, so that a histogram update is a single addition.
"""

from struct import Struct
from typing import NamedTuple

import numpy as np
from numba import int32, int64

from plboost.backends.cpu.cells import prefetch
from plboost.backends.protocol import SQUARE_SHIFT
from plboost.numerics.maths import scalar_log, scaled_exp
from plboost.objectives.elementwise import derivatives
from plboost.runtime.intrinsics import bits_of
from plboost.runtime.jit import helper, inline
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task

TILE = 512  # rows whose float derivatives exist at a time
_LIMIT = 2.0**30 - 1  # so that a row's two magnitudes together stay below 2^31
# The sums of the gradients, the Hessians, the gradients' magnitudes and their squares; the two largest magnitudes.
STATS = Struct("4q2d")


class Gradients(NamedTuple):
    packed: np.ndarray
    weights: np.ndarray  # empty if there are none
    weights_are_counts: bool
    length: int  # of a shard
    stats: np.ndarray  # (shards, 8): a cache line for each shard's `STATS`
    scratch: np.ndarray  # (threads, 3, TILE)


@inline
def pack(grad: float, hess: float) -> int:
    # NaN fails both comparisons and becomes a bound: it is reported through the maxima.
    grad = grad if grad > -_LIMIT else -_LIMIT
    grad = grad if grad < _LIMIT else _LIMIT
    hess = hess if hess < _LIMIT else _LIMIT
    return (int64(int32(grad)) << 32) + int32(hess)


@helper
def _sum_squares(packed: np.ndarray, counts: np.ndarray) -> int:
    total = 0
    if len(counts):
        for i in range(len(packed)):
            grad = int64(int32(int32(packed[i] >> 32) / counts[i]))
            total += (grad * grad >> SQUARE_SHIFT) * int32(counts[i])
    else:
        for i in range(len(packed)):
            grad = int64(int32(packed[i] >> 32))
            total += grad * grad >> SQUARE_SHIFT
    return total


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
    g, h = gradients.scratch[thread][0], gradients.scratch[thread][1]
    grad = hess = magnitude = squares = grad_max = hess_max = 0
    end = min(len(raw), (shard + 1) * gradients.length)
    for start in range(shard * gradients.length, end, TILE):
        packed, weights = gradients.packed[start : min(start + TILE, end)], gradients.weights[start:]
        coming = slice(min(start + TILE, end), min(start + 2 * TILE, end))
        prefetch(raw[coming])  # a tile is too short for the processor to see what comes next
        prefetch(target[coming])
        derivatives(loss, parameter, target[start:], raw[start : start + len(packed)], extra[start:], g, h)
        prefetch(gradients.packed[coming])
        if not len(weights):
            for i in range(len(packed)):
                packed[i] = pack(np.rint(g[i] * grad_scale), max(np.rint(h[i] * hess_scale), 1.0))
        else:
            for i in range(len(packed)):
                # Rounding before a count is applied makes weight k exactly k copies.
                before, after = (1.0, weights[i]) if gradients.weights_are_counts else (weights[i], 1.0)
                rounded = np.rint(g[i] * before * grad_scale), max(np.rint(h[i] * before * hess_scale), 1.0)
                packed[i] = pack(rounded[0] * after, rounded[1] * after)
                g[i] *= weights[i]
                h[i] *= weights[i]
        for i in range(len(packed)):
            row_grad = int64(int32(packed[i] >> 32))
            grad, hess, magnitude = grad + row_grad, hess + (packed[i] & 0xFFFFFFFF), magnitude + abs(row_grad)
            grad_max, hess_max = max(grad_max, bits_of(abs(g[i]))), max(hess_max, bits_of(abs(h[i])))
        squares += _sum_squares(packed, weights if gradients.weights_are_counts else weights[:0])
    stats = gradients.stats[shard]
    stats[0], stats[1], stats[2], stats[3], stats[4], stats[5] = grad, hess, magnitude, squares, grad_max, hess_max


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
    top, total, terms = scratch[0], scratch[1], scratch[2][: len(out)]
    for i in range(len(out)):
        top[i], total[i] = -np.inf, 0.0
    for output in range(len(scores)):
        raw = scores[output][start:]
        for i in range(len(out)):
            top[i] = max(top[i], raw[i]) + 0.0  # or it becomes a masked store, which some processors do slowly
    for output in range(len(scores)):
        raw = scores[output][start:]
        for i in range(len(out)):
            terms[i] = raw[i] - top[i]
        scaled_exp(1.0, terms, out)
        for i in range(len(out)):
            total[i] += out[i] + 0 * terms[i]  # NaN unless the scores are finite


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

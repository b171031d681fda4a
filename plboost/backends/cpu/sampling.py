"""Row subsampling: drawing the rows that a tree is grown on. `Sample` says how."""

import numpy as np
from numba import int32, int64, uint64

from plboost.backends.cpu.gradients import TILE, Gradients, pack
from plboost.backends.cpu.shards import Shards, separate
from plboost.backends.protocol import Sample
from plboost.numerics.hashing import quick_draw
from plboost.runtime.jit import inline, kernel
from plboost.runtime.thread_pool import run, task


@inline
def _magnitude(pair: int, balance: float) -> float:
    grad, hess = float(int32(pair >> 32)), balance * int32(pair)
    return min(np.floor(np.sqrt(grad * grad + hess * hess)) + 1.0, 2.0**31 - 1)


@task
def _measure_shard(shard: int, thread: int, gradients: Gradients, balance: float, threshold: float) -> None:
    packed, below, n_above = gradients.packed[shard * gradients.length :][: gradients.length], 0, 0
    for i in range(len(packed)):
        magnitude = _magnitude(packed[i], balance)
        below += int64(int32(magnitude)) if magnitude < threshold else 0
        n_above += magnitude >= threshold
    gradients.stats[shard, 0], gradients.stats[shard, 1] = below, n_above


@kernel
def measure(task_queue: np.ndarray, gradients: Gradients, balance: float, threshold: float) -> tuple[int, int]:
    stats, below, n_above = gradients.stats, 0, 0
    run(task_queue, len(stats), _measure_shard(gradients, balance, threshold))
    for shard in range(len(stats)):
        below, n_above = below + stats[shard, 0], n_above + stats[shard, 1]
    return below, n_above


@task
def _draw_shard(
    shard: int, thread: int, shards: Shards, gradients: Gradients, all_keys: np.ndarray, sample: Sample
) -> None:
    first, marks, margins = shard * shards.length, shards.marks[thread][0], gradients.scratch[thread][0]
    order, (key, rate, balance, threshold) = shards.order[first : first + shards.length], sample
    grad = hess = 0
    for start in range(0, len(order), TILE):
        packed, keys = gradients.packed[first + start : first + len(order)][:TILE], all_keys[first + start :]
        if threshold:
            for i in range(len(packed)):
                chance = min(_magnitude(packed[i], balance) / threshold, 1.0)
                margins[i], factor = chance - quick_draw(keys[i], uint64(key)), 1.0 / chance
                packed[i] = pack(int32(packed[i] >> 32) * factor, int32(packed[i]) * factor)
        else:
            for i in range(len(packed)):
                margins[i] = rate - quick_draw(keys[i], uint64(key))
        for i in range(len(packed)):
            pair = packed[i] if margins[i] > 0 else 0
            grad, hess = grad + int32(pair >> 32), hess + (pair & 0xFFFFFFFF)
        for k in range((len(packed) + 7) >> 3):
            mark = 0
            for i in range(8):
                mark |= (margins[8 * k + i] > 0) << i
            marks[(start >> 3) + k] = mark
    shards.spans[shard, 0, 1] = separate(order, marks, shards.spare[thread])
    gradients.stats[shard, 0], gradients.stats[shard, 1] = grad, hess


@kernel
def draw(
    task_queue: np.ndarray, shards: Shards, gradients: Gradients, keys: np.ndarray, sample: Sample
) -> tuple[int, int, int]:
    """Move the drawn rows to the front of each shard, and return their totals."""
    run(task_queue, len(shards.spans), _draw_shard(shards, gradients, keys, sample))
    grad = hess = count = 0
    for shard in range(len(shards.spans)):
        grad, hess = grad + gradients.stats[shard, 0], hess + gradients.stats[shard, 1]
        count += shards.spans[shard, 0, 1]
    return grad, hess, count

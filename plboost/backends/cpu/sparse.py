"""Building the histograms of sparse features.

A row's few entries can be anywhere in the range of all bins, so they go straight into int64 sums: packed cells
would have to be flushed more often than they are hit. A small node's go into its own histogram, which tracks its
filled bins. A large node is shared out by shards. Each task fills its thread's histogram, which stays in the cache
and so takes half the time, and moves that into the node's.

A task recovers the default bins from the total of its own rows. So the histograms of several tasks, pages and
backends add up, whatever their defaults are.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.filled import Filled, list_filled, make_filled
from plboost.backends.cpu.histogram import EMPTY, FILLED, Histograms, lock, make_histograms, zero
from plboost.backends.cpu.shards import Shards, gather_rows, size_of
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import Page
from plboost.runtime.intrinsics import add_halves, atomic_swap, prefetch_at
from plboost.runtime.jit import helper
from plboost.runtime.simd import stay_small
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task

_TILE = 4096  # rows gathered at a time
_AHEAD = 16  # rows between a prefetch and its use
_FEWEST_STEPS = 8192  # rows, entries or bins, in a task that shares its node with others


class SparseBuilder(NamedTuple):
    features: np.ndarray  # all sparse ones
    filled: Filled
    own: Histograms  # a slot for each thread, zero between tasks
    rows: np.ndarray  # (threads, tile)
    first_task: np.ndarray  # per job
    locks: np.ndarray  # (jobs, threads): the state of each run of features in the node's histogram


def make_sparse_builder(index: GradientIndex, histograms: Histograms, n_jobs: int, n_threads: int) -> SparseBuilder:
    return SparseBuilder(
        index.sparse,
        make_filled(index, len(histograms.sums), n_threads),
        make_histograms(index, n_threads, len(histograms.counts) > 0),
        np.empty((n_threads, _TILE), np.uint32),
        np.empty(n_jobs + 1, np.int64),
        np.empty((n_jobs, n_threads), np.int64),
    )


@helper
def _clear(histograms: Histograms, slot: int, features: np.ndarray) -> None:
    offsets = histograms.offsets
    for k in range(len(features)):
        start, stop = offsets[features[k]], offsets[features[k] + 1]
        zero(histograms.sums[slot][2 * start : 2 * stop])
        if len(histograms.counts):
            zero(histograms.counts[slot][start:stop])


@helper
def _clear_filled(histograms: Histograms, slot: int, bits: np.ndarray, bins: np.ndarray) -> None:
    n_bins, sums = histograms.offsets[-1], histograms.sums[slot]
    for start in range(0, n_bins, len(bins)):
        for k in range(list_filled(bits, start, min(start + len(bins), n_bins), bins)):
            at = uint64(start + bins[k])
            sums[at + at] = sums[at + at + uint64(1)] = 0
            if len(histograms.counts):
                histograms.counts[slot, at] = 0


@helper
def _start_tracking(builder: SparseBuilder, histograms: Histograms, slot: int, tile: np.ndarray) -> None:
    filled = builder.filled
    if filled.is_tracked[slot]:
        _clear_filled(histograms, slot, filled.bits[slot], tile)
    else:
        _clear(histograms, slot, builder.features)
    for word in range(len(filled.always)):
        filled.bits[slot, word] = filled.always[word]


@helper
def _add_rows(
    starts: np.ndarray, entries: np.ndarray, packed: np.ndarray, rows: np.ndarray, sums: np.ndarray
) -> tuple[int, int]:
    """Returns the rows' total gradient and Hessian."""
    stay_small()
    grad = hess = 0
    for i in range(len(rows)):
        far, near = rows[min(i + 2 * _AHEAD, len(rows) - 1)], rows[min(i + _AHEAD, len(rows) - 1)]
        prefetch_at(int64(starts.ctypes.data) + 8 * far)
        prefetch_at(int64(packed.ctypes.data) + 8 * far)
        for at in range(0, 192, 64):
            prefetch_at(int64(entries.ctypes.data) + 4 * starts[near] + at)
        row = uint64(rows[i])
        pair, first, end = packed[row], uint64(starts[row]), uint64(starts[row + uint64(1)])
        for k in range(first, end):
            add_halves(sums, 2 * entries[k], pair)
        grad, hess = grad + (pair >> 32), hess + (pair & 0xFFFFFFFF)
    return grad, hess


@helper
def _count_rows(starts: np.ndarray, entries: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(rows)):
        for k in range(uint64(starts[rows[i]]), uint64(starts[rows[i] + uint64(1)])):
            counts[entries[k]] += 1


@helper
def _track_rows(starts: np.ndarray, entries: np.ndarray, rows: np.ndarray, bits: np.ndarray) -> None:
    for i in range(len(rows)):
        for k in range(uint64(starts[rows[i]]), uint64(starts[rows[i] + uint64(1)])):
            bits[entries[k] >> uint64(6)] |= uint64(1) << (entries[k] & uint64(63))


@helper
def _recover(
    histograms: Histograms, slot: int, feature: int, bins: np.ndarray, default: int, totals: tuple[int, int, int]
) -> None:
    """`bins` are those that are filled, or none if any may be."""
    (grad, hess, count), start, stop = totals, histograms.offsets[feature], histograms.offsets[feature + 1]
    sums = histograms.sums[slot][2 * start : 2 * stop]
    counts = histograms.counts[slot][start:stop] if len(histograms.counts) else sums[:0]
    if len(bins):
        for k in range(len(bins)):
            grad, hess = grad - sums[uint64(2) * bins[k]], hess - sums[uint64(2) * bins[k] + uint64(1)]
        for k in range(len(bins) if len(counts) else 0):
            count -= counts[bins[k]]
    else:
        for i in range(len(sums) >> 1):
            grad, hess = grad - sums[2 * i], hess - sums[2 * i + 1]
        for i in range(len(counts)):
            count -= counts[i]
    sums[2 * default], sums[2 * default + 1] = grad, hess
    if len(counts):
        counts[default] = count


@helper
def _move(values: np.ndarray, out: np.ndarray, keep: int) -> None:
    """`keep` masks what was there."""
    for i in range(len(values)):
        out[i], values[i] = (out[i] & keep) + values[i], 0


@helper
def _flush(
    builder: SparseBuilder,
    thread: int,
    histograms: Histograms,
    slot: int,
    locks: np.ndarray,
    totals: tuple[int, int, int],
) -> None:
    """Move a thread's histogram into a node's, a run of features at a time. The first to come overwrites it."""
    own, features, offsets = builder.own, builder.features, histograms.offsets
    for turn in range(len(locks)):
        at = (turn + thread) % len(locks)  # threads start apart
        keep = int64(0 if lock(locks, at) == EMPTY else -1)
        for k in range(len(features) * at // len(locks), len(features) * (at + 1) // len(locks)):
            feature, start, stop = features[k], offsets[features[k]], offsets[features[k] + 1]
            _recover(own, thread, feature, builder.rows[thread][:0], builder.filled.defaults[feature], totals)
            _move(own.sums[thread][2 * start : 2 * stop], histograms.sums[slot][2 * start :], keep)
            if len(own.counts):
                _move(own.counts[thread][start:stop], histograms.counts[slot][start:], keep)
        atomic_swap(locks, at, FILLED)


@task
def _add_part(
    number: int,
    thread: int,
    builder: SparseBuilder,
    page: Page,
    shards: Shards,
    packed: np.ndarray,
    histograms: Histograms,
    nodes: np.ndarray,
    jobs: np.ndarray,
    most_tracked: int,
) -> None:
    job = 0
    while builder.first_task[job + 1] <= number:
        job += 1
    node, slot, tile, filled = (
        int64(jobs[job].built),
        int64(nodes[jobs[job].built].slot),
        builder.rows[thread],
        builder.filled,
    )
    part, n_parts = number - builder.first_task[job], builder.first_task[job + 1] - builder.first_task[job]
    is_tracked = n_parts == 1 and size_of(shards, node) <= most_tracked
    if is_tracked:
        _start_tracking(builder, histograms, slot, tile)
    filled.is_tracked[slot] = is_tracked
    into, at = (histograms, slot) if is_tracked else (builder.own, thread)
    shard, end, done = len(shards.spans) * part // n_parts, len(shards.spans) * (part + 1) // n_parts, int64(0)
    totals = int64(0), int64(0), int64(0)
    while shard < end:
        count, shard, done = gather_rows(shards, node, shard, end, done, tile)
        grad, hess = _add_rows(page.starts, page.entries, packed, tile[:count], into.sums[at])
        totals = totals[0] + grad, totals[1] + hess, totals[2] + count
        if len(into.counts):
            _count_rows(page.starts, page.entries, tile[:count], into.counts[at])
        if is_tracked:
            _track_rows(page.starts, page.entries, tile[:count], filled.bits[slot])
    if not is_tracked:
        _flush(builder, thread, histograms, slot, builder.locks[job], totals)
    for k in range(len(builder.features) if is_tracked else 0):
        feature, bins = builder.features[k], filled.lists[thread]
        n_filled = list_filled(
            filled.bits[slot], histograms.offsets[feature], histograms.offsets[feature + 1], bins
        )
        _recover(histograms, slot, feature, bins[:n_filled], filled.defaults[feature], totals)


@step
def build_sparse(
    n_jobs: int,
    _: int,
    task_queue: np.ndarray,
    builder: SparseBuilder,
    page: Page,
    shards: Shards,
    packed: np.ndarray,
    histograms: Histograms,
    nodes: np.ndarray,
    jobs: np.ndarray,
    is_last: bool,
) -> None:
    """Add one page's entries. Pages come in order, and bins are tracked only if there is just one."""
    jobs, n_threads, n_bins, work = jobs[:n_jobs], len(builder.rows), histograms.offsets[-1], 0
    for job in range(len(jobs)):
        work += size_of(shards, int64(jobs[job].built))
    # A task must be worth its flush.
    steps_per_row = 1 + len(page.entries) // len(page.starts)
    grain = max((work + n_threads - 1) // n_threads, 1 + max(_FEWEST_STEPS, n_bins) // steps_per_row)
    builder.first_task[0] = 0
    for job in range(len(jobs)):
        n_parts = (size_of(shards, int64(jobs[job].built)) + grain - 1) // grain
        builder.first_task[job + 1] = builder.first_task[job] + min(max(n_parts, 1), len(shards.spans))
        for at in range(n_threads):
            builder.locks[job, at] = FILLED if page.base else EMPTY
    most_tracked = builder.filled.most_entries // steps_per_row if is_last and not page.base else -1
    part = _add_part(builder, page, shards, packed, histograms, nodes, jobs, most_tracked)
    run(task_queue, builder.first_task[len(jobs)], part)

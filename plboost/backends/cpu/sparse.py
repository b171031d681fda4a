"""Building the histograms of sparse features.

A row's few entries can be anywhere in the range of all bins. A small node's go straight into its histogram, which
tracks its filled bins. A large node is shared out by shards. Each task adds packed pairs into its thread's own
cells, which stay in the cache, and flushes those at the end, or when one of them is getting full.

A task recovers the default bins from the total of its own rows. So the histograms of several tasks, pages and
backends add up, whatever their defaults are.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.cells import magnitudes, unpack
from plboost.backends.cpu.filled import Filled, list_filled, make_filled
from plboost.backends.cpu.histogram import EMPTY, FILLED, Histograms, lock, pair_at, zero
from plboost.backends.cpu.shards import Shards, gather_rows, size_of
from plboost.backends.cpu.sparse_root import add_run, suits
from plboost.backends.protocol import Totals
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import DENSE, Page
from plboost.runtime.intrinsics import add_halves, atomic_swap, prefetch_at, tail
from plboost.runtime.jit import helper, inline
from plboost.runtime.simd import stay_small
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task

_TILE = 4096  # rows gathered at a time
_AHEAD = 16  # rows between a prefetch and its use
_QUARTER = 2**29  # of a half's range, as are the unchecked pairs together. Any one pair fits in the rest
_BIAS, _IS_FULL = _QUARTER << 32, -(1 << 62) | 7 * _QUARTER  # a biased cell has these bits if a half is past that
_FEWEST_STEPS = 8192  # rows, entries or bins, in a task that shares its node with others


class SparseBuilder(NamedTuple):
    features: np.ndarray  # all sparse ones
    filled: Filled
    reads_columns: bool  # for a root
    most_unchecked: int  # the magnitudes of a pair that all rows of any bin could have within a `_QUARTER`
    cells: np.ndarray  # (threads, 1 or 2, bins): pairs and any counts, zero between tasks
    rows: np.ndarray  # (threads, tile)
    first_task: np.ndarray  # per job
    locks: np.ndarray  # (jobs, threads): the state of each run of features in the node's histogram


def make_sparse_builder(
    index: GradientIndex, shards: Shards, histograms: Histograms, n_jobs: int, n_threads: int
) -> SparseBuilder:
    is_entry = np.repeat(index.defaults != DENSE, np.diff(index.offsets))
    is_entry[index.default_bins] = False
    return SparseBuilder(
        index.sparse,
        make_filled(index, len(histograms.sums), n_threads),
        suits(index, shards),
        _QUARTER // int(index.hits.max(initial=1, where=is_entry)),
        index.storage.table((n_threads, 1 + (len(histograms.counts) > 0), index.offsets[-1]), np.int64),
        np.empty((n_threads, _TILE), np.uint32),
        np.empty(n_jobs + 1, np.int64),
        np.empty((n_jobs, n_threads), np.int64),
    )


@helper
def _clear(histograms: Histograms, slot: int, features: np.ndarray) -> None:
    offsets, width = histograms.offsets, histograms.width[0]
    for k in range(len(features)):
        start, stop = offsets[features[k]], offsets[features[k] + 1]
        zero(histograms.sums[slot][width * start : width * stop])
        if len(histograms.counts):
            zero(histograms.counts[slot][start:stop])


@helper
def _clear_filled(histograms: Histograms, slot: int, bits: np.ndarray, bins: np.ndarray) -> None:
    n_bins, sums, width = histograms.offsets[-1], histograms.sums[slot], uint64(histograms.width[0])
    for start in range(0, n_bins, len(bins)):
        for k in range(list_filled(bits, start, min(start + len(bins), n_bins), bins)):
            at = uint64(start + bins[k])
            sums[width * at] = sums[width * at + width - uint64(1)] = 0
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
    page: Page, packed: np.ndarray, rows: np.ndarray, sums: np.ndarray, is_packed: bool, most_unchecked: int
) -> tuple[int, int, int, bool]:
    """Returns the gradient, Hessian and number of the rows that it added, and whether it stopped for a flush."""
    starts, entries = page.starts, page.entries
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
        grad, hess, seen = grad + (pair >> 32), hess + (pair & 0xFFFFFFFF), 0
        if is_packed and magnitudes(pair) <= most_unchecked:  # which takes a third less time
            for k in range(first, end):
                sums[entries[k]] += pair
        elif is_packed:
            for k in range(first, end):
                sums[entries[k]] = cell = sums[entries[k]] + pair
                seen |= cell + _BIAS
        else:
            for k in range(first, end):
                add_halves(sums, 2 * entries[k], pair)
        if seen & _IS_FULL:
            return grad, hess, i + 1, True
    return grad, hess, len(rows), False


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


@inline
def _add_pair(sums: np.ndarray, width: int, bin: int, grad: int, hess: int) -> None:
    sums[width * bin] += grad << 32 if width == 1 else grad
    sums[width * bin + width - 1] += hess


@helper
def _recover_filled(builder: SparseBuilder, thread: int, histograms: Histograms, slot: int, totals: Totals) -> None:
    filled, offsets, bins = builder.filled, histograms.offsets, builder.filled.lists[thread]
    width = histograms.width[0]
    stay_small()
    for k in range(len(builder.features)):
        feature, (grad, hess, count) = builder.features[k], totals
        sums, default = tail(histograms.sums[slot], width * offsets[feature]), filled.defaults[feature]
        n_filled = list_filled(filled.bits[slot], offsets[feature], offsets[feature + 1], bins)
        for i in range(n_filled):
            own_grad, own_hess = pair_at(sums, width, int64(bins[i]))
            grad, hess = grad - own_grad, hess - own_hess
        _add_pair(sums, width, default, grad, hess)
        if len(histograms.counts):
            counts = tail(histograms.counts[slot], offsets[feature])
            for i in range(n_filled):
                count -= counts[bins[i]]
            counts[default] = count


@helper
def _sum_halves(cells: np.ndarray) -> tuple[int, int]:
    high = low = 0
    for i in range(len(cells)):
        high, low = high + (cells[i] >> 32), low + (cells[i] & 0xFFFFFFFF)
    return high, low


@helper
def _flush(
    builder: SparseBuilder, thread: int, histograms: Histograms, slot: int, locks: np.ndarray, totals: Totals
) -> None:
    """Move a thread's cells into a histogram, a run of features at a time. The first to come overwrites it."""
    cells, features, offsets = builder.cells[thread], builder.features, histograms.offsets
    for turn in range(len(locks)):
        at = (turn + thread) % len(locks)  # threads start apart
        keep = int64(0 if lock(locks, at) == EMPTY else -1)
        for k in range(len(features) * at // len(locks), len(features) * (at + 1) // len(locks)):
            feature = features[k]
            start, stop, default = offsets[feature], offsets[feature + 1], builder.filled.defaults[feature]
            for is_counting in range(len(cells)):
                own, width = cells[is_counting][start:stop], int64(1) if is_counting else histograms.width[0]
                out = tail(histograms.counts[slot] if is_counting else histograms.sums[slot], width * start)
                high, low = _sum_halves(own)
                unpack(own, out, width, keep)
                zero(own)
                grad, hess = (int64(0), totals.rows) if is_counting else (totals.grad, totals.hess)
                _add_pair(out, width, default, grad - high, hess - low)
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
    sums = histograms.sums[slot] if is_tracked else builder.cells[thread][0]
    shard, end, done = len(shards.spans) * part // n_parts, len(shards.spans) * (part + 1) // n_parts, int64(0)
    is_safe = histograms.width[0] == 1  # from overflow, whichever rows are added
    is_packed, most_unchecked = is_safe or not is_tracked, 2**62 if is_safe else builder.most_unchecked
    totals = nothing = Totals(int64(0), int64(0), int64(0))
    while shard < end:
        count, shard, done = gather_rows(shards, node, shard, end, done, tile)
        rows = tile[:count]
        if is_tracked:
            _track_rows(page.starts, page.entries, rows, filled.bits[slot])
        while len(rows):
            grad, hess, count, is_full = _add_rows(page, packed, rows, sums, is_packed, most_unchecked)
            if len(histograms.counts):
                counts = histograms.counts[slot] if is_tracked else builder.cells[thread][1]
                _count_rows(page.starts, page.entries, rows[:count], counts)
            totals, rows = Totals(totals.grad + grad, totals.hess + hess, totals.rows + count), rows[count:]
            if is_full:
                _flush(builder, thread, histograms, slot, builder.locks[job], totals)
                totals = nothing
    if is_tracked:
        _recover_filled(builder, thread, histograms, slot, totals)
    else:
        _flush(builder, thread, histograms, slot, builder.locks[job], totals)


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
    is_plain = histograms.width[0] == 1 and not len(histograms.counts)
    if builder.reads_columns and is_plain and jobs[0].built == 0 and work == len(packed):
        root, n_runs = nodes[0], 2 * n_threads
        builder.filled.is_tracked[root.slot] = False
        total, sums = (root.grad << 32) + root.hess, histograms.sums[root.slot]
        run(task_queue, n_runs, add_run(n_runs, builder.features, shards, packed, total, histograms.offsets, sums))
        return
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

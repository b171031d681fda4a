"""Building the histograms of sparse features.

A row's few entries can be anywhere in the range of all bins, so they go straight into the int64 histogram:
packed cells would have to be flushed more often than they are hit. A large node is shared out by shards, and
each task but its first fills a spare histogram. A node with all of a page's rows reads the shards' columns
instead, and is shared out by features.

Default bins are recovered at the end, from the total of the node's rows in this backend. So the histograms of
several backends add up, whatever their defaults are.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.cells import prefetch
from plboost.backends.cpu.filled import Filled, list_filled, make_filled
from plboost.backends.cpu.histogram import Histograms, make_histograms, zero
from plboost.backends.cpu.shards import Shards, gather_rows, size_of
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import Page
from plboost.runtime.intrinsics import add_halves, atomic_add, prefetch_at
from plboost.runtime.jit import helper, inline
from plboost.runtime.simd import stay_small
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task

_TILE = 4096  # rows gathered at a time
_AHEAD = 16  # rows between a prefetch and its use
_BLOCK = 8  # shards
_FEWEST_STEPS = 8192  # rows, entries or bins, in a task that shares its node with others
_GRAD, _HESS, _COUNT, _ENTRIES = range(4)


class SparseBuilder(NamedTuple):
    features: np.ndarray  # all sparse ones
    filled: Filled
    spares: Histograms  # a slot for each thread but one
    rows: np.ndarray  # (threads, tile)
    totals: np.ndarray  # (jobs, the four names above): of the built node's rows in the pages so far
    first_task: np.ndarray  # per job


def make_sparse_builder(index: GradientIndex, histograms: Histograms, n_jobs: int, n_threads: int) -> SparseBuilder:
    return SparseBuilder(
        index.sparse,
        make_filled(index, len(histograms.sums), n_threads),
        make_histograms(index, n_threads - 1, len(histograms.counts) > 0),
        np.empty((n_threads, _TILE), np.uint32),
        np.empty((n_jobs, 4), np.int64),
        np.empty(n_jobs + 1, np.int64),
    )


@helper
def _clear(histograms: Histograms, slot: int, features: np.ndarray) -> None:
    offsets = histograms.offsets
    for k in range(len(features)):
        start, stop = offsets[features[k]], offsets[features[k] + 1]
        prefetch(histograms.sums[slot][2 * start : 2 * stop])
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
    filled.is_tracked[slot] = True


@helper
def _add_rows(
    starts: np.ndarray, entries: np.ndarray, packed: np.ndarray, rows: np.ndarray, sums: np.ndarray, totals: np.ndarray
) -> None:
    stay_small()
    grad = hess = n_entries = 0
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
        grad, hess, n_entries = grad + (pair >> 32), hess + (pair & 0xFFFFFFFF), n_entries + int64(end - first)
    _add_totals(totals, grad, hess, len(rows))
    atomic_add(totals, _ENTRIES, n_entries)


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
def _add_totals(totals: np.ndarray, grad: int, hess: int, count: int) -> None:
    atomic_add(totals, _GRAD, grad)
    atomic_add(totals, _HESS, hess)
    atomic_add(totals, _COUNT, count)


@helper
def _total_page(packed: np.ndarray, totals: np.ndarray) -> None:
    grad = hess = 0
    for i in range(len(packed)):
        grad, hess = grad + (packed[i] >> 32), hess + (packed[i] & 0xFFFFFFFF)
    _add_totals(totals, grad, hess, len(packed))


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
) -> None:
    job = 0
    while builder.first_task[job + 1] <= number:
        job += 1
    node, tile, totals, filled = int64(jobs[job].built), builder.rows[thread], builder.totals[job], builder.filled
    part, n_parts = number - builder.first_task[job], builder.first_task[job + 1] - builder.first_task[job]
    into, slot = (builder.spares, number - job - 1) if part else (histograms, int64(nodes[node].slot))
    if size_of(shards, node) == len(shards.order):  # left to `_finish_run`
        filled.is_tracked[slot] = False
        _total_page(packed, totals)
        return
    if part:
        _clear(into, slot, builder.features)
    elif not page.base:
        _start_tracking(builder, into, slot, tile)
    shard, end, done = len(shards.spans) * part // n_parts, len(shards.spans) * (part + 1) // n_parts, int64(0)
    while shard < end:
        count, shard, done = gather_rows(shards, node, shard, end, done, tile)
        rows = tile[:count]
        _add_rows(page.starts, page.entries, packed, rows, into.sums[slot], totals)
        if len(into.counts):
            _count_rows(page.starts, page.entries, rows, into.counts[slot])
        if not part and filled.is_tracked[slot]:
            if n_parts > 1 or totals[_ENTRIES] > filled.most_entries:
                filled.is_tracked[slot] = False
            else:
                _track_rows(page.starts, page.entries, rows, filled.bits[slot])


@helper
def _add_column(entries: np.ndarray, packed: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    for k in range(len(entries)):
        add_halves(sums, 2 * (entries[k] & 0xFFFF), packed[uint64(entries[k] >> 16)])
    for k in range(len(entries) if len(counts) else 0):
        counts[uint64(entries[k] & 0xFFFF)] += 1


@helper
def _add_columns(
    shards: Shards, packed: np.ndarray, histograms: Histograms, slot: int, features: np.ndarray, is_first: bool
) -> None:
    """A feature's bins stay in the cache for several shards, and their pairs for all features."""
    for block in range(0, len(shards.spans), _BLOCK):
        for k in range(len(features)):
            feature, first = features[k], histograms.offsets[features[k]]
            counts = histograms.counts[slot][first:] if len(histograms.counts) else packed[:0]
            if is_first and not block:
                _clear(histograms, slot, features[k : k + 1])
            for shard in range(block, min(block + _BLOCK, len(shards.spans))):
                entries = shards.entries[shards.starts[shard, feature] : shards.starts[shard, feature + 1]]
                _add_column(entries, packed[shard * shards.length :], histograms.sums[slot][2 * first :], counts)


@inline
def _merge(values: np.ndarray, more: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] += more[i]


@helper
def _recover(sums: np.ndarray, counts: np.ndarray, bins: np.ndarray, default: int, totals: np.ndarray) -> None:
    """`bins` are those that are filled, or none if any may be."""
    grad, hess, count = totals[_GRAD], totals[_HESS], totals[_COUNT]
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


@task
def _finish_run(
    number: int,
    thread: int,
    builder: SparseBuilder,
    shards: Shards,
    packed: np.ndarray,
    histograms: Histograms,
    nodes: np.ndarray,
    chosen: np.ndarray,
    jobs: np.ndarray,
    n_runs: int,
    is_first: bool,
    is_last: bool,
) -> None:
    job, part = divmod(number, n_runs)
    slot = int64(nodes[jobs[job].built].slot)
    offsets, spares, filled = histograms.offsets, builder.spares, builder.filled
    features = chosen[len(chosen) * part // n_runs : len(chosen) * (part + 1) // n_runs]
    if size_of(shards, int64(jobs[job].built)) == len(shards.order):
        _add_columns(shards, packed, histograms, slot, features, is_first)
    for k in range(len(features)):
        start, stop = offsets[features[k]], offsets[features[k] + 1]
        sums = histograms.sums[slot][2 * start : 2 * stop]
        counts = histograms.counts[slot][start:stop] if len(histograms.counts) else sums[:0]
        for spare in range(builder.first_task[job] - job, builder.first_task[job + 1] - job - 1):
            _merge(sums, spares.sums[spare][2 * start :])
            if len(counts):
                _merge(counts, spares.counts[spare][start:])
        if is_last:
            bins = filled.lists[thread]
            n_filled = list_filled(filled.bits[slot], start, stop, bins) if filled.is_tracked[slot] else 0
            _recover(sums, counts, bins[:n_filled], filled.defaults[features[k]], builder.totals[job])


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
    features: np.ndarray,
    jobs: np.ndarray,
    is_last: bool,
) -> None:
    """Add one page's entries. Pages come in order, and `features` are the sparse ones that are wanted."""
    jobs, n_threads, n_bins, work = jobs[:n_jobs], len(builder.rows), histograms.offsets[-1], 0
    for job in range(len(jobs)):
        work += size_of(shards, int64(jobs[job].built))
    # A task must be worth its spare histogram, and no batch may need more spares than there are.
    steps_per_row = 1 + len(page.entries) // len(page.starts)
    grain = max((work + n_threads - 1) // n_threads, 1 + max(_FEWEST_STEPS, 2 * n_bins) // steps_per_row)
    builder.first_task[0] = 0
    for job in range(len(jobs)):
        size = size_of(shards, int64(jobs[job].built))
        n_parts = min((size + grain - 1) // grain, len(shards.spans)) if 0 < size < len(shards.order) else 1
        builder.first_task[job + 1] = builder.first_task[job] + n_parts
        if not page.base:
            zero(builder.totals[job])
    part = _add_part(builder, page, shards, packed, histograms, nodes, jobs)
    run(task_queue, builder.first_task[len(jobs)], part)
    most_runs = (n_bins + (len(page.entries) if work == len(shards.order) else 0)) // _FEWEST_STEPS
    n_runs = max(1, min((2 * n_threads + len(jobs) - 1) // len(jobs), most_runs))
    finish = _finish_run(builder, shards, packed, histograms, nodes, features, jobs, n_runs, not page.base, is_last)
    run(task_queue, len(jobs) * n_runs, finish)

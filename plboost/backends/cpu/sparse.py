"""Building the histograms of sparse features.

A row's few entries can be anywhere in the range of all bins, so they go straight into the int64 histogram:
packed cells would have to be flushed more often than they are hit. A large node is shared out by shards, and
each task but its first fills a spare histogram. Default bins are recovered at the end, from the total of the
node's rows in this backend, so histograms of several backends add up whatever their defaults are.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.histogram import Histograms
from plboost.backends.cpu.shards import Shards, gather_rows, size_of
from plboost.backends.protocol import Tree
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import Page
from plboost.runtime.intrinsics import atomic_add, prefetch_at
from plboost.runtime.jit import helper, inline, kernel
from plboost.runtime.team import run, task

_TILE = 4096  # rows gathered at a time
_AHEAD = 8  # rows between a prefetch and its use
_FEWEST_STEPS = 8192  # rows and entries, in a task that shares its node with others
_FEWEST_BINS = 8192  # in a task that merges or recovers


class SparseBuilder(NamedTuple):
    defaults: np.ndarray
    spares: Histograms  # a slot for each thread but one
    rows: np.ndarray  # (threads, tile)
    totals: np.ndarray  # (jobs, 3): the gradient, the Hessian and the number of the built node's rows
    first_task: np.ndarray  # per job


def make_sparse_builder(index: GradientIndex, n_jobs: int, spares: Histograms) -> SparseBuilder:
    rows = np.empty((len(spares.sums) + 1, _TILE), np.uint32)
    return SparseBuilder(
        index.defaults, spares, rows, np.empty((n_jobs, 3), np.int64), np.empty(n_jobs + 1, np.int64)
    )


@helper
def _clear(histograms: Histograms, slot: int, features: np.ndarray) -> None:
    offsets, first = histograms.offsets, 0
    for k in range(len(features)):
        if k + 1 == len(features) or features[k + 1] != features[k] + 1:  # neighbours are cleared at once
            start, stop, first = offsets[features[first]], offsets[features[k] + 1], k + 1
            _zero(histograms.sums[slot][2 * start : 2 * stop])
            if len(histograms.counts):
                _zero(histograms.counts[slot][start:stop])


@inline
def _zero(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 0


@helper
def _add_pairs(
    starts: np.ndarray, entries: np.ndarray, packed: np.ndarray, rows: np.ndarray, sums: np.ndarray
) -> tuple[int, int]:
    """Returns the rows' total."""
    total_grad = total_hess = 0
    for i in range(len(rows)):
        far, near = rows[min(i + 2 * _AHEAD, len(rows) - 1)], rows[min(i + _AHEAD, len(rows) - 1)]
        prefetch_at(int64(starts.ctypes.data) + 8 * far)
        prefetch_at(int64(packed.ctypes.data) + 8 * far)
        prefetch_at(int64(entries.ctypes.data) + 4 * starts[near])
        prefetch_at(int64(entries.ctypes.data) + 4 * starts[near] + 64)
        row = uint64(rows[i])
        grad, hess = packed[row] >> 32, packed[row] & 0xFFFFFFFF
        for k in range(uint64(starts[row]), uint64(starts[row + uint64(1)])):
            at = uint64(2) * entries[k]
            sums[at] += grad
            sums[at + uint64(1)] += hess
        total_grad, total_hess = total_grad + grad, total_hess + hess
    return total_grad, total_hess


@helper
def _add_ones(starts: np.ndarray, entries: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(rows)):
        for k in range(uint64(starts[rows[i]]), uint64(starts[rows[i] + uint64(1)])):
            counts[entries[k]] += 1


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
    features: np.ndarray,
    jobs: np.ndarray,
) -> None:
    job = 0
    while builder.first_task[job + 1] <= number:
        job += 1
    node, tile, totals = int64(jobs[job].built), builder.rows[thread], builder.totals[job]
    part, n_parts = number - builder.first_task[job], builder.first_task[job + 1] - builder.first_task[job]
    into, slot = (builder.spares, number - job - 1) if part else (histograms, int64(nodes[node].slot))
    if part or not page.base:
        _clear(into, slot, features)
    shard, end, done = len(shards.spans) * part // n_parts, len(shards.spans) * (part + 1) // n_parts, int64(0)
    while shard < end:
        count, shard, done = gather_rows(shards, node, shard, end, done, tile)
        grad, hess = _add_pairs(page.starts, page.entries, packed, tile[:count], into.sums[slot])
        if len(into.counts):
            _add_ones(page.starts, page.entries, tile[:count], into.counts[slot])
        atomic_add(totals, 0, grad)
        atomic_add(totals, 1, hess)
        atomic_add(totals, 2, count)


@inline
def _merge(values: np.ndarray, more: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] += more[i]


@helper
def _recover(sums: np.ndarray, counts: np.ndarray, default: int, totals: np.ndarray) -> None:
    grad, hess, count = totals[0], totals[1], totals[2]
    for i in range(len(sums) >> 1):
        grad, hess = grad - sums[2 * i], hess - sums[2 * i + 1]
    sums[2 * default], sums[2 * default + 1] = grad, hess
    if len(counts):
        for i in range(len(counts)):
            count -= counts[i]
        counts[default] = count


@task
def _finish_run(
    number: int,
    thread: int,
    builder: SparseBuilder,
    histograms: Histograms,
    nodes: np.ndarray,
    features: np.ndarray,
    jobs: np.ndarray,
    n_runs: int,
    is_last: bool,
) -> None:
    job, part = divmod(number, n_runs)
    slot, offsets, spares = nodes[jobs[job].built].slot, histograms.offsets, builder.spares
    for k in range(len(features) * part // n_runs, len(features) * (part + 1) // n_runs):
        start, stop = offsets[features[k]], offsets[features[k] + 1]
        sums = histograms.sums[slot][2 * start : 2 * stop]
        counts = histograms.counts[slot][start:stop] if len(histograms.counts) else sums[:0]
        for spare in range(builder.first_task[job] - job, builder.first_task[job + 1] - job - 1):
            _merge(sums, spares.sums[spare][2 * start :])
            if len(counts):
                _merge(counts, spares.counts[spare][start:])
        if is_last:
            _recover(sums, counts, builder.defaults[features[k]], builder.totals[job])


@kernel
def build_sparse(
    board: np.ndarray,
    builder: SparseBuilder,
    page: Page,
    shards: Shards,
    packed: np.ndarray,
    histograms: Histograms,
    tree: Tree,
    features: np.ndarray,
    jobs: np.ndarray,
    is_last: bool,
) -> None:
    """Add one page's entries. Pages come in order, and `features` are the sparse ones that are wanted."""
    n_threads, n_bins, work = len(builder.rows), histograms.offsets[-1], 0
    for job in range(len(jobs)):
        work += size_of(shards, int64(jobs[job].built))
    # A task must be worth its spare histogram, and no batch may need more spares than there are.
    steps_per_row = 1 + len(page.entries) // len(page.starts)
    grain = max((work + n_threads - 1) // n_threads, 1 + max(_FEWEST_STEPS, 2 * n_bins) // steps_per_row)
    builder.first_task[0] = 0
    for job in range(len(jobs)):
        n_parts = min(max(1, (size_of(shards, int64(jobs[job].built)) + grain - 1) // grain), len(shards.spans))
        builder.first_task[job + 1] = builder.first_task[job] + n_parts
        if not page.base:
            _zero(builder.totals[job])
    part = _add_part(builder, page, shards, packed, histograms, tree.nodes, features, jobs)
    run(board, builder.first_task[len(jobs)], part)
    n_runs = max(1, min((2 * n_threads + len(jobs) - 1) // len(jobs), n_bins // _FEWEST_BINS))
    run(board, len(jobs) * n_runs, _finish_run(builder, histograms, tree.nodes, features, jobs, n_runs, is_last))

"""Building the histograms of all buckets at once.

A bin has a quad of gradients, one of Hessians and, if rows are counted, one of counts. They are floats, which the
split evaluator needs, but whole and below 2^53, so their sums are exact. A task takes one node and a run of
features, so no two tasks meet.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.shards import Shards, gather_rows, size_of
from plboost.backends.protocol import FLEETING
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import GROUP, Page
from plboost.runtime.intrinsics import prefetch_at
from plboost.runtime.jit import helper, inline
from plboost.runtime.quads import QUAD, put_quad, quad_at, quad_of
from plboost.runtime.simd import aligned
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task
from plboost.storage.arrays import HISTOGRAM_SHARE

_TILE = 2048  # rows gathered at a time
_AHEAD = 12  # rows between a prefetch and its use
_FEWEST_UPDATES = 1 << 13  # in a task that shares its node with others
GRADS, HESSIANS, COUNTS = 0, QUAD, 2 * QUAD  # where they start in a bin


class Histograms(NamedTuple):
    sums: np.ndarray  # (slots, width * bins)
    width: int
    offsets: np.ndarray
    defaults: np.ndarray  # per feature, as in the index
    rows: np.ndarray  # (threads, tile)
    places: np.ndarray  # (threads, 2, GROUP): where some features' bins are, in the row-major copy and in `sums`


def make_histograms(index: GradientIndex, n_slots: int, counts_rows: bool, n_threads: int) -> Histograms:
    """Slots cost memory only once they are used. Where even two exceed their share, they are stored like pages."""
    width, storage = (3 if counts_rows else 2) * QUAD, index.storage
    size = width * int(index.offsets[-1])
    allocate: Callable[..., np.ndarray] = storage.table if 16 * size > HISTOGRAM_SHARE * storage.limit else aligned
    scratch = np.empty((n_threads, _TILE), np.uint32), np.empty((n_threads, 2, GROUP), np.int64)
    return Histograms(allocate((n_slots, size), np.float64), width, index.offsets, index.defaults, *scratch)


@inline
def _add_quad(sums: np.ndarray, at: int, quad: np.ndarray) -> None:
    put_quad(sums, at, quad_at(sums, at) + quad)


@inline
def _add_to_bin(sums: np.ndarray, at: int, width: int, grads: np.ndarray, hessians: np.ndarray) -> None:
    _add_quad(sums, at + GRADS, grads)
    _add_quad(sums, at + HESSIANS, hessians)
    if width > COUNTS:
        _add_quad(sums, at + COUNTS, quad_of(1.0))


@helper
def _clear(histograms: Histograms, sums: np.ndarray, first: int, last: int) -> None:
    own = sums[histograms.width * histograms.offsets[first] : histograms.width * histograms.offsets[last + 1]]
    for i in range(len(own)):
        own[i] = 0.0


@inline
def _add_rows(
    by_row: np.ndarray,
    places: np.ndarray,
    count: int,
    buckets: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
    width: int,
) -> None:
    sources, targets, start = places[0], places[1], int64(by_row.ctypes.data)
    for i in range(len(rows)):
        coming, row = rows[uint64(min(i + _AHEAD, len(rows) - 1))], rows[i]
        prefetch_at(start + coming * by_row.strides[0] + sources[0] * by_row.strides[1])
        prefetch_at(int64(buckets.ctypes.data) + 32 * coming)
        grads, hessians = quad_at(buckets, 2 * QUAD * row), quad_at(buckets, 2 * QUAD * row + QUAD)
        for k in range(count):
            _add_to_bin(sums, targets[k] + width * by_row[row, uint64(sources[k])], width, grads, hessians)


@helper
def _add_dense(
    by_row: np.ndarray,
    places: np.ndarray,
    count: int,
    buckets: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
    width: int,
) -> None:
    """Of some features of one group. Each width has a loop of its own."""
    if width == COUNTS:
        _add_rows(by_row, places, count, buckets, rows, sums, COUNTS)
    else:
        _add_rows(by_row, places, count, buckets, rows, sums, COUNTS + QUAD)


class PageRows(NamedTuple):
    """One page's."""

    page: Page
    shards: Shards
    by_row: np.ndarray
    buckets: np.ndarray
    is_first: bool
    is_last: bool


@helper
def _build_dense(
    thread: int,
    histograms: Histograms,
    rows: PageRows,
    node: int,
    features: np.ndarray,
    allowed: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A group of the row-major copy at a time. `allowed` has a row unless all features are wanted."""
    shards, places, tile, at = rows.shards, histograms.places[thread], histograms.rows[thread], 0
    while at < len(features):
        count, length = int64(0), rows.by_row.shape[2]
        group = shards.lines[features[at]] // length
        while at < len(features) and shards.lines[features[at]] // length == group:
            feature, at = features[at], at + 1
            if len(allowed) and not allowed[0, feature]:
                continue
            places[0, count] = shards.lines[feature] % length
            places[1, count] = histograms.width * histograms.offsets[feature]
            if rows.is_first:
                _clear(histograms, sums, feature, feature)
            count += 1
        shard, done = int64(0), int64(0)
        while shard < len(shards.spans):
            n_rows, shard, done = gather_rows(shards, node, shard, len(shards.spans), done, tile)
            _add_dense(rows.by_row[group], places, count, rows.buckets, tile[:n_rows], sums, histograms.width)


@helper
def _add_entries(
    page: Page, buckets: np.ndarray, rows: np.ndarray, low: int, high: int, sums: np.ndarray, width: int
) -> None:
    for i in range(len(rows)):
        row = int64(rows[i])
        grads, hessians = quad_at(buckets, 2 * QUAD * row), quad_at(buckets, 2 * QUAD * row + QUAD)
        for k in range(uint64(page.starts[row]), uint64(page.starts[row + 1])):
            if low <= page.entries[k] < high:
                _add_to_bin(sums, width * int64(page.entries[k]), width, grads, hessians)


@helper
def _add_to_defaults(
    histograms: Histograms, buckets: np.ndarray, rows: np.ndarray, features: np.ndarray, sums: np.ndarray
) -> None:
    grads = hessians = quad_of(0.0)
    for i in range(len(rows)):
        grads, hessians = (
            grads + quad_at(buckets, 2 * QUAD * rows[i]),
            hessians + quad_at(buckets, 2 * QUAD * rows[i] + QUAD),
        )
    for k in range(len(features)):
        at = histograms.width * (histograms.offsets[features[k]] + histograms.defaults[features[k]])
        _add_quad(sums, at + GRADS, grads)
        _add_quad(sums, at + HESSIANS, hessians)
        if histograms.width > COUNTS:
            _add_quad(sums, at + COUNTS, quad_of(float(len(rows))))


@helper
def _build_sparse(
    thread: int, histograms: Histograms, rows: PageRows, node: int, features: np.ndarray, sums: np.ndarray
) -> None:
    """A default bin first gets all rows, and in the end gives up those of the other bins."""
    shards, tile, offsets, width = rows.shards, histograms.rows[thread], histograms.offsets, histograms.width
    for feature in range(features[0], features[-1] + 1 if rows.is_first else 0):
        if histograms.defaults[feature] >= 0:
            _clear(histograms, sums, feature, feature)
    shard, done = int64(0), int64(0)
    while shard < len(shards.spans):
        n_rows, shard, done = gather_rows(shards, node, shard, len(shards.spans), done, tile)
        _add_entries(
            rows.page, rows.buckets, tile[:n_rows], offsets[features[0]], offsets[features[-1] + 1], sums, width
        )
        _add_to_defaults(histograms, rows.buckets, tile[:n_rows], features, sums)
    for k in range(len(features) if rows.is_last else 0):
        default = offsets[features[k]] + histograms.defaults[features[k]]
        for bin in range(offsets[features[k]], offsets[features[k] + 1]):
            for at in range(0, width if bin != default else 0, QUAD):
                _add_quad(sums, width * default + at, quad_of(0.0) - quad_at(sums, width * bin + at))


@task
def _build_run(
    number: int,
    thread: int,
    histograms: Histograms,
    rows: PageRows,
    nodes: np.ndarray,
    dense: np.ndarray,
    sparse: np.ndarray,
    allowed: np.ndarray,
    jobs: np.ndarray,
    n_runs: int,
) -> None:
    job, part = divmod(number, n_runs)
    node = int64(jobs[job].built)
    sums = histograms.sums[nodes[node].slot]
    features = dense[len(dense) * part // n_runs : len(dense) * (part + 1) // n_runs]
    own = allowed[2 * job : 2 * job + (jobs[job].derived == FLEETING)]
    _build_dense(thread, histograms, rows, node, features, own, sums)
    features = sparse[len(sparse) * part // n_runs : len(sparse) * (part + 1) // n_runs]
    if len(features):
        _build_sparse(thread, histograms, rows, node, features, sums)


@step
def build_histograms(
    n_jobs: int,
    _: int,
    task_queue: np.ndarray,
    histograms: Histograms,
    rows: PageRows,
    nodes: np.ndarray,
    dense: np.ndarray,
    sparse: np.ndarray,
    allowed: np.ndarray,
    jobs: np.ndarray,
) -> None:
    """Add one page's rows to the bins of these features. The largest node decides into how many runs they go."""
    jobs = jobs[:n_jobs]
    total, largest, n_features, n_threads = 1, 0, len(dense) + len(sparse), len(histograms.rows)
    for job in range(len(jobs)):
        size = size_of(rows.shards, int64(jobs[job].built))
        total, largest = total + size, max(largest, size)
    n_runs = max(
        1, min((n_threads * largest + total - 1) // total, n_features, largest * n_features // _FEWEST_UPDATES)
    )
    run(task_queue, len(jobs) * n_runs, _build_run(histograms, rows, nodes, dense, sparse, allowed, jobs, n_runs))

"""Building the histograms of dense features. Here a feature goes by its line of the column matrix.

A task takes one node, one group of features and a range of shards. It adds packed pairs into its thread's
own cells, and flushes them into the node's int64 histogram before a 32-bit half could overflow. An outlier
only brings a flush forward, so gradients keep 30 bits at the cost of one addition per update.
"""

from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint32, uint64

from plboost.backends.cpu.shards import Shards, gather_rows, size_of
from plboost.backends.protocol import Tree
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import GROUP
from plboost.runtime.intrinsics import atomic_swap, is_narrow, prefetch_at, tail
from plboost.runtime.jit import helper, inline, kernel
from plboost.runtime.team import run, task, wait

_TILE = 4096  # rows gathered at a time
_AHEAD = 16  # rows between a prefetch and its use
_NARROW_STRIDE = 264  # cells per feature; 256 would put equal bins of all features in one cache set
_CAPACITY = 2**31 - 1
_DENSE = 8  # a node with at least this fraction of the rows reads the column matrix
_FEWEST_ROWS = 2048  # in a task that shares its node with others
_EMPTY, _BUSY, _FILLED = range(3)


class Histograms(NamedTuple):
    sums: np.ndarray  # (slots, 2 * bins): the gradient and the Hessian of each bin
    counts: np.ndarray  # (slots, bins), or no slots
    offsets: np.ndarray


class Builder(NamedTuple):
    bounds: np.ndarray  # (features, 2): where each one's bins start and stop in a histogram
    stride: int
    cells: np.ndarray  # (threads, GROUP * stride), zero between tasks
    rows: np.ndarray  # (threads, tile)
    pairs: np.ndarray  # (threads, tile)
    sizes: np.ndarray  # per job: the built node's rows in this page
    first_task: np.ndarray  # per job
    locks: np.ndarray  # (jobs, features): the state of a histogram that several tasks fill


class _Destination(NamedTuple):
    histogram: np.ndarray
    bounds: np.ndarray
    is_counting: bool
    locks: np.ndarray
    is_shared: bool
    thread: int


def make_histograms(index: GradientIndex, n_slots: int, counts_rows: bool) -> Histograms:
    """Slots cost memory only once they are used."""
    n_bins = index.offsets[-1]
    counts = np.empty((n_slots if counts_rows else 0, n_bins), np.int64)
    return Histograms(np.empty((n_slots, 2 * n_bins), np.int64), counts, index.offsets)


def make_builder(index: GradientIndex, n_jobs: int, n_threads: int) -> Builder:
    bounds = np.stack([index.offsets[index.dense], index.offsets[index.dense + 1]], axis=1)
    stride = _NARROW_STRIDE if index.dtype.itemsize == 1 else int(np.diff(bounds).max(initial=0)) + 8
    return Builder(
        bounds,
        stride,
        np.zeros((n_threads, GROUP * stride), np.int64),
        np.zeros((n_threads, _TILE + _AHEAD), np.uint32),
        np.empty((n_threads, _TILE), np.int64),
        np.empty(n_jobs, np.int64),
        np.empty(n_jobs + 1, np.int64),
        np.empty((n_jobs, len(bounds)), np.int64),
    )


@helper
def _add_four(
    columns: tuple[np.ndarray, ...], rows: np.ndarray, pairs: np.ndarray, cells: np.ndarray, stride: int
) -> None:
    """Four features at a time: their cells stay in the first-level cache, and share each load of a pair."""
    a, b, c, d = columns
    step = uint64(_NARROW_STRIDE if is_narrow(a) else stride)
    if rows[len(pairs) - 1] - rows[0] == len(pairs) - 1:
        a, b, c, d = a[rows[0] :], b[rows[0] :], c[rows[0] :], d[rows[0] :]
        for i in range(len(pairs)):
            _add(cells, step, pairs[i], a[i], b[i], c[i], d[i])
    else:
        for i in range(len(pairs)):
            row = rows[i]
            _add(cells, step, pairs[i], a[row], b[row], c[row], d[row])


@inline
def _add(cells: np.ndarray, step: int, pair: int, a: int, b: int, c: int, d: int) -> None:
    cells[a] += pair
    cells[step + b] += pair
    cells[step + step + c] += pair
    cells[step + step + step + d] += pair


@inline
def _add_columns(
    columns: np.ndarray, features: np.ndarray, rows: np.ndarray, pairs: np.ndarray, cells: np.ndarray, stride: int
) -> None:
    """The cells are in the order of `features`. The last feature fills up the last four."""
    last = len(features) - 1
    for k in range(0, len(features), 4):
        a, b = columns[features[k]], columns[features[min(k + 1, last)]]
        c, d = columns[features[min(k + 2, last)]], columns[features[min(k + 3, last)]]
        _add_four((a, b, c, d), rows, pairs, cells[k * stride :], stride)


@helper
def _add_rows(by_row: np.ndarray, rows: np.ndarray, pairs: np.ndarray, cells: np.ndarray, stride: int) -> None:
    """The cells are in the order of the group's features, wanted or not."""
    width, step = by_row.shape[1], uint64(_NARROW_STRIDE if is_narrow(by_row) else stride)
    start, length = int64(by_row.ctypes.data), by_row.strides[0]
    for i in range(min(_AHEAD, len(pairs))):
        prefetch_at(start + rows[i] * length)
    for i in range(len(pairs)):
        prefetch_at(start + rows[i + _AHEAD] * length)
        prefetch_at(start + rows[i + _AHEAD] * length + length - 1)
        row, pair = by_row[rows[i]], pairs[i]
        for k in range(0, GROUP, 4):  # unrolled, which makes each feature's place a constant
            if k >= width:
                break
            _add(tail(cells, k * int64(step)), step, pair, row[k], row[k + 1], row[k + 2], row[k + 3])


@helper
def _load(pairs: np.ndarray) -> int:
    """How much of a cell's capacity these pairs can take, at most."""
    load = 0
    for i in range(len(pairs)):
        load += uint32(abs(int32(pairs[i] >> 32))) + (pairs[i] & 0xFFFFFFFF)
    return load


@helper
def _flush(
    cells: np.ndarray, stride: int, features: np.ndarray, first: int, into: _Destination, state: int
) -> None:
    """Move the cells into the histogram. The first to come overwrites it, so it is never cleared.

    The cells are in the order of the group that starts at feature `first`, or of `features` if that is -1.
    """
    histogram, bounds, is_counting, locks, is_shared, thread = into
    turn = 5 * thread % len(features)  # threads start apart
    for k in range(len(features)):
        at = k + turn if k + turn < len(features) else k + turn - len(features)
        feature = features[at]
        if is_shared:
            spins, state = int64(0), atomic_swap(locks, feature, _BUSY)
            while state == _BUSY:
                spins = wait(spins)
                state = atomic_swap(locks, feature, _BUSY)
        keep = 0 if state == _EMPTY else -1
        own = cells[(at if first < 0 else feature - first) * stride :][: bounds[feature, 1] - bounds[feature, 0]]
        if is_counting:
            out = histogram[bounds[feature, 0] :]
            for i in range(len(own)):
                out[i] = (out[i] & keep) + own[i]
        else:
            out = histogram[2 * bounds[feature, 0] :]
            for i in range(len(own)):
                out[2 * i] = (out[2 * i] & keep) + (own[i] >> 32)
                out[2 * i + 1] = (out[2 * i + 1] & keep) + (own[i] & 0xFFFFFFFF)
        if is_shared:
            atomic_swap(locks, feature, _FILLED)
        for i in range(len(own)):
            own[i] = 0


@helper
def _gather_pairs(packed: np.ndarray, rows: np.ndarray, pairs: np.ndarray) -> None:
    for i in range(len(pairs)):
        pairs[i] = packed[rows[i]]


@helper
def _clear(cells: np.ndarray, bounds: np.ndarray, feature: int) -> None:
    """Past the last feature, the row-major copy is padded with bin 0."""
    for i in range(bounds[feature, 1] - bounds[feature, 0] if feature < len(bounds) else 1):
        cells[i] = 0


@task
def _build_part(
    number: int,
    thread: int,
    builder: Builder,
    by_row: np.ndarray,
    shards: Shards,
    packed: np.ndarray,
    histograms: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    jobs: np.ndarray,
    is_counting: bool,
    state: int,
) -> None:
    job = 0
    while builder.first_task[job + 1] <= number:
        job += 1
    node, (n_groups, n_rows, width) = int64(jobs[job].built), by_row.shape
    n_parts = (builder.first_task[job + 1] - builder.first_task[job]) // n_groups
    part, group = divmod(number - builder.first_task[job], n_groups)
    first, low, high = group * width, 0, 0
    for k in range(len(features)):
        low, high = low + (features[k] < first), high + (features[k] < first + width)
    if low == high:
        return
    features, cells, tile = features[low:high], builder.cells[thread], builder.rows[thread]
    stride, bounds = builder.stride, builder.bounds
    by_column = builder.sizes[job] * _DENSE * width >= n_rows * len(features)
    into = _Destination(histograms[nodes[node].slot], bounds, is_counting, builder.locks[job], n_parts > 1, thread)

    shard, end = len(shards.spans) * part // n_parts, len(shards.spans) * (part + 1) // n_parts
    done, room = int64(0), _CAPACITY
    while shard < end:
        count, shard, done = gather_rows(shards, node, shard, end, done, tile[:_TILE])
        pairs = builder.pairs[thread][:count]
        if is_counting:
            for i in range(count):
                pairs[i] = 1
        elif count and tile[count - 1] - tile[0] == count - 1:
            pairs = packed[tile[0] : tile[0] + count]
        else:
            _gather_pairs(packed, tile, pairs)
        rows = tile[:]
        while len(pairs):
            count, load = len(pairs), _load(pairs)
            while load > _CAPACITY:
                count >>= 1
                load = _load(pairs[:count])
            if load > room:
                _flush(cells, stride, features, -1 if by_column else first, into, state)
                room, state = _CAPACITY, _FILLED
            if by_column:
                _add_columns(shards.columns, features, rows, pairs[:count], cells, stride)
            else:
                _add_rows(by_row[group], rows, pairs[:count], cells, stride)
            rows, pairs, room = rows[count:], pairs[count:], room - load
    _flush(cells, stride, features, -1 if by_column else first, into, state)
    if by_column:  # the last feature also filled up the last four
        for at in range(len(features), (len(features) + 3) & ~3):
            _clear(cells[at * stride :], bounds, features[-1])
    elif len(features) < width:  # whole rows were added, with features that nobody asked for
        for at in range(width):
            _clear(cells[at * stride :], bounds, first + at)


@kernel
def build_histograms(
    board: np.ndarray,
    builder: Builder,
    by_row: np.ndarray,
    shards: Shards,
    packed: np.ndarray,
    histograms: Histograms,
    tree: Tree,
    features: np.ndarray,
    jobs: np.ndarray,
    is_first: bool,
) -> None:
    """Add one page's rows. The first page overwrites what was there.

    Only large nodes are shared between tasks, so merging grows with the threads and not with the nodes.
    """
    n_groups, n_threads, work, state = len(by_row), len(builder.cells), 0, int64(_EMPTY if is_first else _FILLED)
    for job in range(len(jobs)):
        builder.sizes[job] = size_of(shards, int64(jobs[job].built))
        work += builder.sizes[job] * n_groups
    grain = max(_FEWEST_ROWS, work // (4 * n_threads)) if n_threads > 1 else work + 1
    for is_counting in (False, True):
        out = histograms.counts if is_counting else histograms.sums
        if not len(out):
            continue
        builder.first_task[0] = 0
        for job in range(len(jobs)):
            n_parts = min(max(1, builder.sizes[job] // grain), len(shards.spans))
            builder.first_task[job + 1] = builder.first_task[job] + n_parts * n_groups
            for feature in range(builder.locks.shape[1] if n_parts > 1 else 0):
                builder.locks[job, feature] = state
        part = _build_part(builder, by_row, shards, packed, out, tree.nodes, features, jobs, is_counting, state)
        run(board, builder.first_task[len(jobs)], part)

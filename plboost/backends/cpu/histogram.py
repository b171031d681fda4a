"""Building the histograms of dense features. Here a feature goes by its line of the column matrix.

A task takes one node, one group of features and a range of shards. It adds rows into its thread's own cells, and
flushes those into the node's int64 histogram. The largest nodes read the column matrix and its bundles, and the
others a row-major copy: that of the bundles, unless they have too few rows to pay for folding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.bundles import FEWEST_ROWS, Bundles
from plboost.backends.cpu.cells import (
    ENDLESS,
    NARROW_ROW,
    NARROW_STRIDE,
    ROOM,
    add_columns,
    add_rows,
    fitting,
    unpack,
)
from plboost.backends.cpu.shards import Shards, gather_rows, size_of
from plboost.backends.cpu.wide_rows import RING, Ring, add_wide_rows
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import GROUP
from plboost.runtime.intrinsics import atomic_swap, tail, window
from plboost.runtime.jit import helper, inline, view
from plboost.runtime.simd import aligned, stay_small
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task, wait
from plboost.storage.arrays import HISTOGRAM_SHARE

_TILE = 8192  # rows gathered at a time
_SKIPPED = 1 / 6  # what passing over a row of a column costs, in updates
_BY_ROW = 1.1  # the same for an update from the row-major copy
_GRAIN = 2048  # the fewest rows in a task that shares its node with others
EMPTY, _BUSY, FILLED = range(3)


class Histograms(NamedTuple):
    sums: np.ndarray  # (slots, 2 * bins): the gradient and the Hessian of each bin
    counts: np.ndarray  # (slots, bins), or no slots
    offsets: np.ndarray
    # The one number of values per bin in this tree's sums. It is 1 if pairs stay packed, which halves a small
    # node's work. They can if no sum of rows overflows a half, as is usual up to half a million rows.
    width: np.ndarray


class Builder(NamedTuple):
    bundles: Bundles
    starts: np.ndarray  # per feature: where its bins start in a histogram
    stride: int
    one: np.ndarray  # the pair that counts a row
    cells: np.ndarray  # (threads, (GROUP + 1) * stride), zero between tasks; a bundle is folded into the last
    lines: np.ndarray  # (threads, GROUP)
    rows: np.ndarray  # (threads, tile)
    pairs: np.ndarray  # (threads, tile)
    bins: np.ndarray  # (threads, RING * GROUP)
    sizes: np.ndarray  # per job: the built node's rows in this page
    first_task: np.ndarray  # per job
    locks: np.ndarray  # (jobs, features): the state of a histogram that several tasks fill


class _Part(NamedTuple):
    """What a task adds up, and where to."""

    thread: int
    features: np.ndarray
    lines: np.ndarray  # whose sums are in the cells: the features' carriers, or else a whole row's
    by_column: bool
    is_bundled: bool
    is_counting: bool
    histogram: np.ndarray
    width: int  # its values per bin
    locks: np.ndarray  # none unless other tasks fill the histogram too


def make_histograms(index: GradientIndex, n_slots: int, counts_rows: bool) -> Histograms:
    """Slots cost memory only once they are used. Where even two exceed their share, they are stored like pages."""
    n_bins, storage = int(index.offsets[-1]), index.storage
    is_large = 2 * n_bins * (16 + 8 * counts_rows) > HISTOGRAM_SHARE * storage.limit
    allocate: Callable[..., np.ndarray] = storage.table if is_large else np.empty
    counts = allocate((n_slots if counts_rows else 0, n_bins), np.int64)
    return Histograms(allocate((n_slots, 2 * n_bins), np.int64), counts, index.offsets, np.array([2]))


def make_builder(index: GradientIndex, bundles: Bundles, n_jobs: int, n_threads: int) -> Builder:
    lengths = index.by_row(n_threads)[0].shape[2], bundles.by_row.shape[2]
    assert all(each <= NARROW_ROW or each == GROUP for each in lengths)  # a wide row is copied as a whole group
    stride = max(NARROW_STRIDE, int(bundles.sizes.max(initial=0)) + 8)
    return Builder(
        bundles,
        index.offsets[index.dense],
        stride,
        np.ones(1, np.int64),
        aligned((n_threads, (GROUP + 1) * stride), np.int64, np.zeros),
        np.empty((n_threads, GROUP), np.int64),
        np.empty((n_threads, _TILE), np.uint32),
        aligned((n_threads, _TILE), np.int64),
        aligned((n_threads, RING * GROUP), index.dtype),
        np.empty(n_jobs, np.int64),
        np.empty(n_jobs + 1, np.int64),
        np.empty((n_jobs, len(index.dense)), np.int64),
    )


@inline
def pair_at(sums: np.ndarray, width: int, bin: int) -> tuple[int, int]:
    at = uint64(width * bin)
    return (sums[at] >> 32, sums[at] & 0xFFFFFFFF) if width == 1 else (sums[at], sums[at + uint64(1)])


@helper
def _find(lines: np.ndarray, line: int) -> int:
    stay_small()
    at = 0
    while at < len(lines) and lines[at] != line:
        at += 1
    return at


@helper
def _list_carriers(carriers: np.ndarray, features: np.ndarray, lines: np.ndarray) -> int:
    """The lines that these features need, filled up to a multiple of four with the last. Returns their number."""
    stay_small()
    count = int64(0)
    for k in range(len(features)):
        lines[count] = carriers[features[k]]
        count += _find(lines, lines[count]) == count
    while count & 3:
        lines[count] = lines[count - 1]
        count += 1
    return count


@view
def _line(columns: np.ndarray, codes: np.ndarray, line: int) -> np.ndarray:
    return columns[line] if line < len(columns) else codes[line - len(columns)]


@helper
def _gather_pairs(packed: np.ndarray, rows: np.ndarray, mask: int, pairs: np.ndarray) -> None:
    for i in range(len(rows)):
        pairs[i] = packed[rows[i] & mask]


@helper
def _add_lines(builder: Builder, part: _Part, columns: np.ndarray, rows: np.ndarray, pairs: np.ndarray) -> None:
    stay_small()
    codes, cells, lines = builder.bundles.codes, builder.cells[part.thread], part.lines
    for k in range(0, len(lines) if len(pairs) else 0, 4):
        a, b = _line(columns, codes, lines[k]), _line(columns, codes, lines[k + 1])
        c, d = _line(columns, codes, lines[k + 2]), _line(columns, codes, lines[k + 3])
        add_columns((a, b, c, d), rows, pairs, cells[k * builder.stride :], builder.stride)


@helper
def _fold(cells: np.ndarray, bins: np.ndarray, folded: np.ndarray) -> None:
    for code in range(len(cells)):
        folded[bins[code]] += cells[code]


@helper
def zero(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 0


@helper
def lock(locks: np.ndarray, at: int) -> int:
    """Wait for part of a histogram, and return its state. Swapping in `FILLED` frees it."""
    spins, state = int64(0), atomic_swap(locks, at, _BUSY)
    while state == _BUSY:
        spins = wait(spins)
        state = atomic_swap(locks, at, _BUSY)
    return state


@helper
def _flush(builder: Builder, part: _Part, state: int) -> None:
    """Move the cells into the histogram. The first to come overwrites it, so it is never cleared."""
    stay_small()
    thread, features, lines, _, is_bundled, _, histogram, width, locks = part
    bundles, cells, stride = builder.bundles, builder.cells[thread], builder.stride
    skipped = 5 * thread % len(features) if len(locks) else 0  # threads start apart
    for k in range(skipped, skipped + len(features)):
        feature = features[uint64(k if k < len(features) else k - len(features))]
        line = bundles.carriers[feature] if is_bundled else feature
        own = window(cells, (_find(lines, line) if is_bundled else line - lines[0]) * stride, bundles.sizes[line])
        if line != feature:
            _fold(own, bundles.bins[feature], cells[GROUP * stride :])
            own = cells[GROUP * stride :][: bundles.sizes[feature]]
        if len(locks):
            state = lock(locks, feature)
        unpack(own, tail(histogram, builder.starts[feature] * width), width, int64(0 if state == EMPTY else -1))
        if len(locks):
            atomic_swap(locks, feature, FILLED)
        if line != feature:
            zero(own)
    for at in range(len(lines)):
        is_padding = not is_bundled and lines[at] >= len(builder.starts)  # of the row-major copy, with bin 0
        zero(window(cells, at * stride, 1 if is_padding else bundles.sizes[lines[at]]))


@helper
def _add_tile(
    builder: Builder,
    part: _Part,
    columns: np.ndarray,
    by_row: np.ndarray,
    packed: np.ndarray,
    rows: np.ndarray,
    room: int,
    state: int,
) -> tuple[int, int]:
    """Add some rows, and flush whenever the cells are full. Returns the room and the state that follow."""
    stay_small()
    packed, mask = (builder.one, int64(0)) if part.is_counting else (packed, int64(-1))
    cells, pairs = builder.cells[part.thread], builder.pairs[part.thread][: len(rows)]
    if mask and len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        pairs = packed[rows[0] : rows[0] + len(rows)]
    elif part.by_column:
        _gather_pairs(packed, rows, mask, pairs)
    while True:
        if part.by_column:
            count, room = fitting(pairs, room)
            _add_lines(builder, part, columns, rows, pairs[:count])
        elif len(part.lines) <= NARROW_ROW:
            count, room = add_rows(by_row, len(part.lines), rows, packed, mask, cells, builder.stride, room)
        else:
            ring = Ring(by_row, packed, mask, builder.bins[part.thread], builder.pairs[part.thread])
            count, room = add_wide_rows(ring, len(part.lines), rows, cells, builder.stride, room)
        if count == len(rows):
            return room, state
        _flush(builder, part, state)
        rows, pairs, room, state = rows[count:], pairs[count:], ROOM, FILLED


@helper
def _choose_lines(
    builder: Builder, features: np.ndarray, group: int, width: int, density: float, size: int, lines: np.ndarray
) -> tuple[int, bool, bool]:
    """List the cheapest lines to read. Returns their number, and a `_Part`'s `by_column` and `is_bundled`."""
    stay_small()
    bundles, first = builder.bundles, group * width
    is_bundled = size >= FEWEST_ROWS and len(bundles.by_row) > 0
    count = min(width, len(builder.starts) - first)
    if is_bundled:
        own = bundles.row_lines[group]
        count = _find(own, own[-1]) + 1
    count += count & 1
    if size >= FEWEST_ROWS:
        n_columns = _list_carriers(bundles.carriers, features, lines)
        if n_columns * (1 + _SKIPPED * (1 / density - 1)) <= count * _BY_ROW:
            return n_columns, True, True
    for at in range(count):
        lines[at] = bundles.row_lines[group, at] if is_bundled else first + at
    return count, False, is_bundled


@task
def _build_part(
    number: int,
    thread: int,
    builder: Builder,
    by_row: np.ndarray,
    shards: Shards,
    packed: np.ndarray,
    histograms: Histograms,
    nodes: np.ndarray,
    features: np.ndarray,
    jobs: np.ndarray,
    is_counting: bool,
    state: int,
) -> None:
    stay_small()
    job = 0
    while builder.first_task[job + 1] <= number:
        job += 1
    node, size, (n_groups, n_rows, width) = int64(jobs[job].built), builder.sizes[job], by_row.shape
    n_parts = (builder.first_task[job + 1] - builder.first_task[job]) // n_groups
    share, group = divmod(number - builder.first_task[job], n_groups)
    first, low, high = group * width, 0, 0
    for k in range(len(features)):
        low, high = low + (features[k] < first), high + (features[k] < first + width)
    if low == high:
        return
    features, lines = features[low:high], builder.lines[thread]
    n_lines, by_column, is_bundled = _choose_lines(builder, features, group, width, size / n_rows, size, lines)
    by_row = builder.bundles.by_row if is_bundled and not by_column else by_row
    locks = builder.locks[job][: len(builder.starts) * (n_parts > 1)]
    out, per_bin = (histograms.counts, int64(1)) if is_counting else (histograms.sums, histograms.width[0])
    part = _Part(
        thread, features, lines[:n_lines], by_column, is_bundled, is_counting, out[nodes[node].slot], per_bin, locks
    )

    shard, end = len(shards.spans) * share // n_parts, len(shards.spans) * (share + 1) // n_parts
    done, room, tile = int64(0), int64(ENDLESS if per_bin == 1 else ROOM), builder.rows[thread]
    while shard < end:
        count, shard, done = gather_rows(shards, node, shard, end, done, tile)
        room, state = _add_tile(builder, part, shards.columns, by_row[group], packed, tile[:count], room, state)
    _flush(builder, part, state)


@step
def build_histograms(
    n_jobs: int,
    _: int,
    task_queue: np.ndarray,
    builder: Builder,
    by_row: np.ndarray,
    shards: Shards,
    packed: np.ndarray,
    histograms: Histograms,
    nodes: np.ndarray,
    features: np.ndarray,
    jobs: np.ndarray,
    is_first: bool,
) -> None:
    """Add one page's rows. The first page overwrites what was there.

    Only large nodes are shared between tasks, so merging grows with the threads and not with the nodes.
    """
    jobs = jobs[:n_jobs]
    n_groups, n_threads, work, state = len(by_row), len(builder.cells), 0, int64(EMPTY if is_first else FILLED)
    for job in range(len(jobs)):
        builder.sizes[job] = size_of(shards, int64(jobs[job].built))
        work += builder.sizes[job] * n_groups
    grain = max(_GRAIN, work // (4 * n_threads)) if n_threads > 1 else work + 1
    for is_counting in (False, True):
        if is_counting and not len(histograms.counts):
            continue
        builder.first_task[0] = 0
        for job in range(len(jobs)):
            n_parts = min(max(1, builder.sizes[job] // grain), len(shards.spans))
            builder.first_task[job + 1] = builder.first_task[job] + n_parts * n_groups
            for feature in range(builder.locks.shape[1] if n_parts > 1 else 0):
                builder.locks[job, feature] = state
        part = _build_part(builder, by_row, shards, packed, histograms, nodes, features, jobs, is_counting, state)
        run(task_queue, builder.first_task[len(jobs)], part)

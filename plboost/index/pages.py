"""A page: the bins of a run of rows.

Every page of an index stores the same features densely, in a column matrix, and the others sparsely, as CSR
rows. A sparse feature has a *default* bin, which is left out. Any other bin of it is an *entry*: the bin's
number in the range of all bins, `offsets[feature] + bin`. With features 0 and 2 sparse:

    feature  offset  default   row 0  1  2        columns  [[2 1 3]]
    0        0       1             1  2  0        starts   [0 0 2 3]
    1        3       DENSE         2  1  3        entries  [2 8 0]
    2        7       0             0  1  0
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import uint64

from plboost.index.binning import BLOCK
from plboost.index.groups import build_groups
from plboost.numerics.hashing import blocks
from plboost.runtime.intrinsics import is_narrow
from plboost.runtime.jit import kernel
from plboost.runtime.thread_pool import ThreadPool
from plboost.runtime.threads import parallel_map
from plboost.storage.arrays import Storage

DENSE = -1  # in place of a default bin
GROUP = 32  # the most features in one group of the row-major copy: half a cache line of narrow bins
_BATCH = 1 << 20  # about so many entries are put into rows at a time


class Page(NamedTuple):
    """All arrays are C-contiguous and writable, though nothing writes to them."""

    base: int  # the number of its first row in the index
    columns: np.ndarray  # (dense features, rows): uint8, or uint16 if any feature has over 256 bins
    starts: np.ndarray  # (rows + 1) int64, from 0; empty if the index has no sparse feature
    entries: np.ndarray  # uint32: row `base + i` has `entries[starts[i] : starts[i + 1]]`, ascending

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1]

    @property
    def rows(self) -> slice:
        """Its part of anything that has an element for each row of the index."""
        return slice(self.base, self.base + self.n_rows)


class SparseColumn(NamedTuple):
    """The rows, ascending, in which a feature is outside its default bin, and its bins there."""

    rows: np.ndarray
    bins: np.ndarray


def make_page(
    base: int, columns: np.ndarray, sparse: Sequence[tuple[int, SparseColumn]], storage: Storage, n_threads: int
) -> Page:
    """`sparse` has each sparse feature's offset and column. Their rows are appended a batch at a time."""
    if not sparse:
        return Page(base, columns, np.empty(0, np.int64), np.empty(0, np.uint32))
    n_rows, (offsets, own) = columns.shape[1], zip(*sparse, strict=True)
    ends = np.array([base, base + n_rows], np.uint32)
    n_entries = int(np.diff([column.rows.searchsorted(ends) for column in own]).sum())
    page = Page(base, columns, storage.zeros((n_rows + 1,), np.int64), storage.zeros((n_entries,), np.uint32))
    firsts = np.linspace(base, base + n_rows, 2 + (n_entries + n_rows) // _BATCH).astype(np.uint32)
    bounds = np.array([column.rows.searchsorted(firsts) for column in own]).T.tolist()
    with ThreadPool(n_threads) as pool:
        for (first, end), (lows, highs) in zip(pairwise(firsts.tolist()), pairwise(bounds), strict=True):
            parts = list(zip(own, map(slice, lows, highs), strict=True))
            rows = np.concatenate([column.rows[part] for column, part in parts])
            entries = np.array(offsets, np.uint32).repeat(np.subtract(highs, lows))
            entries += np.concatenate([column.bins[part] for column, part in parts])
            rows -= first
            starts, entries = build_groups(pool, rows.view(np.int32), end - first, entries)
            filled = page.starts[first - base]
            page.starts[first - base : end - base + 1] = filled + starts
            page.entries[filled : filled + len(entries)] = entries
    return page


def taken(page: Page, base: int, mask: np.ndarray, columns: np.ndarray, storage: Storage) -> Page:
    """The page of the rows that a mask of this page's rows selects, in a matrix that is given."""
    filled = 0
    for block in blocks(len(mask)):
        rows = mask[block].nonzero()[0]  # with which each line is read several times as fast as with the mask
        for bins, out in zip(page.columns, columns, strict=True):
            bins[block].take(rows, out=out[filled : filled + len(rows)], mode="clip")
        filled += len(rows)
    if not len(page.starts):
        return Page(base, columns, page.starts, page.entries)
    lengths, starts = np.diff(page.starts), storage.zeros((columns.shape[1] + 1,), np.int64)
    np.cumsum(lengths[mask], out=starts[1:])
    return Page(base, columns, starts, stored(page.entries[np.repeat(mask, lengths)], storage))


def stored(array: np.ndarray, storage: Storage) -> np.ndarray:
    copy = storage.zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


def transposed(page: Page, storage: Storage, n_threads: int) -> np.ndarray:
    """The row-major copy of the column matrix: (groups, rows, features in a group), padded with bin 0."""
    n_groups = -(-len(page.columns) // GROUP)
    width = -(-len(page.columns) // (4 * max(1, n_groups))) * 4
    width = GROUP if width == GROUP - 4 else width  # for a seventh more, no row straddles two cache lines
    n_bytes = n_groups * page.n_rows * width * page.columns.itemsize
    room = storage.zeros((n_bytes + 64,), np.uint8)  # to start a cache line, so that no full group straddles two
    by_row = room[-room.ctypes.data % 64 :][:n_bytes].view(page.columns.dtype).reshape(n_groups, page.n_rows, width)
    step = max(BLOCK, (1 << 22) // max(1, len(page.columns)))
    starts = range(0, page.n_rows, step)
    words = by_row.view(f"<u{4 * by_row.itemsize}")
    parallel_map(lambda start: _transpose(page.columns, start, start + step, words), starts, n_threads)
    return by_row


@kernel
def _transpose(columns: np.ndarray, start: int, stop: int, words: np.ndarray) -> None:
    """A word holds four features of a row."""
    width, bits, last = words.shape[2], 8 if is_narrow(columns) else 16, len(columns) - 1
    for first in range(start, min(stop, columns.shape[1]), 512):
        for word in range(last // 4 + 1):
            a, b = columns[4 * word][first : min(first + 512, stop)], columns[min(4 * word + 1, last)][first:]
            c, d = columns[min(4 * word + 2, last)][first:], columns[min(4 * word + 3, last)][first:]
            rows, place = words[word // width][first:], uint64(word % width)
            kept = ~uint64(0) >> uint64(64 - bits * min(4, len(columns) - 4 * word))
            for i in range(len(a)):
                rows[i, place] = uint64(a[i] | b[i] << bits | c[i] << 2 * bits | d[i] << 3 * bits) & kept

"""The innermost loops: adding rows' packed pairs into a thread's own cells.

An update is one 64-bit addition, for both the gradient and the Hessian. Neither half may overflow, so a pair
takes its magnitudes out of the cells' *room*, and they are flushed when that runs out. An outlier only brings a
flush forward. Stores limit these loops, and loads nearly do, so neighbouring bins are read two at a time.
"""

import numpy as np
from numba import int32, int64, uint32, uint64

from plboost.runtime.intrinsics import is_narrow, prefetch_at, tail, two_at
from plboost.runtime.jit import helper, inline
from plboost.runtime.simd import halves, load, stay_small, store

ROOM = 2**31 - 1  # of empty cells
ENDLESS = -1  # in its place, where no sum of rows can overflow
_AHEAD = 48  # rows between a prefetch and its use
NARROW_ROW = 24  # the most features for `add_rows`; a row of more has a whole `GROUP`
NARROW_STRIDE = 264  # cells per column; 256 would put equal bins of all columns in one cache set


@inline
def magnitudes(pair: int) -> int:
    return uint32(abs(int32(pair >> 32))) + (pair & 0xFFFFFFFF)


@helper
def prefetch(values: np.ndarray) -> None:
    """Start loading an array that is about to be used."""
    stay_small()
    for at in range(0, len(values) * values.itemsize, 64):
        prefetch_at(int64(values.ctypes.data) + at)


@helper
def unpack(cells: np.ndarray, out: np.ndarray, width: int, keep: int) -> None:
    """Add cells to the start of a histogram of `width` values per bin, in which `keep` masks what was there."""
    stay_small()
    coming = int64(out.ctypes.data) + 8 * width * len(cells)  # the next feature's
    if width == 1:
        for k in range(len(cells) >> 3):
            prefetch_at(coming + 64 * k)
            store(out, k, (load(out, k) & uint64(keep)) + load(cells, k))
        for i in range(len(cells) & ~7, len(cells)):
            out[i] = (out[i] & keep) + cells[i]
        return
    for k in range(len(cells) >> 2):
        prefetch_at(coming + 64 * k)
        store(out, k, (load(out, k) & uint64(keep)) + halves(cells, k))
    for i in range(len(cells) & ~3, len(cells)):
        own = tail(out, 2 * i)
        own[0], own[1] = (own[0] & keep) + (cells[i] >> 32), (own[1] & keep) + (cells[i] & 0xFFFFFFFF)


@helper
def fitting(pairs: np.ndarray, room: int) -> tuple[int, int]:
    """How many pairs to add before a flush, and the room that they leave. Only empty cells take part of them."""
    count = len(pairs)
    if room == ENDLESS:
        return count, room
    while True:
        needed = 0
        for i in range(count):
            needed += magnitudes(pairs[i])
        if needed <= room:
            return count, room - needed
        count = count >> 1 if room == ROOM else 0


@inline
def _add(cells: np.ndarray, step: int, pair: int, a: int, b: int, c: int, d: int) -> None:
    cells[a] += pair
    cells[step + b] += pair
    cells[step + step + c] += pair
    cells[step + step + step + d] += pair


@helper
def add_columns(
    columns: tuple[np.ndarray, ...], rows: np.ndarray, pairs: np.ndarray, cells: np.ndarray, stride: int
) -> None:
    """Four columns at a time: their cells stay in the first-level cache, and share each load of a pair."""
    a, b, c, d = columns
    step, first, done = uint64(NARROW_STRIDE if is_narrow(a) else stride), int64(rows[0]), 0
    if rows[len(pairs) - 1] - first == len(pairs) - 1:
        done = len(pairs) & ~1
        for k in range(len(pairs) >> 1):
            (a0, a1), (b0, b1) = two_at(a, first + 2 * k), two_at(b, first + 2 * k)
            (c0, c1), (d0, d1) = two_at(c, first + 2 * k), two_at(d, first + 2 * k)
            _add(cells, step, pairs[2 * k], a0, b0, c0, d0)
            _add(cells, step, pairs[2 * k + 1], a1, b1, c1, d1)
    for i in range(done, len(pairs)):
        row = rows[uint64(i)]
        _add(cells, step, pairs[uint64(i)], a[row], b[row], c[row], d[row])


@inline
def add_bins(row: np.ndarray, pair: int, width: int, most: int, cells: np.ndarray, step: int) -> None:
    """An even `width` of a row's. The loop is unrolled to a constant `most`, which fixes each one's place."""
    for k in range(0, most, 2):
        a, b = two_at(row, k)
        cells[uint64(k) * step + a] += pair
        cells[uint64(k + 1) * step + b] += pair
        if k + 2 >= width:
            break


@inline
def _prefetch_row(start: int, length: int, pairs: int, row: int, mask: int) -> None:
    prefetch_at(start + row * length)
    prefetch_at(start + row * length + length - 1)
    prefetch_at(pairs + 8 * (row & mask))


@helper
def add_rows(
    by_row: np.ndarray,
    width: int,
    rows: np.ndarray,
    packed: np.ndarray,
    mask: int,
    cells: np.ndarray,
    stride: int,
    room: int,
) -> tuple[int, int]:
    """Add an even `width` of each row while there is room. Returns how many, and the room that is left.

    The cells are in the order of the row. A row's pair is `packed[row & mask]`.
    """
    step = uint64(NARROW_STRIDE if is_narrow(by_row) else stride)
    start, length = int64(by_row.ctypes.data), by_row.strides[0]
    pairs, ahead = int64(packed.ctypes.data), tail(rows, _AHEAD)
    for i in range(min(_AHEAD, len(rows))):
        _prefetch_row(start, length, pairs, rows[i], mask)
    for i in range(len(rows)):
        if i < len(ahead):
            _prefetch_row(start, length, pairs, ahead[i], mask)
        row, pair = by_row[rows[i]], packed[uint64(rows[i] & mask)]
        if room != ENDLESS:
            if magnitudes(pair) > room:
                return i, room
            room -= magnitudes(pair)
        add_bins(row, pair, width, NARROW_ROW, cells, step)
    return len(rows), room

"""Adding rows that have too many features for all their cells to stay in the first-level cache.

A block of rows is copied together, and then added in three passes, each over a third of the features. Meanwhile the
next block is copied, a row for every three that are added, so that neither the core nor its memory is ever idle.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.cells import NARROW_STRIDE, add_bins, fitting
from plboost.index.pages import GROUP
from plboost.runtime.intrinsics import copier_of, is_narrow, prefetch_at, tail, window
from plboost.runtime.jit import helper, inline
from plboost.runtime.simd import stay_small

_PASSES, _MOST_IN_PASS = 3, 12
_BLOCK = 340 * _PASSES  # rows
RING = 2 * _BLOCK
_AHEAD = 24  # rows between a prefetch and its use
_copy_group = copier_of(GROUP)


class Ring(NamedTuple):
    """Row `i` of those that are added is copied to place `i % RING`."""

    by_row: np.ndarray  # (rows, GROUP)
    packed: np.ndarray
    mask: int  # a row's pair is `packed[row & mask]`
    bins: np.ndarray  # `GROUP` for each place
    pairs: np.ndarray


@inline
def _prefetch(ring: Ring, row: int) -> None:
    prefetch_at(int64(ring.by_row.ctypes.data) + row * (GROUP if is_narrow(ring.bins) else 2 * GROUP))
    prefetch_at(int64(ring.packed.ctypes.data) + 8 * row)


@inline
def _copy(ring: Ring, row: int, place: int) -> None:
    _copy_group(ring.bins, place, ring.by_row, row)
    ring.pairs[uint64(place)] = ring.packed[uint64(row & ring.mask)]


@helper
def _copy_rows(ring: Ring, rows: np.ndarray, start: int, stop: int) -> None:
    stay_small()
    for i in range(start, stop):
        _prefetch(ring, rows[uint64(min(i + _AHEAD, len(rows) - 1))])
        _copy(ring, rows[uint64(i)], i % RING)


@helper
def _add_pass(
    ring: Ring,
    coming: np.ndarray,
    place: int,
    bins: np.ndarray,
    pairs: np.ndarray,
    width: int,
    cells: np.ndarray,
    stride: int,
) -> None:
    """Also copies the `coming` rows from a place on. At least `_AHEAD` more follow them."""
    step, ahead = uint64(NARROW_STRIDE if is_narrow(bins) else stride), window(coming, _AHEAD, len(coming))
    for i in range(len(coming)):
        _prefetch(ring, ahead[uint64(i)])
        _copy(ring, coming[i], place + i)
        for k in range(_PASSES):
            at = _PASSES * i + k
            add_bins(tail(bins, GROUP * at), pairs[uint64(at)], width, _MOST_IN_PASS, cells, step)
    for at in range(_PASSES * len(coming), len(pairs)):
        add_bins(tail(bins, GROUP * at), pairs[uint64(at)], width, _MOST_IN_PASS, cells, step)


@helper
def add_wide_rows(
    ring: Ring, width: int, rows: np.ndarray, cells: np.ndarray, stride: int, room: int
) -> tuple[int, int]:
    """As `add_rows`."""
    stay_small()
    for i in range(min(_AHEAD, len(rows))):
        _prefetch(ring, rows[i])
    n_copied = int64(0)
    for start in range(0, len(rows), _BLOCK):
        end, place = min(start + _BLOCK, len(rows)), start % RING
        _copy_rows(ring, rows, n_copied, end)
        count, room = fitting(window(ring.pairs, place, end - start), room)
        first, n_copied, pairs = int64(0), end, window(ring.pairs, place, count)
        for number in range(_PASSES):
            stop, bins = width // 2 * (number + 1) // _PASSES * 2, tail(ring.bins, GROUP * place + first)
            coming = window(rows, n_copied, max(0, min(count // _PASSES, len(rows) - _AHEAD - n_copied)))
            _add_pass(ring, coming, n_copied % RING, bins, pairs, stop - first, tail(cells, first * stride), stride)
            first, n_copied = stop, n_copied + len(coming)
        if start + count < end:
            return start + count, room
    return len(rows), room

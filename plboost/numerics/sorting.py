"""Sorting inside kernels, which cannot call NumPy's."""

import numpy as np
from numba import int64, uint64

from plboost.runtime.intrinsics import bits_of, counter_below, pointer
from plboost.runtime.jit import helper, inline

_LANES = 16  # keys in one comparison
PADDING = _LANES - 1
_RUN = 128
_GREATEST = 2**63 - 1
_count_below = counter_below(_LANES)


@inline
def sort_key(value: float, position: int, mask: int) -> int:
    """An integer that orders like a float, with a position in the bits of `mask` to settle near ties."""
    bits = bits_of(value + 0.0)
    return ((bits ^ (_GREATEST if bits < 0 else 0)) & ~mask) | position


@helper
def sort(keys: np.ndarray, spare: np.ndarray) -> None:
    """Of distinct keys, without branches on them. `spare` has room for PADDING more.

    In a short run, a key's place is the number of those below it. Runs are then merged.
    """
    count, width, source, target, is_swapped = len(keys), int64(_RUN), keys, spare, False
    for i in range(count + PADDING):
        spare[i] = keys[i] if i < count else _GREATEST
    for i in range(count):
        first = place = i - i % _RUN
        for start in range(first, min(first + _RUN, count), _LANES):
            place += _count_below(pointer(spare.ctypes.data, int64), start, spare[i])
        keys[place] = spare[i]
    while width < count:
        for start in range(0, count, 2 * width):
            middle, end = uint64(min(start + width, count)), uint64(min(start + 2 * width, count))
            a, b = uint64(start), middle
            for out in range(start, int64(end)):
                x, y = source[a] if a < middle else _GREATEST, source[b] if b < end else _GREATEST
                target[out] = min(x, y)
                a, b = a + uint64(x < y), b + uint64(x >= y)
        source, target, width, is_swapped = target, source, 2 * width, not is_swapped
    for i in range(count if is_swapped else 0):
        keys[i] = spare[i]

"""Integer keys in the order of floats, and a sort of them for kernels, which cannot call NumPy's."""

from typing import Any

import numpy as np
from numba import int64, uint64

from plboost.runtime.intrinsics import bits_of, counter_below, pointer
from plboost.runtime.jit import helper, inline

_LANES = 16  # keys in one comparison
PADDING = _LANES - 1
_RUN = 128
_GREATEST = 2**63 - 1
_SIGN = np.uint64(1 << 63)
_count_below = counter_below(_LANES)


def _reflected(bits: Any, magnitude: int) -> Any:
    """From a float's bits, as a signed integer, to its key and back: negative floats' magnitudes run backwards."""
    return bits ^ ((bits >> 63) & magnitude)


_reflected_scalar = inline(_reflected)


@inline
def sort_key(value: float, position: int, mask: int) -> int:
    """An int64 that orders like a float, with a position in the bits of `mask` to settle near ties."""
    return (_reflected_scalar(bits_of(value + 0.0), _GREATEST) & ~mask) | position


def as_keys(values: np.ndarray) -> np.ndarray:
    """uint64 in the order of any numbers, and consecutive where those are. -0.0 and 0.0 are one value."""
    if values.dtype.kind == "f":
        bits = (values + 0.0).view(f"i{values.itemsize}")
        values = _reflected(bits, np.iinfo(bits.dtype).max)
    keys = values.astype(np.uint64)
    return keys if values.dtype.kind in "ub" else keys ^ _SIGN


def from_keys(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    integers = (keys if dtype.kind in "ub" else keys ^ _SIGN).astype(f"i{dtype.itemsize}")
    return (_reflected(integers, np.iinfo(integers.dtype).max) if dtype.kind == "f" else integers).view(dtype)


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

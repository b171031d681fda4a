"""Selection without a full sort: the values that differ from a common one, and those near given ranks."""

from typing import Any

import numpy as np
from numba import int32, int64, uint8, uint64

from plboost.runtime.intrinsics import trailing_zeros
from plboost.runtime.jit import helper, kernel
from plboost.runtime.simd import load, nonzero_bytes

FEWEST_VALUES = 1 << 15  # fewer are sorted as quickly
_BUCKETS = 8192  # their counts fit the first-level cache
_SAMPLED, _OUTLIERS = 512, 2  # the buckets span a sample, but for so many at each end


def differing(values: np.ndarray, common: Any, most: int) -> np.ndarray | None:
    """The positions of the values whose bits are not those of the common one, or None if there are too many."""
    pattern = np.array([common] * (8 // values.itemsize), values.dtype)
    positions = np.empty(most + 64, np.int64)
    count = _list_differing(_fixed(values).view(np.uint8), pattern.view(np.uint64)[0], values.itemsize, positions)
    return positions[:count] if count <= most else None


def around(values: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Some of the values, sorted, and where among them are those that would sort to these ascending positions.

    Counting the values in evenly spaced buckets shows which hold those, and the next greater value of each. Only
    these buckets are sorted. The result is None if it is as quick to sort all. No value may be NaN.
    """
    if values.dtype.kind != "f" or len(values) < FEWEST_VALUES or 8 * len(positions) > _BUCKETS:
        return None
    sample = np.sort(values[:: len(values) // _SAMPLED])
    low, high = sample[_OUTLIERS].item(), sample[-1 - _OUTLIERS].item()
    if not 1e-30 < high - low < 1e30 or 2 * np.count_nonzero(sample[1:] == sample[:-1]) > len(sample):
        return None
    limits = tuple(map(values.dtype.type, (low, _BUCKETS / (high - low), 0, _BUCKETS - 1)))
    scratch = np.empty(len(values), np.uint16), np.empty(_BUCKETS, np.uint32)
    places, kept = positions.astype(np.int64), np.empty(len(values) // 2, values.dtype)
    if (n_kept := _keep(_fixed(values), limits, *scratch, places, kept)) >= len(kept):
        return None
    kept = kept[:n_kept]
    kept.sort()
    return kept, places


def _fixed(values: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, so that a kernel needs one form only."""
    values = np.ascontiguousarray(values).view()
    values.flags.writeable = False
    return values


@kernel
def _list_differing(data: np.ndarray, pattern: int, width: int, positions: np.ndarray) -> int:
    """`data` are the bytes of the values. It stops when the next 64 of them might not fit."""
    count, shift, own = 0, trailing_zeros(width), uint64((1 << width) - 1)
    for start in range(0, len(data), 64):
        if start + 64 <= len(data):
            bits = nonzero_bytes(load(data, start >> 6) ^ pattern)
        else:
            bits = uint64(0)
            for k in range(len(data) - start):
                bits |= uint64(data[start + k] != uint8(pattern >> uint64(8 * (k & 7)))) << uint64(k)
        while bits:
            first = int64(trailing_zeros(bits)) & -width
            positions[count], count, bits = (start + first) >> shift, count + 1, bits & ~(own << uint64(first))
        if count + 64 > len(positions):
            break
    return count


@kernel
def _keep(
    values: np.ndarray,
    limits: tuple[float, float, float, float],
    buckets: np.ndarray,
    counts: np.ndarray,
    positions: np.ndarray,
    kept: np.ndarray,
) -> int:
    """Returns the number of values to keep. If it is less than there is room for, they are in `kept`.

    Each step to a bucket rounds monotonically, so a greater value is never in an earlier one.
    """
    low, scale, first, last = limits
    for i in range(len(values)):
        buckets[i] = int32(min(max((values[i] - low) * scale, first), last))
    n_kept, filled = _choose(buckets, counts, positions), uint64(0)
    for i in range(len(values) if n_kept < len(kept) else 0):
        kept[filled] = values[i]
        filled += uint64(counts[buckets[i]])
    return n_kept


@helper
def _choose(buckets: np.ndarray, counts: np.ndarray, positions: np.ndarray) -> int:
    """Leave 1 in `counts` for each bucket to keep, and turn the positions into those among their values."""
    for bucket in range(len(counts)):
        counts[bucket] = 0
    for i in range(len(buckets)):
        counts[buckets[i]] += 1
    at, n_passed, n_kept, follows = 0, 0, 0, False
    for bucket in range(len(counts)):
        count, holds = counts[bucket], False
        while at < len(positions) and positions[at] < n_passed + count:
            positions[at] -= n_passed - n_kept
            at, holds = at + 1, True
        counts[bucket] = holds | follows
        n_passed, n_kept = n_passed + count, n_kept + count * counts[bucket]
        follows = holds | (follows & (count == 0))
    return n_kept

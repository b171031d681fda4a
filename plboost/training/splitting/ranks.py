"""Dividing rows by the rank of a key, without sorting them. Machines exchange only counts."""

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.numerics.hashing import blocks
from plboost.numerics.sorting import as_keys

_TABLE_BITS, _FEWEST_BITS = 16, 3


def ordered_keys(values: np.ndarray) -> np.ndarray:
    """`as_keys` of a column. Floats are widened, because `apportion` starts from the leading bits."""
    keys, dtype = np.empty(len(values), np.uint64), np.float64 if values.dtype.kind == "f" else values.dtype
    for block in blocks(len(values)):
        keys[block] = as_keys(values[block].astype(dtype))
    return keys


def count_each(numbers: np.ndarray, n_numbers: int, comm: Communicator) -> np.ndarray:
    """How many rows of all machines have each number."""
    counts = np.zeros(n_numbers, np.int64)
    for block in blocks(len(numbers)):
        counts += np.bincount(numbers[block], minlength=n_numbers)
    return comm.allreduce(counts)


def apportion(keys: np.ndarray, strata: np.ndarray | None, quotas: np.ndarray, comm: Communicator) -> np.ndarray:
    """Each row's part: in key order, the first `quotas[s, 0]` rows of stratum `s` are in part 0, and so on.

    Rows with one key stay together, in the part of the middle one. Rows are counted into cells by their keys'
    leading bits, and only the cells in which a part ends are divided again, by the next bits.
    """
    n_parts, ends, sizes = quotas.shape[1], np.cumsum(quotas), quotas.sum(axis=1)
    # A large table saves passes, which are dear only on a cluster.
    table_bits = min(_TABLE_BITS, int(ends[-1]).bit_length() + (2 if comm.size > 1 else -3))
    parts = np.empty(len(keys), np.min_scalar_type(n_parts))
    cells = np.zeros(len(keys), np.uint32) if strata is None else strata.astype(np.uint32)
    rows, starts, shift = None, np.cumsum(sizes) - sizes, 64
    while True:
        bits = min(shift, max(_FEWEST_BITS, table_bits - (len(starts) - 1).bit_length()))
        shift -= bits
        for block in blocks(len(keys)):
            cells[block] = (cells[block] << bits) | ((keys[block] >> shift) & ((1 << bits) - 1))
        counts = count_each(cells, len(starts) << bits, comm)
        starts = (starts[:, None] + counts.reshape(len(starts), -1).cumsum(axis=1)).ravel() - counts
        first, middle, last = (ends.searchsorted(starts + at, "right") for at in (0, counts // 2, counts - 1))
        parts[slice(None) if rows is None else rows] = (middle % n_parts).astype(parts.dtype)[cells]
        is_divided = first < last
        if not shift or not is_divided.any():
            return parts
        left = np.flatnonzero(is_divided[cells])
        rows, keys, starts = left if rows is None else rows[left], keys[left], starts[is_divided]
        cells = (is_divided.cumsum() - 1).astype(np.uint32)[cells[left]]

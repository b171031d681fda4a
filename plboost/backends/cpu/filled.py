"""Which bins of a small node's sparse features are filled, so that its work follows its entries.

In a slot that `is_tracked`, a sparse feature's bins are zero unless their bit is set. Clearing, recovering,
subtracting and searching then visit only those. A node that takes over its parent's slot keeps the bits,
which are still true of it. Whoever writes other sums into a slot must unset `is_tracked`.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.index.gradient_index import GradientIndex
from plboost.runtime.intrinsics import trailing_zeros
from plboost.runtime.jit import helper

_BINS_PER_ENTRY = 24  # a node is tracked if it has at least so many: beyond, a plain loop over all is quicker


class Filled(NamedTuple):
    bits: np.ndarray  # (slots, words) uint64, over the range of all bins
    is_tracked: np.ndarray  # per slot
    always: np.ndarray  # the bits that every slot starts with: each sparse feature's first, last and default bin
    most_entries: int  # of a tracked node
    defaults: np.ndarray  # per feature, as in the index
    lists: np.ndarray  # (threads, bins): for `list_filled`


def make_filled(index: GradientIndex, n_slots: int, n_threads: int) -> Filled:
    starts, stops = index.offsets[index.sparse], index.offsets[index.sparse + 1]
    always = np.zeros(-(-index.offsets[-1] // 64) * 64, bool)
    always[starts] = always[stops - 1] = always[index.default_bins] = True
    words = np.packbits(always, bitorder="little").view("<u8").astype(np.uint64)
    return Filled(
        np.empty((n_slots, len(words)), np.uint64),
        np.zeros(n_slots, bool),
        words,
        int((stops - starts).sum() - np.count_nonzero(always)) // _BINS_PER_ENTRY,
        index.defaults,
        np.empty((n_threads, (stops - starts).max() + 16), np.uint32),
    )


@helper
def list_filled(bits: np.ndarray, start: int, stop: int, out: np.ndarray) -> int:
    """Write the numbers of the set bits from `start` up to `stop`, less `start`. Returns how many they are."""
    count, ones = uint64(0), ~uint64(0)
    for at in range(start >> 6, (stop + 63) >> 6):
        first = 64 * at - start
        word = bits[uint64(at)] & (ones << uint64(max(-first, 0))) & (ones >> uint64(max(64 * at + 64 - stop, 0)))
        while word:
            out[count] = first + int64(trailing_zeros(word))
            word, count = word & (word - uint64(1)), count + uint64(1)
    return int64(count)

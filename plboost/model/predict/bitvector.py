"""The bit-vector predictor: each of a tree's splits is tested on 512 rows at once, a bit per row.

A *mask* has a bit for each row: row `64 k + j` has bit `k` of byte `j`. Each bin of a number gets the mask of the
rows in it or above, and each category that of the rows that have it. So the rows that a split would send left are
the difference of two masks. For a set of categories, one of those is a union that is made just before.

Every split is visited instead of one path, but in a few vector instructions for all rows, with no branch on them.
That gives a mask for each bit of the rows' leaves, and transposing those gives each row's leaf as a byte.

A shallow tree is padded to a *complete* one, whose leaves are numbered by their paths: bit `d` is set if a row goes
left at depth `d`. The lower bits choose which of that depth's splits is the row's own.

The leaves of any other are numbered from left to right. Let `beyond[i]` be the rows that end at leaf `i` or a later
one. A split over the leaves from `first` up to `end`, whose right child starts at `middle`, gives

    beyond[middle] = beyond[end] | (beyond[first] & ~left)

and bit `k` of a row's leaf is the parity of `beyond` at the multiples of 2^k. A feature's masks come the opposite
way: its bins are transposed, and each of their bits splits a range in two.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.index.binning import Readers, read_bins
from plboost.model.forest import Forest
from plboost.model.predict.plan import ALL, LEAST_DEPTH, MOST_LEAVES, NONE, UNITED, Program, plan
from plboost.runtime.intrinsics import tail, trailing_zeros
from plboost.runtime.jit import helper, inline, kernel
from plboost.runtime.permutes import HAS_PERMUTES, MOST_PICKED, add_picked
from plboost.runtime.simd import (
    FLOATS,
    WORDS,
    aligned,
    broadcast,
    bytes_at,
    load,
    nonzero_bytes,
    pick,
    stay_small,
    store,
)

LANES = 64 * WORDS
_MOST_MASKS = 1 << 19  # they take 64 bytes each, per thread
_TREES = 8  # share each load and store of a score
_EACH_BYTE = 0x0101010101010101


class Scratch(NamedTuple):
    keys: np.ndarray
    bins: np.ndarray
    masks: np.ndarray
    beyond: np.ndarray
    leaves: np.ndarray  # a byte per row, for each of `_TREES`
    sums: np.ndarray


class BitVectorPredictor:
    @staticmethod
    def suits(forest: Forest, used: np.ndarray) -> bool:
        return np.diff(forest.tree_starts).max() < 2 * MOST_LEAVES and forest.n_bins[used].sum() <= _MOST_MASKS

    def __init__(self, forest: Forest, used: np.ndarray) -> None:
        self.program = program = plan(forest, used)
        self._n_masks = int(program.mask_starts[-1] + np.diff(program.union_starts).max() // UNITED + 1)

    def add_scores(self, readers: Readers, start: int, stop: int, scores: np.ndarray) -> None:
        _predict(self.program, readers, start, stop, self.scratch(), scores)

    def scratch(self) -> Scratch:
        return Scratch(
            np.empty(LANES, np.int64),
            aligned(LANES, np.int32),
            aligned(self._n_masks * WORDS, np.uint64),
            aligned((MOST_LEAVES + 8) * WORDS, np.uint64),
            aligned(_TREES * LANES, np.uint8),
            aligned(LANES, np.float64),
        )


@helper
def fill_masks(program: Program, readers: Readers, row: int, n_rows: int, scratch: Scratch) -> bool:
    """Those of all features. Returns whether the rows are *plain*: all numbers, and none missing."""
    stay_small()
    starts, plain = program.mask_starts, broadcast(-1)
    store(scratch.masks, ALL, broadcast(-1))
    store(scratch.masks, NONE, broadcast(0))
    for feature in range(len(readers.columns)):
        read_bins(readers, feature, row, scratch.keys, scratch.bins[:n_rows])
        masks, n_bins = tail(scratch.masks, WORDS * starts[feature]), starts[feature + 1] - starts[feature]
        _split_ranges(scratch.bins, n_bins, scratch.leaves, masks)
        plain = plain & load(masks, n_bins if program.are_categorical[feature] else 1)
        for at in range(n_bins if program.are_categorical[feature] else 0):
            store(masks, at, load(masks, at) ^ load(masks, at + 1))
    return not nonzero_bytes(plain ^ ~uint64(0))


@helper
def _split_ranges(bins: np.ndarray, n_bins: int, bits: np.ndarray, masks: np.ndarray) -> None:
    """Mask `i` gets the rows in bin `i` or above, for `i` up to `n_bins` itself. `bits` is scratch space."""
    stay_small()
    n_bits = int64(0)
    while 1 << n_bits < n_bins:
        if n_bits % 8 == 0:
            for k in range(8):
                store(bits, n_bits + k, bytes_at(bins, k, n_bits))
            _transpose(tail(bits, 8 * WORDS * n_bits))
        n_bits += 1
    store(masks, 0, broadcast(-1))
    store(masks, n_bins, broadcast(0))
    for bit in range(n_bits - 1, -1, -1):
        middle = half = 1 << bit
        is_set, lower = load(bits, bit), broadcast(-1)
        while middle < n_bins:
            upper = load(masks, min(middle + half, n_bins))
            store(masks, middle, upper | (lower & is_set))
            middle, lower = middle + 2 * half, upper


@inline
def _at(array: np.ndarray, word: int) -> Any:
    return load(tail(array, word), 0)


@inline
def _left(masks: np.ndarray, test: Any, is_plain: bool) -> Any:
    """For plain rows, the other mask is always that of all. Loads are what a tree's time goes on."""
    return _at(masks, test.mask) ^ (broadcast(-1) if is_plain else _at(masks, test.other))


@helper
def find_leaves(program: Program, tree: int, is_plain: bool, scratch: Scratch, leaves: np.ndarray) -> None:
    stay_small()
    at, after, masks, beyond = uint64(tree), uint64(tree + 1), scratch.masks, scratch.beyond
    first, end = program.union_starts[at], program.union_starts[after]
    if first < end:
        _unite(program.united[first:end], masks, tail(masks, WORDS * program.mask_starts[-1]))
    first, end, depth = program.leaf_starts[at], program.leaf_starts[after], program.depths[at]
    tests, ranges = tail(program.tests, first), tail(program.ranges, first)
    if depth and is_plain:
        _follow_paths(tests, depth, masks, beyond, leaves, True)
    elif depth:
        _follow_paths(tests, depth, masks, beyond, leaves, False)
    elif is_plain:
        _split_leaves(tests, ranges, end - first, masks, beyond, True)
    else:
        _split_leaves(tests, ranges, end - first, masks, beyond, False)
    if not depth:
        _number_leaves(beyond, end - first, leaves)
    _transpose(leaves)


@inline
def _unite(united: np.ndarray, masks: np.ndarray, unions: np.ndarray) -> None:
    for number in range(len(united) // UNITED):
        own = tail(united, UNITED * number)
        union = _at(masks, own[1]) | _at(masks, own[2]) | _at(masks, own[3]) | _at(masks, own[4])
        store(
            unions,
            number,
            union | _at(masks, own[5]) | _at(masks, own[6]) | _at(masks, own[7]) | _at(masks, own[0]),
        )


@inline
def _choose(bit: Any, if_clear: Any, if_set: Any) -> Any:
    return if_clear ^ (bit & (if_clear ^ if_set))


@inline
def _one_of_four(tests: np.ndarray, at: int, masks: np.ndarray, ones: Any, twos: Any, is_plain: bool) -> Any:
    own = tail(tests, at)
    lower = _choose(ones, _left(masks, own[0], is_plain), _left(masks, own[1], is_plain))
    return _choose(twos, lower, _choose(ones, _left(masks, own[2], is_plain), _left(masks, own[3], is_plain)))


@inline
def _follow_paths(
    tests: np.ndarray, depth: int, masks: np.ndarray, chosen: np.ndarray, bits: np.ndarray, is_plain: bool
) -> None:
    """The splits at depth `d` start at 2^d. The first three bits stay in registers, and choose among eight."""
    ones = _left(masks, tests[1], is_plain)
    twos = _choose(ones, _left(masks, tests[2], is_plain), _left(masks, tests[3], is_plain))
    fours = _one_of_four(tests, int64(4), masks, ones, twos, is_plain)
    for eight in range(1, 1 << (depth - LEAST_DEPTH)):
        lower = _one_of_four(tests, 8 * eight, masks, ones, twos, is_plain)
        store(chosen, eight, _choose(fours, lower, _one_of_four(tests, 8 * eight + 4, masks, ones, twos, is_plain)))
    store(bits, 0, ones)
    store(bits, 1, twos)
    store(bits, 2, fours)
    for bit in range(LEAST_DEPTH, depth):  # halving every deeper level at once moves each up by one
        known = load(chosen, 1)
        store(bits, bit, known)
        for at in range(1, 1 << (depth - bit - 1)):
            store(chosen, at, _choose(known, load(chosen, 2 * at), load(chosen, 2 * at + 1)))
    for bit in range(depth, 8):
        store(bits, bit, broadcast(0))


@inline
def _split_leaves(
    tests: np.ndarray, ranges: np.ndarray, n_leaves: int, masks: np.ndarray, beyond: np.ndarray, is_plain: bool
) -> None:
    store(beyond, 0, broadcast(-1))
    for k in range(8):  # `_number_leaves` reads whole eights
        store(beyond, n_leaves + k, broadcast(0))
    for at in range(1, n_leaves):
        own, right = ranges[uint64(at)], _left(masks, tests[uint64(at)], is_plain) ^ ~uint64(0)
        store(tail(beyond, own.middle), 0, _at(beyond, own.end) | (_at(beyond, own.first) & right))


@inline
def _number_leaves(beyond: np.ndarray, n_leaves: int, bits: np.ndarray) -> None:
    """Each bit of the rows' leaves, by way of their Gray code: its bit `k` changes at the odd multiples of 2^k."""
    ones = twos = fours = broadcast(0)
    for bit in range(3, 8):
        store(bits, bit, ones)
    for at in range((n_leaves + 7) >> 3):
        own, bit = tail(beyond, 8 * WORDS * at), 3 + trailing_zeros((at + 1) | 16)
        ones = ones ^ ((load(own, 1) ^ load(own, 3)) ^ (load(own, 5) ^ load(own, 7)))
        twos, fours = twos ^ (load(own, 2) ^ load(own, 6)), fours ^ load(own, 4)
        store(bits, bit, load(bits, bit) ^ load(own, 8))
    parity = load(bits, 7)
    for bit in range(6, 2, -1):
        parity = parity ^ load(bits, bit)
        store(bits, bit, parity)
    store(bits, 2, parity ^ fours)
    store(bits, 1, parity ^ fours ^ twos)
    store(bits, 0, parity ^ fours ^ twos ^ ones)


@helper
def _transpose(vectors: np.ndarray) -> None:
    """The bits of 8 bytes, one in each vector."""
    _swap_bits(vectors, 4, 0x0F)
    _swap_bits(vectors, 2, 0x33)
    _swap_bits(vectors, 1, 0x55)


@inline
def _swap_bits(vectors: np.ndarray, distance: int, lower: int) -> None:
    """A third of a transposition: blocks so far from the diagonal change sides."""
    for pair in range(4):
        k = pair + (pair & -distance)
        a, b = load(vectors, k), load(vectors, k + distance)
        changes = ((a >> uint64(distance)) ^ b) & uint64(lower * _EACH_BYTE)
        store(vectors, k, a ^ (changes << uint64(distance)))
        store(vectors, k + distance, b ^ changes)


@helper
def _add_values(
    program: Program, first: int, step: int, count: int, n_rows: int, leaves: np.ndarray, sums: np.ndarray
) -> None:
    """Of `count` trees, one by one and in order."""
    if HAS_PERMUTES:
        starts, largest = program.leaf_starts, int64(0)
        for k in range(count):
            largest = max(largest, starts[first + k * step + 1] - starts[first + k * step])
        if largest <= MOST_PICKED:
            for k in range(count):
                start, end = starts[first + k * step], starts[first + k * step + 1]
                add_picked(tail(program.values, start), end - start, tail(leaves, k * LANES), n_rows, sums)
            return
    for vec in range((n_rows + FLOATS - 1) // FLOATS):
        total = load(sums, vec)
        for k in range(count):
            start = program.leaf_starts[uint64(first + k * step)]
            total = total + pick(program.values, start, leaves, k * (LANES // FLOATS) + vec)
        store(sums, vec, total)


@kernel
def _predict(
    program: Program, readers: Readers, start: int, stop: int, scratch: Scratch, scores: np.ndarray
) -> None:
    stay_small()
    leaves, sums = scratch.leaves, scratch.sums
    n_trees, n_outputs = len(program.leaf_starts) - 1, len(scores)
    for row in range(start, stop, LANES):
        n_rows = min(LANES, stop - row)
        is_plain = fill_masks(program, readers, row, n_rows, scratch)
        for output in range(n_outputs):
            out = scores[output][row:]
            for i in range(n_rows):
                sums[i] = out[i]
            for first in range(output, n_trees, _TREES * n_outputs):
                count = min(_TREES, (n_trees - 1 - first) // n_outputs + 1)
                for k in range(count):
                    find_leaves(program, first + k * n_outputs, is_plain, scratch, tail(leaves, k * LANES))
                _add_values(program, first, n_outputs, count, n_rows, leaves, sums)
            for i in range(n_rows):
                out[i] = sums[i]

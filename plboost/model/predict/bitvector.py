"""The bit-vector predictor: each of a tree's splits is tested on 512 rows at once, a bit per row.

A *mask* has a bit for each row: row `64 k + j` has bit `k` of byte `j`. Each cut of a number gets the mask of the
rows above it, and each category that of the rows that have it. So the rows that a split would send left are the
difference of two masks, or the union of a few.

Number a tree's leaves from left to right, and let `beyond[i]` be the rows that end at leaf `i` or a later one. A
split over the leaves from `first` to `last`, whose right child starts at `middle`, gives

    beyond[middle] = beyond[last + 1] | (beyond[first] & ~left)

That visits every split instead of one path, but takes a few vector instructions for all rows, with no branch on
them. Bit `k` of a row's leaf is the parity of `beyond` at the multiples of 2^k, and transposing gives it as a byte.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from plboost.index.binning import Readers, read_bins
from plboost.model.forest import Forest
from plboost.runtime.jit import helper, inline, kernel
from plboost.runtime.simd import FLOATS, WORDS, above, aligned, broadcast, load, narrowed, pick, stay_small, store

LANES = 64 * WORDS
_MOST_LEAVES = 256
_MOST_MASKS = 1 << 19  # they take 64 bytes each, per thread
_WINDOW = 255  # cuts that one byte can tell apart
_TREES = 8  # share each load and store of a score
_EACH_BYTE = 0x0101010101010101

# A number's step has two masks. A category's has the mask before that of bin 1, and the number of its set.
_STEP = np.dtype(
    [("mask", "u4"), ("other", "u4"), ("first", "u1"), ("middle", "u1"), ("last", "u1"), ("is_set", "u1")]
)


class Program(NamedTuple):
    mask_starts: np.ndarray  # per used feature; mask 0 has all rows
    are_categorical: np.ndarray
    steps: np.ndarray
    leaf_starts: np.ndarray  # per tree; it has a step fewer, so its steps start at `leaf_starts[t] - t`
    values: np.ndarray
    set_starts: np.ndarray
    set_bins: np.ndarray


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
        return np.diff(forest.tree_starts).max() < 2 * _MOST_LEAVES and forest.n_bins[used].sum() <= _MOST_MASKS

    def __init__(self, forest: Forest, used: np.ndarray) -> None:
        leaf_starts = (forest.tree_starts + np.arange(forest.n_trees + 1)) // 2
        self.program = Program(
            np.cumsum(np.append(1, forest.n_bins[used] - 1)),
            forest.are_categorical[used],
            np.empty(leaf_starts[-1] - forest.n_trees, _STEP),
            leaf_starts,
            np.empty(leaf_starts[-1]),
            forest.set_starts,
            forest.set_bins.astype(np.int32, copy=False),
        )
        places = np.zeros(len(forest.cuts), np.int64)
        places[used] = np.arange(len(used))
        _plan(forest.nodes, places, *np.empty((2, 2 * _MOST_LEAVES), np.int64), self.program)

    def add_scores(self, readers: Readers, start: int, stop: int, scores: np.ndarray) -> None:
        _predict(self.program, readers, start, stop, self.scratch(), scores)

    def scratch(self) -> Scratch:
        return Scratch(
            np.empty(LANES, np.int64),
            aligned(LANES, np.int32),
            aligned(self.program.mask_starts[-1] * WORDS, np.uint64),
            aligned((_MOST_LEAVES + 1) * WORDS, np.uint64),
            aligned(_TREES * LANES, np.uint8),
            np.zeros(LANES),
        )


@kernel
def _plan(nodes: np.ndarray, places: np.ndarray, sizes: np.ndarray, firsts: np.ndarray, program: Program) -> None:
    """Fill in the steps and the values. `places` are the features' among those that are used.

    `sizes` and `firsts` are scratch space, for how many leaves are below each node of a tree, and the first.
    """
    stay_small()
    starts, firsts[0] = program.leaf_starts, 0
    for tree in range(len(starts) - 1):
        own, at = nodes[2 * starts[tree] - tree : 2 * starts[tree + 1] - tree - 1], starts[tree] - tree
        for number in range(len(own) - 1, -1, -1):
            node = own[number]
            sizes[number] = 1 if node.feature < 0 else sizes[node.left] + sizes[node.left + 1]
        for number in range(len(own)):
            node, first = own[number], firsts[number]
            if node.feature < 0:
                program.values[starts[tree] + first] = node.value
                continue
            step, feature, middle = program.steps[at], places[node.feature], first + sizes[node.left]
            firsts[node.left], firsts[node.left + 1], at = first, middle, at + 1
            step.first, step.middle, step.last = first, middle, first + sizes[number] - 1
            step.is_set, mask = program.are_categorical[feature], program.mask_starts[feature]
            step.mask = mask - 1 if step.is_set else mask + node.cut
            step.other = node.cut if step.is_set else mask * (1 - node.missing_left)


@helper
def fill_masks(
    bins: np.ndarray, is_categorical: bool, start: int, stop: int, narrow: np.ndarray, masks: np.ndarray
) -> None:
    """A feature's: the rows above bin 0, above bin 1 and so on, or for categories those in each bin from 1."""
    stay_small()
    for first in range(start, stop, _WINDOW):
        for k in range(8):
            store(narrow, k, narrowed(bins, k, first - start + 128))
        for at in range(first, min(first + _WINDOW, stop)):
            store(masks, at, above(narrow, at - first - 128))
    for at in range(start, stop - 1 if is_categorical else start):
        store(masks, at, load(masks, at) ^ load(masks, at + 1))


@helper
def find_leaves(program: Program, tree: int, masks: np.ndarray, beyond: np.ndarray, leaves: np.ndarray) -> None:
    stay_small()
    steps = program.steps[program.leaf_starts[tree] - tree : program.leaf_starts[tree + 1] - tree - 1]
    store(beyond, 0, load(masks, 0))
    store(beyond, len(steps) + 1, broadcast(0))
    for at in range(len(steps)):
        step = steps[at]
        if step.is_set:
            left = broadcast(0)
            for k in range(program.set_starts[step.other], program.set_starts[step.other + 1]):
                left = left | load(masks, step.mask + program.set_bins[uint64(k)])
        else:
            left = load(masks, step.mask) ^ load(masks, step.other)
        store(beyond, step.middle, load(beyond, step.last + 1) | (load(beyond, step.first) & (left ^ ~uint64(0))))
    parity = broadcast(0)
    for back in range(8):
        leaf = stride = 128 >> back
        while leaf <= len(steps):
            parity, leaf = parity ^ load(beyond, leaf), leaf + 2 * stride
        store(leaves, 7 - back, parity)
    _swap_bits(leaves, 4, 0x0F)
    _swap_bits(leaves, 2, 0x33)
    _swap_bits(leaves, 1, 0x55)


@inline
def _swap_bits(vectors: np.ndarray, distance: int, lower: int) -> None:
    """A third of the transposition of 8 bytes, one in each vector: blocks so far from the diagonal change sides."""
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
    keys, bins, masks, beyond, leaves, sums = scratch
    starts, n_trees, n_outputs = program.mask_starts, len(program.leaf_starts) - 1, len(scores)
    store(masks, 0, broadcast(-1))
    for row in range(start, stop, LANES):
        n_rows = min(LANES, stop - row)
        for feature in range(len(readers.columns)):
            read_bins(readers, feature, row, keys, bins[:n_rows])
            fill_masks(bins, program.are_categorical[feature], starts[feature], starts[feature + 1], leaves, masks)
        for output in range(n_outputs):
            out = scores[output][row:]
            for i in range(n_rows):
                sums[i] = out[i]
            for first in range(output, n_trees, _TREES * n_outputs):
                count = min(_TREES, (n_trees - 1 - first) // n_outputs + 1)
                for k in range(count):
                    find_leaves(program, first + k * n_outputs, masks, beyond, leaves[k * LANES :])
                _add_values(program, first, n_outputs, count, n_rows, leaves, sums)
            for i in range(n_rows):
                out[i] = sums[i]

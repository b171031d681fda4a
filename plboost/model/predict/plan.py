"""A forest as the bit-vector predictor's program. bitvector.py says what its masks and steps mean."""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.model.forest import Forest
from plboost.runtime.jit import helper, kernel
from plboost.runtime.permutes import MOST_PICKED
from plboost.runtime.simd import WORDS, stay_small

MOST_LEAVES = 256
_SPARE = 2 * MOST_LEAVES  # where a leaf's children are said to be
UNITED = 8  # masks in a union
ALL, NONE = 0, 1  # the first masks. Then come those of the features, and then a tree's unions
LEAST_DEPTH, _MOST_DEPTH = 3, 8  # of a complete tree
_MOST_PADDING = 4  # times its leaves, for a tree to be made complete. Each split then costs a quarter as much

# Masks and leaves are counted in words, which spares a shift for each.
_TEST = np.dtype([("mask", "u4"), ("other", "u4")], align=True)
_RANGE = np.dtype([("first", "u2"), ("middle", "u2"), ("end", "u2")], align=True)


class Program(NamedTuple):
    mask_starts: np.ndarray  # per used feature
    are_categorical: np.ndarray
    depths: np.ndarray  # per tree, if it is complete, and else 0
    leaf_starts: np.ndarray  # per tree, in the next three. It has a split fewer than leaves, and none at its start
    values: np.ndarray
    tests: np.ndarray
    ranges: np.ndarray
    union_starts: np.ndarray  # per tree, in `united`
    united: np.ndarray  # the masks of each union. That of a large set starts with the union before


def plan(forest: Forest, used: np.ndarray) -> Program:
    most_leaves = _MOST_PADDING * (len(forest.nodes) + forest.n_trees) // 2
    most_unions = len(forest.set_starts) + len(forest.set_bins) // (UNITED - 1)
    program = Program(
        np.cumsum(np.append(NONE + 1, forest.n_bins[used])),
        forest.are_categorical[used],
        np.empty(forest.n_trees, np.int64),
        np.zeros(forest.n_trees + 1, np.int64),
        np.empty(most_leaves + MOST_PICKED),
        np.empty(most_leaves, _TEST),
        np.empty(most_leaves, _RANGE),
        np.zeros(forest.n_trees + 1, np.int64),
        np.empty(UNITED * most_unions, np.uint32),
    )
    places = np.zeros(1 + len(forest.cuts), np.int64)
    places[1 + used] = np.arange(len(used))
    sets = forest.set_starts, forest.set_bins.astype(np.int32, copy=False)
    kinds, scratch = np.append(False, forest.are_categorical), np.empty((3, _SPARE + 2), np.int64)
    _plan(forest.nodes, forest.tree_starts, *sets, places, kinds, scratch, program)
    return program


@kernel
def _plan(
    nodes: np.ndarray,
    tree_starts: np.ndarray,
    set_starts: np.ndarray,
    set_bins: np.ndarray,
    places: np.ndarray,
    are_categorical: np.ndarray,
    scratch: np.ndarray,
    program: Program,
) -> None:
    """`places` are the features' among the used. They and `are_categorical` start with one for leaves."""
    stay_small()
    for tree in range(len(tree_starts) - 1):
        own, start = nodes[tree_starts[tree] : tree_starts[tree + 1]], program.leaf_starts[tree]
        program.union_starts[tree + 1], slots = program.union_starts[tree], scratch[0]
        _lay_out(own, tree, slots, scratch[1], scratch[2], program)
        # No branch could be predicted, so a leaf writes the spare test, and a split just past the values.
        spare = program.leaf_starts[tree + 1] - start
        for number in range(len(own)):
            node, slot, is_split = own[number], slots[number], int64(own[number].feature >= 0)
            program.values[uint64(start + slot + (spare - slot) * is_split)] = node.value
            test, feature = program.tests[uint64(start + slot * is_split)], places[uint64(node.feature + 1)]
            present = program.mask_starts[uint64(feature)] + 1
            test.mask, test.other = WORDS * (present + node.cut), WORDS * present * (1 - node.missing_left)
            if are_categorical[uint64(node.feature + 1)]:
                _plan_set(set_bins[set_starts[node.cut] : set_starts[node.cut + 1]], feature, tree, test, program)


@helper
def _lay_out(
    nodes: np.ndarray, tree: int, slots: np.ndarray, sizes: np.ndarray, levels: np.ndarray, program: Program
) -> None:
    """Choose a tree's form, and give each split a slot among its tests, and each leaf one among its values."""
    stay_small()
    start, n_leaves, depth = program.leaf_starts[tree], (len(nodes) + 1) >> 1, int64(LEAST_DEPTH)
    slots[0] = levels[0] = 0
    for number in range(len(nodes)):
        is_split, level, path = int64(nodes[number].feature >= 0), levels[number], slots[number]
        left = uint64(_SPARE + (nodes[number].left - _SPARE) * is_split)
        levels[left] = levels[left + uint64(1)] = level + 1
        slots[number] = slots[left] = path + (is_split << min(level, _MOST_DEPTH))
        slots[left + uint64(1)], depth = path, max(depth, level)
    if depth <= _MOST_DEPTH and 1 << depth <= _MOST_PADDING * n_leaves:
        program.depths[tree], program.leaf_starts[tree + 1] = depth, start + (1 << depth)
        for at in range(start, start + (1 << depth)):  # no row goes left at a split that is only padding
            program.tests[at].mask = program.tests[at].other = ALL
        return
    program.depths[tree], program.leaf_starts[tree + 1] = 0, start + n_leaves
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        sizes[number] = 1 if node.feature < 0 else sizes[node.left] + sizes[node.left + 1]
    # Breadth first, so that a split seldom waits for what the one before it stores.
    queue, slots[0], n_splits = levels, 0, int64(0)
    for at in range(len(nodes)):
        number = queue[at]
        if nodes[number].feature >= 0:
            left, first, n_splits = nodes[number].left, slots[number], n_splits + 1
            queue[2 * n_splits - 1], queue[2 * n_splits] = left, left + 1
            own, middle = program.ranges[start + n_splits], first + sizes[left]
            own.first, own.middle, own.end = WORDS * first, WORDS * middle, WORDS * (first + sizes[number])
            slots[number], slots[left], slots[left + 1] = n_splits, first, middle


@helper
def _plan_set(bins: np.ndarray, feature: int, tree: int, test: Any, program: Program) -> None:
    """Unite the masks of some ascending bins, or of all others if those are fewer."""
    stay_small()
    start, united, at = program.mask_starts[feature], program.united, program.union_starts[tree + 1]
    n_bins, passed = program.mask_starts[feature + 1] - start, int64(0)
    is_inverted, latest = 2 * len(bins) > n_bins, int64(NONE)  # the mask that holds the union so far
    for k in range(n_bins if is_inverted else len(bins)):
        if is_inverted and passed < len(bins) and bins[passed] == k:
            passed += 1
            continue
        mask = start + (k if is_inverted else bins[k])
        if latest == NONE:
            latest = mask
            continue
        if at % UNITED == 0:
            united[at], at = WORDS * latest, at + 1
            latest = program.mask_starts[-1] + (at - program.union_starts[tree]) // UNITED
        united[at], at = WORDS * mask, at + 1
    while at % UNITED:
        united[at], at = WORDS * NONE, at + 1
    program.union_starts[tree + 1] = at
    test.mask, test.other = WORDS * latest, WORDS * (ALL if is_inverted else NONE)

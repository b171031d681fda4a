"""Scoring a forest that has shared trees. Each is visited once, and adds a vector to each row.

The ordinary predictors find the leaves, in a copy of the forest whose shared leaves hold the numbers of their
vectors. A block's scores are kept row by row, so that adding a vector takes a few instructions.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.index.binning import BLOCK, Readers, read_bins
from plboost.model.forest import Forest
from plboost.model.predict import bitvector, plan, walk
from plboost.model.predict.bitvector import LANES, BitVectorPredictor
from plboost.model.predict.walk import TreeWalker
from plboost.runtime.jit import helper, kernel
from plboost.runtime.quads import QUAD, put_quad, quad_at
from plboost.runtime.simd import stay_small

_TREES = 4  # shared ones, which share each load and store of a score


class _Leaves(NamedTuple):
    outputs: np.ndarray  # per tree: the one that it adds to, or -1 for all
    vectors: np.ndarray  # flat, and one whole quad longer


class _Block(NamedTuple):
    sums: np.ndarray  # (rows, outputs rounded up to whole quads)
    found: np.ndarray  # what each row's leaf holds
    waiting: np.ndarray  # (_TREES, rows): where the vectors start that have yet to be added


class VectorPredictor:
    def __init__(self, forest: Forest, used: np.ndarray) -> None:
        nodes, (n_vectors, n_outputs) = forest.nodes.copy(), forest.vectors.shape
        nodes["value"][forest.has_vector] = np.arange(n_vectors) * n_outputs
        kind = BitVectorPredictor if BitVectorPredictor.suits(forest, used) else TreeWalker
        self._finder = kind(replace(forest, nodes=nodes), used)
        outputs = np.where(forest.is_shared, -1, forest.shown_starts[:-1] % n_outputs)
        self._leaves = _Leaves(outputs, np.append(forest.vectors, np.zeros(QUAD, forest.vectors.dtype)))

    def add_scores(self, readers: Readers, start: int, stop: int, scores: np.ndarray) -> None:
        finder, is_walk = self._finder, isinstance(self._finder, TreeWalker)
        n_rows = min(BLOCK if is_walk else LANES, stop - start)
        sums = np.zeros((n_rows, -(-len(scores) // QUAD) * QUAD))
        block = _Block(sums, np.empty(n_rows), np.empty((_TREES, n_rows), np.int64))
        add = _by_walking if is_walk else _by_bit_vectors
        add(finder.program, self._leaves, readers, start, stop, finder.scratch(), block, scores)


@helper
def _move(sums: np.ndarray, scores: np.ndarray, first: int, n_rows: int, is_back: bool) -> None:
    for output in range(len(scores)):
        own = scores[output][first:]
        for i in range(n_rows):
            if is_back:
                own[i] = sums[i, output]
            else:
                sums[i, output] = own[i]


@helper
def _add_waiting(vectors: np.ndarray, block: _Block, n_waiting: int, n_rows: int) -> None:
    """One by one and in order. A row's last quad may take values of the next vector, which nobody reads."""
    sums, waiting, width = block.sums, block.waiting, block.sums.shape[1]
    if n_waiting == _TREES:
        for i in range(n_rows):
            a, b, c, d = waiting[0, i], waiting[1, i], waiting[2, i], waiting[3, i]
            for k in range(0, width, QUAD):
                total = quad_at(sums, i * width + k) + quad_at(vectors, a + k) + quad_at(vectors, b + k)
                put_quad(sums, i * width + k, total + quad_at(vectors, c + k) + quad_at(vectors, d + k))
        return
    for tree in range(n_waiting):
        for i in range(n_rows):
            for k in range(0, width, QUAD):
                put_quad(sums, i * width + k, quad_at(sums, i * width + k) + quad_at(vectors, waiting[tree, i] + k))


@helper
def _take(leaves: _Leaves, tree: int, block: _Block, n_waiting: int, n_rows: int) -> int:
    """Add what has been found for a tree, or let it wait for more shared ones. Returns how many wait."""
    output, found = leaves.outputs[tree], block.found
    if output >= 0:
        for i in range(n_rows):
            block.sums[i, uint64(output)] += found[i]
        return 0
    starts = block.waiting[n_waiting]
    for i in range(n_rows):
        starts[i] = int64(found[i])
    if n_waiting + 1 < _TREES and tree + 1 < len(leaves.outputs) and leaves.outputs[tree + 1] < 0:
        return n_waiting + 1
    _add_waiting(leaves.vectors, block, n_waiting + 1, n_rows)
    return 0


@kernel
def _by_bit_vectors(
    program: plan.Program,
    leaves: _Leaves,
    readers: Readers,
    start: int,
    stop: int,
    scratch: bitvector.Scratch,
    block: _Block,
    scores: np.ndarray,
) -> None:
    stay_small()
    numbers = scratch.leaves
    for first in range(start, stop, LANES):
        n_rows, n_waiting = min(LANES, stop - first), int64(0)
        is_plain = bitvector.fill_masks(program, readers, first, n_rows, scratch)
        _move(block.sums, scores, first, n_rows, False)
        for tree in range(len(leaves.outputs)):
            bitvector.find_leaves(program, tree, is_plain, scratch, numbers)
            values = program.values[program.leaf_starts[tree] :]
            for i in range(n_rows):
                block.found[i] = values[numbers[i]]
            n_waiting = _take(leaves, tree, block, n_waiting, n_rows)
        _move(block.sums, scores, first, n_rows, True)


@kernel
def _by_walking(
    program: walk.Program,
    leaves: _Leaves,
    readers: Readers,
    start: int,
    stop: int,
    scratch: tuple[np.ndarray, ...],
    block: _Block,
    scores: np.ndarray,
) -> None:
    keys, bins, places = scratch
    for first in range(start, stop, BLOCK):
        at, n_waiting = places[0][: stop - first], int64(0)
        for feature in range(len(readers.columns)):
            read_bins(readers, feature, first, keys, bins[feature * BLOCK :][: len(at)])
        _move(block.sums, scores, first, len(at), False)
        for tree in range(len(leaves.outputs)):
            walk.descend(program, program.roots[tree], bins, at, places[1])
            for i in range(len(at)):
                block.found[i] = program.values[at[i]]
            n_waiting = _take(leaves, tree, block, n_waiting, len(at))
        _move(block.sums, scores, first, len(at), True)

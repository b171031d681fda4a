"""Scoring by walking from the root. It serves trees of any size."""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.index.binning import BLOCK, Readers, read_bins
from plboost.model.forest import Forest
from plboost.runtime.jit import helper, inline, kernel

# At a number, a row goes left if `bin - low < cut`, unsigned. A leaf is such a step, whose left child is itself.
# At a set, `set_mask` is all ones and `cut` is the first word of its bits, or if it `is_listed` its number.
_STEP = np.dtype(
    [("left", "u4"), ("column", "u4"), ("cut", "u4"), ("low", "u1"), ("set_mask", "i1"), ("is_listed", "?")],
    align=True,
)
# A set that would take more words than this for each of its bins is searched instead, in the forest's own list.
_MOST_WORDS = 4
# The costliest tests of a forest. Each has a loop of its own: a call, even one never made, slows a walk by half.
NUMBERS, SETS, LISTS = range(3)


class Program(NamedTuple):
    steps: np.ndarray  # per node
    words: np.ndarray
    values: np.ndarray
    roots: np.ndarray
    set_starts: np.ndarray
    set_bins: np.ndarray
    tests: int


class TreeWalker:
    def __init__(self, forest: Forest, used: np.ndarray) -> None:
        nodes, is_set = forest.nodes, forest.is_set
        is_split = nodes["feature"] >= 0
        n_words = (forest.n_bins[nodes["feature"][is_set]] + 63) // 64
        has_words = n_words <= _MOST_WORDS * (np.diff(forest.set_starts) + 1)
        word_starts, (sets, bins) = np.cumsum(np.append(1, n_words * has_words)), forest.set_members()
        words, sets, bins = np.zeros(word_starts[-1], np.uint64), sets[has_words[sets]], bins[has_words[sets]]
        np.bitwise_or.at(words, word_starts[sets] + bins // 64, uint64(1) << (bins % 64).astype(np.uint64))

        steps = np.zeros(len(nodes), _STEP)
        steps["left"] = np.where(is_split, forest.left, np.arange(len(nodes)))
        steps["column"], steps["low"] = used.searchsorted(nodes["feature"]), is_split & (nodes["missing_left"] == 0)
        steps["cut"] = np.where(is_split, nodes["cut"].astype(np.uint32) + nodes["missing_left"], 2**32 - 1)
        steps["cut"][is_set] = np.where(has_words, word_starts[:-1], nodes["cut"][is_set])
        steps["set_mask"][is_set], steps["is_listed"][is_set] = -1, ~has_words
        lists = forest.set_starts, forest.set_bins.astype(np.int32, copy=False)
        roots = forest.tree_starts[:-1].astype(np.int64)
        tests = LISTS if not has_words.all() else SETS if len(has_words) else NUMBERS
        self.program = Program(steps, words, nodes["value"].copy(), roots, *lists, tests)
        self._n_used = len(used)

    def add_scores(self, readers: Readers, start: int, stop: int, scores: np.ndarray) -> None:
        _walk(self.program, readers, start, stop, *self.scratch(), scores, np.empty((0, 0), np.int32))

    def find_leaves(self, readers: Readers, start: int, stop: int, leaves: np.ndarray) -> None:
        _walk(self.program, readers, start, stop, *self.scratch(), np.empty((0, 0)), leaves)

    def scratch(self) -> tuple[np.ndarray, ...]:
        return np.empty(BLOCK, np.int64), np.empty(self._n_used * BLOCK, np.int32), np.empty((2, BLOCK), np.uint32)


@helper
def is_member(starts: np.ndarray, bins: np.ndarray, number: int, bin: int) -> bool:
    """Whether the set of that number lists a bin."""
    low, high = starts[number], starts[number + 1]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if bins[middle] <= bin else (low, middle)
    return low < high and bins[low] == bin


@inline
def child_of(program: Program, step: Any, bin: int, tests: int) -> int:
    """The node that a row goes to. One test without branches serves numbers and sets."""
    cut = uint64(step.cut)
    if tests == NUMBERS:
        return step.left + uint64(bin - step.low >= cut)
    if tests == LISTS and step.is_listed:
        return step.left + uint64(not is_member(program.set_starts, program.set_bins, int64(cut), int64(bin)))
    mask = uint64(int64(step.set_mask))
    word = program.words[(cut + (bin >> uint64(6))) & mask]  # the first is empty
    goes_left = uint64(bin - step.low < cut & ~mask) | (word >> (bin & uint64(63)))
    return step.left + (~goes_left & uint64(1))


@inline
def _move(program: Program, bins: np.ndarray, at: np.ndarray, moving: np.ndarray, tests: int) -> int:
    """Move some rows down a level, and keep those that go on. The rows are independent, so their loads overlap."""
    steps, still = program.steps, uint64(0)
    for k in range(len(moving)):
        row = moving[k]
        step = steps[at[row]]
        child = child_of(program, step, uint64(bins[step.column * uint64(BLOCK) + row]), tests)
        at[row], moving[still] = child, row
        still += uint64(steps[child].left != child)
    return int64(still)


@helper
def descend(program: Program, root: int, bins: np.ndarray, at: np.ndarray, moving: np.ndarray) -> None:
    for i in range(len(at)):
        at[i], moving[i] = root, i
    n_moving = len(at) if program.steps[root].left != root else 0
    while n_moving:
        if program.tests == LISTS:
            n_moving = _move(program, bins, at, moving[:n_moving], LISTS)
        else:
            n_moving = _move(program, bins, at, moving[:n_moving], SETS)


@kernel
def _walk(
    program: Program,
    readers: Readers,
    start: int,
    stop: int,
    keys: np.ndarray,
    bins: np.ndarray,
    places: np.ndarray,
    scores: np.ndarray,
    leaves: np.ndarray,
) -> None:
    for first in range(start, stop, BLOCK):
        at = places[0][: stop - first]
        for feature in range(len(readers.columns)):
            read_bins(readers, feature, first, keys, bins[feature * BLOCK :][: len(at)])
        for tree in range(len(program.roots)):
            descend(program, program.roots[tree], bins, at, places[1])
            if len(scores):
                out = scores[tree % len(scores)][first:]
                for i in range(len(at)):
                    out[i] += program.values[at[i]]
            else:
                for i in range(len(at)):
                    leaves[first + i, tree] = at[i] - program.roots[tree]

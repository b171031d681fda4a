"""Scoring by walking from the root. It serves trees of any size."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.index.binning import BLOCK, Readers, read_bins
from plboost.model.forest import Forest
from plboost.runtime.jit import helper, inline, kernel

# A row goes left if `bin - low < width`, unsigned, or if its bit is set. Numbers point at an empty word,
# and categories have no width, so that one test without branches serves both.
_STEP = np.dtype(
    [(name, "u4") for name in ("bins", "left", "low", "width", "word", "word_mask", "set", "is_listed")]
)
# A set that would take more words than this for each of its bins is searched instead, in the forest's own list.
_MOST_WORDS = 4


class Program(NamedTuple):
    steps: np.ndarray  # per node; a leaf's `left` is 0
    words: np.ndarray
    values: np.ndarray
    roots: np.ndarray
    set_starts: np.ndarray
    set_bins: np.ndarray
    has_lists: bool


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
        steps["bins"], steps["left"] = used.searchsorted(nodes["feature"]) * BLOCK, forest.left * is_split
        steps["low"] = 1 - nodes["missing_left"]
        steps["width"] = (nodes["cut"] + nodes["missing_left"]) * ~is_set
        steps["word"][is_set], steps["word_mask"][is_set] = word_starts[:-1] * has_words, (2**32 - 1) * has_words
        steps["set"], steps["is_listed"][is_set] = nodes["cut"], ~has_words
        lists = forest.set_starts, forest.set_bins.astype(np.int32, copy=False), not has_words.all()
        roots = forest.tree_starts[:-1].astype(np.int64)
        self.program = Program(steps, words, nodes["value"].copy(), roots, *lists)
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
def _move(program: Program, bins: np.ndarray, at: np.ndarray, moving: np.ndarray, has_lists: bool) -> int:
    """Move some rows down a level, and keep those that go on. The rows are independent, so their loads overlap."""
    steps, still = program.steps, uint64(0)
    for k in range(len(moving)):
        row = moving[k]
        step = steps[at[row]]
        bin = uint64(bins[step.bins + row])
        word = program.words[step.word + ((bin >> uint64(6)) & step.word_mask)]
        goes_left = uint64(bin - step.low < step.width) | (word >> (bin & uint64(63)))
        if has_lists and step.is_listed:
            goes_left = uint64(is_member(program.set_starts, program.set_bins, step.set, int64(bin)))
        child = step.left + (~goes_left & uint64(1))
        at[row], moving[still] = child, row
        still += uint64(steps[child].left != 0)
    return int64(still)


@helper
def descend(program: Program, root: int, bins: np.ndarray, at: np.ndarray, moving: np.ndarray) -> None:
    for i in range(len(at)):
        at[i], moving[i] = root, i
    n_moving = len(at) if program.steps[root].left else 0
    while n_moving:
        if program.has_lists:  # a loop of its own: a call, even one never made, slows it by half
            n_moving = _move(program, bins, at, moving[:n_moving], True)
        else:
            n_moving = _move(program, bins, at, moving[:n_moving], False)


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

"""Scoring one row: its values become bins, and then all trees are walked side by side."""

import math
import struct
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.data.column import TIME_KINDS, Place
from plboost.data.encoding import Cross, Row, RowEncoder, picker
from plboost.data.schema import Cuts, Feature
from plboost.index.thresholds import as_float64
from plboost.model.forest import Forest
from plboost.model.predict.scorer import Scorer
from plboost.model.predict.walk import LISTS, NUMBERS, SETS, Program, child_of
from plboost.runtime.intrinsics import pointer
from plboost.runtime.jit import helper, inline, kernel, pinned

_WHOLE_IN_FLOAT64 = 2**53
_TREES = 256  # are walked at a time, so that the nodes that they have reached stay in the first-level cache
_NO_SCORES = np.empty((0, 1))


class _Search(NamedTuple):
    columns: np.ndarray  # of each number that the kernel is given: its feature's place among those that are used
    starts: np.ndarray  # of the thresholds of the first numbers, and the end of the last. The others are bins
    thresholds: np.ndarray


class _Vectors(NamedTuple):
    """Of a forest that has shared trees."""

    outputs: np.ndarray  # per tree: the one that it adds to, or -1 for all
    values: np.ndarray  # per node: what it adds, or in a shared tree the number of its vector
    vectors: np.ndarray


class RowScorer:
    """Gives the bits of its `Scorer`. It holds nothing that a call changes, so threads can share it."""

    def __init__(self, scorer: Scorer, positions: Mapping[Place, int]) -> None:
        """`positions` say where each plain feature is in a row."""
        self._scorer, self._positions, self._program = scorer, positions, scorer.walk.program
        used = dict(enumerate(scorer.forest.cuts[feature] for feature in scorer.used.tolist()))
        groups = _encoded_together(used)
        encoded = {at: used[at] for group in groups for at in group}
        plain = {at: cuts for at, cuts in used.items() if at not in encoded and _compares_as_float(cuts)}
        binned = {at: cuts for at, cuts in used.items() if at not in encoded and at not in plain}
        self._plain = picker([positions[cuts.feature.place] for cuts in plain.values()])
        self._encoders = [_encoder([used[at].feature for at in group], positions) for group in groups]
        self._binned = [(positions[cuts.feature.place], bin_finder(cuts)) for cuts in binned.values()]
        thresholds = [as_float64(cuts.points) for cuts in (plain | encoded).values()]
        self._search = _Search(
            np.array([*plain, *encoded, *binned], np.int64),
            np.cumsum([0, *map(len, thresholds)], dtype=np.int64),
            np.concatenate([np.empty(0), *thresholds]),
        )
        self._pack = struct.Struct(f"{len(used)}d").pack  # twice as fast as filling an array from a list
        self._n_used, self._size = len(used), len(used) + len(self._program.roots) + _TREES
        self._base_scores, self._walk = (scorer.base_scores + 0.0)[:, None], pinned(_walk_row)
        self._vectors, self._add_vectors = _vectors_of(scorer.forest), pinned(_add_vectors)

    def scores(self, row: Row, offset: float | None = None) -> np.ndarray:
        """The (outputs, 1) raw scores."""
        scores = self._base_scores.copy() if offset is None else self._scorer.base_scores[:, None] + offset
        if self._scorer.trend:
            scores += self.trend_scores(row)
        if self._vectors is None:
            self._find(row, scores)
        else:
            self._add_vectors(self._vectors, self._find(row, _NO_SCORES), self._n_used, scores)
        return scores

    def trend_scores(self, row: Row) -> np.ndarray:
        scorer = self._scorer
        assert scorer.trend
        feature = scorer.forest.cuts[scorer.trend_at].feature
        return scorer.trend.row_scores(row[self._positions[feature.place]], feature.kind)

    def bins(self, row: Row) -> np.ndarray:
        """Of the features that are used."""
        return self._find(row, _NO_SCORES)[: self._n_used]

    def leaves(self, row: Row) -> np.ndarray:
        """Each as its node's number in its tree. The trees are those that are shown."""
        leaves = self._find(row, _NO_SCORES)[self._n_used : -_TREES] - self._program.roots
        return leaves if self._vectors is None else leaves.repeat(self._scorer.forest.copies)

    def _find(self, row: Row, scores: np.ndarray) -> np.ndarray:
        """The bins, then the node that each tree ends at, and then scratch space. Adds to any scores."""
        numbers = [*self._plain(row)]
        for encode in self._encoders:
            numbers += encode(row)
        if self._binned:
            numbers += [find_bin(row[at]) for at, find_bin in self._binned]
        found = np.empty(self._size, np.uint32)
        self._walk(self._program, self._search, array("d", self._pack(*numbers)), found, scores)
        return found


def few_rows(forest: Forest) -> int:
    """So many are scored sooner one at a time than as columns. The costs are in microseconds."""
    per_call = 60 + 8 * len(forest.cuts) + len(forest.nodes) / 500
    return int(per_call / (4 + len(forest.cuts) / 6 + forest.n_trees / 60))


def _vectors_of(forest: Forest) -> _Vectors | None:
    if not len(forest.shared):
        return None
    values = np.where(forest.has_vector, np.cumsum(forest.has_vector) - 1, forest.nodes["value"])
    outputs = np.where(forest.is_shared, -1, forest.shown_starts[:-1] % forest.vectors.shape[1])
    return _Vectors(outputs, values, np.require(forest.vectors, requirements=["C", "A", "W"]))


def _compares_as_float(cuts: Cuts) -> bool:
    """Rounding an integer to a float can change its bin only if a threshold is that wide too."""
    points = cuts.points.astype(np.float64)
    return cuts.feature.kind == "number" and not (np.isfinite(points) & (abs(points) >= _WHOLE_IN_FLOAT64)).any()


def bin_finder(cuts: Cuts) -> Callable[[Any], int]:
    """Python compares integers of any size with floats, and rounds neither."""
    if cuts.feature.kind == "category":
        bins = cuts.category_bins
        return lambda value: bins.get(value, 0)
    points = cuts.points.tolist()
    if cuts.feature.kind in TIME_KINDS:
        points = [math.floor(each) * cuts.feature.tick if math.isfinite(each) else each for each in points]
    return lambda value: 1 + bisect_left(points, value) if value == value else 0


def _encoded_together(used: Mapping[int, Cuts]) -> list[list[int]]:
    """The encodings of one kind and column share work, and so do all crosses of one kind."""
    groups = defaultdict(list)
    for at, cuts in used.items():
        if encoding := cuts.feature.encoding:
            groups[type(encoding), None if isinstance(encoding, Cross) else cuts.feature.place].append(at)
    return list(groups.values())


def _encoder(features: list[Feature], positions: Mapping[Place, int]) -> RowEncoder:
    encodings = [each.encoding for each in features if each.encoding]
    return type(encodings[0]).row_encoder(encodings, features[0].place, positions)


@helper
def _find_bins(search: _Search, numbers: Any, bins: np.ndarray) -> None:
    n_searched = len(search.starts) - 1
    for at in range(n_searched):
        value, first = numbers[at], uint64(search.starts[at])
        low, count = first, uint64(search.starts[at + 1]) - first
        while count:
            half = (count + uint64(1)) >> uint64(1)
            low += half * uint64(search.thresholds[low + half - uint64(1)] < value)
            count -= half
        bins[search.columns[at]] = (low - first + uint64(1)) * uint64(value == value)
    for at in range(n_searched, len(numbers)):
        bins[search.columns[at]] = int64(numbers[at])


@inline
def _move(program: Program, bins: np.ndarray, at: np.ndarray, moving: np.ndarray, tests: int) -> int:
    """Move down a level in some trees, and keep those that go on. They are independent, so their loads overlap."""
    steps, still = program.steps, uint64(0)
    for k in range(len(moving)):
        tree = moving[k]
        step = steps[at[tree]]
        child = child_of(program, step, uint64(bins[step.column]), tests)
        at[tree], moving[still] = child, tree
        still += uint64(steps[child].left != child)
    return int64(still)


@helper
def _descend(program: Program, bins: np.ndarray, at: np.ndarray, moving: np.ndarray) -> None:
    n_moving = len(moving) if len(bins) else 0
    while n_moving:
        if program.tests == NUMBERS:
            n_moving = _move(program, bins, at, moving[:n_moving], NUMBERS)
        elif program.tests == SETS:
            n_moving = _move(program, bins, at, moving[:n_moving], SETS)
        else:
            n_moving = _move(program, bins, at, moving[:n_moving], LISTS)


@kernel
def _walk_row(program: Program, search: _Search, numbers: Any, found: np.ndarray, scores: np.ndarray) -> None:
    n_trees, n_outputs = len(program.roots), len(scores)
    bins, at, moving = found[: len(numbers)], found[len(numbers) :], found[len(numbers) + n_trees :]
    _find_bins(search, numbers, bins)
    for first in range(0, n_trees, _TREES):
        count = min(_TREES, n_trees - first)
        for k in range(count):
            at[uint64(first + k)], moving[k] = program.roots[uint64(first + k)], first + k
        _descend(program, bins, at, moving[:count])
    for output in range(n_outputs):
        total = scores[output, 0]
        for tree in range(output, n_trees, n_outputs):
            total += program.values[at[uint64(tree)]]
        scores[output, 0] = total


@kernel
def _add_vectors(leaves: _Vectors, found: np.ndarray, first: int, scores: np.ndarray) -> None:
    for tree in range(len(leaves.outputs)):
        value = leaves.values[found[uint64(first + tree)]]
        if leaves.outputs[tree] >= 0:
            scores[leaves.outputs[tree], 0] += value
        else:
            vector, totals = leaves.vectors[int64(value)], pointer(scores.ctypes.data, np.float64)
            for output in range(len(vector)):
                totals[output] += vector[output]

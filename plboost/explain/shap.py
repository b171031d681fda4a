"""Exact path-dependent SHAP values, by quadrature, for 16 rows at a time.

Let each feature be known with probability t, and let a row follow a split whose feature is known, and divide
by the covers at the others. A feature's Shapley value is the integral over t, from 0 to 1, of what knowing it
adds to the expected score. That is a polynomial of a degree below the number of distinct features on a path,
so a Gauss-Legendre rule of half as many points is exact.

At one t the tree is a chain of chances. Take a split that sends `share` of its cover left, and let `unknown`
be the product of the shares on the way through the earlier splits on its feature. A row that went another way
at one of those can be here only if the feature is unknown. For any other row, with a = t + (1 - t) unknown:

    surprise  = (1 if it goes left, else 0) - share
    goes left = share + surprise t / a
    credit    = P(reaching the split) (E[left] - E[right]) surprise unknown / a^2

So one pass down gives each split's chance, and one pass up gives the expected values and the credits. Nothing
is divided by a cover, and the work per row is splits times points, however deep the tree.

The interaction of two features is half the integral of the second derivative, by the chances that each is known.
A split's credit is in proportion to the chance of each turn above it. So the split's feature and a turn's share
half of that credit times the turn's `growth`, the derivative in t of the log of its chance. Over the turns on one
feature the growths add up to -1 / (1 - t), plus 1 / ((1 - t) a) if the row follows them all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int8, int64, uint32

from plboost.data.column import Column
from plboost.explain.ancestry import Ancestry
from plboost.explain.folding import Folding, pair_line
from plboost.index.binning import NO_READERS, Readers, read_bins
from plboost.model.predict.scorer import Scorer
from plboost.model.predict.walk import Program, is_member
from plboost.numerics.quadrature import gauss_legendre
from plboost.runtime.cached import cached_property
from plboost.runtime.jit import helper, inline, kernel, pinned
from plboost.runtime.simd import FLOATS, aligned, broadcast, by_sign, load, store

_WORK = 15  # of one split at one point of the quadrature, in nodes scored
_PAIR_WORK = 3  # times as much
_RUN = 256  # rows that go through one tree before the next, which share the cost of fetching it

_SPLIT = np.dtype(
    [
        *((name, "f8") for name in ("share", "unknown", "left_value", "right_value")),
        *((name, "i4") for name in ("node", "column", "credited", "slot", "parent")),  # the root's is -1
        ("earlier", "i4"),  # in its tree, the nearest split above on the same feature, or -1
        ("earlier_side", "i1"),  # the side of that one that this is on: 1 for left, -1 for right
        *((name, "?") for name in ("left_is_leaf", "right_is_leaf")),
    ],
    align=True,
)


class _Plan(NamedTuple):
    tests: Program
    splits: np.ndarray  # parents first
    split_starts: np.ndarray
    tour: np.ndarray  # depth first: twice a split's number in its tree on the way down, and one more on the way up
    tour_starts: np.ndarray
    rules: np.ndarray  # (point, weight) rows
    rule_spans: np.ndarray  # per tree


class _Scratch(NamedTuple):
    keys: np.ndarray
    bins: np.ndarray  # per column, a run of rows
    sides: np.ndarray  # per split of a tree, a run of rows: 1 left, -1 right, 0 gone another way earlier
    slots: np.ndarray  # two per depth, of a vector per point: a node's chance, and later its expected value
    credits: np.ndarray  # per vector of rows, a vector per credited feature or pair of them
    growths: np.ndarray  # as `slots`, of the turn into a node; the root's holds a credit. Empty without pairs


class Shap:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer, forest, used, tests = scorer, scorer.forest, scorer.used, scorer.walk.program
        nodes, ancestry, roots = forest.nodes, Ancestry(forest), forest.tree_starts[:-1]
        at = np.flatnonzero(nodes["feature"] >= 0)
        left, split_starts = forest.left[at], at.searchsorted(forest.tree_starts)
        first = np.repeat(split_starts[:-1], np.diff(split_starts))

        splits, turn = np.zeros(len(at), _SPLIT), ancestry.last_turn[at]
        splits["node"], splits["column"] = at, used.searchsorted(nodes["feature"][at])
        players = np.unique(forest.players[used])
        splits["credited"] = players.searchsorted(forest.players[nodes["feature"][at]])
        splits["share"], splits["unknown"] = ancestry.share[left], ancestry.unknown[at]
        splits["slot"] = 2 * ancestry.depth[at] + ancestry.is_right[at]
        splits["parent"] = np.where(ancestry.depth[at] > 0, at.searchsorted(ancestry.parent[at]) - first, -1)
        splits["earlier"] = np.where(turn >= 0, at.searchsorted(ancestry.parent[turn]) - first, -1)
        splits["earlier_side"] = np.where(ancestry.is_right[turn], -1, 1)
        for side, children in (("left", left), ("right", left + 1)):
            splits[f"{side}_value"] = nodes["value"][children]
            splits[f"{side}_is_leaf"] = nodes["feature"][children] < 0

        tour, numbers = np.empty(2 * len(at), np.int32), np.arange(len(at)) - first
        down = 2 * first + ancestry.entry[at]
        tour[down], tour[down + 2 * ancestry.n_splits[at] - 1] = 2 * numbers, 2 * numbers + 1
        idle = np.sort(down[ancestry.n_splits[at] == 1])  # a leaf's chance is never needed
        tour_starts = 2 * split_starts - idle.searchsorted(2 * split_starts)

        n_points = np.maximum(1, (np.maximum.reduceat(ancestry.n_features, roots) + 1) // 2)
        sizes, rule = np.unique(n_points, return_inverse=True)
        rules, ends = np.concatenate([gauss_legendre(size) for size in sizes.tolist()]), np.cumsum(sizes)[rule]
        spans = np.column_stack([ends - n_points, ends])

        self._plan = _Plan(tests, splits, split_starts, np.delete(tour, idle), tour_starts, rules, spans)
        self._used, self._most_splits = used, int(np.diff(split_starts).max())
        self._n_slots = int((2 * (np.maximum.reduceat(ancestry.depth, roots) + 1) * n_points).max())
        self._n_players, self._explain = len(players), pinned(_explain)
        self.cost = int(np.diff(split_starts) @ n_points)  # of a row
        self.expected = np.cumsum(ancestry.expected[roots].reshape(-1, len(scorer.base_scores)), axis=0)[-1]
        self.folding = Folding(forest, players, self._of_probes) if (players >= len(forest.plain)).any() else None
        self._credited = self.folding.credited if self.folding else players

    def values(self, columns: Sequence[Column], offsets: np.ndarray | None = None) -> np.ndarray:
        """The (outputs, features + 1, rows) SHAP values. The last is the base: the mean score, and the offset."""
        return self._of_columns(columns, offsets, False, self.cost)

    def interactions(self, columns: Sequence[Column], offsets: np.ndarray | None = None) -> np.ndarray:
        """The (outputs, lines, rows) values, at their `pair_lines`. Any trend, zeros and the base come last."""
        return self._of_columns(
            columns, offsets, True, _PAIR_WORK * self.cost + _count_lines(self._n_players, True)
        )

    def of_row(
        self,
        bins: np.ndarray,
        crossed: list[int],
        offsets: np.ndarray | None,
        trend: np.ndarray | None,
        has_pairs: bool,
    ) -> np.ndarray:
        """`values` or `interactions` of one row.

        It comes as its bins of the features that are used, those by the cuts of `folding`, and its trend's terms.
        """
        (values, lines), scratch = self._start(1, offsets, has_pairs), self._scratch(has_pairs)
        scratch.bins[::_RUN] = bins
        if self.folding:
            given = self._of_players(self._plan, NO_READERS, 0, 1, scratch)
            self.folding.add(given, np.array(crossed, np.uint16)[:, None], has_pairs, values, 0)
        else:
            self._explain(self._plan, NO_READERS, lines, 0, 1, 0, scratch, values)
        return self._with_trend(values, trend, has_pairs)

    @cached_property
    def pair_lines(self) -> np.ndarray:
        """For each two features. A pair has one line, and none if no split uses one of the two."""
        lines, (high, low) = np.full([len(self._scorer.forest.plain)] * 2, -2), np.tril_indices(len(self._credited))
        high, low = self._credited[high], self._credited[low]
        lines[high, low] = lines[low, high] = np.arange(len(high))
        if self._scorer.trend and lines[(own := (self._scorer.trend_plain,) * 2)] < 0:
            lines[own] = len(high)
        return lines

    def _of_columns(
        self, columns: Sequence[Column], offsets: np.ndarray | None, has_pairs: bool, cost: int
    ) -> np.ndarray:
        scorer, (values, lines) = self._scorer, self._start(len(columns[0]), offsets, has_pairs)

        crossed = self.folding.bins(columns) if self.folding else np.empty(0)

        def fill(readers: Readers, start: int, stop: int) -> None:
            scratch = self._scratch(has_pairs)
            if self.folding is None:
                _explain(self._plan, readers, lines, start, stop, 0, scratch, values)
                return
            for first in range(start, stop, _RUN):
                given = self._of_players(self._plan, readers, first, min(first + _RUN, stop), scratch)
                self.folding.add(given, crossed, has_pairs, values, first)

        scorer.in_parts(fill, columns, _WORK * cost)
        trend = scorer.trend.scores(columns[scorer.trend_at]) if scorer.trend else None
        return self._with_trend(values, trend, has_pairs)

    def _of_players(self, plan: _Plan, readers: Readers, start: int, stop: int, scratch: _Scratch) -> np.ndarray:
        lines = np.arange(len(scratch.credits) // _RUN)
        values = np.empty((len(self._scorer.base_scores), len(lines), stop - start))
        self._explain(plan, readers, lines, start, stop, start, scratch, values)
        return values

    def _of_probes(self, columns: list[Column], known: list[int]) -> np.ndarray:
        """Every other split is put on neither side of itself, so that rows divide there by the covers."""
        splits, starts = self._plan.splits.copy(), self._plan.split_starts
        others = np.flatnonzero(~np.isin(self._used[splits["column"]], known))
        splits["earlier"][others], splits["earlier_side"][others] = (
            others - starts[:-1].repeat(np.diff(starts))[others],
            0,
        )
        readers, _owners = self._scorer.bind(columns)
        return self._of_players(
            self._plan._replace(splits=splits), readers, 0, len(columns[0]), self._scratch(False)
        )

    def _start(self, n_rows: int, offsets: np.ndarray | None, has_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
        """The (outputs, lines, rows) values with only their base, and the lines that the trees fill."""
        scorer, n_pairs = self._scorer, _count_lines(len(self._credited), True)
        n_lines = n_pairs + 1 + bool(scorer.trend) if has_pairs else len(scorer.forest.plain)
        values = np.zeros((len(scorer.base_scores), n_lines + 1, n_rows))
        values[:, -1] = (scorer.base_scores + self.expected)[:, None] + (0.0 if offsets is None else offsets)
        return values, np.arange(n_pairs) if has_pairs else self._credited

    def _with_trend(self, values: np.ndarray, trend: np.ndarray | None, has_pairs: bool) -> np.ndarray:
        if trend is not None:
            own = self._scorer.trend_plain
            values[:, self.pair_lines[own, own] if has_pairs else own] += trend
        return values

    def _scratch(self, has_pairs: bool) -> _Scratch:
        return _Scratch(
            np.empty(_RUN, np.int64),
            np.zeros(len(self._used) * _RUN, np.int32),
            np.empty(self._most_splits * _RUN, np.int8),
            aligned(self._n_slots * FLOATS, np.float64),
            aligned(_count_lines(self._n_players, has_pairs) * _RUN, np.float64),
            aligned(self._n_slots * FLOATS * has_pairs, np.float64),
        )


def _count_lines(n_features: int, has_pairs: bool) -> int:
    return n_features * (n_features + 1) // 2 if has_pairs else n_features


@helper
def _find_sides(tests: Program, splits: np.ndarray, bins: np.ndarray, n_rows: int, sides: np.ndarray) -> None:
    for number in range(len(splits)):
        split = splits[number]
        test, own, out = tests.steps[split.node], bins[split.column * _RUN :], sides[number * _RUN :]
        if test.is_listed:
            for i in range(n_rows):
                out[i] = 1 if is_member(tests.set_starts, tests.set_bins, int64(test.cut), int64(own[i])) else -1
        elif test.set_mask:
            words = tests.words[test.cut :]
            for i in range(n_rows):
                out[i] = 2 * int8((words[uint32(own[i]) >> uint32(6)] >> (uint32(own[i]) & uint32(63))) & 1) - 1
        else:
            low, width = uint32(test.low), test.cut
            for i in range(n_rows):
                out[i] = 1 if uint32(own[i] - low) < width else -1
        if split.earlier >= 0:
            earlier, side = sides[split.earlier * _RUN :], split.earlier_side
            for i in range(n_rows):
                out[i] *= earlier[i] == side


@inline
def _go_down(split: Any, surprise: Any, rule: np.ndarray, slots: np.ndarray) -> None:
    n, share, unknown = len(rule), split.share, split.unknown
    own, left = split.slot * n, ((split.slot | 1) + 1) * n
    for k in range(n):
        t, chance = rule[k, 0], load(slots, own + k)
        to_left = chance * (share + surprise * (t / (t + (1.0 - t) * unknown)))
        store(slots, left + k, to_left)
        store(slots, left + n + k, chance - to_left)


@inline
def _go_up(split: Any, surprise: Any, rule: np.ndarray, k: int, slots: np.ndarray) -> Any:
    """At one point, replace the split's chance by its expected value. Returns its credit per unit of surprise."""
    n, t, unknown = len(rule), rule[k, 0], split.unknown
    own, left, inverse = split.slot * n + k, ((split.slot | 1) + 1) * n + k, 1.0 / (t + (1.0 - t) * unknown)
    on_left = broadcast(split.left_value) if split.left_is_leaf else load(slots, left)
    on_right = broadcast(split.right_value) if split.right_is_leaf else load(slots, left + n)
    gap = on_left - on_right
    credit = load(slots, own) * gap * (inverse * inverse * unknown)
    store(slots, own, on_right + gap * (split.share + surprise * (t * inverse)))
    return credit


@helper
def _add_tree(splits: np.ndarray, tour: np.ndarray, rule: np.ndarray, n_vectors: int, scratch: _Scratch) -> None:
    sides, slots, credits = scratch.sides, scratch.slots, scratch.credits
    n_columns = len(credits) // _RUN
    for vec in range(n_vectors):
        for k in range(len(rule)):
            store(slots, k, broadcast(rule[k, 1]))  # every chance then carries its point's weight
        for step in tour:
            number = int64(step >> 1)
            split = splits[uint32(number)]
            surprise = by_sign(sides, number * (_RUN // FLOATS) + vec, 1.0 - split.share, -split.share)
            if step & 1:
                at, total = vec * n_columns + split.credited, broadcast(0.0)
                for k in range(len(rule)):
                    total = total + _go_up(split, surprise, rule, k, slots)
                store(credits, at, total * surprise + load(credits, at))
            else:
                _go_down(split, surprise, rule, slots)


@inline
def _find_growths(split: Any, sides: np.ndarray, at: int, rule: np.ndarray, growths: np.ndarray) -> None:
    """Of the two turns at a split: the sum over its feature's turns after it, less the sum before it."""
    goes_left, goes_right = by_sign(sides, at, 1.0, 0.0), by_sign(sides, at, 0.0, 1.0)
    n, unknown, on_left = len(rule), split.unknown, split.unknown * split.share
    left = ((split.slot | 1) + 1) * n
    for k in range(n):
        t, rest = rule[k, 0], 1.0 - rule[k, 0]
        before = (goes_left + goes_right) * (1.0 / (rest * (t + rest * unknown)))
        store(growths, left + k, goes_left * (1.0 / (rest * (t + rest * on_left))) - before)
        store(growths, left + n + k, goes_right * (1.0 / (rest * (t + rest * (unknown - on_left)))) - before)


@inline
def _credit_pairs(splits: np.ndarray, split: Any, n: int, growths: np.ndarray, credits: np.ndarray) -> None:
    """Of a split's feature with those of the turns above it."""
    slot, parent = split.slot, split.parent
    while parent >= 0:
        above = splits[uint32(parent)]
        if above.credited != split.credited:
            at = pair_line(above.credited, split.credited)
            total = load(credits, at)
            for k in range(n):
                total = total + load(growths, k) * load(growths, slot * n + k)
            store(credits, at, total)
        slot, parent = above.slot, above.parent


@helper
def _add_pairs(splits: np.ndarray, tour: np.ndarray, rule: np.ndarray, n_vectors: int, scratch: _Scratch) -> None:
    """As `_add_tree`, with a feature's own credit on the diagonal, and twice each interaction below it."""
    sides, slots, growths = scratch.sides, scratch.slots, scratch.growths
    for vec in range(n_vectors):
        credits = scratch.credits[vec * (len(scratch.credits) // _RUN) * FLOATS :]
        for k in range(len(rule)):
            store(slots, k, broadcast(rule[k, 1]))
        for step in tour:
            split, side = splits[uint32(step >> 1)], int64(step >> 1) * (_RUN // FLOATS) + vec
            surprise = by_sign(sides, side, 1.0 - split.share, -split.share)
            if step & 1:
                at = pair_line(split.credited, split.credited)
                total = load(credits, at)
                for k in range(len(rule)):
                    credit = _go_up(split, surprise, rule, k, slots) * surprise
                    store(growths, k, credit)
                    total = total + credit
                store(credits, at, total)
                _credit_pairs(splits, split, len(rule), growths, credits)
            else:
                _go_down(split, surprise, rule, slots)
                _find_growths(split, sides, side, rule, growths)


@helper
def _share_pairs(credits: np.ndarray, n_lines: int, n_vectors: int) -> None:
    """Give each feature of a pair its half, and leave on the diagonal what its interactions do not explain."""
    for first in range(0, n_vectors * n_lines, max(1, n_lines)):
        a = 0
        while pair_line(a, a) < n_lines:
            for b in range(a):
                half = load(credits, first + pair_line(a, b)) * 0.5
                store(credits, first + pair_line(a, b), half)
                store(credits, first + pair_line(a, a), load(credits, first + pair_line(a, a)) - half)
                store(credits, first + pair_line(b, b), load(credits, first + pair_line(b, b)) - half)
            a += 1


@kernel
def _explain(
    plan: _Plan,
    readers: Readers,
    credited: np.ndarray,
    start: int,
    stop: int,
    origin: int,  # the row that `values` start with
    scratch: _Scratch,
    values: np.ndarray,
) -> None:
    for first in range(start, stop, _RUN):
        n_rows = min(_RUN, stop - first)
        n_vectors = (n_rows + FLOATS - 1) // FLOATS  # the last is filled out with whatever bins were there
        for column in range(len(readers.columns)):
            read_bins(readers, column, first, scratch.keys, scratch.bins[column * _RUN :][:n_rows])
        for output in range(len(values)):
            for at in range(n_vectors * len(credited)):
                store(scratch.credits, at, broadcast(0.0))
            for tree in range(output, len(plan.rule_spans), len(values)):
                splits = plan.splits[plan.split_starts[tree] : plan.split_starts[tree + 1]]
                tour = plan.tour[plan.tour_starts[tree] : plan.tour_starts[tree + 1]]
                _find_sides(plan.tests, splits, scratch.bins, n_vectors * FLOATS, scratch.sides)
                rule = plan.rules[plan.rule_spans[tree, 0] : plan.rule_spans[tree, 1]]
                if len(scratch.growths):
                    _add_pairs(splits, tour, rule, n_vectors, scratch)
                else:
                    _add_tree(splits, tour, rule, n_vectors, scratch)
            if len(scratch.growths):
                _share_pairs(scratch.credits, len(credited), n_vectors)
            for column in range(len(credited)):
                out = values[output, credited[column]][first - origin :]
                for i in range(n_rows):
                    out[i] = scratch.credits[(i // FLOATS * len(credited) + column) * FLOATS + i % FLOATS]

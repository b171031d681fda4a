"""Dividing sorted values into bins. An edge is the last value of a bin.

Few distinct values get a bin each. Otherwise the bins have equal weight, except that a *heavy* value, which would
fill several, gets one to itself, and the rest are spread again over the other values.
"""

import numpy as np
from numba import int64

from plboost.numerics.order import Ordered, union
from plboost.numerics.selection import around
from plboost.runtime.jit import inline, kernel
from plboost.runtime.simd import stay_small

Edges = tuple[np.ndarray, np.ndarray]  # all but the greatest value's, and the next value after each

_UNWEIGHTED = np.empty(0, np.int64)


def bin_edges(ordered: Ordered, n_bins: int) -> Edges:
    """Of at most `n_bins` bins."""
    if ordered.comm.size > 1:
        return _global_edges(ordered, n_bins)
    values, is_last = ordered.values, np.ones(len(ordered.values), bool)
    np.not_equal(values[:-1], values[1:], out=is_last[:-1])
    if np.count_nonzero(is_last) <= n_bins:
        edges = is_last[:-1].nonzero()[0]
    else:
        edges, spans = np.empty(n_bins, np.int64), np.empty((2, 2, n_bins), np.int64)
        below = _UNWEIGHTED if ordered.below is None else ordered.below
        edges = edges[: _find_edges(is_last, below, spans, edges)]
    return values[edges], values[1:][edges]


def even_edges(values: np.ndarray, n_bins: int) -> Edges | None:
    """`bin_edges` of unweighted values without sorting them all, if they are many and none is heavy."""
    if found := around(values, -(-np.arange(1, n_bins) * len(values) // n_bins) - 1):
        near, places = found
        edges = near[places]
        if (edges[:-1] < edges[1:]).all() and (edges < near[-1:]).all():
            return edges, near[near.searchsorted(edges, "right")]
    return None


def _global_edges(ordered: Ordered, n_bins: int) -> Edges:
    """The steps of `_find_edges`, each for all bins at once, so that machines seldom meet."""
    if (distinct := ordered.distinct(n_bins)) is not None:
        return distinct[:-1], distinct[1:]
    greatest = ordered.global_extremes()[1:]
    heavy = edges = greatest[:0]
    while True:
        ranks = _even_ranks(ordered.global_total(), n_bins - len(edges), *ordered.spans(heavy))
        quantiles = ordered.at(ranks)
        if not len(repeated := quantiles[1:][quantiles[1:] == quantiles[:-1]]):
            edges = _union_below(greatest, edges, quantiles)
            return edges, ordered.after(edges)
        heavy = union(heavy, repeated)
        edges = _union_below(greatest, ordered.before(heavy), heavy)


def _union_below(limit: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    values = union(*parts)
    return values[values < limit]


def _even_ranks(total: int, parts: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The ranks that divide the weight outside the given spans into equal parts."""
    skipped = np.concatenate([[0], (ends - starts).cumsum()])
    whole, rest = divmod(total - int(skipped[-1]), parts)
    steps = np.arange(1, parts if whole or rest else 1)
    ranks = steps * whole + (steps * rest + (parts - 1)) // parts  # rounded up, without overflow
    return ranks + skipped[(starts - skipped[:-1]).searchsorted(ranks)]


@kernel
def _find_edges(is_last: np.ndarray, below: np.ndarray, spans: np.ndarray, edges: np.ndarray) -> int:
    """Fill in the edges' positions, and return their number. `is_last` marks the last copy of each value.

    Each pass reads where the heavy values start and end from one half of `spans`, and writes them to the other.
    """
    stay_small()
    n_values, parts, n_heavy, turn = len(is_last), len(edges), 0, 0
    light = _weight(below, n_values)
    while True:
        old, new, n_old, whole, rest = spans[turn], spans[1 - turn], n_heavy, light // parts, light % parts
        count = n_heavy = passed = skipped = start = end = int64(0)
        for step in range(1, parts + 1):
            rank = step * whole + (step * rest + parts - 1) // parts
            is_over = step == parts or not light
            while passed < n_old and (is_over or _weight(below, old[0, passed]) - skipped < rank):
                start, end = old[0, passed], old[1, passed]
                skipped += _weight(below, end) - _weight(below, start)
                new[0, n_heavy], new[1, n_heavy], n_heavy, passed = start, end, n_heavy + 1, passed + 1
                count = _append(edges, _append(edges, count, start - 1, n_values), end - 1, n_values)
            if is_over:
                break
            at = _position(below, rank + skipped)
            if at >= end:
                start, end = at, at + 1
                while not is_last[end - 1]:
                    end += 1
                count = _append(edges, count, end - 1, n_values)
            elif not n_heavy or new[1, n_heavy - 1] < end:
                while start and not is_last[start - 1]:
                    start -= 1
                new[0, n_heavy], new[1, n_heavy], n_heavy = start, end, n_heavy + 1
        if n_heavy == n_old:
            return count
        light, count, turn = _weight(below, n_values), int64(0), 1 - turn
        for k in range(n_heavy):
            light -= _weight(below, new[1, k]) - _weight(below, new[0, k])
            count = _append(edges, _append(edges, count, new[0, k] - 1, n_values), new[1, k] - 1, n_values)
        parts = len(edges) - count


@inline
def _weight(below: np.ndarray, position: int) -> int:
    return below[position] if len(below) else position


@inline
def _position(below: np.ndarray, rank: int) -> int:
    """The first at which the weight reaches a rank."""
    at, count = 0, len(below)
    while count > 1:
        half = count >> 1
        at += half if below[at + half] < rank else 0
        count -= half
    return at if count else rank - 1


@inline
def _append(edges: np.ndarray, count: int, edge: int, n_values: int) -> int:
    """Unless it is there already, or no value would lie on one of its sides."""
    if (edges[count - 1] if count else -1) < edge < n_values - 1:
        edges[count] = edge
        return count + 1
    return count

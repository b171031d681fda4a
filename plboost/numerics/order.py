"""Exact order statistics of weighted values, on one machine or spread over many.

Each machine sorts its own. A value of a given rank is then found a digit at a time: the machines count their
weight up to some evenly spaced probes, the counts are added, and the search goes on between two of the probes.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plboost.collective.communicator import ALONE, Communicator
from plboost.numerics.hashing import blocks
from plboost.numerics.sorting import as_keys, from_keys
from plboost.runtime.cached import cached_method

_FEWEST_PROBES, _MOST_PROBES = 15, 255  # for each rank, in a pass
_PROBES_PER_PASS = 4096
_FEWEST_TALLIED = 1 << 13


class Ordered:
    """Values in ascending order, none of them NaN, with positive integer weights. Answers are for all machines."""

    def __init__(self, values: np.ndarray, weights: np.ndarray | None, comm: Communicator = ALONE) -> None:
        """It may sort `values` in place, if they can be written."""
        method: Any = "stable" if values.itemsize <= 2 else "quicksort"  # radix, or vectorised
        self.below = None  # the weight before each position, and then the total; None if all weights are 1
        if tallied := _tallied(values, weights):
            values, self.below = tallied
        elif weights is None:
            values = values if values.flags.writeable else values.copy()
            values.sort(kind=method)
        elif (values[:-1] <= values[1:]).all():
            self.below = _running(weights)
        elif (weights[:-1] == 1).all():  # as in a condensed column; `argsort` takes 4 times as long
            last, self.below = values[-1], np.arange(len(values) + 1)
            values = np.sort(values, kind=method)
            self.below[values.searchsorted(last, "right") :] += weights[-1] - 1
        else:
            order = values.argsort(kind=method)
            values, self.below = values[order], _running(weights[order])
        self.values, self.comm = values, comm

    @cached_method
    def global_total(self) -> int:
        return self.comm.global_sum(len(self.values) if self.below is None else self.below[-1])

    @cached_method
    def global_extremes(self) -> np.ndarray:
        """The least value and the greatest."""
        return union(*self.comm.allgather(np.concatenate([self.values[:1], self.values[-1:]])))[[0, -1]]

    def distinct(self, most: int) -> np.ndarray | None:
        """None if there are more than so many."""
        sample = self.values[:: len(self.values) // (2 * most) + 1]  # it spares most columns a pass
        own = _without_repeats(self.values) if len(_without_repeats(sample)) <= most else None
        own = own if own is not None and len(own) <= most else None
        parts = [part for part in self.comm.allgather(own) if part is not None]
        if len(parts) < self.comm.size:
            return None
        distinct = union(*parts)
        return distinct if len(distinct) <= most else None

    def spans(self, values: np.ndarray) -> np.ndarray:
        """The weight below each of some values, and the weight at or below it."""
        return self.comm.allreduce(np.array([self._own_weight(values, side) for side in ("left", "right")]))

    def before(self, values: np.ndarray) -> np.ndarray:
        """The greatest value below each of these, or the least of all if there is none."""
        own = self._take(self.values.searchsorted(values) - 1, self.global_extremes()[0])
        return reduce(np.maximum, self.comm.allgather(own))

    def after(self, values: np.ndarray) -> np.ndarray:
        """The least value above each of these, or the greatest of all if there is none."""
        return reduce(np.minimum, self.comm.allgather(self._own_next(values, self.global_extremes()[1])))

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """The least value that has this much weight at or below it. Ranks are above 0."""
        if self.comm.size > 1:
            return _select([self], ranks[None], self.global_extremes()[None], self.comm)[0]
        ends = np.ceil(ranks).astype(np.intp) if self.below is None else self.below.searchsorted(ranks)
        return self.values[ends - 1]

    def _own_weight(self, values: np.ndarray, side: Any) -> np.ndarray:
        positions = self.values.searchsorted(values, side)
        return positions if self.below is None else self.below[positions]

    def _own_next(self, values: np.ndarray, default: Any) -> np.ndarray:
        return self._take(self.values.searchsorted(values, "right"), default)

    def _take(self, positions: np.ndarray, default: Any) -> np.ndarray:
        if not len(self.values):
            return np.full(len(positions), default)
        is_inside = (positions >= 0) & (positions < len(self.values))
        return np.where(is_inside, self.values.take(positions, mode="clip"), default)


def _tallied(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Many integers of a short range are counted, not sorted: the distinct ones, and the weight before each."""
    if values.dtype.kind not in "biu" or len(values) < _FEWEST_TALLIED:
        return None
    least = values.min()
    if (n_possible := int(values.max()) - int(least) + 1) > len(values) // 4 or int(least) > 2**62:
        return None
    totals = np.zeros(n_possible, np.int64)
    for block in blocks(len(values)):
        places = np.subtract(values[block], least, dtype=np.int64, casting="unsafe")
        np.add.at(totals, places, 1 if weights is None else weights[block])
    used = totals.nonzero()[0]
    return (used + int(least)).astype(values.dtype), _running(totals[used])


def _running(weights: np.ndarray) -> np.ndarray:
    below = np.empty(len(weights) + 1, np.result_type(weights, np.int64))
    below[0] = 0
    weights.cumsum(out=below[1:])
    return below


def union(*parts: np.ndarray) -> np.ndarray:
    """The distinct values, sorted. For a few, `np.unique` takes several times as long."""
    values = np.concatenate(parts)
    values.sort()
    return _without_repeats(values)


def _without_repeats(ordered: np.ndarray) -> np.ndarray:
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def quantiles(groups: Sequence[Ordered], share: float, comm: Communicator) -> np.ndarray:
    """Of each group of floats, the least value with that share of the weight at or below it.

    If it has just that share, the quantile lies half-way to the next value. The groups are this machine's
    parts, and know nothing of the cluster, so that all of them can be searched in the same passes.
    """

    def gathered(own: Iterable[tuple[Any, ...]]) -> list[np.ndarray]:
        """From a tuple for each group to a (machines, groups) array for each of its members."""
        columns = [np.array(column) for column in zip(*own, strict=True)]
        return [np.array(parts) for parts in zip(*comm.allgather(columns), strict=True)]

    totals, least, greatest = gathered(
        (each.global_total(), *(each.global_extremes() if each.global_total() else (np.inf, -np.inf)))
        for each in groups
    )
    ranks, extremes = share * totals.sum(axis=0), np.stack([least.min(axis=0), greatest.max(axis=0)], axis=1)
    found = _select(groups, ranks[:, None], extremes, comm)
    through, following = gathered(
        (*each._own_weight(at, "right"), *each._own_next(at, np.inf))
        for each, at in zip(groups, found, strict=True)
    )
    values, following = found[:, 0], following.min(axis=0)
    return np.where((through.sum(axis=0) == ranks) & (following < np.inf), values / 2 + following / 2, values)


def _select(groups: Sequence[Ordered], ranks: np.ndarray, extremes: np.ndarray, comm: Communicator) -> np.ndarray:
    """`Ordered.at` for several groups in the same passes. `ranks` and `extremes` have a row for each group."""
    low, high = (np.repeat(keys[:, None], ranks.shape[1], axis=1) for keys in as_keys(extremes).T)
    n_probes = min(max(_FEWEST_PROBES, _PROBES_PER_PASS // max(ranks.size, 1) - 1), _MOST_PROBES)
    while (widths := (high - low)[..., None]).any():
        offsets = (widths // np.uint64(n_probes + 1) + 1) * np.arange(1, n_probes + 1, dtype=np.uint64) - 1
        probes = low[..., None] + np.minimum(offsets, widths)
        values = from_keys(probes, extremes.dtype)
        weights = np.stack([group._own_weight(own, "right") for group, own in zip(groups, values, strict=True)])
        is_short = comm.allreduce(weights) < ranks[..., None]
        low = np.where(is_short, probes + 1, low[..., None]).max(axis=-1)
        high = np.where(is_short, high[..., None], probes).min(axis=-1)
    return from_keys(low, extremes.dtype)

"""Choosing a feature's cuts.

Cuts are exact order statistics over integer weights, so they depend neither on the order of the rows nor
on the method that finds them.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from plboost.data.column import TIME_KINDS, Column
from plboost.data.schema import Cuts, Feature
from plboost.index.thresholds import as_float64


def find_cuts(column: Column, rows: np.ndarray | None, weights: np.ndarray | None, max_bin: int) -> Cuts:
    """The cuts of a column's selected rows. `weights` are theirs, as integers; labels come as codes."""
    values, present = column.read(rows)
    complete = bool(present.all())
    if not complete:
        values, weights = values[present], None if weights is None else weights[present]
    if not len(values):
        return Cuts(Feature(column.place, "empty", has_missing=True), np.empty(0))
    feature = Feature(column.place, column.kind, not complete, column.tick, column.zone)
    if column.dictionary is not None:
        labels, common = _common_labels(values, column.dictionary, weights, max_bin - 1)
        return Cuts(replace(feature, labels=labels), common)
    ordered = _Ordered(values, weights)
    ends = ordered.bin_ends(max_bin - 1)
    return Cuts(feature, _between(ordered.values[ends - 1], ordered.values[ends], column.kind in TIME_KINDS))


def in_terms_of(earlier: Cuts, cuts: Cuts) -> Cuts:
    """Thresholds rounded down to the type and unit of an earlier model's, so that one forest can hold both."""
    if earlier.feature.takes_codes or earlier.feature.zero_is_missing:  # an imported model's rules carry over
        own = earlier.feature
        labels = sorted({*own.labels, *cuts.feature.labels})
        points = np.flatnonzero([each in cuts.label_bins for each in labels]) if own.takes_codes else cuts.points
        cuts = Cuts(replace(own, labels=labels), points)
    if cuts.feature.kind in ("label", "empty") or not len(earlier.points):
        return cuts
    dtype, tick = earlier.points.dtype, earlier.feature.tick
    if dtype.kind == "f":
        points = as_float64(cuts.points)
    else:
        limits = np.iinfo(dtype)
        floors = (math.floor(t) * cuts.feature.tick // tick for t in cuts.points.tolist() if math.isfinite(t))
        points = np.array([floor for floor in floors if limits.min <= floor <= limits.max], dtype)
    return Cuts(replace(cuts.feature, tick=tick, zone=earlier.feature.zone), np.unique(points))


def _common_labels(
    codes: np.ndarray, dictionary: dict[int, str], weights: np.ndarray | None, limit: int
) -> tuple[list[str], np.ndarray]:
    """The sorted labels, and the positions of the `limit` heaviest. Equal weights go by label."""
    totals = np.zeros(int(codes.max()) + 1, np.int64)
    np.add.at(totals, codes, 1 if weights is None else weights)
    used = np.flatnonzero(totals)
    by_label: dict[str, int] = {}
    for code, total in zip(used.tolist(), totals[used].tolist(), strict=True):
        by_label[dictionary[code]] = by_label.get(dictionary[code], 0) + total  # 0.0 and -0.0 are one label
    labels = sorted(by_label)
    heaviest = np.argsort([-by_label[label] for label in labels], kind="stable")
    return labels, np.sort(heaviest[:limit])


class _Ordered:
    """Values in ascending order with their weights. A position lies between two values."""

    def __init__(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        method: Any = "stable" if values.itemsize <= 2 else "quicksort"  # radix, or vectorised
        self._below = None
        if weights is None:
            values.sort(kind=method)
        else:
            order = values.argsort(kind=method)
            values, self._below = values[order], np.concatenate([[0], np.cumsum(weights[order])])
        self.values = values

    def weight_below(self, positions: np.ndarray) -> np.ndarray:
        return positions if self._below is None else self._below[positions]

    def end_of_value_at(self, ranks: np.ndarray) -> np.ndarray:
        """The position after the least value that has this much weight at or below it."""
        at = (ranks if self._below is None else self._below.searchsorted(ranks)) - 1
        return self.values.searchsorted(self.values[at], "right")

    def bin_ends(self, n_bins: int) -> np.ndarray:
        """The positions that divide the values into at most `n_bins` bins.

        Few distinct values get a bin each. Otherwise the bins have equal weight, except that a value that
        would fill several gets one to itself, and the rest are spread again over the other values.
        """
        changes = self.values[1:] != self.values[:-1]
        if np.count_nonzero(changes) < n_bins:
            return np.flatnonzero(changes) + 1
        starts = ends = edges = np.empty(0, np.int64)  # of the heavy values
        while True:
            ranks = self._even_ranks(n_bins - len(edges), starts, ends)
            quantiles, repeats = np.unique(self.end_of_value_at(ranks), return_counts=True)
            if not (repeats > 1).any():
                return np.union1d(edges, quantiles[quantiles < len(self.values)])
            ends = np.union1d(ends, quantiles[repeats > 1])
            starts = self.values.searchsorted(self.values[ends - 1])
            edges = np.setdiff1d(np.union1d(starts, ends), [0, len(self.values)])

    def _even_ranks(self, parts: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The ranks that divide the weight outside the given spans into equal parts."""
        before = self.weight_below(starts)
        skipped = np.concatenate([[0], np.cumsum(self.weight_below(ends) - before)])
        whole, rest = divmod(int(self.weight_below(np.array(len(self.values))) - skipped[-1]), parts)
        steps = np.arange(1, parts if whole or rest else 1)
        ranks = steps * whole - (-steps * rest // parts)  # rounded up, without overflow
        return ranks + skipped[(before - skipped[:-1]).searchsorted(ranks)]


def _between(low: np.ndarray, high: np.ndarray, keep_integers: bool) -> np.ndarray:
    """For each pair of neighbouring values, a threshold with low <= threshold < high: half-way if possible."""
    if low.dtype.kind in "iu" and (keep_integers or (len(low) and max(-int(low[0]), int(high[-1])) >= 2**52)):
        fits_signed = not len(low) or int(high[-1]) < 2**63
        return ((low >> 1) + (high >> 1) + (low & high & 1)).astype(np.int64 if fits_signed else np.uint64)
    low, high = low.astype(np.float64), high.astype(np.float64)
    with np.errstate(invalid="ignore", under="ignore"):
        middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low) + 0.0  # never -0.0

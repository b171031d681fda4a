"""Computing many arithmetic crosses together, for columns or for one row, by one kernel."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from plboost.data.column import Column, Place
from plboost.data.encoding import Row, RowEncoder
from plboost.index.binning import Binner
from plboost.index.gradient_index import bin_column
from plboost.runtime.intrinsics import tail
from plboost.runtime.jit import helper, kernel, pinned

if TYPE_CHECKING:
    from plboost.encodings.arithmetic import Arithmetic

LARGEST = 1e38  # in Float32
_SUM, _PRODUCT, _RATIO = range(3)
_BLOCK = 128  # rows at a time, so that the levels of all axes stay in the first-level cache

# A product or a ratio has two terms, and ignores their weights. `end` is the number of the next cross's first term.
_TERM = np.dtype([("operation", "i8"), ("end", "i8"), ("axis", "i8"), ("weight", "f8"), ("mean", "f8")])


class _Program(NamedTuple):
    terms: np.ndarray
    levels: np.ndarray  # (axes, bins), with NaN for missing values


class Calculator:
    """It holds nothing that a call changes."""

    def __init__(self, crosses: Sequence[Arithmetic]) -> None:
        numbers = {
            axis: at for at, axis in enumerate(dict.fromkeys(axis for each in crosses for axis in each.axes))
        }
        self._axes, self._n_crosses = list(numbers), len(crosses)
        self._binners = [Binner([axis.cuts]) for axis in numbers]
        levels = np.full((len(numbers), max(axis.cuts.n_bins for axis in numbers)), np.nan)
        for line, axis in zip(levels, numbers, strict=True):
            line[1 : axis.cuts.n_bins] = axis.levels[1:]
        terms: list[tuple[float, ...]] = []
        for each in crosses:
            operation, end = (
                {"+": _SUM, "*": _PRODUCT, "/": _RATIO}[each.formula.operator],
                len(terms) + len(each.axes),
            )
            own = zip(each.axes, each.formula.weights, strict=True)
            terms += ((operation, end, numbers[axis], weight, axis.mean) for axis, weight in own)
        self._program = _Program(np.array(terms, _TERM), levels)

    def numbers(self, columns: Mapping[Place, Column]) -> np.ndarray:
        """Those of each cross, in Float32. NaN is missing."""
        n_rows = len(columns[self._axes[0].place])
        bins, numbers = (
            np.empty((len(self._axes), n_rows), np.uint16),
            np.empty((self._n_crosses, n_rows), np.float32),
        )
        for line, axis, binner in zip(bins, self._axes, self._binners, strict=True):
            line[:] = bin_column(axis.cuts, columns[axis.place], binner)
        _calculate(self._program, bins.ravel(), n_rows, np.empty((len(bins) + 1) * _BLOCK), numbers.ravel())
        return numbers

    def row_encoder(self, positions: Mapping[Place, int]) -> RowEncoder:
        # Each list starts with one more, so that a position in it is a bin.
        searches = [(positions[axis.place], [-math.inf, *axis.cuts.points.tolist()]) for axis in self._axes]
        program, n_crosses, room, calculate = self._program, self._n_crosses, len(searches) + 1, pinned(_calculate)

        def encode(row: Row) -> list[float]:
            bins = [bisect_left(points, row[at], 1) if row[at] == row[at] else 0 for at, points in searches]
            numbers = np.empty(n_crosses, np.float32)
            calculate(program, np.array(bins, np.uint16), 1, np.empty(room), numbers)
            return numbers.tolist()

        return encode


@kernel
def _calculate(program: _Program, bins: np.ndarray, n_rows: int, scratch: np.ndarray, numbers: np.ndarray) -> None:
    """`bins` has the rows of each axis in turn, and `numbers` those of each cross."""
    for first in range(0, n_rows, _BLOCK):
        count = min(_BLOCK, n_rows - first)
        for axis in range(len(program.levels)):
            own, table, levels = (
                tail(bins, axis * n_rows + first),
                program.levels[axis],
                tail(scratch, axis * count),
            )
            for i in range(count):
                levels[i] = table[own[i]]
        at, out, totals = 0, first, tail(scratch, len(program.levels) * count)[:count]
        while at < len(program.terms):
            _combine(program.terms[at : program.terms[at].end], scratch, totals, tail(numbers, out))
            at, out = program.terms[at].end, out + n_rows


@helper
def _combine(terms: np.ndarray, levels: np.ndarray, totals: np.ndarray, numbers: np.ndarray) -> None:
    count, operation = len(totals), terms[0].operation
    a, b = tail(levels, terms[0].axis * count), tail(levels, terms[1].axis * count)
    for i in range(count):  # adding to -0 changes nothing, not even a zero's sign
        totals[i] = -0.0 if operation == _SUM else a[i] * b[i] if operation == _PRODUCT else a[i] / b[i]
    for at in range(len(terms) if operation == _SUM else 0):
        own, weight, mean = tail(levels, terms[at].axis * count), terms[at].weight, terms[at].mean
        for i in range(count):
            totals[i] += weight * (own[i] if own[i] == own[i] else mean)
    for i in range(count):
        numbers[i] = LARGEST if totals[i] > LARGEST else -LARGEST if totals[i] < -LARGEST else totals[i]

"""The gradient index, and how it is built from columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import int64, uint32, uint64

from plboost.data.column import Column
from plboost.data.schema import Cuts
from plboost.index.binning import BLOCK, Binner, Readers, read_bins
from plboost.index.cuts import find_cuts, in_terms_of
from plboost.runtime.hashing import absorb, digest
from plboost.runtime.jit import kernel
from plboost.runtime.maths import integer_weights
from plboost.runtime.threads import parallel_map

GROUP = 32  # the most features in one group of the row-major copy: half a cache line of narrow bins
_ROWS_PER_CALL = 1 << 16
_SORTING_BYTES = 1 << 29  # a bound on the copies that are being sorted at any time


@dataclass
class GradientIndex:
    """The bins of some rows. Features are in name order."""

    cuts: list[Cuts]
    columns: np.ndarray  # (features, rows), uint8 or uint16: the column matrix
    hits: np.ndarray  # the number of rows in each bin, at `offsets[feature] + bin`
    _by_row: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1]

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each feature's bins start in the range of all bins, and where the last one's end."""
        return np.cumsum([0, *(cuts.n_bins for cuts in self.cuts)])

    @cached_property
    def set_words(self) -> int:
        """The 64-bit words in a set of bins of any label feature."""
        return max((-(-cuts.n_bins // 64) for cuts in self.cuts if cuts.feature.kind == "label"), default=0)

    def by_row(self, n_threads: int) -> np.ndarray:
        """The row-major copy, (groups, rows, features in a group), made on first use.

        A small node's rows lie far apart, and here each of them costs one cache line per group.
        """
        if self._by_row is None:
            n_groups = -(-len(self.cuts) // GROUP)
            width = -(-len(self.cuts) // (4 * n_groups)) * 4
            by_row = np.zeros((n_groups, self.n_rows, width), self.columns.dtype)
            step = max(BLOCK, (1 << 22) // len(self.cuts))
            starts = range(0, self.n_rows, step)
            parallel_map(lambda start: _transpose(self.columns, start, start + step, by_row), starts, n_threads)
            self._by_row = by_row
        return self._by_row

    def hashes(self, n_threads: int) -> np.ndarray:
        """A row's bins hash to the sum of a random word for each, which needs no particular layout."""
        words, hashes = np.full(self.offsets[-1], digest("bins"), np.uint64), np.zeros(self.n_rows, np.uint64)
        absorb(words, np.arange(len(words)))

        def add_bins(start: int) -> None:
            _add_words(self.columns, self.offsets, words, start, hashes[start : start + _ROWS_PER_CALL])

        parallel_map(add_bins, range(0, self.n_rows, _ROWS_PER_CALL), n_threads)
        return hashes

    def take(self, rows: np.ndarray) -> "GradientIndex":
        """The index of the rows that a mask selects, with the same cuts."""
        columns = np.compress(rows, self.columns, axis=1)
        hits = [np.bincount(bins, minlength=cuts.n_bins) for bins, cuts in zip(columns, self.cuts, strict=True)]
        return GradientIndex(self.cuts, columns, np.concatenate(hits))


def build_index(
    columns: Sequence[Column],
    rows: np.ndarray | None,
    weights: np.ndarray | None,
    *,
    categorical: set[str],
    max_bin: int,
    n_threads: int,
    earlier: Sequence[Cuts] | None = None,
) -> GradientIndex:
    """Find the cuts of the rows that a mask selects, and bin those rows.

    `weights` are those rows'. `earlier` are the cuts of a model that the new trees will join.
    """
    counts = None if weights is None else integer_weights(weights)

    def prepare(feature: int) -> tuple[Cuts, Column]:
        given = columns[feature] if earlier is None else earlier[feature].feature.recoded(columns[feature])
        column = given.as_codes() if given.kind == "label" or given.name in categorical else given
        cuts = find_cuts(column, rows, counts, max_bin)
        if earlier is not None:
            cuts = in_terms_of(earlier[feature], cuts)
        if cuts.feature.kind == "label" and given.kind == "number":
            cuts = replace(cuts, feature=replace(cuts.feature, takes_numbers=True))
        return cuts, cuts.feature.match(column)

    sorting = len(columns[0]) * (10 if weights is None else 40)
    n_threads = min(n_threads, max(2, _SORTING_BYTES // sorting))
    return _fill(prepare, len(columns), len(columns[0]), rows, max_bin, n_threads)


def index_by(cuts: list[Cuts], columns: Sequence[Column], rows: np.ndarray | None, n_threads: int) -> GradientIndex:
    """Bin matched columns by another index's cuts."""
    max_bin = max(each.n_bins for each in cuts)
    return _fill(lambda at: (cuts[at], columns[at]), len(cuts), len(columns[0]), rows, max_bin, n_threads)


def _fill(
    prepare: Callable[[int], tuple[Cuts, Column]],
    n_features: int,
    n_rows: int,
    rows: np.ndarray | None,
    max_bin: int,
    n_threads: int,
) -> GradientIndex:
    """Work a column at a time, so that codes and sorted copies exist for only a few at once."""
    n_selected = n_rows if rows is None else np.count_nonzero(rows)
    matrix: np.ndarray = np.empty((n_features, n_selected), _bin_dtype(max_bin))
    selected = np.empty(0, bool) if rows is None else np.require(rows, bool, ["C", "W"])

    def fill(feature: int) -> tuple[Cuts, np.ndarray]:
        cuts, column = prepare(feature)
        readers, _owners = Binner([cuts]).bind([column])
        hits, scratch = np.zeros(cuts.n_bins, np.int64), (np.empty(BLOCK, np.int64), np.empty(BLOCK, np.int32))
        _bin_column(readers, n_rows, selected, *scratch, matrix[feature], hits)
        return cuts, hits

    cuts, hits = zip(*parallel_map(fill, range(n_features), n_threads), strict=True)
    narrowest = _bin_dtype(max(each.n_bins for each in cuts))
    return GradientIndex(list(cuts), matrix.astype(narrowest, copy=False), np.concatenate(hits))


def _bin_dtype(n_bins: int) -> type:
    return np.uint8 if n_bins <= 256 else np.uint16


@kernel
def _bin_column(
    readers: Readers,
    n_rows: int,
    selected: np.ndarray,
    keys: np.ndarray,
    scratch: np.ndarray,
    column: np.ndarray,
    hits: np.ndarray,
) -> None:
    filled = uint64(0)
    for start in range(0, n_rows, BLOCK):
        bins = scratch[: n_rows - start]
        read_bins(readers, int64(0), start, keys, bins)
        for i in range(len(bins)):
            if not len(selected) or selected[start + i]:
                column[filled] = bins[i]
                hits[uint32(bins[i])] += 1
                filled += uint64(1)


@kernel
def _transpose(columns: np.ndarray, start: int, stop: int, by_row: np.ndarray) -> None:
    width = by_row.shape[2]
    for first in range(start, min(stop, columns.shape[1]), 512):
        for feature in range(len(columns)):
            bins = columns[feature][first : min(first + 512, stop)]
            rows, place = by_row[feature // width][first:], uint64(feature % width)
            for i in range(len(bins)):
                rows[i, place] = bins[i]


@kernel
def _add_words(columns: np.ndarray, offsets: np.ndarray, words: np.ndarray, start: int, hashes: np.ndarray) -> None:
    for feature in range(len(columns)):
        bins, own = columns[feature][start:], words[offsets[feature] :]
        for i in range(len(hashes)):
            hashes[i] += own[bins[i]]

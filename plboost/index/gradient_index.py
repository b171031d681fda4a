"""The gradient index, and how it is built from columns."""

import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from numba import int64, uint64

from plboost.collective.communicator import ALONE, Communicator
from plboost.collective.lanes import map_in_lanes
from plboost.data.column import Column, Place, empty_column
from plboost.data.schema import Cuts, Feature
from plboost.index.binning import BLOCK, Binner, Readers, read_bins
from plboost.index.condensing import Condensed, condense, share_condensed
from plboost.index.cuts import find_cuts, in_terms_of
from plboost.index.pages import DENSE, Page, SparseColumn, make_page, stored, taken, transposed
from plboost.numerics.hashing import absorb, blocks, digest
from plboost.numerics.maths import integer_weights
from plboost.runtime.cached import cached_property
from plboost.runtime.jit import kernel
from plboost.runtime.threads import parallel_map
from plboost.storage.arrays import Storage

FEWEST_SPARSE = 16  # features; fewer stay dense, because visiting a CSR row costs more than they would save
_PAGE_BYTES, _FEWEST_PAGE_ROWS = 1 << 26, 1 << 16
_ROWS_PER_CALL = 1 << 16
_ROWS_PER_THREAD = 1 << 16  # of a column; more threads on shorter ones would only wait for the GIL
_CONDENSED_WORK = 1 / 8  # what scanning a column takes, compared with cutting and binning it
_COUNTERS = 8  # per bin; rows take turns, so that a run of one bin does not wait for each of its own additions
_SORTING_BYTES = 1 << 29  # a bound on the copies that are being sorted at any time


@dataclass
class GradientIndex:
    """The bins of some rows, as pages.py lays them out. Features are in name order.

    Two indexes with the same cuts may differ in their pages, and in which features they store sparsely.
    """

    cuts: list[Cuts]
    pages: list[Page]  # at least one; none is empty unless it is the only one
    hits: np.ndarray  # int64: the number of rows in each bin, at `offsets[feature] + bin`
    defaults: np.ndarray  # int64 per feature: the bin that its sparse column leaves out, or DENSE
    storage: Storage = field(default_factory=Storage)  # of what is derived from it
    dense: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # the feature of each matrix line
    n_spare: int = 0  # lines that each matrix was made with, past its last, for `extended`
    _spare: list[list[np.ndarray]] = field(default_factory=list, init=False)  # those longer matrices, if not lent
    _by_row: list[np.ndarray] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.dense = self.dense if len(self.dense) else np.flatnonzero(self.defaults == DENSE)

    @property
    def n_rows(self) -> int:
        return self.pages[-1].rows.stop

    @property
    def dtype(self) -> np.dtype:
        return self.pages[0].columns.dtype

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each feature's bins start in the range of all bins, and where the last one's end."""
        return _offsets(self.cuts)

    @cached_property
    def sparse(self) -> np.ndarray:
        """The features of the CSR rows, ascending."""
        return np.flatnonzero(self.defaults != DENSE)

    @cached_property
    def default_bins(self) -> np.ndarray:
        """Each sparse feature's default, in the range of all bins."""
        return self.offsets[self.sparse] + self.defaults[self.sparse]

    @cached_property
    def set_words(self) -> int:
        """The 64-bit words in a set of bins of any category feature."""
        return max((-(-cuts.n_bins // 64) for cuts in self.cuts if cuts.feature.kind == "category"), default=0)

    def position(self, key: tuple[str, str]) -> int:
        """Of the feature with that key."""
        return self._positions[key]

    @cached_property
    def _positions(self) -> dict[tuple[str, str], int]:
        return {cuts.feature.key: at for at, cuts in enumerate(self.cuts)}

    def bins(self, feature: int) -> np.ndarray:
        """A copy of one feature's bins in all rows, however it is stored."""
        if self.defaults[feature] == DENSE:
            return np.concatenate([page.columns[(self.dense == feature).argmax()] for page in self.pages])
        bins = np.full(self.n_rows, self.defaults[feature], self.dtype)
        low, high = self.offsets[feature : feature + 2].tolist()
        for page in self.pages:
            own = np.flatnonzero((page.entries >= low) & (page.entries < high))
            bins[page.base + page.starts.searchsorted(own, "right") - 1] = page.entries[own] - low
        return bins

    def by_row(self, n_threads: int) -> list[np.ndarray]:
        """Each page's row-major copy of its column matrix, made on first use.

        A small node's rows lie far apart, and here each of them costs one cache line per group of features.
        """
        self._by_row = self._by_row or [transposed(page, self.storage, n_threads) for page in self.pages]
        return self._by_row

    def hashes(self, n_threads: int) -> np.ndarray:
        """A row's bins hash to the sum of a random word for each, which needs no particular layout."""
        words = self.storage.table(self.hits.shape, np.uint64)
        for block in blocks(len(words)):
            words[block] = digest("bins")
            absorb(words[block], np.arange(block.start, block.stop))
        # A row starts with the words of all defaults, and an entry takes its feature's back.
        skipped = np.where(self.defaults == DENSE, 0, words[self.offsets[:-1] + self.defaults])
        for feature in self.sparse.tolist():
            words[self.offsets[feature] : self.offsets[feature + 1]] -= skipped[feature]
        hashes, offsets = np.full(self.n_rows, skipped.sum()), self.offsets[self.dense]

        def add_bins(part: tuple[Page, int]) -> None:
            page, start = part
            _add_words(page, offsets, words, start, hashes[page.rows][start : start + _ROWS_PER_CALL])

        parts = [(page, start) for page in self.pages for start in range(0, page.n_rows, _ROWS_PER_CALL)]
        parallel_map(add_bins, parts, n_threads)
        return hashes

    def take(self, rows: np.ndarray) -> "GradientIndex":
        """The index of the rows that a mask selects, with the same cuts."""
        pages, matrices = list[Page](), []
        for page in [page for page in self.pages if rows[page.rows].any()] or self.pages[:1]:
            shape = len(self.dense), int(np.count_nonzero(rows[page.rows]))
            matrices.append(_new_matrix(shape, self.n_spare, self.dtype, self.storage))
            base = pages[-1].rows.stop if pages else 0
            pages.append(taken(page, base, rows[page.rows], matrices[-1][: len(self.dense)], self.storage))
        hits = self.storage.table(self.hits.shape, np.int64)
        for page in pages:
            np.add.at(hits, page.entries, 1)
            for feature, bins in zip(self.dense, page.columns, strict=True):
                counts = np.bincount(bins)
                hits[self.offsets[feature] :][: len(counts)] += counts
        hits[self.default_bins] = pages[-1].rows.stop - np.add.reduceat(hits, self.offsets[:-1])[self.sparse]
        return replace(self, pages=pages, hits=hits).with_spare(matrices)

    def with_spare(self, matrices: list[np.ndarray]) -> "GradientIndex":
        """Each page's column matrix is the start of one of these."""
        self._spare = [matrices]
        return self

    def extended(self, cuts: Sequence[Cuts], columns: Sequence[Column], n_threads: int = 1) -> "GradientIndex":
        """The index with more features, which are dense. Among features of one name, the new ones come last.

        They go into the spare lines, so the two indexes share all other bins. Those are copied only if the lines
        are too few or too narrow, or are in use by another fit on the same dataset.
        """
        if not cuts:
            return self
        added = index_by(list(cuts), columns, None, n_threads, storage=self.storage)
        both, defaults = [*self.cuts, *cuts], np.concatenate([self.defaults, added.defaults])
        order = np.array(sorted(range(len(both)), key=lambda feature: both[feature].feature.name))
        places, ordered = np.argsort(order), [both[feature] for feature in order]
        shifts = _offsets(ordered)[places] - _offsets(both)[:-1]
        moved = np.repeat(shifts.astype(np.uint32), [each.n_bins for each in both])
        moved += np.arange(len(moved), dtype=np.uint32)  # each bin's new number
        hits = self.storage.table(moved.shape, np.int64)
        hits[moved[: len(self.hits)]], hits[moved[len(self.hits) :]] = self.hits, added.hits

        n_old, n_lines = len(self.dense), len(self.dense) + len(cuts)
        dtype, spare = np.promote_types(self.dtype, added.dtype), list[np.ndarray]()
        with suppress(IndexError):
            spare = self._spare.pop()
        matrices = spare
        if not spare or dtype != self.dtype or min(map(len, spare)) < n_lines:
            matrices = [self.storage.zeros((n_lines, page.n_rows), dtype) for page in self.pages]
            for matrix, page in zip(matrices, self.pages, strict=True):
                matrix[:n_old] = page.columns
        for feature in range(len(cuts)):
            _write(matrices, n_old + feature, added.bins(feature))
        pages = [
            Page(page.base, matrix[:n_lines], page.starts, stored(moved[page.entries], self.storage))
            for page, matrix in zip(self.pages, matrices, strict=True)
        ]
        dense, n_spare = np.append(places[self.dense], places[len(self.cuts) :]), max(0, self.n_spare - len(cuts))
        index = GradientIndex(ordered, pages, hits, defaults[order], self.storage, dense, n_spare)
        # This keeps the present index alive too, and so whatever lines it has borrowed itself.
        weakref.finalize(index, lambda: self._spare.append(spare)).atexit = False
        return index.with_spare(matrices)


def build_index(
    columns: Sequence[Column],
    rows: np.ndarray | None,
    weights: np.ndarray | None,
    *,
    categorical: Collection[str],
    max_bin: int,
    n_threads: int,
    earlier: Sequence[Cuts] | None = None,
    storage: Storage | None = None,
    sparse_threshold: float = 0.0,
    n_spare: int = 0,
    comm: Communicator = ALONE,
    ids: Mapping[Place, Feature] = {},
    text: Mapping[str, bool] = {},
) -> GradientIndex:
    """Find the cuts of the rows that a mask selects, and bin those rows.

    `weights` are those rows'. `earlier` are the cuts of a model that the new trees will join.
    `ids` describe the columns whose categories have been set aside. See `RawData` for `text`.
    """
    counts = None if weights is None else integer_weights(weights, comm)

    def add(feature: int, lane: Communicator) -> None:
        given = columns[feature] if earlier is None else earlier[feature].feature.recoded(columns[feature])
        given = empty_column(given.place, len(given)) if given.place in ids else given
        column = given.as_codes() if given.kind == "category" or given.name in categorical else given
        own = condense(column, rows, counts)
        cuts = find_cuts(own.column, own.rows, own.weights, max_bin, lane, text.get(given.name))
        if given.place in ids:
            cuts = Cuts(ids[given.place], np.empty(0, np.int64))
        if earlier is not None:
            cuts = in_terms_of(earlier[feature], cuts)
        if cuts.feature.kind == "category" and given.kind == "number":
            cuts = replace(cuts, feature=replace(cuts.feature, takes_numbers=True))
        builder.add(feature, cuts, own._replace(column=cuts.feature.match(own.column)))

    builder = _Builder(columns, rows, max_bin, storage or Storage(), sparse_threshold, n_spare)
    sorting = max(1, len(columns[0])) * (10 if weights is None else 40)
    n_at_once = min(len(columns) if comm.size > 1 else n_threads, max(2, _SORTING_BYTES // sorting))
    while n_at_once > 1 and not builder.storage.can_lend(n_at_once * sorting):
        n_at_once -= 1
    map_in_lanes(add, range(len(columns)), comm, useful_threads(n_threads, columns, builder.n_rows), n_at_once)
    return builder.finish(n_threads)


def index_by(
    cuts: list[Cuts],
    columns: Sequence[Column],
    rows: np.ndarray | None,
    n_threads: int,
    *,
    storage: Storage | None = None,
    sparse_threshold: float = 0.0,
    n_spare: int = 0,
    condensed: Mapping[int, Condensed] = {},
    earlier: GradientIndex | None = None,
) -> GradientIndex:
    """Bin matched columns by another index's cuts. Some may have been `condensed` already.

    The dense features of an `earlier` index of these rows are copied, where the cuts have its very `points`.
    """

    def add(feature: int) -> None:
        if earlier and earlier.defaults[feature] == DENSE and earlier.cuts[feature].points is cuts[feature].points:
            builder.copy(feature, earlier)
        else:
            builder.add(feature, cuts[feature], condensed.get(feature) or condense(columns[feature], rows))

    builder = _Builder(
        columns, rows, max(each.n_bins for each in cuts), storage or Storage(), sparse_threshold, n_spare
    )
    parallel_map(add, range(len(cuts)), useful_threads(n_threads, columns, builder.n_rows))
    return builder.finish(n_threads)


def useful_threads(n_threads: int, columns: Sequence[Column], n_rows: int) -> int:
    """How many of some threads are worth working on so many rows of these columns."""
    if n_threads == 1 or n_rows < _ROWS_PER_THREAD:
        return 1
    work = n_rows * (1 - (1 - _CONDENSED_WORK) * share_condensed(columns))
    return min(n_threads, 1 + int(work) // _ROWS_PER_THREAD)


def bin_column(cuts: Cuts, column: Column, binner: Binner | None = None) -> np.ndarray:
    """A caller that comes again can keep a `binner` of these cuts."""
    _bin(cuts, column, None, bins := np.empty(len(column), _bin_dtype(cuts.n_bins)), binner)
    return bins


def rows_per_page(n_rows: int, row_bytes: int, storage: Storage) -> int:
    """What fits in memory is a single page."""
    if storage.has_room(n_rows * row_bytes):
        return max(1, n_rows)
    return max(_FEWEST_PAGE_ROWS, _PAGE_BYTES // row_bytes)


class _Builder:
    """Takes a column at a time, so that codes, sorted copies and dense bins exist for only a few at once.

    If all features would fit one page, dense ones go straight into its matrix. The line of a sparse one is
    never touched, and so takes no memory. Otherwise each is kept apart, until the size of a row is known.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        rows: np.ndarray | None,
        max_bin: int,
        storage: Storage,
        threshold: float,
        n_spare: int,
    ) -> None:
        self.storage, self._threshold, self._dtype = storage, threshold, _bin_dtype(max_bin)
        self.n_rows = n_rows = len(columns[0]) if rows is None else int(np.count_nonzero(rows))
        is_one_page = rows_per_page(n_rows, len(columns) * self._dtype.itemsize, storage) >= n_rows
        self._matrix = _new_matrix((len(columns), n_rows), n_spare, self._dtype, storage) if is_one_page else None
        self._n_spare = n_spare
        self._added: dict[int, tuple[Cuts, np.ndarray]] = {}
        self._dense: dict[int, np.ndarray] = {}
        self._sparse: dict[int, SparseColumn] = {}
        self._defaults = np.full(len(columns), DENSE)

    def add(self, feature: int, cuts: Cuts, condensed: Condensed) -> None:
        """Threads may add features at once, in any order."""
        column, rows, _, others = condensed
        bins = np.empty(self.n_rows if others is None else len(column), self._dtype)
        hits = _bin(cuts, column, rows, bins)
        if others is not None:
            hits[bins[-1]] += self.n_rows - len(bins)
        self._added[feature], default = (cuts, hits.astype(np.min_scalar_type(self.n_rows))), int(hits.argmax())
        if self.n_rows - hits[default] < self._threshold * self.n_rows:
            kept, self._defaults[feature] = (bins != default).nonzero()[0], default
            both = self.storage.zeros((len(kept) * (4 + bins.itemsize),), np.uint8)  # one array to keep count of
            own = SparseColumn(both[: 4 * len(kept)].view(np.uint32), both[4 * len(kept) :].view(bins.dtype))
            own.rows[:], own.bins[:] = kept if others is None else others.take(kept), bins.take(kept)
            self._sparse[feature] = own
        elif others is None:
            self._new_line(feature)[:] = bins
        else:
            self._spread(feature, default, SparseColumn(others, bins[:-1]))

    def copy(self, feature: int, index: GradientIndex) -> None:
        self._added[feature] = index.cuts[feature], index.hits[index.offsets[feature] : index.offsets[feature + 1]]
        self._new_line(feature)[:] = index.bins(feature)

    def finish(self, n_threads: int) -> GradientIndex:
        while 0 < len(self._sparse) < FEWEST_SPARSE:
            feature, column = self._sparse.popitem()
            self._spread(feature, self._defaults[feature], column)
        cuts, hits = zip(*(self._added[feature] for feature in sorted(self._added)), strict=True)
        offsets, narrowest = _offsets(cuts), _bin_dtype(max(each.n_bins for each in cuts))
        sparse = [(offsets[feature], self._sparse[feature]) for feature in sorted(self._sparse)]
        n_lines, matrices = len(self._dense), self._matrices(narrowest)
        pages = [make_page(base, own[:n_lines], sparse, self.storage, n_threads) for base, own in matrices.items()]
        all_hits = np.concatenate(hits, out=self.storage.table((offsets[-1],), np.int64))
        index = GradientIndex(list(cuts), pages, all_hits, self._defaults, self.storage, n_spare=self._n_spare)
        return index.with_spare(list(matrices.values()))

    def _spread(self, feature: int, default: int, column: SparseColumn) -> None:
        line = self._new_line(feature)
        line[:], line[column.rows], self._defaults[feature] = default, column.bins, DENSE

    def _new_line(self, feature: int) -> np.ndarray:
        line = self.storage.zeros((self.n_rows,), self._dtype) if self._matrix is None else self._matrix[feature]
        return self._dense.setdefault(feature, line)

    def _matrices(self, dtype: np.dtype) -> dict[int, np.ndarray]:
        """Each page's column matrix with its spare lines, by its base."""
        if self._matrix is not None and self._matrix.dtype == dtype and not self._sparse:
            return {0: self._matrix}
        n_rows, n_lines = self.n_rows, len(self._dense)
        entry_bytes = 4 * sum(len(column.rows) for column in self._sparse.values())
        row_bytes = n_lines * dtype.itemsize + (8 + entry_bytes // n_rows if self._sparse else 0)
        step = rows_per_page(n_rows, row_bytes, self.storage)
        bases = range(0, max(1, n_rows), step)
        matrices = [
            _new_matrix((n_lines, min(step, n_rows - base)), self._n_spare, dtype, self.storage) for base in bases
        ]
        for line, feature in enumerate(sorted(self._dense)):
            _write(matrices, line, self._dense.pop(feature))
        self._matrix = None
        return dict(zip(bases, matrices, strict=True))


def _new_matrix(shape: tuple[int, int], n_spare: int, dtype: np.dtype, storage: Storage) -> np.ndarray:
    """Spare lines take no memory until they are used. They are left out where they could push bins to disk."""
    n_lines, line_bytes = shape[0], shape[1] * dtype.itemsize
    is_tight = storage.has_room(n_lines * line_bytes) and not storage.has_room(4 * (n_lines + n_spare) * line_bytes)
    return storage.zeros((n_lines + n_spare * (not is_tight), shape[1]), dtype)


def _bin(
    cuts: Cuts, column: Column, rows: np.ndarray | None, bins: np.ndarray, binner: Binner | None = None
) -> np.ndarray:
    """Fill in the bins of the rows that a mask selects, and return how many are in each."""
    readers, _owners = (binner or Binner([cuts])).bind([column])
    selected = np.empty(0, bool) if rows is None else np.require(rows, bool, ["C", "W"])
    scratch = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.int32)
    counters = np.empty(cuts.n_bins * _COUNTERS, np.int64)
    _bin_column(readers, len(column), selected, *scratch, bins, counters)
    return counters[: cuts.n_bins]


def _write(matrices: list[np.ndarray], line: int, bins: np.ndarray) -> None:
    """Deal a feature's bins out to the column matrices of consecutive pages."""
    for matrix in matrices:
        matrix[line], bins = bins[: matrix.shape[1]], bins[matrix.shape[1] :]


def _offsets(cuts: Sequence[Cuts]) -> np.ndarray:
    return np.cumsum([0, *(each.n_bins for each in cuts)])


def _bin_dtype(n_bins: int) -> np.dtype:
    return np.dtype(np.uint8 if n_bins <= 256 else np.uint16)


@kernel
def _bin_column(
    readers: Readers,
    n_rows: int,
    selected: np.ndarray,
    keys: np.ndarray,
    scratch: np.ndarray,
    column: np.ndarray,
    counters: np.ndarray,
) -> None:
    """The number of rows in each bin is left at the start of `counters`."""
    filled = 0
    for i in range(len(counters)):
        counters[i] = 0
    for start in range(0, n_rows, BLOCK):
        bins = scratch[: n_rows - start]
        read_bins(readers, int64(0), start, keys, bins)
        if len(selected):
            count = 0
            for i in range(len(bins)):
                bins[count] = bins[i]
                count += selected[start + i]
            bins = bins[:count]
        out = column[filled:]
        for i in range(len(bins)):
            out[i] = bins[i]
        for i in range(len(bins)):
            counters[uint64(_COUNTERS * bins[i] + (i & (_COUNTERS - 1)))] += 1
        filled += len(bins)
    for bin in range(len(counters) // _COUNTERS):
        total = 0
        for k in range(_COUNTERS):
            total += counters[uint64(_COUNTERS * bin + k)]
        counters[uint64(bin)] = total


@kernel
def _add_words(page: Page, offsets: np.ndarray, words: np.ndarray, start: int, hashes: np.ndarray) -> None:
    for line in range(len(page.columns)):
        bins, own = page.columns[line][start:], words[offsets[line] :]
        for i in range(len(hashes)):
            hashes[i] += own[bins[i]]
    for i in range(len(hashes) if len(page.starts) else 0):
        for k in range(page.starts[start + i], page.starts[start + i + 1]):
            hashes[i] += words[page.entries[k]]

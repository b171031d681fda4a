"""The bins on the device, in slices of rows. The first slice stays there, and any others are streamed.

Slices owe nothing to the host's pages: bins that fit are one slice, and a large page can be many.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plboost.backends.cuda.gpu import Buffer, Gpu, SliceUploader
from plboost.backends.cuda.source import PLACE
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import Page
from plboost.storage.arrays import read_ahead

_LEAST_SLICE, _MOST_SLICE = 1 << 20, 1 << 25  # bytes, of one that is streamed
_START, _ENTRY = np.dtype(np.int64), np.dtype(np.uint32)
_PADDING = 16  # the most that `Buffer.split` adds to a slice


class Slice(NamedTuple):
    """Laid out like a page. Kernels number its rows from 0."""

    rows: range
    columns: Buffer
    starts: Buffer
    entries: Buffer
    by_row: Buffer  # room for the row-major copy
    is_streamed: bool

    def own(self, buffer: Buffer) -> Buffer:
        """Its part of anything that has an element for each row of the index."""
        return buffer.part(self.rows.start, len(self.rows))


class _Piece(NamedTuple):
    """What a page gives to a slice."""

    page: Page
    rows: slice  # of the page
    first_row: int  # in the slice
    first_entry: int

    def csr(self) -> tuple[np.ndarray, np.ndarray]:
        """Its starts, in terms of the slice, and its entries."""
        starts = self.page.starts[self.rows.start : self.rows.stop + 1]
        shift = self.first_entry - starts[0]
        return starts + shift if shift else starts, self.page.entries[starts[0] : starts[-1]]


class Bins:
    """Of one index. `width` is that of a row in the row-major copy, or 0 if there is to be none."""

    uploader: SliceUploader  # if any rows are streamed
    _resident: Slice
    _by_row: Buffer  # for the streamed slices, in turn

    def __init__(self, gpu: Gpu, index: GradientIndex, width: int) -> None:
        self._gpu, self.index, self._width, self._table = gpu, index, width, places_of(index)
        self.places = gpu.reserve_copy(self._table)
        self._bases = [page.base for page in index.pages]
        self._first_entries = np.cumsum([0, *(len(page.entries) for page in index.pages)]).tolist()
        self.streamed: list[range] = []

    @property
    def runs(self) -> list[range]:
        """The rows of each slice."""
        return [rows for rows in (self._resident.rows, *self.streamed) if rows]

    def n_bytes(self, rows: range, with_copy: bool = True) -> int:
        copy = with_copy * self._width * len(rows) * self.index.dtype.itemsize
        return sum(length * dtype.itemsize for length, dtype in self._shapes(rows)) + copy

    def cut(self, room: int, slice_bytes: int) -> int:
        """Keep the rows that there is room for, and cut up the others. Returns the room that is left."""
        rows = self._fitting(0, room)
        shapes = [*self._shapes(rows), (self._width * len(rows), self.index.dtype)]
        columns, starts, entries, by_row = (self._gpu.reserve(*shape) for shape in shapes)
        self._resident, left = Slice(rows, columns, starts, entries, by_row, False), room - self.n_bytes(rows)
        while rows.stop < self.index.n_rows:
            rows = self._fitting(rows.stop, slice_bytes)
            self.streamed.append(rows)
        self._by_row = self._gpu.reserve(self._width * max(map(len, self.streamed), default=0), self.index.dtype)
        return left

    def upload(self) -> Slice:
        """Fill the slice that stays, straight from the pages."""
        gpu, kept = self._gpu, self._resident
        for piece in self._pieces(kept.rows):
            matrix = piece.page.columns[:, piece.rows]
            is_all = matrix.shape[1] == piece.page.n_rows == len(kept.rows)
            for line, bins in enumerate([matrix] if is_all else matrix):
                gpu.upload(kept.columns.part(line * len(kept.rows) + piece.first_row, bins.size), bins)
            if kept.starts.length:
                starts, entries = piece.csr()
                gpu.upload(kept.starts.part(piece.first_row, len(starts)), starts)
                gpu.upload(kept.entries.part(piece.first_entry, len(entries)), entries)
        return kept

    def each(self, features: np.ndarray) -> Iterator[Slice]:
        """A streamed slice has the bins of these features only, and lasts until the next is asked for."""
        if self._resident.rows:
            yield self._resident
        if self.streamed:
            lines = np.unique(self._table["line"][features])
            blocks, needs_entries = _neighbours(lines[lines >= 0]), bool((lines < 0).any())
            for number, rows in enumerate(self.streamed):
                for following in self.streamed[number + 1 : number + 2]:
                    self._read_ahead(following, blocks, needs_entries)
                yield self._stream(rows, blocks, needs_entries)

    def _stream(self, rows: range, blocks: list[slice], needs_entries: bool) -> Slice:
        uploader, n_rows = self.uploader, len(rows)
        columns, starts, entries = uploader.take().split(*self._shapes(rows))
        matrix = uploader.staged(columns).reshape(-1, n_rows)
        for piece in self._pieces(rows):
            for lines in blocks:
                bins = piece.page.columns[lines, piece.rows]
                matrix[lines, piece.first_row :][:, : bins.shape[1]] = bins
            if needs_entries:
                own_starts, own_entries = piece.csr()
                uploader.staged(starts.part(piece.first_row, len(own_starts)))[:] = own_starts
                uploader.staged(entries.part(piece.first_entry, len(own_entries)))[:] = own_entries
        filled = [columns.part(lines.start * n_rows, matrix[lines].size) for lines in blocks]
        uploader.send(*filled, *[starts, entries] * needs_entries)
        return Slice(rows, columns, starts, entries, self._by_row, True)

    def _read_ahead(self, rows: range, blocks: list[slice], needs_entries: bool) -> None:
        for page, own, *_ in self._pieces(rows):
            arrays = [bins for lines in blocks for bins in page.columns[lines, own]]
            if needs_entries:
                arrays += [page.starts[own], page.entries[page.starts[own.start] : page.starts[own.stop]]]
            for array in arrays:
                read_ahead(array)

    def _pieces(self, rows: range) -> Iterator[_Piece]:
        row, number = rows.start, bisect_right(self._bases, rows.start) - 1
        while row < rows.stop:
            page = self.index.pages[number]
            own = slice(row - page.base, min(rows.stop - page.base, page.n_rows))
            yield _Piece(page, own, row - rows.start, self._n_entries(range(rows.start, row)))
            row, number = page.base + own.stop, number + 1

    def _fitting(self, start: int, n_bytes: int) -> range:
        """As many rows from this one on as take at most so many bytes."""
        stops = range(start + 1, self.index.n_rows + 1)
        return range(start, start + bisect_right(stops, n_bytes, key=lambda stop: self.n_bytes(range(start, stop))))

    def _shapes(self, rows: range) -> list[tuple[int, np.dtype]]:
        """Of the columns, the starts and the entries."""
        index, n_starts = self.index, len(rows) + 1 if len(self.index.sparse) and rows else 0
        return [(len(index.dense) * len(rows), index.dtype), (n_starts, _START), (self._n_entries(rows), _ENTRY)]

    def _n_entries(self, rows: range) -> int:
        def before(row: int) -> int:
            number = bisect_right(self._bases, row) - 1
            return self._first_entries[number] + int(self.index.pages[number].starts[row - self._bases[number]])

        return before(rows.stop) - before(rows.start) if len(self.index.sparse) else 0


def divide_room(gpu: Gpu, parts: list[Bins], may_stream: bool) -> None:
    """Give the bins what all other reservations leave of the device. Earlier parts are served first."""
    room, needed = gpu.room(), sum(bins.n_bytes(range(bins.index.n_rows)) for bins in parts)
    # With the row-major copy, streaming takes the room of one slice more than the uploader holds.
    n_slices = SliceUploader.N_BUFFERS + 1
    slice_bytes = max(min(room // (2 * n_slices), _MOST_SLICE), _LEAST_SLICE, *map(_most_row_bytes, parts))
    is_kept_whole = needed <= max(room, n_slices * slice_bytes) or not may_stream
    room = needed if is_kept_whole else room - n_slices * slice_bytes
    for bins in parts:
        room = bins.cut(room, slice_bytes)
    if sizes := [bins.n_bytes(rows, with_copy=False) for bins in parts for rows in bins.streamed]:
        uploader = SliceUploader(gpu, max(sizes) + _PADDING)
        for bins in parts:
            bins.uploader = uploader


def places_of(index: GradientIndex) -> np.ndarray:
    places = np.empty(len(index.cuts), PLACE)
    places["offset"], places["n_bins"] = index.offsets[:-1], np.diff(index.offsets)
    places["default_bin"], places["line"] = index.defaults, -1
    places["line"][index.dense] = np.arange(len(index.dense))
    return places


def _most_row_bytes(bins: Bins) -> int:
    return bins.n_bytes(range(min(1, bins.index.n_rows))) + len(bins.index.sparse) * _ENTRY.itemsize


def _neighbours(lines: np.ndarray) -> list[slice]:
    """Ascending lines, in blocks without gaps."""
    blocks = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
    return [slice(int(block[0]), int(block[-1]) + 1) for block in blocks if len(block)]

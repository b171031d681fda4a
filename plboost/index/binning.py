"""Turning Arrow buffers into bins, in place and a block of rows at a time, for training and prediction.

Floats are compared where they lie. Integers of every width, and times, are widened to int64 keys first.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from plboost.data.column import Column
from plboost.data.schema import Cuts
from plboost.index.thresholds import FAN, FEW, LEAST_KEY, Table, search_tables
from plboost.runtime.intrinsics import count_below, pointer, prefetch_at
from plboost.runtime.jit import helper, inline

BLOCK = 1024  # rows binned at a time; their keys stay in the first-level cache
_PROBES = 16

_EMPTY, _BITS, _INT8, _INT16, _INT32, _INT64, _FLOAT32, _FLOAT64 = range(8)
# Per dtype: how to load it, a mask that undoes sign extension, bits to flip, and its width.
_LOADS = {
    np.dtype("?"): (_BITS, -1, 0, 1),
    np.dtype("i1"): (_INT8, -1, 0, 8),
    np.dtype("i2"): (_INT16, -1, 0, 16),
    np.dtype("i4"): (_INT32, -1, 0, 32),
    np.dtype("i8"): (_INT64, -1, 0, 64),
    np.dtype("u1"): (_INT8, 2**8 - 1, 0, 8),
    np.dtype("u2"): (_INT16, 2**16 - 1, 0, 16),
    np.dtype("u4"): (_INT32, 2**32 - 1, 0, 32),
    np.dtype("u8"): (_INT64, -1, LEAST_KEY, 64),
    np.dtype("f4"): (_FLOAT32, -1, 0, 32),
    np.dtype("f8"): (_FLOAT64, -1, 0, 64),
}

_READER = np.dtype(
    [
        *((name, np.int64) for name in ("load", "mask", "flip", "bits")),
        *((name, np.int64) for name in ("stride", "first_chunk", "n_chunks")),
        *((name, np.int64) for name in ("is_lookup", "table", "table_size", "base")),
    ]
)
_CHUNK = np.dtype([(name, np.int64) for name in ("first_row", "rows", "values", "validity", "offset")])


class Readers(NamedTuple):
    """What `read_bins` needs to know of some columns. It holds addresses: see `Binner.bind`."""

    columns: np.ndarray
    chunks: np.ndarray


class Binner:
    """Bins columns by fixed cuts, and remembers their search tables for each type of column that it has met."""

    def __init__(self, cuts: Sequence[Cuts]) -> None:
        self._cuts = cuts
        self._tables: dict[tuple[int, np.dtype, int], Table] = {}

    def bind(self, columns: Sequence[Column]) -> tuple[Readers, object]:
        """Readers of one column per feature, and an object to hold for as long as they are used."""
        are_labels = [cuts.feature.kind == "label" for cuts in self._cuts]
        columns = [
            column.as_codes() if is_label else column for column, is_label in zip(columns, are_labels, strict=True)
        ]
        tables = self._tables_for(columns)
        readers: list[tuple[int, ...]] = []
        chunks: list[tuple[int, ...]] = []
        for column, table, is_label in zip(columns, tables, are_labels, strict=True):
            if table is None:
                readers.append((_EMPTY,) * (_READER.itemsize // 8))
                continue
            first_chunk, first_row = len(chunks), 0
            for chunk in column.chunks():
                chunks.append((first_row, *chunk))
                first_row += chunk[0]
            where = (column.stride, first_chunk, len(chunks) - first_chunk)
            readers.append((*_LOADS[column.dtype], *where, is_label, *table[1:]))
        return Readers(np.array(readers, _READER), np.array(chunks, _CHUNK)), (columns, tables)

    def _tables_for(self, columns: Sequence[Column]) -> list[Table | None]:
        tables: list[Table | None] = [None] * len(columns)
        new = defaultdict(list)
        for feature, column in enumerate(columns):
            if column.dictionary is not None:
                lookup = column.lookup(self._cuts[feature].label_bins)
                tables[feature] = Table(lookup, lookup.ctypes.data, len(lookup), 0)
            elif column.kind != "empty":
                tables[feature] = self._tables.get((feature, column.dtype, column.tick))
                if tables[feature] is None:
                    new[column.dtype, column.tick].append(feature)
        for (dtype, tick), features in new.items():
            made = search_tables([self._cuts[feature] for feature in features], dtype, tick)
            for feature, table in zip(features, made, strict=True):
                tables[feature] = self._tables[feature, dtype, tick] = table
        return tables


@helper
def read_bins(readers: Readers, feature: int, start: int, keys: np.ndarray, bins: np.ndarray) -> None:
    """Fill `bins` (int32) for the rows from `start` on. `keys` is int64 scratch space of `BLOCK` rows."""
    reader = readers.columns[feature]
    if reader.load == _EMPTY:
        for i in range(len(bins)):
            bins[i] = 0
        return
    at, done = _chunk_at(readers, reader, start), 0
    while done < len(bins):
        chunk = readers.chunks[at]
        skipped = start + done - chunk.first_row
        part = bins[done : done + chunk.rows - skipped]
        first = chunk.offset + skipped * reader.stride
        _bin_chunk(reader, chunk.values, first, keys, part)
        if chunk.validity:
            validity, stride = pointer(chunk.validity, np.uint8), reader.stride
            for i in range(len(part)):
                part[i] *= _bit(validity, first + i * stride)
        done += len(part)
        at += 1


@inline
def _bit(bitmap: Any, index: int) -> int:
    return (bitmap[index >> 3] >> (index & 7)) & 1


@inline
def _bin_chunk(reader: Any, address: int, first: int, keys: np.ndarray, bins: np.ndarray) -> None:
    table, size, base, stride = reader.table, reader.table_size, reader.base, reader.stride
    if reader.load == _FLOAT32:
        _search(pointer(address + 4 * first, np.float32), stride, pointer(table, np.float32), size, base, bins)
    elif reader.load == _FLOAT64:
        _search(pointer(address + 8 * first, np.float64), stride, pointer(table, np.float64), size, base, bins)
    else:
        _load_keys(reader, address, first, keys, len(bins))
        if reader.is_lookup:
            for i in range(len(bins)):  # the code under a null can be anything
                bins[i] = pointer(table, np.int64)[min(max(keys[i], 0), size - 1)]
        else:
            _search(pointer(keys.ctypes.data, np.int64), int64(1), pointer(table, np.int64), size, base, bins)


@helper
def _load_keys(reader: Any, address: int, first: int, keys: np.ndarray, count: int) -> None:
    load, mask, flip, stride = reader.load, reader.mask, reader.flip, reader.stride
    if load == _INT64:
        for i in range(count):
            keys[i] = pointer(address, np.int64)[first + i * stride] ^ flip
    elif load == _INT32:
        for i in range(count):
            keys[i] = pointer(address, np.int32)[first + i * stride] & mask
    elif load == _INT16:
        for i in range(count):
            keys[i] = pointer(address, np.int16)[first + i * stride] & mask
    elif load == _INT8:
        for i in range(count):
            keys[i] = pointer(address, np.int8)[first + i * stride] & mask
    else:
        for i in range(count):
            keys[i] = _bit(pointer(address, np.uint8), first + i * stride)


@helper
def _search(values: Any, stride: int, tree: Any, size: int, base: int, bins: np.ndarray) -> None:
    """Each value's bin is `base` plus the number of thresholds below it, or 0 for NaN."""
    if size <= FEW:
        for i in range(len(bins)):
            bins[i] = base if values[i * stride] == values[i * stride] else 0
        for k in range(0, size, 8):
            a, b, c, d = tree[k], tree[k + 1], tree[k + 2], tree[k + 3]
            e, f, g, h = tree[k + 4], tree[k + 5], tree[k + 6], tree[k + 7]
            for i in range(len(bins)):
                x = values[i * stride]
                bins[i] += (a < x) + (b < x) + (c < x) + (d < x) + (e < x) + (f < x) + (g < x) + (h < x)
        return
    if len(bins) > 8 and values[0] == values[3 * stride] == values[5 * stride] == values[8 * stride]:
        # Probably a sparse column, in which that value needs no search.
        common, bin = values[0], _descend(tree, size, base, values[0])
        for i in range(len(bins)):
            x = values[i * stride]
            bins[i] = bin if x == common else _descend(tree, size, base, x)
        return
    for i in range(len(bins)):
        bins[i] = count_below(tree, 0, values[i * stride])
    level = width = FAN
    while level < size:
        for i in range(len(bins)):
            bins[i] = bins[i] * FAN + count_below(tree, level + bins[i] * FAN, values[i * stride])
        width *= FAN
        level += width
    for i in range(len(bins)):
        bins[i] += base if values[i * stride] == values[i * stride] else 0


@inline
def _is_mostly_one_value(values: Any, stride: int) -> bool:
    """Or NaN, to judge by the first few. A branch around the search is then nearly always foreseen."""
    n_others = 0
    for i in range(_PROBES):
        n_others += (values[i * stride] != values[0]) & (values[i * stride] == values[i * stride])
    return n_others <= _PROBES // 8


@helper
def _count_in_tree(tree: Any, size: int, value: Any) -> int:
    below, level, width = count_below(tree, 0, value), FAN, FAN
    while level < size:
        below = below * FAN + count_below(tree, level + below * FAN, value)
        width *= FAN
        level += width
    return below


@inline
def _descend(tree: Any, size: int, base: int, value: Any) -> int:
    """The bin of one value."""
    at, level, width = int64(0), 0, FAN
    while level < size:
        at = at * FAN + count_below(tree, level + at * FAN, value)
        level, width = level + width, width * FAN
    return base + at if value == value else 0


@helper
def prefetch_rows(readers: Readers, feature: int, start: int, n_rows: int) -> None:
    """Start loading what `read_bins` will read. With many columns the processor cannot guess it."""
    if feature < len(readers.columns) and readers.columns[feature].stride == 1:
        reader = readers.columns[feature]
        chunk = readers.chunks[_chunk_at(readers, reader, start)]
        first = chunk.values + (chunk.offset + start - chunk.first_row) * reader.bits // 8
        for line in range(0, n_rows * reader.bits // 8, 64):
            prefetch_at(first + line)


@inline
def _chunk_at(readers: Readers, reader: Any, row: int) -> int:
    at, count = reader.first_chunk, reader.n_chunks
    while count > 1:
        half = count >> 1
        at += half if readers.chunks[at + half].first_row <= row else 0
        count -= half
    return at

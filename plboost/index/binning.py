"""Turning Arrow buffers into bins, in place and a block of rows at a time, for training and prediction.

Floats are compared where they lie. Integers of every width, and times, are widened to int64 keys first.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.data.column import Column, empty_column
from plboost.data.schema import Cuts
from plboost.index.thresholds import LEAST_KEY, LEAST_SPAN, Table, search_tables
from plboost.runtime.intrinsics import (
    I32,
    I64,
    comparison,
    counter_below,
    element_pointer,
    pointer,
    prefetch_at,
    spread,
)
from plboost.runtime.jit import helper, inline
from plboost.runtime.permutes import HAS_PERMUTES, SEARCHED, search_grid
from plboost.runtime.simd import stay_small
from plboost.runtime.threads import parallel_map

BLOCK = 1024  # rows binned at a time; their keys stay in the first-level cache
_AHEAD = 4  # features are prefetched so far ahead, to cover the memory's latency
_LANES = 32  # rows that are compared with a threshold at once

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
        *((name, np.int64) for name in ("table", "table_size", "span", "base")),
    ]
)
_CHUNK = np.dtype([(name, np.int64) for name in ("first_row", "rows", "values", "validity", "offset")])


class Readers(NamedTuple):
    """What `read_bins` needs to know of some columns. It holds addresses: see `Binner.bind`."""

    columns: np.ndarray
    chunks: np.ndarray


NO_READERS = Readers(np.empty(0, _READER), np.empty(0, _CHUNK))


class Binner:
    """Bins columns by fixed cuts, and remembers their search tables for each type of column that it has met."""

    def __init__(self, cuts: Sequence[Cuts]) -> None:
        self._cuts = cuts
        self._categories = [at for at, each in enumerate(cuts) if each.feature.kind == "category"]
        self._binless = [at for at in self._categories if not len(cuts[at].points)]  # which need not be coded
        self._tables: dict[tuple[int, np.dtype, int], Table] = {}

    def bind(self, columns: Sequence[Column], n_threads: int = 1) -> tuple[Readers, object]:
        """Readers of one column per feature, and an object to hold for as long as they are used."""
        columns = list(columns)
        for at in self._binless:
            columns[at] = empty_column(columns[at].place, len(columns[at]))
        to_code = [at for at in self._categories if columns[at].dictionary is None]
        coded = parallel_map(Column.as_codes, [columns[at] for at in to_code], n_threads)
        for at, column in zip(to_code, coded, strict=True):
            columns[at] = column
        tables = self._tables_for(columns)
        readers: list[tuple[int, ...]] = []
        chunks: list[tuple[int, ...]] = []
        for column, table in zip(columns, tables, strict=True):
            if table is None:
                readers.append((_EMPTY,) * (_READER.itemsize // 8))
            else:
                own = column.chunks()
                readers.append((*_LOADS[column.dtype], column.stride, len(chunks), len(own), *table.fields))
                chunks += own
        return Readers(np.array(readers, _READER), np.array(chunks, _CHUNK)), (columns, tables)

    def _tables_for(self, columns: Sequence[Column]) -> list[Table | None]:
        tables: list[Table | None] = [None] * len(columns)
        new = defaultdict(list)
        for feature, column in enumerate(columns):
            if column.dictionary is not None:
                lookup = column.lookup(self._cuts[feature].category_bins)
                tables[feature] = Table(lookup, (lookup.ctypes.data, len(lookup), 0, 0))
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
        _bin_chunk(
            reader, chunk.values, first, _address_ahead(readers, feature, start + done, len(bins)), keys, part
        )
        if chunk.validity:
            validity, stride = pointer(chunk.validity, np.uint8), reader.stride
            for i in range(len(part)):
                part[i] *= _bit(validity, first + i * stride)
        done += len(part)
        at += 1


@inline
def _bit(bitmap: Any, index: int) -> int:
    return (bitmap[index >> 3] >> (index & 7)) & 1


@helper
def _bin_chunk(reader: Any, address: int, first: int, ahead: int, keys: np.ndarray, bins: np.ndarray) -> None:
    values = address + first * (reader.bits >> 3)
    if reader.load < _INT64 or reader.flip or reader.stride > 1:
        _load_keys(reader, address, first, keys, len(bins))
        values = int64(keys.ctypes.data)
    if HAS_PERMUTES and reader.span < 0 and reader.load == _FLOAT32:
        _search_grid(pointer(values, np.float32), pointer(reader.table, np.float32), reader, ahead, bins)
    elif HAS_PERMUTES and reader.span < 0:
        _search_grid(pointer(values, np.float64), pointer(reader.table, np.float64), reader, ahead, bins)
    elif reader.load == _FLOAT32:
        _search(pointer(values, np.float32), pointer(reader.table, np.float32), reader, ahead, bins)
    elif reader.load == _FLOAT64:
        _search(pointer(values, np.float64), pointer(reader.table, np.float64), reader, ahead, bins)
    elif reader.span:
        _search(pointer(values, np.int64), pointer(reader.table, np.int64), reader, ahead, bins)
    else:
        _prefetch(ahead, len(bins) * reader.bits >> 3)
        table, least, last = pointer(reader.table, np.int64), reader.base, reader.base + reader.table_size - 1
        for i in range(len(bins)):  # the code under a null can be anything
            bins[i] = table[min(max(pointer(values, np.int64)[i], least), last) - least]


@helper
def _load_keys(reader: Any, address: int, first: int, keys: np.ndarray, count: int) -> None:
    """Side by side: integers as keys, and floats as they are."""
    load, mask, flip, stride = reader.load, reader.mask, reader.flip, reader.stride
    if load == _FLOAT32:
        for i in range(count):
            pointer(keys.ctypes.data, np.int32)[i] = pointer(address, np.int32)[first + i * stride]
    elif load >= _INT64:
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
def _search(values: Any, table: Any, reader: Any, ahead: int, bins: np.ndarray) -> None:
    """Each value's bin is `base` plus the number of thresholds below it, or 0 for NaN.

    Meanwhile it starts to load a later feature, from `ahead`. With many columns the processor cannot guess it.
    """
    stay_small()
    span, base, step = reader.span, reader.base, _LANES * reader.bits >> 3
    n_spans, n_vectors = reader.table_size // span, len(bins) // _LANES
    for i in range(n_vectors):
        _prefetch(ahead + i * step, step)
        _find_spans(values, i * _LANES, table, n_spans, span, base, bins)
    for i in range(n_vectors * _LANES, len(bins)):
        _find_span(values, i, table, n_spans, span, base, bins)
    while span > LEAST_SPAN:
        span >>= 1
        for i in range(len(bins)):
            bins[i] += span * (table[bins[i] - base + span - 1] < values[i])
    for i in range(len(bins) if span > 1 else 0):
        bins[i] += _count_below(table, bins[i] - base, values[i])


@helper
def _search_grid(values: Any, grid: Any, reader: Any, ahead: int, bins: np.ndarray) -> None:
    """As `_search`."""
    stay_small()
    n_spans, span, step = reader.table_size, -reader.span, SEARCHED * reader.bits >> 3
    for i in range((len(bins) + SEARCHED - 1) // SEARCHED):
        _prefetch(ahead + i * step, step)
        search_grid(values, i * SEARCHED, len(bins), grid, n_spans, span, bins)


@inline
def _prefetch(address: int, n_bytes: int) -> None:
    """The last byte may lie in one more cache line. Waiting for that alone slows a wide frame by a third."""
    for at in range(address, address + n_bytes, 64):
        prefetch_at(at)
    prefetch_at(address + n_bytes - 1)


def _vector_at(builder: Any, start: Any, index: Any, element: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(start, [index]), ir.VectorType(element, lanes).as_pointer())


def _span_finder(lanes: int) -> Any:
    @intrinsic
    def find(_: Any, values: Any, row: Any, table: Any, n_spans: Any, span: Any, base: Any, bins: Any) -> Any:
        """For some rows, the first bin of the span that each lies in."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            start, row, thresholds, n_spans, span, base, out = args
            compare, element = comparison(builder, values.dtype), context.get_value_type(values.dtype)
            own = builder.load(_vector_at(builder, start, row, element, lanes), align=1)
            wide, narrow = ir.VectorType(ir.IntType(values.dtype.bitwidth), lanes), ir.VectorType(I32, lanes)
            passed = cgutils.alloca_once_value(builder, wide(None))
            builder.store(wide(None), passed)
            with cgutils.for_range(builder, builder.add(n_spans, I64(1)), start=I64(1)) as loop:
                last = builder.load(builder.gep(thresholds, [builder.sub(builder.mul(loop.index, span), I64(1))]))
                is_past = builder.sext(compare("<", spread(builder, last, lanes), own), wide)
                builder.store(builder.sub(builder.load(passed), is_past), passed)
            span, base = (spread(builder, builder.trunc(each, I32), lanes) for each in (span, base))
            first = builder.add(builder.mul(builder.trunc(builder.load(passed), narrow), span), base)
            at = _vector_at(builder, element_pointer(context, builder, bins, out, row), I64(0), I32, lanes)
            builder.store(builder.select(compare("==", own, own), first, narrow(None)), at, align=1)

        return types.void(values, types.int64, table, *[types.int64] * 3, bins), build

    return find


_find_spans, _find_span = _span_finder(_LANES), _span_finder(1)
_count_below = counter_below(LEAST_SPAN)


@inline
def _address_ahead(readers: Readers, feature: int, row: int, n_rows: int) -> int:
    """What is read some calls later, if features take turns. For a feature with no values, any other address."""
    feature += _AHEAD
    while feature >= len(readers.columns):
        feature, row = feature - len(readers.columns), row + n_rows
    reader = readers.columns[feature]
    if reader.load == _EMPTY:
        return readers.chunks[0].values
    chunk = readers.chunks[_chunk_at(readers, reader, row)]
    return chunk.values + ((chunk.offset + (row - chunk.first_row) * reader.stride) * reader.bits >> 3)


@inline
def _chunk_at(readers: Readers, reader: Any, row: int) -> int:
    at, count = reader.first_chunk, reader.n_chunks
    while count > 1:
        half = count >> 1
        at += half if readers.chunks[at + half].first_row <= row else 0
        count -= half
    return at

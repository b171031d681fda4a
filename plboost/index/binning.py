"""Turning Arrow buffers into bins, in place and a block of rows at a time, for training and prediction.

Every value is loaded as an int64 key that orders like the value. The thresholds are rounded down to the
column's type and made into keys as well, so one exact search serves all dtypes, and no value is rounded.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plboost.data.column import Column
from plboost.data.schema import Cuts
from plboost.runtime.intrinsics import bits_of, choose, pointer
from plboost.runtime.jit import helper, inline

BLOCK = 1024  # rows binned at a time; their keys stay in the first-level cache

_MIN, _MAX = -(2**63), 2**63 - 1
_FEW_THRESHOLDS = 16  # up to here, comparing with all of them beats a binary search
_EMPTY, _BITS, _INT8, _INT16, _INT32, _INT64, _FLOAT32, _FLOAT64 = range(8)
# Per dtype: how to load it, a mask that undoes sign extension, and bits to flip.
_LOADS = {
    np.dtype("?"): (_BITS, -1, 0),
    np.dtype("i1"): (_INT8, -1, 0),
    np.dtype("i2"): (_INT16, -1, 0),
    np.dtype("i4"): (_INT32, -1, 0),
    np.dtype("i8"): (_INT64, -1, 0),
    np.dtype("u1"): (_INT8, 2**8 - 1, 0),
    np.dtype("u2"): (_INT16, 2**16 - 1, 0),
    np.dtype("u4"): (_INT32, 2**32 - 1, 0),
    np.dtype("u8"): (_INT64, -1, _MIN),
    np.dtype("f4"): (_FLOAT32, -1, 0),
    np.dtype("f8"): (_FLOAT64, -1, 0),
}

_READER = np.dtype(
    [
        (name, np.int64)
        for name in ("load", "mask", "flip", "stride", "first_chunk", "n_chunks")
        + ("is_lookup", "table", "table_size", "base")
    ]
)
_CHUNK = np.dtype([(name, np.int64) for name in ("first_row", "rows", "values", "validity", "offset")])


class Readers(NamedTuple):
    """What `read_bins` needs to know of some columns. It holds addresses: see `Binner.bind`."""

    columns: np.ndarray
    chunks: np.ndarray


class Binner:
    """Bins columns by fixed cuts, and remembers the thresholds' keys for each type of column it has met."""

    def __init__(self, cuts: Sequence[Cuts]) -> None:
        self._cuts = cuts
        self._searches: dict[tuple[int, np.dtype, int], tuple[np.ndarray, int, int]] = {}

    def bind(self, columns: Sequence[Column]) -> tuple[Readers, object]:
        """Readers of one column per feature, and an object to hold for as long as they are used."""
        readers: list[tuple[int, ...]] = []
        chunks: list[tuple[int, ...]] = []
        owners = []
        for feature, column in enumerate(columns):
            is_label = self._cuts[feature].feature.kind == "label"
            if is_label:
                column = column.as_codes()
            if column.kind == "empty":
                readers.append((_EMPTY,) * len(_READER))
                continue
            table, address, base = self._lookup(feature, column) if is_label else self._search(feature, column)
            first_chunk, first_row = len(chunks), 0
            for chunk in column.chunks():
                chunks.append((first_row, *chunk))
                first_row += chunk[0]
            where = (column.stride, first_chunk, len(chunks) - first_chunk)
            readers.append((*_LOADS[column.dtype], *where, is_label, address, len(table), base))
            owners.append((column, table))
        return Readers(np.array(readers, _READER), np.array(chunks, _CHUNK)), owners

    def _lookup(self, feature: int, column: Column) -> tuple[np.ndarray, int, int]:
        table = column.lookup(self._cuts[feature].label_bins)
        return table, table.ctypes.data, 0

    def _search(self, feature: int, column: Column) -> tuple[np.ndarray, int, int]:
        key = (feature, column.dtype, column.tick)
        if (search := self._searches.get(key)) is None:
            cuts = self._cuts[feature]
            if column.dtype.kind == "f":
                table, base = _float_keys(cuts.points), 0
            else:
                table, base = _integer_keys(cuts.points, cuts.feature.tick, column)
            search = self._searches[key] = table, table.ctypes.data, base
        return search


def _float_keys(thresholds: np.ndarray) -> np.ndarray:
    """Keys for a float column. The first is NaN's own, which puts NaN alone in bin 0."""
    if thresholds.dtype.kind != "f":
        below = [math.nextafter(t, -math.inf) if float(t) > t else t for t in thresholds.tolist()]
        thresholds = np.array(below, np.float64)
    bits = (thresholds + 0.0).view(np.int64)
    keys = np.empty(len(bits) + 1, np.int64)
    keys[0], keys[1:] = _MIN, bits ^ ((bits >> 63) & _MAX)
    return keys


def _integer_keys(thresholds: np.ndarray, tick: int, column: Column) -> tuple[np.ndarray, int]:
    """Keys for an integer or time column, and the bin of the least integer."""
    shift = _LOADS[column.dtype][2]
    floors = (math.floor(min(max(t, -(2.0**65)), 2.0**65)) for t in thresholds.tolist())
    keys = [floor * tick // column.tick + shift for floor in floors]
    reachable = [min(key, _MAX) for key in keys if key >= _MIN]
    return np.array(reachable, np.int64), 1 + len(keys) - len(reachable)


@helper
def read_bins(readers: Readers, feature: int, start: int, keys: np.ndarray, bins: np.ndarray) -> None:
    """Fill `bins` (int32) for the rows from `start` on. `keys` is int64 scratch space of `BLOCK` rows."""
    reader = readers.columns[feature]
    if reader.load == _EMPTY:
        for i in range(len(bins)):
            bins[i] = 0
        return
    at, count = reader.first_chunk, reader.n_chunks
    while count > 1:
        half = count >> 1
        at += half if readers.chunks[at + half].first_row <= start else 0
        count -= half
    done = 0
    while done < len(bins):
        chunk = readers.chunks[at]
        skipped = start + done - chunk.first_row
        part = bins[done : done + chunk.rows - skipped]
        first = chunk.offset + skipped * reader.stride
        _load_keys(reader, chunk.values, first, keys, len(part))
        _find_bins(reader, keys, part)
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
def _float_key(value: float) -> int:
    bits = bits_of(value)
    return _MIN if value != value else bits ^ (_MAX if bits < 0 else 0)


@helper
def _load_keys(reader: Any, address: int, first: int, keys: np.ndarray, count: int) -> None:
    load, mask, flip, stride = reader.load, reader.mask, reader.flip, reader.stride
    if load == _FLOAT32:
        for i in range(count):
            keys[i] = _float_key(np.float64(pointer(address, np.float32)[first + i * stride]))
    elif load == _FLOAT64:
        for i in range(count):
            keys[i] = _float_key(pointer(address, np.float64)[first + i * stride])
    elif load == _INT64:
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
def _find_bins(reader: Any, keys: np.ndarray, bins: np.ndarray) -> None:
    table, size, base = pointer(reader.table, np.int64), reader.table_size, reader.base
    if reader.is_lookup:
        for i in range(len(bins)):
            bins[i] = table[min(max(keys[i], 0), size - 1)]  # the code under a null can be anything
    elif size <= _FEW_THRESHOLDS:
        for i in range(len(bins)):
            bins[i] = base
        for k in range(0, size, 4):
            a = table[k]
            b = table[k + 1] if k + 1 < size else _MAX
            c = table[k + 2] if k + 2 < size else _MAX
            d = table[k + 3] if k + 3 < size else _MAX
            for i in range(len(bins)):
                key = keys[i]
                bins[i] += np.int64(a < key) + np.int64(b < key) + np.int64(c < key) + np.int64(d < key)
    else:
        for i in range(0, len(bins), 4):  # four searches side by side hide each other's latency
            ka, kb, kc, kd = keys[i], keys[i + 1], keys[i + 2], keys[i + 3]
            a = b = c = d = 0
            left = size
            while left > 1:
                half = left >> 1
                a, b = choose(table[a + half - 1] < ka, a + half, a), choose(table[b + half - 1] < kb, b + half, b)
                c, d = choose(table[c + half - 1] < kc, c + half, c), choose(table[d + half - 1] < kd, d + half, d)
                left -= half
            keys[i], keys[i + 1] = a + (table[a] < ka), b + (table[b] < kb)
            keys[i + 2], keys[i + 3] = c + (table[c] < kc), d + (table[d] < kd)
        for i in range(len(bins)):
            bins[i] = base + keys[i]

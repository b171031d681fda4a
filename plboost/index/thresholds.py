"""A feature's thresholds in the form that one type of column is searched with.

They are rounded down to the column's type, so that no value is ever rounded. A search compares a vector of rows
with the last threshold of each *span*, and then each row with the thresholds of its own span. Where the processor
has permutes, floats take both steps a vector at a time, in a *grid* that has a column for each span.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plboost.data.schema import Cuts
from plboost.runtime.permutes import HAS_PERMUTES, TABLE_BYTES

LEAST_SPAN = 8  # unless it is 1: a row is compared with so many thresholds at once
_MOST_SPANS = 32  # comparing vectors of rows with so many costs as much as searching a span
_MOST_GAP = 32  # between integer thresholds, on average, in a table of each key's bin
_MOST_LINES = 33  # of a grid, each of which costs a row three instructions
LEAST_KEY, GREATEST_KEY = -(2**63), 2**63 - 1


class Table(NamedTuple):
    array: np.ndarray
    # Its address and size; its span; and the bin below all thresholds. With a span of 0 it holds the bin of each
    # key or code, and the last field is the first of those. A grid's span is negated, and its size is in spans.
    fields: tuple[int, int, int, int]


def search_tables(cuts: Sequence[Cuts], dtype: np.dtype, tick: int) -> list[Table]:
    """One per feature. A wide model has hundreds with a few thresholds each, so they share an array.

    The filler is never below a value. It completes a last span, and comes first because a NaN reads one before.
    """
    is_float, width = dtype.kind == "f", TABLE_BYTES // dtype.itemsize
    filler, most_in_grid = (np.inf, HAS_PERMUTES * _MOST_LINES * width) if is_float else (GREATEST_KEY, 0)
    parts, layouts, end = [np.array([filler])], [], 1
    for each in cuts:
        part, base = (as_float64(each.points), 1) if is_float else _as_keys(each, dtype, tick)
        if (size := len(part)) < most_in_grid:
            span = size // width + 1
            layouts.append((end, size // span, -span, base))
            part = part if span == 1 else _grid(part, span, width)
        elif not is_float and (bins := _bin_of_each_key(part, base)) is not None:
            layouts.append((end, len(bins), 0, int(part[0])))
            part = bins
        else:
            span = 1 if size < _MOST_SPANS else max(LEAST_SPAN, 1 << (size // _MOST_SPANS).bit_length())
            layouts.append((end, size, span, base))
            part = part if span == 1 else np.append(part, np.full(span, filler))
        parts.append(part)
        end += len(part)
    array = np.concatenate(parts)
    if dtype == np.float32:
        with np.errstate(over="ignore", under="ignore"):
            nearest = array.astype(np.float32)
            array = np.nextafter(nearest, -np.inf, out=nearest, where=nearest > array)
    address, step = array.ctypes.data, array.itemsize
    return [Table(array, (address + start * step, size, span, base)) for start, size, span, base in layouts]


def _grid(thresholds: np.ndarray, span: int, width: int) -> np.ndarray:
    """The first line has the last threshold of each span, and the others the rest."""
    padded = np.concatenate([thresholds, np.full(span * width - len(thresholds), np.inf)])
    return padded.reshape(width, span).T[::-1].ravel()


def _bin_of_each_key(keys: np.ndarray, base: int) -> np.ndarray | None:
    """From the first threshold to just past the last, if they are many and close: a look-up then beats a search."""
    if len(keys) < LEAST_SPAN or keys[-1] == GREATEST_KEY or int(keys[-1]) - int(keys[0]) > _MOST_GAP * len(keys):
        return None
    return np.arange(base, base + len(keys) + 1).repeat(np.concatenate([[1], keys[1:] - keys[:-1], [1]]))


def as_float64(thresholds: np.ndarray) -> np.ndarray:
    if thresholds.dtype.kind == "f":
        return thresholds
    return np.array([math.nextafter(t, -math.inf) if float(t) > t else t for t in thresholds.tolist()], np.float64)


def _as_keys(cuts: Cuts, dtype: np.dtype, tick: int) -> tuple[np.ndarray, int]:
    """The key of an integer or a time is itself as an int64. That of a uint64 is 2^63 less."""
    points, shift = cuts.points, LEAST_KEY if dtype == np.uint64 else 0
    if tick == cuts.feature.tick and not shift and len(points) and -(2**62) < points[0] <= points[-1] < 2**62:
        return (np.floor(points) if points.dtype.kind == "f" else points).astype(np.int64), 1
    floors = (math.floor(min(max(t, -(2.0**65)), 2.0**65)) for t in points.tolist())
    keys = [floor * cuts.feature.tick // tick + shift for floor in floors]
    reachable = [min(key, GREATEST_KEY) for key in keys if key >= LEAST_KEY]
    return np.array(reachable, np.int64), 1 + len(keys) - len(reachable)

"""A feature's thresholds in the form that one type of column is searched with.

They are rounded down to the column's type, so that no value is ever rounded, and laid out as a search tree.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plboost.data.schema import Cuts

FEW = 32  # up to so many thresholds, all are compared with a vector of rows, eight at a time
FAN = 16  # beyond, a row is compared with a vector of thresholds at each level of the tree
LEAST_KEY, GREATEST_KEY = -(2**63), 2**63 - 1


class Table(NamedTuple):
    array: np.ndarray
    address: int
    size: int
    base: int  # the bin of a value that is below all of the thresholds


def search_tables(cuts: Sequence[Cuts], dtype: np.dtype, tick: int) -> list[Table]:
    """One per feature. A wide model has hundreds with a few thresholds each, so they are made together."""
    if dtype.kind == "f":
        thresholds, bases = [as_float64(each.points) for each in cuts], [1] * len(cuts)
    else:
        thresholds, bases = zip(*(_as_keys(each, dtype, tick) for each in cuts), strict=True)
    by_width = defaultdict(list)
    for feature, own in enumerate(thresholds):
        by_width[_width(len(own))].append(feature)
    tables = {}
    for width, features in by_width.items():
        trees = _search_trees([thresholds[feature] for feature in features], width, dtype)
        start, size = trees.ctypes.data, trees.shape[1]
        for row, feature in enumerate(features):
            tables[feature] = Table(trees, start + row * trees.strides[0], size, bases[feature])
    return [tables[feature] for feature in range(len(cuts))]


def as_float64(thresholds: np.ndarray) -> np.ndarray:
    if thresholds.dtype.kind == "f":
        return thresholds
    return np.array([math.nextafter(t, -math.inf) if float(t) > t else t for t in thresholds.tolist()], np.float64)


def _as_keys(cuts: Cuts, dtype: np.dtype, tick: int) -> tuple[np.ndarray, int]:
    """The key of an integer or a time is itself as an int64. That of a uint64 is 2^63 less."""
    shift = LEAST_KEY if dtype == np.uint64 else 0
    floors = (math.floor(min(max(t, -(2.0**65)), 2.0**65)) for t in cuts.points.tolist())
    keys = [floor * cuts.feature.tick // tick + shift for floor in floors]
    reachable = [min(key, GREATEST_KEY) for key in keys if key >= LEAST_KEY]
    return np.array(reachable, np.int64), 1 + len(keys) - len(reachable)


def _width(n_thresholds: int) -> int:
    """A tree's lowest level ends in a threshold that nothing exceeds, so that no search leaves it."""
    if n_thresholds <= FEW:
        return max(8, n_thresholds + -n_thresholds % 8)
    return FAN ** math.ceil(n_thresholds.bit_length() / math.log2(FAN))


def _search_trees(thresholds: list[np.ndarray], width: int, dtype: np.dtype) -> np.ndarray:
    """A row for each: its levels from the top down. A level holds the last of each `FAN` below it."""
    lowest = np.full((len(thresholds), width), np.inf if dtype.kind == "f" else GREATEST_KEY)
    lowest[np.arange(width) < np.array([len(own) for own in thresholds])[:, None]] = np.concatenate(thresholds)
    if dtype == np.float32:
        with np.errstate(over="ignore", under="ignore"):
            nearest = lowest.astype(np.float32)
            lowest = np.nextafter(nearest, -np.inf, out=nearest, where=nearest > lowest)
    levels = [lowest]
    while width > FEW and levels[0].shape[1] > FAN:
        levels.insert(0, levels[0][:, FAN - 1 :: FAN])
    return np.hstack(levels)

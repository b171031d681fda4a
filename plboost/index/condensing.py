"""A column that is mostly one value, or missing, as its other rows and one row that stands for the rest.

After one scan, finding its cuts and its bins takes a time that follows those other rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plboost.data.column import Column, as_arrow
from plboost.numerics.selection import differing

_FEWEST_ROWS = 4096
_PROBES, _PROBED_COLUMNS = 32, 8
_SHARE = 4  # with others in over a quarter of the rows, it is quicker to sort all


class Condensed(NamedTuple):
    """With `others`, a row for each of those positions among the selected rows, and then one for the rest."""

    column: Column
    rows: np.ndarray | None  # the mask that is still to be applied
    weights: np.ndarray | None
    others: np.ndarray | None = None


def condense(column: Column, rows: np.ndarray | None, weights: np.ndarray | None = None) -> Condensed:
    """The rows that a mask selects, whose integer weights these are. Most columns stay as they are."""
    whole = Condensed(column, rows, weights)
    if (common := _common(column)) is None:
        return whole
    if column.array.null_count or common != common:
        values, present = column.view(rows)
        is_common = present & (values == common) if common == common else ~present
        others = differing(is_common, True, len(values) // _SHARE)
    else:  # a NaN is one of the others
        values, present = column.values() if rows is None else column.values()[rows], None
        others = differing(values, common, len(values) // _SHARE)
    if others is None or not len(values):
        return whole
    # The others ascend, so those that are at their own positions come before the first common row.
    kept = np.concatenate([others, [np.count_nonzero(others == np.arange(len(others)))]])
    own = np.ones(len(kept), np.int64) if weights is None else weights[kept]
    own[-1] += len(values) - len(kept) if weights is None else weights.sum() - own.sum()
    array = as_arrow(values.take(kept), None if present is None else present.take(kept))
    return Condensed(Column(column.place, column.kind, array, column.tick, column.zone), None, own, kept[:-1])


def share_condensed(columns: Sequence[Column]) -> float:
    """An estimate, from a few of them."""
    probed = columns[:: len(columns) // _PROBED_COLUMNS + 1]
    return sum(_common(column) is not None for column in probed) / len(probed)


def _common(column: Column) -> float | None:
    """The value that most of a few rows have, if any. NaN stands for missing."""
    if column.kind in ("category", "empty") or len(column) < _FEWEST_ROWS:
        return None
    values, present = column.slice(len(column) // 2, _PROBES).view()
    pairs = zip(values.tolist(), present.tolist(), strict=True)
    probes = [value if is_there else math.nan for value, is_there in pairs]
    if len(distinct := set(probes)) > 1 + _PROBES // _SHARE:
        return None
    common = max(distinct, key=probes.count)
    return common if _PROBES - probes.count(common) <= _PROBES // _SHARE else None

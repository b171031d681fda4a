"""A column that is mostly one value, or missing, as its other rows and one row that stands for the rest.

After one scan, finding its cuts and its bins takes a time that follows those other rows.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plboost.data.column import Column, as_arrow
from plboost.numerics.selection import differing

_FEWEST_ROWS = 4096
_PROBES = 32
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
    if column.kind in ("category", "empty") or len(column) < _FEWEST_ROWS:
        return whole
    values, present = column.slice(len(column) // 2, _PROBES).view()
    pairs = zip(values.tolist(), present.tolist(), strict=True)
    probes = Counter(value if is_there else None for value, is_there in pairs)
    ((common, count),) = probes.most_common(1)
    if _PROBES - count > _PROBES // _SHARE:
        return whole
    values, present = column.view(rows)
    most = len(values) // _SHARE
    if common is None:
        others = differing(present, False, most)
    elif column.array.null_count:
        others = differing(present & (values == common), True, most)
    else:
        others = differing(values, common, most)
    if others is None or not len(values):
        return whole
    # The others ascend, so those that are at their own positions come before the first common row.
    kept = np.concatenate([others, [np.count_nonzero(others == np.arange(len(others)))]])
    own = np.ones(len(kept), np.int64) if weights is None else weights[kept]
    own[-1] += len(values) - len(kept) if weights is None else weights.sum() - own.sum()
    short = replace(column, array=as_arrow(values[kept], present[kept]), stride=1, phase=0, digits=None)
    return Condensed(short, None, own, kept[:-1])

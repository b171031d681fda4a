"""From bins back to values: for each row, one that falls in the row's bin."""

import numpy as np
import pyarrow as pa

from plboost.data.column import Column, as_arrow
from plboost.data.schema import Cuts
from plboost.storage.arrays import Storage


def decode(cuts: Cuts, bins: np.ndarray, storage: Storage) -> pa.ChunkedArray:
    """Categories are coded by their bins.

    A number is its bin's threshold, or in the last bin, above all of them.
    """
    if cuts.feature.kind == "empty":
        return pa.chunked_array([pa.nulls(len(bins))])
    table = _values(cuts)
    values = storage.zeros(bins.shape, table.dtype)
    values[:] = table[bins]
    return as_arrow(values, bins > 0)


def column_for(cuts: Cuts, array: pa.ChunkedArray) -> Column:
    """The column of what `decode` gave."""
    feature = cuts.feature
    dictionary = (
        {bin: category for category, bin in cuts.category_bins.items()} if feature.kind == "category" else None
    )
    return Column(feature.place, feature.kind, array, feature.tick, feature.zone, dictionary)


def _values(cuts: Cuts) -> np.ndarray:
    points = cuts.points
    if cuts.feature.kind == "category":
        return np.arange(cuts.n_bins, dtype=np.uint16)
    above = np.inf if points.dtype.kind == "f" else np.iinfo(points.dtype).max
    return np.concatenate([np.zeros(1, points.dtype), points, np.array([above], points.dtype)])

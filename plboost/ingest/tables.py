"""The tables of scikit-learn's world as Polars frames."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from plboost.data.column import number_category
from plboost.errors import DataError
from plboost.ingest.frames import from_arrow


def from_array(array: np.ndarray, names: list[str]) -> pl.DataFrame:
    array = array.astype(np.float64) if array.dtype == np.longdouble else array
    native = array.dtype.newbyteorder("=")
    return pl.DataFrame({name: np.ascontiguousarray(array[:, at], native) for at, name in enumerate(names)})


def from_pandas(frame: Any, names: list[str]) -> pl.DataFrame:
    """By position, because pandas' names need not be text. The index is left out."""
    return pl.DataFrame({name: _series(name, own) for name, (_, own) in zip(names, frame.items(), strict=True)})


def _series(name: str, values: Any) -> pl.Series:
    if values.dtype.name == "category":  # even if they are numbers or intervals
        categories = values.cat.categories.tolist()
        texts = [number_category(each) if isinstance(each, int | float) else str(each) for each in categories]
        codes = pl.Series(values.cat.codes.to_numpy()).replace(-1, None)
        return pl.Series(name, texts, pl.String).gather(codes)
    try:
        return from_arrow(pa.table({name: pa.array(values, from_pandas=True)})).to_series()
    except (pa.ArrowException, TypeError) as error:
        raise DataError(f"column {name!r} cannot be read: {error}\n\nGive all of its values one type.") from error

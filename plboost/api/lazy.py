"""Finding what a model would refuse in a LazyFrame, before its query is run."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from plboost import unstable
from plboost.api.predict import Predictor
from plboost.errors import DataError
from plboost.ingest.frames import column
from plboost.ingest.matching import require_sources

_NULL = pl.Series([None])


def check_schema(frame: pl.LazyFrame, predictor: Predictor) -> None:
    """Tries a row of made-up values. A column of the wrong dtype is still accepted if it is seen to be all null."""
    require_sources(predictor.sources, frame)
    schema = frame.collect_schema()
    dtypes = {name: schema[name] for name in predictor.sources}
    examples = {dtype: _example(dtype) for dtype in set(dtypes.values())}

    def error_of(row: dict[str, pl.Series]) -> DataError | None:
        try:
            predictor.match({name: row.get(name, _NULL) for name in dtypes})
        except DataError as error:
            return error
        return None

    for name, error in _faults(list(dtypes), lambda names: error_of({at: examples[dtypes[at]] for at in names})):
        first = _first_value(frame, name)
        if first is None:
            raise DataError(f"{error} If it holds only nulls, replace it with `pl.lit(None)`.")
        if len(first) and (confirmed := error_of({name: first})):
            raise confirmed


def _faults(names: list[str], error_of: Callable[[list[str]], DataError | None]) -> Iterator[tuple[str, DataError]]:
    """The columns that are at fault, by bisection."""
    if error := error_of(names):
        if len(names) == 1:
            yield names[0], error
        else:
            yield from _faults(names[: len(names) // 2], error_of)
            yield from _faults(names[len(names) // 2 :], error_of)


def _first_value(frame: pl.LazyFrame, name: str) -> pl.Series | None:
    """Empty if there is none. None if looking would run Python code, such as a stream that can be read once."""
    query = frame.select(column(name)).drop_nulls().head(1)
    with suppress(pl.exceptions.PolarsError, OSError):
        if not re.search("PYTHON|python_udf", query.explain()):
            return query.collect().to_series()
    return None


def _example(dtype: Any) -> pl.Series:
    """One value that the model reads as it would any of this dtype."""
    dtype = unstable.storage_dtype(dtype)
    if isinstance(dtype, pl.Struct) and dtype.fields:
        return pl.DataFrame({field.name: _example(field.dtype) for field in dtype.fields}).to_struct()
    if isinstance(dtype, pl.Array) and dtype.size:
        inner = _example(dtype.inner)
        return inner.new_from_index(0, dtype.size).implode().cast(pl.Array(inner.dtype, dtype.size))
    if isinstance(dtype, pl.List | pl.Object):
        return pl.Series([[]], dtype=dtype)
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum | pl.Binary):
        return pl.Series([b"0" if dtype == pl.Binary else "0"])
    if dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean:
        return pl.Series([0]).cast(dtype)
    return _NULL

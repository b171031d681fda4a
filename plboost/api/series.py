"""From Polars' Series to column views, with no copy wherever Arrow has the type."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from plboost.data.column import Column
from plboost.errors import DataError

_TICKS = {"ns": 1, "us": 10**3, "ms": 10**6}
_DAY = 86_400 * 10**9
_PLAIN = {
    *(pl.Boolean, pl.Float32, pl.Float64),
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
}


def feature_columns(frame: Iterable[pl.Series]) -> list[Column]:
    """A column per scalar in each Series: Structs and Arrays expand."""
    columns = [column for series in frame for column in _expand(series, series.name, series.name)]
    sources: dict[str, str] = {}
    for column in columns:
        if column.name in sources:
            raise DataError(
                f"columns {sources[column.name]!r} and {column.source!r} both give a feature "
                f"named {column.name!r}\n\nRename one of them."
            )
        sources[column.name] = column.source
    return columns


def scalar_column(series: pl.Series, role: str) -> Column:
    if series.dtype.is_nested():
        raise DataError(f"{role} {series.name!r} has dtype {series.dtype}\n\nIt must hold one value per row.")
    return next(_expand(series, series.name, series.name))


def _expand(series: pl.Series, name: str, source: str) -> Iterator[Column]:
    dtype = series.dtype
    if type(dtype) in _PLAIN:
        yield Column(name, "number", pa.chunked_array(series), source)
    elif isinstance(dtype, pl.Struct):
        for field in series.struct.unnest() if dtype.fields else ():
            yield from _expand(field, f"{name}.{field.name}", source)
    elif isinstance(dtype, pl.Array):
        yield from _elements(series, dtype, name, source)
    elif isinstance(dtype, pl.BaseExtension):
        yield from _expand(series.ext.storage(), name, source)
    else:
        yield _scalar(series, dtype, name, source)


def _elements(series: pl.Series, dtype: pl.Array, name: str, source: str) -> Iterator[Column]:
    if dtype.size and dtype.inner in _PLAIN and not series.has_nulls():
        arrays = pa.chunked_array(series)
        flat = pa.chunked_array([chunk.flatten() for chunk in arrays.chunks], arrays.type.value_type)
        for i in range(dtype.size):
            yield Column(f"{name}[{i}]", "number", flat, source, stride=dtype.size, phase=i)
    else:
        for i in range(dtype.size):
            yield from _expand(series.arr.get(i), f"{name}[{i}]", source)


def _scalar(series: pl.Series, dtype: pl.DataType, name: str, source: str) -> Column:
    def physical(kind: Any, **details: Any) -> Column:
        return Column(name, kind, pa.chunked_array(series.to_physical()), source, **details)

    if dtype == pl.String:
        return Column(name, "label", pa.chunked_array(series), source)
    if isinstance(dtype, pl.Categorical | pl.Enum):
        # A Categorical's codes point into a table of the whole process, so take only those that occur.
        seen = series.unique().drop_nulls()
        labels = dict(zip(seen.to_physical().to_list(), seen.to_list(), strict=True))
        return physical("label", dictionary=labels)
    if isinstance(dtype, pl.Datetime):
        kind = "instant" if dtype.time_zone else "datetime"
        return physical(kind, tick=_TICKS[dtype.time_unit], zone=dtype.time_zone)
    if isinstance(dtype, pl.Duration):
        return physical("duration", tick=_TICKS[dtype.time_unit])
    if dtype == pl.Date:
        return physical("datetime", tick=_DAY)
    if dtype == pl.Time:
        return physical("time")
    if dtype.is_numeric():
        return Column(name, "number", pa.chunked_array(_readable(series)), source)
    if series.null_count() == len(series):
        return Column(name, "empty", pa.chunked_array([pa.nulls(len(series))]), source)
    raise DataError(
        f"column {name!r} has dtype {dtype}, which plboost cannot learn from\n\n"
        "Leave it out with `features=`, or turn it into numbers, labels, a Struct or a fixed-size Array."
    )


def _readable(series: pl.Series) -> pl.Series:
    """Float16, Decimal and 128-bit integers, in a type that kernels read and that is exact if one is."""
    dtype = series.dtype
    if dtype == pl.Float16:
        return series.cast(pl.Float32)
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and dtype.scale == 0):
        for narrower in (pl.Int64, pl.UInt64):
            if (cast := series.cast(narrower, strict=False)).null_count() == series.null_count():
                return cast
    return series.cast(pl.Float64)


def describe_dtype(dtype: pl.DataType) -> dict[str, Any]:
    """A target's dtype in plain values, for the model file."""
    details: dict[str, Any] = {}
    if isinstance(dtype, pl.BaseExtension):
        return describe_dtype(dtype.ext_storage())  # type: ignore[arg-type]
    if isinstance(dtype, pl.Enum):
        details = {"categories": dtype.categories.to_list()}
    elif isinstance(dtype, pl.Decimal):
        details = {"precision": dtype.precision, "scale": dtype.scale}
    elif isinstance(dtype, pl.Categorical) and not (table := dtype.categories).is_global():
        details = {"table": [table.name(), table.namespace(), str(table.physical())]}
    return {"name": type(dtype).__name__} | details


def class_labels(classes: list[Any], dtype: dict[str, Any]) -> pl.Series:
    """The classes in the dtype that `describe_dtype` described."""
    kinds = {
        kind.__name__: kind for kind in (*_PLAIN, pl.Float16, pl.Int128, pl.UInt128, pl.String, pl.Categorical)
    }
    labels = pl.Series(classes, dtype=pl.Int128 if type(classes[0]) is int else None)
    if dtype["name"] == "Enum":
        return labels.cast(pl.Enum(dtype["categories"]))
    if dtype["name"] == "Decimal":
        return labels.cast(pl.Decimal(dtype["precision"], dtype["scale"]))
    if "table" in dtype:
        name, namespace, physical = dtype["table"]
        return labels.cast(pl.Categorical(pl.Categories(name, namespace, kinds[physical])))
    return labels.cast(kinds[dtype["name"]])

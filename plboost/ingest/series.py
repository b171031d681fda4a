"""From Polars' Series to column views, with no copy wherever Arrow has the type."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from plboost import unstable
from plboost.data.column import DAY, Column, Place, as_arrow, empty_column
from plboost.data.text import TAG_SEPARATOR
from plboost.errors import DataError
from plboost.runtime.cached import cached_property

_TICKS = {"ns": 1, "us": 10**3, "ms": 10**6}
_MANY_CATEGORIES = 1 << 12
_WHOLE_IN_FLOAT64 = 2.0**53
PLAIN = {
    *(pl.Boolean, pl.Float32, pl.Float64),
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
}
_IN_NUMPY = PLAIN - {pl.Boolean}


class _Numbers(Column):
    """One chunk without nulls. Its Arrow array is made only on demand: that would double what a column costs."""

    _numbers: np.ndarray | None = None  # a changed copy has only the array

    @classmethod
    def of(cls, place: Place, numbers: np.ndarray) -> Column:
        column = cls.__new__(cls)
        column.place, column.kind, column.dtype, column._numbers = place, "number", numbers.dtype, numbers
        return column

    @cached_property
    def array(self) -> pa.ChunkedArray:
        assert self._numbers is not None
        return as_arrow(self._numbers)

    def chunks(self) -> list[tuple[int, int, int, int, int]]:
        if self._numbers is None or not len(self._numbers):
            return super().chunks()
        return [(0, len(self._numbers), pa.py_buffer(self._numbers).address, 0, 0)]


def feature_columns(frame: Iterable[pl.Series]) -> list[Column]:
    """A column per scalar in each Series: Structs and Arrays expand."""
    columns = [column for series in frame for column in _expand(series, (series.name,))]
    sources: dict[str, str] = {}
    for column in columns:
        if column.name in sources:
            raise DataError(
                f"columns {sources[column.name]!r} and {column.source!r} both give a feature "
                f"named {column.name!r}\n\nRename one of them."
            )
        sources[column.name] = column.source
    return columns


def columns_at(
    places: Sequence[Place], sources: Mapping[str, pl.Series], thresholds: Mapping[Place, np.dtype] = {}
) -> list[Column]:
    """The columns at some places, whatever else the Series hold. `thresholds` are the types they will meet."""
    found: dict[Place, Column] = {}
    for place in places:
        kind = type((series := sources[place[0]]).dtype) if len(place) == 1 else None
        if kind in _IN_NUMPY and series.n_chunks() == 1 and not series.null_count():  # most of a wide frame
            found[place] = _Numbers.of(place, series.to_numpy())
        elif kind in PLAIN or kind is pl.String:
            found[place] = Column(place, "category" if kind is pl.String else "number", pa.chunked_array(series))
    if len(found) < len(places):
        for source, within in _by_step([place for place in places if place not in found], 0).items():
            _follow(sources[source], (source,), within, thresholds, found)
    return [found[place] for place in places]


def scalar_column(series: pl.Series, role: str) -> Column:
    if series.dtype.is_nested():
        raise DataError(f"{role} {series.name!r} has dtype {series.dtype}\n\nIt must hold one value per row.")
    column = next(_expand(series, (series.name,)))
    return replace(column, digits=None) if role == "split_time" else column  # which needs their order


def _expand(series: pl.Series | Column, place: Place) -> Iterator[Column]:
    if isinstance(series, Column):
        yield series
    elif (parts := _parts(series, place)) is None:
        yield _scalar(series, place)
    else:
        for step, part in parts.items():
            yield from _expand(part(), (*place, step))


def _follow(
    series: pl.Series | Column,
    place: Place,
    wanted: list[Place],
    thresholds: Mapping[Place, np.dtype],
    found: dict[Place, Column],
) -> None:
    parts = None if isinstance(series, Column) else _parts(series, place)
    steps = None if wanted == [place] else _by_step(wanted, len(place))
    if steps is None and parts is None:
        found[place] = series if isinstance(series, Column) else _scalar(series, place, thresholds.get(place))
    elif steps and parts and (steps.keys() == parts.keys() or (steps.keys() < parts.keys() and "[0]" not in parts)):
        for step, within in steps.items():
            _follow(parts[step](), (*place, step), within, thresholds, found)
    elif (series.count_missing() if isinstance(series, Column) else series.null_count()) == len(series):
        found.update({each: empty_column(each, len(series)) for each in wanted})
    else:
        raise DataError(
            f"column {''.join(place)!r} has dtype {series.dtype}, but the model reads "
            f"{', '.join(repr(''.join(each)) for each in wanted[:8])}{', ...' * (len(wanted) > 8)} from it\n\n"
            "Give it the fields or the width that it had at training."
        )


def _by_step(places: Iterable[Place], depth: int) -> dict[str, list[Place]]:
    grouped = defaultdict(list)
    for place in places:
        grouped[place[depth]].append(place)
    return grouped


def _parts(series: pl.Series, place: Place) -> dict[str, Callable[[], pl.Series | Column]] | None:
    """A Struct's fields or an Array's elements, by the step that leads to each. None for other dtypes."""
    if type(series.dtype) in PLAIN:
        return None
    dtype = (series := unstable.storage_of(series)).dtype
    if isinstance(dtype, pl.Struct):
        fields = series.struct.unnest() if dtype.fields else ()
        return {f".{field.name}": lambda field=field: field for field in fields}  # type: ignore[misc]
    if not isinstance(dtype, pl.Array):
        return None
    if not dtype.size or dtype.inner not in PLAIN or series.has_nulls():
        return {f"[{i}]": lambda i=i: series.arr.get(i) for i in range(dtype.size)}  # type: ignore[misc]
    arrays = pa.chunked_array(series)
    flat = pa.chunked_array([chunk.flatten() for chunk in arrays.chunks], arrays.type.value_type)
    return {
        f"[{i}]": lambda i=i: Column((*place, f"[{i}]"), "number", flat, stride=dtype.size, phase=i)  # type: ignore[misc]
        for i in range(dtype.size)
    }


def _scalar(series: pl.Series, place: Place, thresholds: np.dtype | None = None) -> Column:
    series = series if type(series.dtype) in PLAIN else unstable.storage_of(series)
    if type(dtype := series.dtype) in PLAIN:
        return Column(place, "number", pa.chunked_array(series))

    def physical(kind: Any, **details: Any) -> Column:
        return Column(place, kind, pa.chunked_array(series.to_physical()), **details)

    if dtype == pl.String:
        return Column(place, "category", pa.chunked_array(series))
    if isinstance(dtype, pl.Categorical | pl.Enum):
        # A Categorical's codes point into a table of the whole process, so take only those that occur.
        seen = series.unique().drop_nulls()
        if len(seen) > max(_MANY_CATEGORIES, len(series) // 8):  # a dictionary would take more memory than text
            return _scalar(series.cast(pl.String), place)
        return physical("category", dictionary=dict(zip(seen.to_physical().to_list(), seen.to_list(), strict=True)))
    if isinstance(dtype, pl.Datetime):
        return physical(
            "instant" if dtype.time_zone else "datetime", tick=_TICKS[dtype.time_unit], zone=dtype.time_zone
        )
    if isinstance(dtype, pl.Duration):
        return physical("duration", tick=_TICKS[dtype.time_unit])
    if dtype == pl.Date:
        return physical("datetime", tick=DAY)
    if dtype == pl.Time:
        return physical("time")
    if dtype.is_numeric():
        numbers = _readable(series, thresholds)
        is_rounded = (
            thresholds is None and numbers.dtype == pl.Float64 and (numbers.abs() >= _WHOLE_IN_FLOAT64).any()
        )
        digits = pa.chunked_array(series.cast(pl.String)) if is_rounded else None
        return Column(place, "number", pa.chunked_array(numbers), digits=digits)
    if isinstance(dtype, pl.List) and _are_tags(dtype.inner):
        return Column(
            place,
            "category",
            pa.chunked_array(series.to_frame("tags").select(joined_tags(pl.col("tags"))).to_series()),
            is_tags=True,
        )
    if series.null_count() == len(series):
        return empty_column(place, len(series))
    if isinstance(dtype, pl.List):
        raise DataError(
            f"column {''.join(place)!r} has dtype {dtype}, but a List must hold tags: text or integers\n\n"
            "Turn an embedding into an Array with `list.to_array(width)`, sum up other lists with `list.mean()` "
            "or `list.len()`, or leave the column out with `features=`."
        )
    raise DataError(
        f"column {''.join(place)!r} has dtype {dtype}, which plboost cannot learn from\n\n"
        "Leave it out with `features=`, or turn it into numbers, categories, a Struct or a fixed-size Array."
    )


def joined_tags(lists: pl.Expr) -> pl.Expr:
    """Each list as the text that stands for its set of tags."""
    return lists.cast(pl.List(pl.String)).list.unique().list.sort().list.join(TAG_SEPARATOR, ignore_nulls=True)


def _are_tags(dtype: Any) -> bool:
    return dtype in (pl.String, pl.Null) or dtype.is_integer() or isinstance(dtype, pl.Categorical | pl.Enum)


def _readable(series: pl.Series, thresholds: np.dtype | None) -> pl.Series:
    """Float16, Decimal and 128-bit integers, in a type that kernels read and that is exact if one is."""
    dtype = series.dtype
    if dtype == pl.Float16:
        return series.cast(pl.Float32)
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and dtype.scale == 0):
        if thresholds is not None and thresholds.kind != "f":  # beyond their range, all values are alike
            limits, narrower = np.iinfo(thresholds), pl.Int64 if thresholds.kind == "i" else pl.UInt64
            ends = (
                pl.when(series > 0)
                .then(pl.lit(limits.max, narrower))
                .when(series < 0)
                .then(pl.lit(limits.min, narrower))
            )
            return series.cast(narrower, strict=False).fill_null(pl.select(ends).to_series())
        for narrower in (pl.Int64, pl.UInt64):
            if (cast := series.cast(narrower, strict=False)).null_count() == series.null_count():
                return cast
    return series.cast(pl.Float64)

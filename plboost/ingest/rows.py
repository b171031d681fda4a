"""Reading one row of Python values, as a frame of them would be read.

Values of the usual types are read here. Any other, and any that does not suit its feature, is put in a Series and
read as a column, so the rules for refusing a value, and their errors, are those of frames.
"""

import datetime
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from plboost.data.column import DAY, Column, Place
from plboost.data.encoding import Row, picker
from plboost.data.schema import Feature
from plboost.data.text import TAG_SEPARATOR
from plboost.errors import DataError
from plboost.ingest.frames import require_columns
from plboost.ingest.matching import model_offsets
from plboost.ingest.series import PLAIN, columns_at
from plboost.ingest.type_names import type_name
from plboost.model.ensemble import Ensemble
from plboost.numerics.maths import log

# What a column holds: a function that reads one value, a Struct's fields by name, or an Array's elements.
_Shape = Callable[[Any], Any] | dict[str, "_Shape"] | list["_Shape"]

_LISTED = {*PLAIN, pl.String, pl.Categorical, pl.Enum, pl.Null}  # dtypes whose Python values say all about them
_SPARE_COLUMNS = 32
_NAIVE_EPOCH = datetime.datetime(1970, 1, 1)
_EPOCH, _MICROSECOND = _NAIVE_EPOCH.replace(tzinfo=datetime.UTC), datetime.timedelta(microseconds=1)
_LEAST_INT, _GREATEST_INT = -(2**63), 2**64 - 1


class _Unusual(Exception):
    """A value is left to Polars."""


class RowReader:
    """Makes a `Row` of the columns in `sources`. It holds nothing that a call changes."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, read = ensemble, set(ensemble.places)
        self._features = {feature.place: feature for feature in ensemble.features}
        by_source = defaultdict(list)
        for place in ensemble.places:
            by_source[place[0]].append(place)
        self.sources, self._places = list(by_source), {name: _in_order(own) for name, own in by_source.items()}
        self._shapes = [self._shape_of(places, 1) for places in self._places.values()]
        self._is_flat = all(map(callable, self._shapes))
        self._kept_types = [_kept_type(self._features[places[0]]) for places in self._places.values()]
        unread = [place for place in self._features if place not in read]
        self._unread = [math.nan] * len(unread)
        in_order = [*(place for places in self._places.values() for place in places), *unread]
        self.positions = {place: at for at, place in enumerate(in_order)}
        self._checked = [(self.positions[each.place], each) for each in ensemble.features if not each.is_left_out]

    def read(self, values: Sequence[Any]) -> Row:
        """From a value for each source. Any more are ignored."""
        if self._is_flat:
            if list(map(type, values)) == self._kept_types:
                return [*values, *self._unread]
            try:
                own: Any = zip(values, self._kept_types, self._shapes, strict=False)
                return [value if type(value) is kept else read(value) for value, kept, read in own] + self._unread
            except _Unusual:
                pass
        row: Row = []
        for source, shape, value in zip(self.sources, self._shapes, values, strict=False):
            try:
                row += _flattened(value, shape)
            except _Unusual:
                row += (own[0] for own in self._read_columns(source, _as_series(source, value, shape)))
        return row + self._unread

    def read_frame(self, frame: pl.DataFrame) -> list[Row] | None:
        """By one call to Polars. None unless the frame is narrow, and its Python values say all about it."""
        if frame.width > 2 * len(self.sources) + _SPARE_COLUMNS or not _LISTED.issuperset(map(type, frame.dtypes)):
            return None
        places = dict(zip(frame.columns, range(frame.width), strict=True))
        get = picker([places[source] for source in self.sources])
        return [self.read(get(values)) for values in frame.rows()]

    def read_series(self, sources: Mapping[str, pl.Series]) -> list[Row]:
        columns: list[list[Any]] = []
        for source, shape, kept in zip(self.sources, self._shapes, self._kept_types, strict=True):
            series = sources[source]
            try:
                if not callable(shape) or type(series.dtype) not in _LISTED:
                    raise _Unusual
                columns.append([value if type(value) is kept else shape(value) for value in series.to_list()])
            except _Unusual:
                columns += self._read_columns(source, series)
        return [[*row, *self._unread] for row in zip(*columns, strict=True)]

    def require_familiar(self, row: Row) -> None:
        for at, feature in self._checked:
            if not feature.is_familiar(value := row[at]):
                text = value.encode(errors="backslashreplace") if value == value else None
                feature.require_familiar(Column(feature.place, "category", pa.chunked_array([[text]], pa.string())))

    def _shape_of(self, places: list[Place], depth: int) -> _Shape:
        if len(places[0]) == depth:
            return _value_reader(self._features[places[0]], self._ensemble.threshold_types.get(places[0]))
        by_step = defaultdict(list)
        for place in places:
            by_step[place[depth]].append(place)
        parts = {step[1:]: self._shape_of(own, depth + 1) for step, own in by_step.items()}
        return list(parts.values()) if "[0]" in by_step else parts

    def _read_columns(self, source: str, series: pl.Series) -> list[list[Any]]:
        columns = columns_at(self._places[source], {source: series}, self._ensemble.threshold_types)
        return [_listed(self._features[column.place], column) for column in columns]


def values_at(row: Any, names: list[str]) -> list[Any]:
    if not hasattr(row, "keys"):
        raise DataError(
            f"`row` is a {type_name(row)}, not a mapping\n\n"
            "Pass a dict from the columns' names to their values. For a frame, use `predict`."
        )
    keys = dict.fromkeys(key for key in row.keys() if isinstance(key, str))  # noqa: SIM118
    require_columns(names, keys, "the model", "row")
    return [row[name] for name in names]


def read_offset(ensemble: Ensemble, values: Mapping[str, Any], strict: bool) -> float | None:
    """As `model_offsets`. It is None if it is missing."""
    try:
        numbers = {role: _as_number(values[name]) for role, name in ensemble.target.offsets.items()}
        if all(map(math.isfinite, numbers.values())) and numbers.get("exposure", 1) > 0:
            terms = [float(log(each) if role == "exposure" else each) for role, each in numbers.items()]
            return sum(terms[1:], terms[0])
    except _Unusual:
        pass
    names = ensemble.target.offsets.values()
    offsets, are_known = model_offsets(ensemble, {name: _as_series(name, values[name]) for name in names}, strict)
    assert offsets is not None and are_known is not None
    return offsets.item() if are_known.item() else None


def _in_order(places: list[Place]) -> list[Place]:
    """Those of one column, with an Array's elements by their numbers."""
    return sorted(places, key=lambda place: [(len(step) * (step[0] == "["), step) for step in place[1:]])


def _flattened(value: Any, shape: _Shape) -> list[Any]:
    if callable(shape):
        return [shape(value)]
    parts = shape if isinstance(shape, list) else list(shape.values())
    if _is_missing(value):
        values = [None] * len(parts)
    elif isinstance(shape, dict):
        if not (isinstance(value, Mapping) and shape.keys() <= value.keys()):
            raise _Unusual
        values = [value[name] for name in shape]
    elif not isinstance(values := _as_list(value), list | tuple) or len(values) != len(parts):
        raise _Unusual
    if all(map(callable, parts)):
        return [read(each) for each, read in zip(values, parts, strict=True)]  # type: ignore[operator]
    return [leaf for each, part in zip(values, parts, strict=True) for leaf in _flattened(each, part)]


def _is_missing(value: Any) -> bool:
    """None, NaN or the `NA` of pandas."""
    return value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"


def _as_list(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return list(value) if value.ndim and value.dtype.kind in "mM" else value.tolist()  # which would drop the unit


def _kept_type(feature: Feature) -> type | None:
    """The type of the values that are in a row as they are."""
    if feature.zero_is_missing or feature.takes_codes or feature.is_left_out or feature.terms == "tags":
        return None
    return {"number": float, "category": str}.get(feature.kind)


def _value_reader(feature: Feature, thresholds: np.dtype | None) -> Callable[[Any], Any]:
    is_ignored = feature.kind == "empty" or feature.is_left_out
    is_plain = _kept_type(feature) is float
    own = "tags" if feature.terms == "tags" else feature.kind

    def read(value: Any) -> Any:
        if is_plain and type(value) is int and _LEAST_INT <= value <= _GREATEST_INT:
            return value
        kind, found = _classified(value)
        if is_ignored or found != found:
            return math.nan
        if kind == "number" and own == "number":
            return feature.recoded_value(_narrowed(found, thresholds))
        if kind == "number" and feature.takes_numbers and not _is_rounded(value, found):
            return feature.recoded_value(found)
        if kind != own:
            raise _Unusual
        return feature.recoded_value(found) if kind == "category" else found

    return read


def _classified(value: Any) -> tuple[str, Any]:
    """A value's kind, and its form in a row."""
    if _is_missing(value):
        return "empty", math.nan
    if isinstance(value, str):
        return "category", str.__str__(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64):
        return _classified_time(value) if value == value else ("empty", math.nan)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return "tags", _joined(_as_list(value))
    return "number", _as_number(value)


def _classified_time(value: Any) -> tuple[str, int]:
    if isinstance(value, datetime.datetime):
        kind, epoch = ("datetime", _NAIVE_EPOCH) if value.utcoffset() is None else ("instant", _EPOCH)
        return kind, (value - epoch) // _MICROSECOND * 1000 + getattr(value, "nanosecond", 0)  # as pandas has
    if isinstance(value, datetime.date):
        return "datetime", (value.toordinal() - _EPOCH.toordinal()) * DAY
    if isinstance(value, datetime.timedelta):
        return "duration", value // _MICROSECOND * 1000 + getattr(value, "nanoseconds", 0)
    if isinstance(value, datetime.time):
        return "time", (((value.hour * 60 + value.minute) * 60 + value.second) * 10**6 + value.microsecond) * 1000
    unit, tick = ("ns", 1) if np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as") else ("us", 1000)
    ticks = int(value.astype(f"{value.dtype.kind}8[{unit}]").astype(np.int64))
    return "datetime" if value.dtype.kind == "M" else "duration", ticks * tick


def _as_number(value: Any) -> float:
    """Whole numbers stay exact."""
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, int | np.integer | np.bool_) and not isinstance(value, np.timedelta64):
        number = int(value)
    elif isinstance(value, Decimal):
        if not value.is_finite():
            return math.nan if value.is_nan() else float(value)
        if int(value.as_tuple().exponent) < 0 or value.adjusted() > 38:
            return float(value)
        number = int(value)
    else:
        raise _Unusual
    if number.bit_length() > 128:
        raise _Unusual
    return number


def _narrowed(number: float, thresholds: np.dtype | None) -> float:
    """An integer of over 64 bits, as `series._readable` makes it."""
    if isinstance(number, float) or _LEAST_INT <= number <= _GREATEST_INT:
        return number
    if thresholds is None or thresholds.kind == "f":
        return float(number)
    return min(max(number, np.iinfo(thresholds).min), np.iinfo(thresholds).max)


def _is_rounded(value: Any, number: float) -> bool:
    """Whether a column would keep its `digits`."""
    if isinstance(number, int):
        return not _LEAST_INT <= number <= _GREATEST_INT
    return isinstance(value, Decimal) and 2**53 <= abs(number) < math.inf


def _joined(tags: Any) -> str:
    """As `series.joined_tags`."""
    if not isinstance(tags, list | tuple | set | frozenset):
        raise _Unusual
    present = [tag for tag in tags if tag is not None]
    if not all(isinstance(tag, str) for tag in present):
        if not all(type(tag) is int or isinstance(tag, np.integer) for tag in present):
            raise _Unusual
        present = list(map(str, present))
    return TAG_SEPARATOR.join(sorted(set(present)))


def _as_series(name: str, value: Any, shape: _Shape | None = None) -> pl.Series:
    try:
        return _one_row(value, shape).alias(name)
    except (Exception, pl.exceptions.PanicException) as error:  # a value can fail to convert in any way
        raise DataError(
            f"column {name!r} has a value of type {type_name(value)} that cannot be read: {error}\n\n"
            "Pass a number, a string, a date or time, or a list or dict of those."
        ) from error


def _one_row(value: Any, shape: _Shape | None) -> pl.Series:
    """A list becomes an Array where the model reads one, and else a List."""
    value = None if _is_missing(value) else _as_list(value)
    if isinstance(shape, dict) and isinstance(value, Mapping) and value:
        return pl.DataFrame({name: _one_row(each, shape.get(name)) for name, each in value.items()}).to_struct()
    if isinstance(shape, list) and isinstance(value, list | tuple) and value:
        elements = pl.concat([_one_row(each, shape[0]).to_frame("") for each in value], how="vertical_relaxed")
        return elements.to_series().implode().list.to_array(len(value))
    return pl.Series([list(value) if isinstance(value, set | frozenset) else value])


def _listed(feature: Feature, column: Column) -> list[Any]:
    """A column's values, as rows have them."""
    if feature.is_left_out or (column := feature.match(column)).kind == "empty" or feature.kind == "empty":
        return [math.nan] * len(column)
    if feature.kind == "category":
        names = (column := column.as_codes()).dictionary or {}
        return [names.get(code, math.nan) for code in column.array.to_pylist()]
    pairs = zip(*(each.tolist() for each in column.view()), strict=True)
    return [value * column.tick if is_present else math.nan for value, is_present in pairs]

"""Encodings: numbers that are computed from a column, and that trees split on under the column's name."""

import datetime
import zoneinfo
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from plboost.data.column import Column, as_arrow
from plboost.errors import DataError

_SECOND, _QUARTER, _HOUR, _DAY = 10**9, 900, 3600, 86_400
_KNOWN_SECONDS = (-62_135_000_000, 253_402_000_000)  # the years that `datetime` has


def _within(inner: str, outer: str) -> Callable[[np.ndarray], np.ndarray]:
    def number(days: np.ndarray) -> np.ndarray:
        dates = days.astype("M8[D]")
        return (dates.astype(f"M8[{inner}]") - dates.astype(f"M8[{outer}]")).astype(np.int64) + 1

    return number


_OF_DAYS = {
    "day": _within("D", "M"),
    "month": _within("M", "Y"),
    "ordinal_day": _within("D", "Y"),
    "weekday": lambda days: (days + 3) % 7 + 1,
}
PARTS = ("hour", *_OF_DAYS)


@dataclass(frozen=True)
class Calendar:
    """A part of a date or a time, named and numbered as in Polars."""

    name: str
    zone: str | None = None


@dataclass(frozen=True)
class Statistic:
    """A Float32 for each label. Other labels are missing values."""

    name: str
    values: dict[str, float] = field(repr=False)


Encoding = Calendar | Statistic


def encode(column: Column, encodings: Sequence[Encoding], rows: np.ndarray | None = None) -> Iterator[Column]:
    """The numbers that some encodings give for a column of labels or of times, or for the rows of a mask."""
    values, present = column.read(rows)
    values[~present] = 0
    clocks: dict[str | None, tuple[np.ndarray, np.ndarray]] = {}
    for encoding in encodings:
        if column.kind == "empty":
            numbers = values
        elif isinstance(encoding, Statistic):
            numbers = column.lookup(encoding.values, np.nan, np.float32)[values]
        else:
            if encoding.zone not in clocks:
                clocks[encoding.zone] = _days_and_seconds(values.astype(np.int64), column, encoding.zone)
            days, seconds = clocks[encoding.zone]
            numbers = (
                seconds // _HOUR if encoding.name == "hour" else _each(days, _OF_DAYS[encoding.name], np.int16)
            )
        yield Column(column.place, "number", as_arrow(numbers, present))


def _days_and_seconds(ticks: np.ndarray, column: Column, zone: str | None) -> tuple[np.ndarray, np.ndarray]:
    """On the zone's clocks: the day, and the second within it."""
    seconds = ticks * (column.tick // _SECOND) if column.tick >= _SECOND else ticks // (_SECOND // column.tick)
    if zone not in (None, "UTC"):
        try:
            seconds += _offsets(seconds, zoneinfo.ZoneInfo(str(zone)))
        except (LookupError, ValueError, OSError) as error:
            raise DataError(
                f"column {column.name!r} was trained in the time zone {zone!r}, which is unknown here\n\n"
                "Upgrade the package `tzdata`."
            ) from error
    days = seconds // _DAY
    return days, (seconds - days * _DAY).astype(np.int32)


def _offsets(seconds: np.ndarray, zone: datetime.tzinfo) -> np.ndarray:
    """The zone is asked once for each day, and for each quarter of an hour on the days when clocks change."""

    def at(instants: np.ndarray) -> np.ndarray:
        times = (datetime.datetime.fromtimestamp(each, zone) for each in instants.clip(*_KNOWN_SECONDS).tolist())
        return np.array([(time.utcoffset() or datetime.timedelta()).total_seconds() for time in times])

    def of_days(days: np.ndarray) -> np.ndarray:
        first = at(days * _DAY)
        return np.where(first == at((days + 1) * _DAY), first, _DAY)

    offsets = _each(seconds // _DAY, of_days, np.int32)
    changing = np.flatnonzero(offsets == _DAY)
    offsets[changing] = _each(seconds[changing] // _QUARTER, lambda quarters: at(quarters * _QUARTER), np.int32)
    return offsets


def _each(keys: np.ndarray, function: Callable[[np.ndarray], np.ndarray], dtype: type) -> np.ndarray:
    """A slow function of integers that repeat."""
    if len(keys) and (low := int(keys.min())) + len(keys) > int(keys.max()):
        places = keys - low
        used = np.flatnonzero(np.bincount(places))
        table = np.zeros(used[-1] + 1, dtype)
        table[used] = function(used + low)
        return table[places]
    distinct, places = np.unique(keys, return_inverse=True)
    return function(distinct).astype(dtype)[places]

"""Encodings: numbers that are computed from a column, and that trees split on under the column's name."""

import bisect
import datetime
import zoneinfo
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from plboost.data.column import Column, as_arrow
from plboost.errors import DataError

_SECOND, _HOUR, _DAY = 10**9, 3600, 86_400
_PERIOD = 256 * _DAY  # a zone's clock changes are found for this long at a time, and kept
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_KNOWN_PERIODS = (-2809, 11_455)  # from 1970, in the years that `datetime` has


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
    """A Float32 for each category. Other categories are missing values."""

    name: str
    values: dict[str, float] = field(repr=False)


Encoding = Calendar | Statistic


def encode(column: Column, encodings: Sequence[Encoding], rows: np.ndarray | None = None) -> Iterator[Column]:
    """The numbers that some encodings give for a column of categories or of times, or for the rows of a mask."""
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
            numbers = seconds // _HOUR if encoding.name == "hour" else _part(days, _OF_DAYS[encoding.name])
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
    first, last = _KNOWN_PERIODS
    periods = np.flatnonzero(np.bincount((seconds // _PERIOD).clip(first, last) - first)) + first
    changes = [change for period in periods.tolist() for change in _changes(zone, period)]
    starts, offsets = np.array(changes, np.int64).reshape(-1, 2).T
    return offsets[starts[1:].searchsorted(seconds, "right")]


@cache
def _changes(zone: datetime.tzinfo, period: int) -> list[tuple[int, int]]:
    """Each offset from UTC that holds in a period, after the second from which it does. None lasts under a day."""

    def offset(second: int) -> int:
        local = (_EPOCH + datetime.timedelta(seconds=second)).astimezone(zone)
        return int((local.utcoffset() or datetime.timedelta()).total_seconds())

    start = period * _PERIOD
    changes = [(start, offset(start))]
    for end in range(start + _DAY, start + _PERIOD + 1, _DAY):
        if (now := offset(end)) != changes[-1][1]:
            day = range(end - _DAY, end + 1)
            changes.append((day[bisect.bisect(day, False, key=lambda second: offset(second) == now)], now))
    return changes


def _part(days: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Through a table, if it is shorter than the rows."""
    if len(days) and (first := int(days.min())) + len(days) > (last := int(days.max())):
        return function(np.arange(first, last + 1)).astype(np.int16)[days - first]
    return function(days).astype(np.int16)

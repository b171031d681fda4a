"""Calendar parts: the hour, the weekday and so on of a date or a time."""

from __future__ import annotations

import bisect
import datetime
import math
import zoneinfo
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from plboost.data.column import DAY, Column, Place, as_arrow
from plboost.data.encoding import ColumnEncoding, Learned, Row, RowEncoder
from plboost.data.schema import Cuts, Feature
from plboost.encodings.seasons import find_trending
from plboost.errors import DataError
from plboost.storage.container import require

if TYPE_CHECKING:
    import polars as pl

    from plboost.training.training_rows import TrainingRows

# The days that a column must span for a part to say more than the order of its values does.
_LEAST_SPANS = {"day": 60, "hour": 1, "month": 300, "ordinal_day": 500, "weekday": 7}
_SECOND, _HOUR, _DAY = 10**9, 3600, 86_400
_PERIOD = 256 * _DAY  # a zone's clock changes are found for this long at a time, and kept
_CYCLE = 146_097 * _DAY  # 400 years, after which dates and weekdays repeat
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
class Calendar(ColumnEncoding):
    """Named and numbered as in Polars."""

    name: str
    zone: str | None = None

    tag, kinds, usual_count, is_whole = "part", ("datetime", "instant"), len(PARTS), True

    @classmethod
    def learn(cls, cuts: Cuts, rows: TrainingRows) -> Iterator[Learned]:
        feature = cuts.feature
        days = (int(cuts.points[-1]) - int(cuts.points[0])) * feature.tick / DAY if len(cuts.points) else 0
        names = [name for name, least in _LEAST_SPANS.items() if days >= least]
        names = [name for name in names if name != "hour" or feature.tick < DAY]
        trending = find_trending(names, cuts, rows)
        return (Learned(cls(name, feature.zone), is_usable=name not in trending) for name in names)

    @classmethod
    def compute(cls, encodings: Sequence[Self], column: Column, rows: np.ndarray | None) -> Iterator[Column]:
        ticks, present = column.read(rows)
        ticks[~present] = 0
        zones = {each.zone for each in encodings}
        clocks = {zone: _days_and_seconds(ticks.astype(np.int64), column, zone) for zone in zones}
        for each in encodings:
            days, seconds = clocks[each.zone]
            numbers = seconds // _HOUR if each.name == "hour" else _part(days, _OF_DAYS[each.name])
            yield Column(column.place, "number", as_arrow(numbers, present))

    @classmethod
    def row_encoder(cls, encodings: Sequence[Self], place: Place, positions: Mapping[Place, int]) -> RowEncoder:
        at, zones = positions[place], {each.zone: _find_zone(each.zone, "".join(place)) for each in encodings}

        def encode(row: Row) -> list[float]:
            if (time := row[at]) != time:
                return [math.nan] * len(encodings)
            parts = {name: _parts_at(time // _SECOND, zone) for name, zone in zones.items()}
            return [parts[each.zone][each.name] for each in encodings]

        return encode

    def save(self, origin: Feature) -> tuple[dict[str, Any], bytes]:
        return {self.tag: self.name, "zone": self.zone}, b""

    @classmethod
    def load(cls, described: dict[str, Any], tables: IO[bytes], origin: Feature) -> Self:
        name, zone = described[cls.tag], described["zone"]
        require(name in PARTS and isinstance(zone, str | None), "a calendar part is misdescribed")
        return cls(name, zone)

    def expression(self, values: pl.Expr, origin: Feature) -> pl.Expr:
        import polars as pl

        instants = values.dt.epoch("ms").cast(pl.Datetime("ms", "UTC"))
        return getattr(instants.dt.convert_time_zone(self.zone or "UTC").dt, self.name)()


def _days_and_seconds(ticks: np.ndarray, column: Column, zone: str | None) -> tuple[np.ndarray, np.ndarray]:
    """On the zone's clocks: the day, and the second within it."""
    seconds = ticks * (column.tick // _SECOND) if column.tick >= _SECOND else ticks // (_SECOND // column.tick)
    if clocks := _find_zone(zone, column.name):
        seconds += _offsets(seconds, clocks)
    days = seconds // _DAY
    return days, (seconds - days * _DAY).astype(np.int32)


def _parts_at(second: int, zone: datetime.tzinfo | None) -> dict[str, int]:
    """All parts of a single time."""
    if zone:
        changes = _changes(zone, min(max(second // _PERIOD, _KNOWN_PERIODS[0]), _KNOWN_PERIODS[1]))
        second += changes[bisect.bisect(changes, (second, math.inf), lo=1) - 1][1]
    clock = (_EPOCH + datetime.timedelta(0, second % _CYCLE)).timetuple()
    return {
        "hour": clock.tm_hour,
        "day": clock.tm_mday,
        "month": clock.tm_mon,
        "ordinal_day": clock.tm_yday,
        "weekday": clock.tm_wday + 1,
    }


def _find_zone(zone: str | None, column: str) -> datetime.tzinfo | None:
    """None if its clocks show UTC."""
    try:
        return None if zone in (None, "UTC") else zoneinfo.ZoneInfo(str(zone))
    except (LookupError, ValueError, OSError) as error:
        raise DataError(
            f"column {column!r} was trained in the time zone {zone!r}, which is unknown here\n\n"
            "Upgrade the package `tzdata`."
        ) from error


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

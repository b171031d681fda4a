"""Going back in time by a duration, which is written as in Polars: "36h", "4w" or "1y6mo"."""

import datetime
import math
import zoneinfo

import numpy as np

from plboost.data.column import DAY, TIME_KINDS, Column
from plboost.errors import OptionError
from plboost.options.durations import read_duration

Gap = float | str

_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)


def before_gap(start: float, gap: Gap | None, column: Column) -> float:
    """The value that is `gap` before another, in a column's own units: rounded up, if it holds integers."""
    if gap is None:
        return start
    if column.kind not in TIME_KINDS:
        if isinstance(gap, str) or not 0 <= gap < math.inf:
            raise OptionError(
                f"`gap` must be a number of 0 or more, since {column.name!r} holds numbers, not {gap!r}"
            )
        return np.float64(start) - gap if isinstance(start, float) else start - math.floor(gap)
    if not isinstance(gap, str) or read_duration(gap) is None:
        raise OptionError(
            f"`gap` must be a timedelta or a text such as '7d' or '1mo', and not negative, since {column.name!r} "
            f"holds times, not {gap!r}"
        )
    return -(-earlier(int(start) * column.tick, gap, column.zone) // column.tick)


def earlier(instant: int, text: str, zone: str | None) -> int:
    """In nanoseconds. Months and days are counted on the zone's clocks, and a short month ends on its last day."""
    duration = read_duration(text)
    assert duration is not None
    if duration.months or duration.days:
        day, time = divmod(instant + _utc_offset(instant, zone, is_local=False), DAY)
        month = np.datetime64(day, "D").astype("M8[M]")
        own, first, after = (
            int((month + step).astype("M8[D]").astype(np.int64))
            for step in (0, -duration.months, 1 - duration.months)
        )
        local = (min(first + day - own, after - 1) - duration.days) * DAY + time
        instant = local - _utc_offset(local, zone, is_local=True)
    return instant - duration.nanoseconds


def _utc_offset(nanoseconds: int, zone: str | None, is_local: bool) -> int:
    if zone is None:
        return 0
    days = 700_000, 2_900_000  # from 1970, within the years that `datetime` has
    clock = _EPOCH + min(max(nanoseconds, -days[0] * DAY), days[1] * DAY) // 1000 * _MICROSECOND
    rules = zoneinfo.ZoneInfo(zone)
    local = clock.replace(tzinfo=rules) if is_local else clock.replace(tzinfo=datetime.UTC).astimezone(rules)
    return (local.utcoffset() or datetime.timedelta()) // _MICROSECOND * 1000

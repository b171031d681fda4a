"""Durations in Polars' notation, as `valid` and `gap` take them."""

import re
from datetime import timedelta
from typing import Any, NamedTuple

_MONTHS, _DAYS = {"y": 12, "q": 3, "mo": 1}, {"w": 7, "d": 1}
_NANOSECONDS = {"h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_TERM = (
    r"([0-9]{1,9}(?=[yq]|mo)|[0-9]{1,20}(?![yq]|mo))(y|q|mo|w|d|h|ms|m|s|us|ns)"  # months must fit NumPy's dates
)


class Duration(NamedTuple):
    """The length of months and days depends on the calendar."""

    months: int
    days: int
    nanoseconds: int


def read_duration(text: Any) -> Duration | None:
    """None if it is not one."""
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_TERM})+", text):
        return None
    terms, tables = re.findall(_TERM, text), (_MONTHS, _DAYS, _NANOSECONDS)
    return Duration(*(sum(int(count) * table.get(unit, 0) for count, unit in terms) for table in tables))


def as_text(value: Any) -> Any:
    """A timedelta as text, which a dataset's file can hold. Anything else is left as it is."""
    if not isinstance(value, timedelta):
        return value
    length = value // timedelta(microseconds=1) * 1000
    return next(f"{length // size}{unit}" for unit, size in _NANOSECONDS.items() if length % size == 0)

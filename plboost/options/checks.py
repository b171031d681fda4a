"""Checks of one option's value, which also give its plain Python form."""

import decimal
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from plboost.options.crosses import OPERATORS
from plboost.errors import listing
from plboost.options.durations import as_text

_GREATEST = 2**63 - 1


@dataclass(frozen=True)
class Check:
    expected: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


def _is_number(value: Any, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1


def beyond_range(value: Any) -> str | None:
    """The bounds that checks leave unsaid, for a value that may have passed them."""
    is_huge = _is_number(value) and abs(value if isinstance(value, int) else float(value)) > _GREATEST
    return "An integer must also be below 2**63, and any other number at most 1e100." if is_huge else None


def integer(low: int, high: int = _GREATEST) -> Check:
    expected = f"an integer from {low} to {high:,}" if high < _GREATEST else f"an integer of at least {low}"
    return Check(expected, lambda v: _is_number(v, numbers.Integral) and low <= v <= high, int)


def real(expected: str, accepts: Callable[[float], bool]) -> Check:
    def is_moderate(value: Any) -> bool:
        return abs(value if isinstance(value, int) else float(value)) <= 1e100

    return Check(f"a number {expected}", lambda v: _is_number(v) and is_moderate(v) and accepts(v), float)


def one_of(*names: str, spellings: Mapping[str, str] = {}) -> Check:
    known = {name: name for name in names} | dict(spellings)
    return Check(f"one of {listing(names, 20)}", lambda v: isinstance(v, str) and v in known, known.get)


def either(a: Check, b: Check) -> Check:
    return Check(
        f"{a.expected}, or {b.expected}",
        lambda v: a.accepts(v) or b.accepts(v),
        lambda v: (a if a.accepts(v) else b).convert(v),
    )


def _list_of(item: Check, expected: str, accepts: Callable[[Any], bool] = lambda _: True) -> Check:
    return Check(
        expected,
        lambda v: _is_list(v) and all(map(item.accepts, v)) and accepts(v),
        lambda v: [item.convert(each) for each in v],
    )


def _mapping(key: Check, value: Check, expected: str) -> Check:
    return Check(
        expected,
        lambda v: isinstance(v, Mapping) and all(map(key.accepts, v)) and all(map(value.accepts, v.values())),
        lambda v: {key.convert(name): value.convert(v[name]) for name in sorted(v, key=str)},
    )


def _bytes(value: Any) -> int:
    """0 if it is not a size."""
    if _is_number(value):
        return int(value) if 0 < value < 2**63 else 0
    size = isinstance(value, str) and re.fullmatch(r"(\d{1,15}(?:\.\d*)?) ?(?:([KMGT])(I?))?B", value.upper())
    if not size:
        return 0
    return int(float(size[1]) * (1024 if size[3] else 1000) ** " KMGT".index(size[2] or " "))


_TEXT = Check("a name", lambda v: isinstance(v, str), str)
_INSIDE = real("between 0 and 1", lambda v: 0 < v < 1)

NON_NEGATIVE = real("of at least 0", lambda v: v >= 0)
POSITIVE = real("above 0", lambda v: v > 0)
SHARE = real("above 0 and at most 1", lambda v: 0 < v <= 1)
FLAG = Check("True or False", lambda v: isinstance(v, bool))
FUNCTION = Check("a function", callable)
PATH = Check("a path", lambda v: isinstance(v, str | os.PathLike))
BYTES = Check("a number of bytes, or text such as '2GB' or '512MiB'", lambda v: _bytes(v) > 0, _bytes)
LABEL = Check(
    "one of the target's labels",
    lambda v: isinstance(v, str | numbers.Number) or getattr(v, "shape", None) == (),
    lambda v: float(v) if isinstance(v, decimal.Decimal) else v.item() if hasattr(v, "item") else v,
)
DEVICE = Check(
    "'cpu', 'cuda', 'cuda:N' or 'auto'",
    lambda v: isinstance(v, str) and bool(re.fullmatch(r"cpu|auto|cuda(:\d+)?", v)),
)
# A copy, so that the caller's later changes to a list are not taken for the same option.
SELECTION = Check(
    "", lambda _: True, lambda v: list(v) if isinstance(v, Iterable) and not isinstance(v, str) else v
)
VALID = Check(
    "a frame, a Boolean expression, a duration, or a fraction between 0 and 1",
    lambda v: (
        v > timedelta() if isinstance(v, timedelta) else _INSIDE.accepts(v) or not isinstance(v, numbers.Real)
    ),
    lambda v: float(v) if _is_number(v) else as_text(v),
)
GAP = Check(
    "a number, a timedelta or a text such as '7d'",
    lambda v: isinstance(v, str | timedelta) or _is_number(v),
    lambda v: int(v) if _is_number(v, numbers.Integral) else float(v) if _is_number(v) else as_text(v),
)
FEATURE = Check("a feature's name", _TEXT.accepts, str)
_METRIC = either(_TEXT, FUNCTION)
METRICS = either(_METRIC, _list_of(_METRIC, "a list of those", lambda v: len(v) > 0))
MEMBERS = _list_of(
    Check("", lambda v: isinstance(v, Mapping), dict), "a list of 1 to 64 dicts of options", lambda v: 0 < len(v) <= 64
)
CALLBACKS = _list_of(FUNCTION, "a list of functions")
QUANTILES = either(_INSIDE, _list_of(_INSIDE, "a list of different ones", lambda v: 0 < len(v) == len(set(v))))
CLASS_WEIGHT = either(
    _mapping(LABEL, NON_NEGATIVE, "a dict from labels to numbers of at least 0"), one_of("balanced")
)
_WEIGHT = real("", lambda _: True)
_SUM = Check(
    "",
    lambda v: isinstance(v, Mapping) and len(v) > 1 and all(_TEXT.accepts(k) and _WEIGHT.accepts(v[k]) for k in v),
    lambda v: {name: float(v[name]) for name in sorted(v)},
)
_PAIR = _list_of(_TEXT, "", lambda v: len(v) == 3 and v[1] in OPERATORS and v[0] != v[2])
CROSSES = _list_of(
    either(_PAIR, _SUM),
    f"a list of pairs such as `('a', '/', 'b')`, with one of {listing(OPERATORS)}, or dicts from names to weights",
)
MONOTONE = _mapping(_TEXT, integer(-1, 1), "a dict from features' names to 1, -1 or 0")
GROUPS = _list_of(_list_of(_TEXT, ""), "a list of lists of features' names")

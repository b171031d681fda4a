"""A dataset's options as its file holds them, and telling whether two values of an option are the same."""

import hashlib
from dataclasses import dataclass
from typing import Any

import polars as pl

from plboost.errors import OptionError
from plboost.options import NAMING_DATA, OF_ONE_RUN, Options, check_options, with_pairs, without_pairs


@dataclass(frozen=True, eq=False)
class _Gone:
    """Stands for an expression or a frame. No expression is stored, because reading one could run code."""

    digest: str | None


def same(a: Any, b: Any) -> bool:
    """`a` is the value that an index was built with."""
    if isinstance(b, pl.Expr) and isinstance(a, pl.Expr | _Gone):
        return a.meta.eq(b) if isinstance(a, pl.Expr) else a.digest is not None and a.digest == _digest(b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (isinstance(a, str | int | float | dict) and type(a) is type(b) and a == b)


def to_json(options: Options) -> dict[str, Any]:
    if "init_model" in options:
        raise OptionError(
            "a dataset with `init_model` cannot be saved: that model scores the values, and the file has only "
            "their bins\n\nMake the dataset without it."
        )
    saved: dict[str, Any] = {name: value for name, value in options.items() if name not in OF_ONE_RUN}
    for name, value in saved.items():
        if name in NAMING_DATA:
            saved[name] = _described(value)
        elif any(map(callable, value if isinstance(value, list) else [value])):
            raise OptionError(
                f"the dataset's `{name}` is a function, which cannot be saved\n\n"
                "Make the dataset without it, and pass it to `fit`."
            )
    return with_pairs(saved)


def from_json(saved: Any) -> Options:
    """Raises one of the model file's `FAULTS` for what `to_json` would not have written."""
    if stray := OF_ONE_RUN.intersection(saved):
        raise ValueError(f"it sets `{min(stray)}`")
    options = {name: _restored(value) if name in NAMING_DATA else value for name, value in saved.items()}
    return check_options(without_pairs(options))


def _described(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_described, value))
    if isinstance(value, str | int | float):
        return value
    return {"digest": value.digest if isinstance(value, _Gone) else _digest(value)}


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return [_Gone(each["digest"]) if isinstance(each, dict) else each for each in value]
    return _Gone(value["digest"]) if isinstance(value, dict) else value


def _digest(value: Any) -> str | None:
    """None for what can never be recognised again: a frame, or a function that Polars cannot serialise."""
    try:
        return hashlib.sha256(value.meta.serialize()).hexdigest() if isinstance(value, pl.Expr) else None
    except pl.exceptions.PolarsError:
        return None

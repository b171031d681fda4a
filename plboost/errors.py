"""The errors and warnings that plboost raises."""

import inspect
import warnings
from collections.abc import Iterable
from itertools import islice


class BoostError(Exception):
    """The base of every error that plboost raises on purpose."""


class DataError(BoostError, ValueError):
    """A column is absent, has the wrong dtype, or holds values that cannot be used."""


class OptionError(BoostError, ValueError):
    """An option is unknown, out of range, or in conflict with another."""


class ModelFileError(BoostError):
    """A saved model is damaged, is not a model, or comes from a newer plboost."""


class DeviceError(BoostError):
    """The requested device cannot be used."""


class BoostWarning(UserWarning):
    """A call succeeded, but its result is probably not what was meant."""


def warn(message: str) -> None:
    """Issue a `BoostWarning` that points at the first line outside plboost."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "plboost":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, BoostWarning, level)


def listing(values: Iterable[object], limit: int = 8) -> str:
    """The first few values, for a message."""
    shown = [repr(value) for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")

"""The options as `help(fit)` lists them, generated from their declarations."""

import textwrap
from collections.abc import Callable
from typing import TypeVar

from plboost.options import DECLARED

Function = TypeVar("Function", bound=Callable[..., object])


def lists_options(function: Function) -> Function:
    """Put an entry for each option in place of the docstring's line `{options}`."""
    lines = []
    for name, option in DECLARED.items():
        default = "" if option.default is None else f" Default: {option.default!r}."
        values = f" Takes {option.check.expected}." if option.check and option.check.expected else ""
        lines += [name, *(f"    {line}" for line in textwrap.wrap(option.description + values + default, 100))]
    before, _, after = (function.__doc__ or "").partition("{options}")
    function.__doc__ = before + f"\n{before.rpartition(chr(10))[2]}".join(lines) + after
    return function

"""Steps: kernels that are given their arrays once, and can then be called from any kernel without the GIL.

    @step
    def scale(count, factor, values):
        for i in range(count):
            values[i] *= factor

    program = Program([(scale, first), (scale, second)])
    program(10, 2)  # or, in a kernel, `perform(program.calls, 10, 2)`

The calling kernel knows neither the steps nor their types. So each step is compiled once, and apart from the rest.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from plboost.runtime.baton import BATON, pick_up, put_down
from plboost.runtime.jit import Compiled, brief, helper, kernel
from plboost.runtime.numba_internals.binding import WORDS, call_writer
from plboost.runtime.numba_internals.jobs import call_job

Call = tuple[Any, ...]  # a step, and its arguments after the first two
_FEW_VALUES = 4096  # that take some tens of microseconds at most


class _Arguments(NamedTuple):
    values: tuple[Any, ...]


def step(function: Compiled) -> Compiled:
    """Turn `function(first: int, second: int, *args)` into the kernel that binds its `args`."""
    write = call_writer(helper(function))

    def bind(memory: np.ndarray, arguments: _Arguments) -> None:
        write(memory, arguments)

    bind.__module__, bind.__name__, bind.__qualname__ = function.__module__, function.__name__, function.__name__
    return brief(bind)


class Program:
    """Steps to take in order. If they are known to work on few values, they keep the GIL."""

    def __init__(self, calls: Sequence[Call] = (), n_values: float = math.inf) -> None:
        self._perform = _perform_briefly if n_values <= _FEW_VALUES else _perform
        self.calls, self._owners = np.empty((len(calls), WORDS), np.int64), calls
        for at, call in enumerate(calls):
            call[0](self.calls[at], _Arguments(call[1:]))

    def __call__(self, first: int, second: int = 0) -> None:
        self._perform(self.calls, first, second, BATON)


@helper
def perform(calls: np.ndarray, first: int, second: int) -> None:
    for at in range(len(calls)):
        if call_job(calls[at, 0], int64(calls[at].ctypes.data) + 8, first, second):
            raise RuntimeError("a plboost kernel failed")


@kernel
def _perform(calls: np.ndarray, first: int, second: int, baton: np.ndarray) -> None:
    put_down(baton)
    perform(calls, first, second)
    pick_up(baton)


@brief
def _perform_briefly(calls: np.ndarray, first: int, second: int, _: np.ndarray) -> None:
    perform(calls, first, second)

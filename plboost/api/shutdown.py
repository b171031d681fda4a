"""Waiting at exit for the predictions that Polars' threads are still computing.

A query that was left early goes on in the background. Once Python starts to finalise, it ends any thread that
asks for the GIL by unwinding its stack, and through Polars' Rust frames that aborts the process.
"""

import atexit
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from plboost.errors import BoostError

P = ParamSpec("P")
T = TypeVar("T")

_RETURNING_SECONDS = 0.05  # for a thread to get from our function's end through Polars' own Python code


class _Calls:
    def __init__(self) -> None:
        self._change = threading.Condition()
        self._running: set[object] = set()
        self._has_run = self._is_draining = False

    def awaited_at_exit(self, function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def awaited(*arguments: P.args, **keywords: P.kwargs) -> T:
            call = object()
            try:
                with self._change:
                    if self._is_draining:  # the error ends the query, which might otherwise run for hours
                        raise BoostError("the prediction was cancelled, because Python is exiting")
                    self._running.add(call)
                    self._has_run = True
                return function(*arguments, **keywords)
            finally:
                with self._change:
                    self._running.discard(call)
                    self._change.notify()

        return awaited

    def drain(self) -> None:
        with self._change:
            self._is_draining = True
            self._change.wait_for(lambda: not self._running)
        time.sleep(_RETURNING_SECONDS * self._has_run)
        self._is_draining = False  # a later exit handler may have a query of its own


_calls = _Calls()
atexit.register(_calls.drain)
awaited_at_exit = _calls.awaited_at_exit

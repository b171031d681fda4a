"""The progress bar."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

_QUIET_SECONDS = 2.0  # a fit that ends sooner shows nothing
_REFRESH_SECONDS = 0.25

# Called after each round, with a function that describes it.
Report = Callable[[Callable[[], str]], None]
# In place of a bar in this process. It is given the number of rounds, if known, and perhaps `is_trial`.
Display = Callable[..., AbstractContextManager[Report]]


@contextmanager
def progress_bar(wanted: bool | Display | None, n_rounds: int | None) -> Iterator[Report]:
    if callable(wanted):
        with wanted(n_rounds) as shown:
            yield shown
        return
    if not is_shown(wanted):
        yield lambda _: None
        return

    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no thread that outlives the fit

    Bar.set_lock(threading.RLock())  # tqdm's own lock would fix multiprocessing's start method
    delay = 0.0 if wanted else _QUIET_SECONDS
    latest = describer(n_rounds, delay)
    with Bar(total=n_rounds, desc="plboost", unit=" rounds", delay=delay, leave=bool(wanted)) as bar:

        def report(describe: Callable[[], str]) -> None:
            bar.set_postfix_str(latest(describe), refresh=False)
            bar.update()

        yield report


def describer(n_rounds: int | None, delay: float = 0.0) -> Callable[[Callable[[], str]], str]:
    """Called after each round, it gives a recent description: a new one can cost a pass over the rows."""
    due, n_calls, text = time.monotonic() + delay, 0, ""

    def latest(describe: Callable[[], str]) -> str:
        nonlocal due, n_calls, text
        n_calls += 1
        if time.monotonic() >= due or n_calls == n_rounds:
            text, due = describe(), time.monotonic() + _REFRESH_SECONDS
        return text

    return latest


def for_trial(wanted: Any) -> Any:
    """In place of `wanted`: a trial's bar shows only if it takes long, and is not left behind."""
    if callable(wanted):
        return partial(wanted, is_trial=True)
    return False if wanted is False else None


def is_shown(wanted: bool | None) -> bool:
    return _someone_is_watching() if wanted is None else wanted


def _someone_is_watching() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    is_terminal = getattr(sys.stderr, "isatty", lambda: False)
    return hasattr(shell, "kernel") or is_terminal()

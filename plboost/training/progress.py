"""The progress bar."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 2.0  # a fit that ends sooner shows nothing
_REFRESH_SECONDS = 0.25

# Called after each round, with a function that describes it.
Report = Callable[[Callable[[], str]], None]


@contextmanager
def progress_bar(wanted: bool | None, n_rounds: int | None) -> Iterator[Report]:
    if not (_someone_is_watching() if wanted is None else wanted):
        yield lambda _: None
        return

    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no thread that outlives the fit

    Bar.set_lock(threading.RLock())  # tqdm's own lock would fix multiprocessing's start method
    delay = 0.0 if wanted else _QUIET_SECONDS
    due = time.monotonic() + delay
    with Bar(total=n_rounds, desc="plboost", unit=" rounds", delay=delay, leave=bool(wanted)) as bar:

        def report(describe: Callable[[], str]) -> None:
            nonlocal due
            if time.monotonic() >= due or bar.n + 1 == n_rounds:  # a description can cost a pass over rows
                bar.set_postfix_str(describe(), refresh=False)
                due = time.monotonic() + _REFRESH_SECONDS
            bar.update()

        yield report


def _someone_is_watching() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    is_terminal = getattr(sys.stderr, "isatty", lambda: False)
    return hasattr(shell, "kernel") or is_terminal()

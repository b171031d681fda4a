"""A process that leaves a lazy prediction early exits as any other would."""

import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import plboost

# The first batch is scored at once. Another then takes the GIL again and again, until well after the script's end.
INTERRUPTED = 0xC000013A if sys.platform == "win32" else -signal.SIGINT
START = """
import itertools, sys, threading, time
import plboost, polars as pl
from plboost.api.predict import Predictor

model = plboost.load(sys.stdin.buffer)
frame = pl.concat([pl.LazyFrame({"x": pl.int_range(100_000, eager=True)})] * 20)
match, calls, is_busy = Predictor.match, itertools.count(), threading.Event()

def slowly(self, sources, *arguments):
    if len(sources["x"]) > 1 and next(calls) == 3:
        is_busy.set()
        for _ in range(1000):
            time.sleep(0.001)
    return match(self, sources, *arguments)

Predictor.match = slowly
for batch in frame.boost.predict(model).collect_batches():
    if is_busy.wait(0.2):
        print("left")
        """


def run(script):
    model = plboost.fit(pl.DataFrame({"x": range(200), "y": range(200)}), "y", n_estimators=2)
    command, root = [sys.executable, "-c", script], Path(plboost.__file__).parents[1]
    ended = subprocess.run(command, input=model.to_bytes(), capture_output=True, cwd=root, timeout=300)
    assert b"panic" not in ended.stderr
    return ended.returncode, ended.stdout.decode().split()


@pytest.mark.parametrize(("ending", "code"), [("break", 0), ("1 / 0", 1), ("raise KeyboardInterrupt", INTERRUPTED)])
def test_a_query_that_is_left_early_does_not_abort_the_process(ending, code):
    assert run(START + ending) == (code, ["left"])


def test_a_later_exit_handler_can_still_predict():
    handler = "import atexit; atexit.register(lambda: print(len(frame.head(1).boost.predict(model).collect())))"
    assert run(handler + START + "break") == (0, ["left", "1"])

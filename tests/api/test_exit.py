"""A process that leaves a lazy prediction early exits as any other would."""

import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import plboost

START = """
import atexit, os, signal, sys, threading, time
atexit.register(lambda: print(len(frame.head(3).boost.predict(model).collect())))  # runs after plboost's own
import plboost, polars as pl
model = plboost.load(sys.stdin.buffer)
frame = pl.concat([pl.LazyFrame({"x": pl.int_range(50_000, eager=True)})] * 40)
batches = frame.boost.predict(model, "shap").collect_batches(chunk_size=10_000)
"""
ENDINGS = {
    "break": ("for batch in batches: break", 0),
    "caught": ("try:\n for batch in batches: 1 / 0\nexcept ZeroDivisionError: pass", 0),
    "exit": ("for batch in batches: sys.exit(3)", 3),
    "interrupt": ("for batch in batches: signal.default_int_handler(signal.SIGINT, None)", -signal.SIGINT),
}


@pytest.mark.parametrize(("ending", "code"), ENDINGS.values(), ids=ENDINGS)
def test_a_query_that_is_left_early_does_not_abort_the_process(ending, code):
    model = plboost.fit(pl.DataFrame({"x": range(2000), "y": range(2000)}), "y", n_estimators=20)
    ended = subprocess.run(
        [sys.executable, "-c", START + ending],
        input=model.to_bytes(),
        capture_output=True,
        cwd=Path(plboost.__file__).parents[1],
        timeout=300,
    )
    assert (ended.returncode, ended.stdout.strip()) == (code, b"3"), ended.stderr.decode()
    assert b"panic" not in ended.stderr

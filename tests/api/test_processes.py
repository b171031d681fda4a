"""Living in a process: imports, threads, workers, terminals and Ctrl-C."""

import multiprocessing
import os
import re
import select
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from frames import HANG, OBJECTIVES, mixed, python

import plboost

ENDLESS_FIT = """
import signal, threading
import numpy as np, polars as pl, plboost

signal.signal(signal.SIGINT, signal.default_int_handler)
frame = pl.DataFrame(np.random.default_rng(0).normal(size=(20_000, 3)), ["a", "b", "y"])
before = frame.boost.fit("y", n_estimators=2, n_threads=3).to_bytes()
{setup}
try:
    frame.boost.fit("y", n_estimators=10**7, n_threads=3)
except KeyboardInterrupt:
    {report}
"""


def test_importing_is_light():
    code = "import sys, plboost, polars as pl; pl.DataFrame().boost; print({'numba', 'cupy'} & set(sys.modules))"
    assert python(code) == "set()"


def test_every_public_name_resolves():
    assert all(hasattr(plboost, name) for name in dir(plboost))
    assert {"fit", "load", "boost", "Model", "Dataset"} <= set(plboost.__all__)
    assert not hasattr(plboost, "absent")


def test_fits_from_several_threads_at_once():
    frames = [mixed(3000, objective) for objective in OBJECTIVES]
    datasets = [frame.boost.dataset("y") for frame in frames]

    def fit(number):
        options = {"n_estimators": 10, "n_threads": 2, "max_bin": 256 if number < 9 else 16}
        model = datasets[number % 3].fit(**options) if number % 2 else frames[number % 3].boost.fit("y", **options)
        return model.to_bytes()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(fit, range(18), timeout=HANG)) == [fit(number) for number in range(18)]


def test_predictions_from_several_threads_at_once():
    frame = mixed(20_000, "multiclass")
    model = frame.head(500).boost.fit("y", n_estimators=10)
    shared = plboost.load(model.to_bytes())  # it has scored nothing yet
    outputs = ["value", "proba", "raw", "leaf"] * 3

    def predict(output):
        return shared.predict(frame, output), frame.lazy().select(shared.expr(output)).collect().to_series()

    with ThreadPoolExecutor(6) as pool:
        for output, results in zip(outputs, pool.map(predict, outputs, timeout=HANG), strict=True):
            assert all(result.equals(model.predict(frame, output)) for result in results)


def test_spawned_workers_fit_and_score_alike():
    frame = mixed(objective="multiclass")
    model = frame.boost.fit("y", n_estimators=5, n_threads=2)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        scored = pool.submit(model.predict, frame, "proba")
        fitted = pool.submit(plboost.fit, frame, "y", n_estimators=5)
        assert scored.result(HANG).equals(model.predict(frame, "proba"))
        assert fitted.result(HANG).to_bytes() == model.to_bytes()


@pytest.mark.parametrize(("n_threads", "starts_threads"), [(None, False), (1, False), (3, True)])
def test_the_default_thread_count_respects_polars_limit(monkeypatch, n_threads, starts_threads):
    frame, started, start = mixed(), [], threading.Thread.start
    monkeypatch.setenv("POLARS_MAX_THREADS", "1")
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    frame.boost.fit("y", n_estimators=2, n_threads=n_threads)
    assert bool(started) == starts_threads
    assert not any(thread.is_alive() for thread in started)


def test_ctrl_c_stops_a_fit_and_leaves_no_threads():
    # The fit outlasts the progress bar's delay, so this also shows that a pipe gets no bar.
    setup = "timer = threading.Timer(3, signal.raise_signal, [signal.SIGINT]); timer.start()"
    report = (
        "timer.join(); print(threading.active_count(), frame.boost.fit('y', n_estimators=2).to_bytes() == before)"
    )
    assert python(ENDLESS_FIT.format(setup=setup, report=report)) == "1 True"


def test_a_long_fit_shows_a_bar_in_a_terminal():
    termios, pty = pytest.importorskip("termios"), pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    command = [sys.executable, "-c", ENDLESS_FIT.format(setup="", report="pass")]
    shown, deadline = b"", time.monotonic() + HANG
    with subprocess.Popen(command, stderr=theirs) as child:
        try:
            while b"rmse" not in shown and child.poll() is None and time.monotonic() < deadline:
                shown += os.read(ours, 4096) if select.select([ours], [], [], 0.1)[0] else b""
            child.send_signal(signal.SIGINT)
            assert child.wait(HANG) == 0
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)
    assert re.search(rb"\d+/10000000.*rmse \d", shown)
    assert b"/2 " not in shown  # the short fit before it was silent


def test_a_bar_leaves_the_choice_of_start_method_open():
    code = """
import contextlib, io, multiprocessing, plboost, polars as pl
with contextlib.redirect_stderr(io.StringIO()):
    pl.DataFrame({"x": [1, 2], "y": [1, 2]}).boost.fit("y", n_estimators=1, progress=True)
print(multiprocessing.get_start_method(allow_none=True))
"""
    assert python(code) == "None"


@pytest.mark.parametrize("progress", [None, False])
def test_a_fit_is_silent(capfd, progress):
    mixed().boost.fit("y", progress=progress)
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize(("valid", "label"), [(None, "train"), (0.2, "valid")])
def test_a_bar_that_was_asked_for_shows_the_metric(capfd, valid, label):
    frame = mixed(objective="binary")
    model = frame.boost.fit("y", n_estimators=7, valid=valid, progress=True)
    out, err = capfd.readouterr()
    value = (model.history if valid else frame.boost.evaluate(model))["value"][-1]
    assert out == ""
    assert re.search(f"7/7.*{label} logloss {value:.5g}", err)
    assert model.to_bytes() == frame.boost.fit("y", n_estimators=7, valid=valid).to_bytes()

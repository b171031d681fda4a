"""Compiling a first fit's kernels in several processes."""

import json
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from numba import config, typeof

from plboost.index.binning import NO_READERS
from plboost.runtime import first_fit, kernel_cache
from plboost.runtime.files import try_lock
from plboost.runtime.numba_internals.caching import cache_of
from plboost.runtime.signatures import describe, parse

POPEN = subprocess.Popen
SMALLEST = json.loads(first_fit.LIST.read_bytes())[-9:]
WRONG = [
    ["plboost.absent:kernel"],
    ["plboost.runtime.jit:absent"],
    ["plboost.runtime.jit:kernel"],
    [SMALLEST[0][0], "none"],
    [SMALLEST[1][0], {"plboost.runtime.jit:Absent": []}],
]


@pytest.fixture
def started(tmp_path, monkeypatch):
    """The processes that are started on a new machine with two cores."""
    processes, start = [], subprocess.Popen

    def noted(*args, **how):
        processes.append(start(*args, **how))
        return processes[-1]

    (tmp_path / "list.json").write_text(json.dumps(WRONG + SMALLEST))
    choice = f"import plboost.runtime.first_fit as f; f.LIST = f.Path({str(tmp_path)!r}, 'list.json')\n"
    monkeypatch.setattr(first_fit, "_WORKER", first_fit._WORKER.replace("from plboost", choice + "from plboost"))
    monkeypatch.setattr(first_fit, "LIST", tmp_path / "list.json")
    monkeypatch.setattr(first_fit, "is_due", True)
    monkeypatch.setattr(first_fit, "default_threads", lambda: 2)
    monkeypatch.setattr(first_fit, "free_memory", lambda: 1 << 40)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(subprocess, "Popen", noted)
    return processes


def test_workers_save_the_listed_kernels_and_pass_over_wrong_lines(started, tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend("")
    monkeypatch.chdir(tmp_path)
    first_fit.compile_ahead(8)
    assert [process.returncode for process in started] == [0, 0]
    for name, *arguments in SMALLEST:
        assert cache_of(resolve_name(name)).load(tuple(map(parse, arguments)))
    monkeypatch.setattr(first_fit, "is_due", True)  # as in the next process
    first_fit.compile_ahead(8)
    assert len(started) == 2


def test_ctrl_c_leaves_no_worker_and_no_lock(started, monkeypatch):
    def interrupted(process, timeout=None):
        if timeout:
            raise KeyboardInterrupt
        return wait(process)

    wait = POPEN.wait
    monkeypatch.setattr(POPEN, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        first_fit.compile_ahead(2)
    assert [worker.returncode not in (None, 0) for worker in started] == [True, True]
    with try_lock(kernel_cache.writable_folder()) as is_free:
        assert is_free


def test_one_thread_has_no_worker(started):
    first_fit.compile_ahead(1)
    assert started == []


def test_of_processes_that_start_at_once_only_one_has_workers(started):
    with try_lock(kernel_cache.writable_folder()):
        first_fit.compile_ahead(2)
    assert started == []


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys, "frozen", True),
        (sys, "executable", "/usr/bin/uwsgi"),
        (sys, "executable", None),
        (sys, "executable", "/absent/python"),
        (config, "CACHE_DIR", __file__),
        (first_fit, "LIST", Path("absent.json")),
        (first_fit, "free_memory", lambda: 1 << 28),
        (first_fit, "default_threads", lambda: 1),
    ],
)
def test_no_worker_starts_where_it_could_not_help(started, monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value, raising=False)
    first_fit.compile_ahead(2)
    assert started == []


def test_the_list_is_current():
    script = Path(__file__).parents[2] / "ci" / "write_first_fit.py"
    result = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_types_are_read_as_they_were_described():
    matrix, frozen = np.zeros((3, 3), np.uint8), np.frombuffer(b"12345678")
    names = zip(NO_READERS, ["_READER", "_CHUNK"], strict=True)
    records = {typeof(array).dtype: f"plboost.index.binning:{name}" for array, name in names}
    for value in (1.5, None, matrix.T, matrix[:, 0], frozen, (1, 2), (True, NO_READERS)):
        assert parse(json.loads(json.dumps(describe(typeof(value), records)))) == typeof(value)

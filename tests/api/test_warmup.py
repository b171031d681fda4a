"""After `python -m plboost warmup`, nothing compiles."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import plboost
from plboost.__main__ import main
from plboost.runtime import kernel_cache

PACKAGE = Path(plboost.__file__).parent

COUNTING = """
from numba.core import event
from plboost.__main__ import main
with event.install_recorder("numba:compile") as recorder:
    main(["warmup"])
assert not recorder.buffer, {str(each.data["dispatcher"]) for _, each in recorder.buffer}
"""


def test_users_need_no_kernel_but_the_warm_ones_and_a_second_process_compiles_none(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    for script in ([Path(__file__).with_name("after_warmup.py")], ["-c", COUNTING]):
        done = subprocess.run([sys.executable, *script], cwd=tmp_path, env=environment, capture_output=True)
        assert (done.returncode, done.stderr.decode()) == (0, "")


@pytest.mark.parametrize("is_full", [False, True], ids=["read-only", "full"])
def test_a_warm_up_that_keeps_nothing_fails(tmp_path, monkeypatch, capsys, is_full):
    def refuse(*_):
        raise OSError("no space left on device")

    def warm_up():
        trivial = numba.njit(lambda: 1)
        trivial.__module__ = "plboost.errors"
        kernel_cache.enable(trivial)
        assert trivial() == 1

    (tmp_path / "file").touch()
    folder = tmp_path if is_full else tmp_path / "file" / "cache"
    monkeypatch.setattr(kernel_cache, "folders", lambda: [folder])
    monkeypatch.setattr(kernel_cache, "unsaved", set())
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr("plboost.api.warmup.warm_up", warm_up)
    assert main(["warmup"]) == 1
    assert f"cannot save kernels in {folder}" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]

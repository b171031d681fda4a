"""Temporary files: of saves that are killed or run at once, and in folders that cannot be written."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import plboost
from plboost.runtime import files, kernel_cache
from plboost.runtime.files import anonymous_file, write_atomically
from plboost.storage.arrays import Storage

with_locks = pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
STALLED_SAVE = """
import sys
from plboost.runtime.files import write_atomically
def pieces():
    yield b"half"
    print(flush=True)
    yield sys.stdin.buffer.read()
write_atomically(sys.argv[1], pieces())
"""


@pytest.mark.parametrize("is_killed", [True, False])
def test_the_next_save_removes_the_file_of_a_killed_one_but_not_of_a_running_one(tmp_path, is_killed):
    (folder := tmp_path / "[runs]").mkdir()
    command, root = [sys.executable, "-c", STALLED_SAVE, folder / "a"], Path(plboost.__file__).parents[1]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root) as process:
        process.stdout.readline()
        assert len(list(folder.glob(".plboost-*.tmp"))) == 1
        if is_killed:
            process.kill()
            process.wait()
        os.utime(next(folder.iterdir()), (0, 0))  # Windows goes by age too
        write_atomically(folder / "b", b"new")
    left = {each.name: each.read_bytes() for each in folder.iterdir()}
    assert left == ({"b": b"new"} if is_killed else {"a": b"half", "b": b"new"})


@with_locks
def test_a_save_whose_file_is_removed_before_it_is_locked_makes_another(tmp_path, monkeypatch):
    def lock_late(*arguments):
        monkeypatch.undo()
        write_atomically(tmp_path / "b", b"other")
        files.fcntl.flock(*arguments)

    monkeypatch.setattr(files.fcntl, "flock", lock_late)
    write_atomically(tmp_path / "a", iter([b"own"]))
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"a": b"own", "b": b"other"}


def test_concurrent_saves_all_succeed(tmp_path):
    contents = [bytes([number]) * 1000 for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_atomically, [tmp_path / "a"] * 100, contents))
    assert os.listdir(tmp_path) == ["a"]
    assert (tmp_path / "a").read_bytes() in contents


@with_locks
def test_without_locks_a_save_works_and_removes_nothing(tmp_path, monkeypatch):
    (tmp_path / ".plboost-0.tmp").touch()
    monkeypatch.setattr(files.fcntl, "flock", mock.Mock(side_effect=OSError(errno.ENOLCK, "no locks")))
    write_atomically(tmp_path / "a", b"new")
    assert sorted(os.listdir(tmp_path)) == [".plboost-0.tmp", "a"]


def test_on_windows_a_file_that_was_just_closed_is_spared(tmp_path, monkeypatch):
    for name, age in {".plboost-old.tmp": 100, ".plboost-new.tmp": 0}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.delattr(files, "fcntl", raising=False)
    write_atomically(tmp_path / "a", b"new")
    assert sorted(os.listdir(tmp_path)) == [".plboost-new.tmp", "a"]


def test_on_windows_a_refusal_that_passes_is_waited_out(tmp_path, monkeypatch):
    def refuse_once(*_):
        monkeypatch.setattr(os, "replace", replace)
        raise PermissionError

    replace = os.replace
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os, "replace", refuse_once)
    write_atomically(tmp_path / "a", b"new")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"a": b"new"}


def test_an_anonymous_file_goes_when_it_is_closed(tmp_path):
    with anonymous_file(tmp_path) as file:
        file.write(b"\r\n\x1a\n")
        file.seek(0)
        assert file.read() == b"\r\n\x1a\n"
    assert os.listdir(tmp_path) == []


@pytest.fixture
def protected(tmp_path, monkeypatch):
    """A folder as Windows protects it: it passes for writable, and refuses every file."""
    (folder := tmp_path / "protected").mkdir()
    attempts, real_open = [], os.open

    def refuse(path, *arguments, **options):
        if not Path(path).is_relative_to(folder):
            return real_open(path, *arguments, **options)
        attempts.append(path)
        assert len(attempts) < 10, "it would try for hours"
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "open", refuse)
    return folder


def test_a_protected_temp_dir_is_an_error(protected):
    with pytest.raises(plboost.OptionError, match=r"`temp_dir` .*protected' cannot be written: Permission"):
        Storage(folder=protected)


def test_kernels_are_kept_in_the_next_folder_if_one_is_protected(protected, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "folders", lambda: [protected, tmp_path / "next"])
    assert kernel_cache.writable_folder() == tmp_path / "next"

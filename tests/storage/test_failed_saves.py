"""Saves that fail or are killed lose no fit, and leave nothing behind."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import plboost
from plboost.storage import container
from plboost.storage.container import write_atomically
from plboost.training.checkpoint_store import CheckpointStore

FRAME = pl.DataFrame({"x": range(200), "y": [x % 50 for x in range(200)]})
STALLED_SAVE = """
import sys
from plboost.storage.container import write_atomically
def pieces():
    yield b"half"
    print(flush=True)
    yield sys.stdin.buffer.read()
write_atomically(sys.argv[1], pieces())
"""


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("cause", ["does not exist", "No space left", "open in another program"])
def test_a_fit_outlives_its_checkpoint_and_warns_once(tmp_path, monkeypatch, cause):
    def spoil(at):
        if at.round == 10 and cause == "does not exist":
            shutil.rmtree(tmp_path)
        elif at.round == 10 and cause == "No space left":
            monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
        elif at.round == 10:
            monkeypatch.setattr(Path, "replace", failing(errno.EACCES))

    expected = FRAME.boost.fit("y", n_estimators=20)
    monkeypatch.setattr(CheckpointStore, "work_per_save", 0)
    with pytest.warns(plboost.BoostWarning, match=f"saved' could not be saved: .*{cause}") as caught:
        model = FRAME.boost.fit("y", n_estimators=20, checkpoint=tmp_path / "saved", callbacks=[spoil])
    assert [each.filename for each in caught] == [__file__]
    assert model.to_bytes() == expected.to_bytes()
    assert not list(tmp_path.glob(".*"))


def test_saving_goes_on_when_the_folder_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(CheckpointStore, "work_per_save", 0)
    options, steps = {"n_estimators": 9, "checkpoint": tmp_path / "saved"}, {3: shutil.rmtree, 6: os.mkdir}
    with pytest.warns(plboost.BoostWarning):
        FRAME.boost.fit("y", callbacks=[lambda at: steps.get(at.round, id)(tmp_path) and None], **options)
    assert FRAME.boost.fit("y", callbacks=[pytest.fail], **options).n_rounds == 9


def test_a_dataset_is_saved_over_its_own_file_or_told_why_not(tmp_path, monkeypatch):
    path = tmp_path / "rows"
    FRAME.boost.dataset("y", n_estimators=2).save(path)
    saved, dataset = path.read_bytes(), plboost.load_dataset(path)
    dataset.save(path)
    monkeypatch.setattr(Path, "replace", failing(errno.EACCES))  # as Windows does for a mapped file
    with pytest.raises(PermissionError, match=r"(?s)rows'.*a dataset that was loaded from it.*another name"):
        dataset.save(path)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, saved)]
    assert dataset.fit().n_rounds == 2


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
        write_atomically(folder / "b", b"new")
    left = {each.name: each.read_bytes() for each in folder.iterdir()}
    assert left == ({"b": b"new"} if is_killed else {"a": b"half", "b": b"new"})


def test_a_save_whose_file_is_removed_before_it_is_locked_makes_another(tmp_path, monkeypatch):
    def lock_late(*arguments):
        monkeypatch.undo()
        write_atomically(tmp_path / "b", b"other")
        fcntl.flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", lock_late)
    write_atomically(tmp_path / "a", iter([b"own"]))
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"a": b"own", "b": b"other"}


def test_concurrent_saves_all_succeed(tmp_path):
    contents = [bytes([number]) * 1000 for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_atomically, [tmp_path / "a"] * 100, contents))
    assert os.listdir(tmp_path) == ["a"]
    assert (tmp_path / "a").read_bytes() in contents


def test_without_locks_a_save_works_and_removes_nothing(tmp_path, monkeypatch):
    (tmp_path / ".plboost-0.tmp").touch()
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    write_atomically(tmp_path / "a", b"new")
    assert sorted(os.listdir(tmp_path)) == [".plboost-0.tmp", "a"]


def test_on_windows_a_file_that_was_just_closed_is_spared(tmp_path, monkeypatch):
    for name, age in {".plboost-old.tmp": 100, ".plboost-new.tmp": 0}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    monkeypatch.setattr(container, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.delattr(container, "fcntl")
    write_atomically(tmp_path / "a", b"new")
    assert sorted(os.listdir(tmp_path)) == [".plboost-new.tmp", "a"]

"""Saves that fail or are killed lose no fit, and leave nothing behind."""

import errno
import os
import shutil
import sys

import polars as pl
import pytest

import plboost
from plboost.training.checkpoint_store import CheckpointStore

FRAME = pl.DataFrame({"x": range(200), "y": [x % 50 for x in range(200)]})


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
            monkeypatch.setattr(os, "replace", failing(errno.EACCES))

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
    if sys.platform != "win32":
        dataset.save(path)
        monkeypatch.setattr(os, "replace", failing(errno.EACCES))  # as Windows does for a mapped file
    with pytest.raises(PermissionError, match=r"(?s)rows'.*a dataset that was loaded from it.*another name"):
        dataset.save(path)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, saved)]
    assert dataset.fit().n_rounds == 2

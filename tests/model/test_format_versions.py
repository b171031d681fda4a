"""A file has the oldest version whose readers understand all of it."""

import copy
import runpy
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import plboost
from plboost.model import file, versions
from plboost.storage.container import pack, unpack

SAMPLES = Path(__file__).parents[1] / "samples"


def version(content):
    return int.from_bytes(content[8:12], "little")


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*_v1*.plboost")), ids=lambda path: path.stem)
def test_a_model_of_version_1_is_saved_again_as_it_was(path):
    assert plboost.load(path).to_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("expected", "add"),
    [
        (2, lambda header, sections: header.update(trend={})),
        (2, lambda header, sections: header["options"].update(interval=0.9)),
        (2, lambda header, sections: header["features"][1].update(encoding={"quantity": "a"})),
        (3, lambda header, sections: sections.update(vectors=b"")),
        (3, lambda header, sections: sections.update(errors=(SAMPLES / "model_v3_labels.plboost").read_bytes())),
        (3, lambda header, sections: header["options"].update(effort="best")),
        (3, lambda header, sections: header["target"].update(unit="m")),
        (3, lambda header, sections: header["features"][0].update(kind="tags")),
        (3, lambda header, sections: header["features"][0].update(words=[])),
        (3, lambda header, sections: header["features"][1].update(encoding={"pair": "a"})),
        (3, lambda header, sections: header["features"][1].update(encoding={"part": "minute", "zone": None})),
        (3, lambda header, _: (header["target"].update(name=["a"]), header["options"].update(objective="binary"))),
    ],
)
def test_any_new_content_raises_the_version(expected, add):
    header, sections = unpack((SAMPLES / "encoded_v1.plboost").read_bytes(), file.MAGIC, 1, "model")
    assert versions.of_model(header, sections) == 1
    add(header := copy.deepcopy(header), sections)
    assert versions.of_model(header, sections) == expected


def test_the_saved_model_of_version_2_gives_what_it_gave():
    content, rows = (SAMPLES / "model_v2.plboost").read_bytes(), pl.read_parquet(SAMPLES / "model_v2.parquet")
    model = plboost.load(content)
    assert version(content) == 2 and model.to_bytes() == content
    for output in ("value", "interval"):
        assert_series_equal(model.predict(rows, output), rows[output], check_names=False, check_exact=True)
    assert_frame_equal(model.drift(rows), pl.read_parquet(SAMPLES / "drift_v2.parquet"))


def test_the_saved_checkpoint_and_dataset_of_version_2_are_trained_on(tmp_path):
    options, train = (
        runpy.run_path(SAMPLES / "make_v2.py")["OPTIONS"],
        pl.read_parquet(SAMPLES / "train_v2.parquet"),
    )
    paths, rounds = (SAMPLES / "model_v2.checkpoint", SAMPLES / "dataset_v2.dataset"), []
    assert [version(path.read_bytes()) for path in paths] == [2, 2]
    assert plboost.load_dataset(paths[1]).fit().to_bytes() == plboost.fit(train, "y", **options).to_bytes()
    model = plboost.fit(
        train, "y", checkpoint=shutil.copy(paths[0], tmp_path), callbacks=[rounds.append], **options
    )
    assert [each.round for each in rounds] == [4, 5, 6]
    saved = plboost.load(SAMPLES / "model_v2.plboost")
    assert_frame_equal(*(each.trees().filter(pl.col("tree") < 3) for each in (model, saved)))


@pytest.mark.parametrize("name", ["labels", "classes"])
def test_the_saved_models_of_version_3_give_what_they_gave(name):
    content = (SAMPLES / f"model_v3_{name}.plboost").read_bytes()
    model, rows = plboost.load(content), pl.read_parquet(SAMPLES / "model_v3.parquet")
    assert version(content) == 3 and model.to_bytes() == content
    for output in ("value", "raw", "shap"):
        expected = rows[f"{name} {output}"]
        assert_series_equal(model.predict(rows, output), expected, check_names=False, check_exact=output != "shap")


def test_the_saved_checkpoint_and_dataset_of_version_3_are_trained_on(tmp_path):
    options, train = runpy.run_path(SAMPLES / "make_v3.py")["LABELS"], pl.read_parquet(SAMPLES / "train_v3.parquet")
    paths, rounds = (SAMPLES / "model_v3.checkpoint", SAMPLES / "dataset_v3.dataset"), []
    assert [version(path.read_bytes()) for path in paths] == [3, 3]
    assert plboost.load_dataset(paths[1]).fit().to_bytes() == plboost.fit(train, **options).to_bytes()
    model = plboost.fit(train, checkpoint=shutil.copy(paths[0], tmp_path), callbacks=[rounds.append], **options)
    assert [each.round for each in rounds] == [4, 5, 6]
    saved = plboost.load(SAMPLES / "model_v3_labels.plboost")
    assert_frame_equal(*(each.trees().filter(pl.col("tree") < 3 * 2) for each in (model, saved)))


def test_a_checkpoint_or_dataset_with_nothing_new_stays_at_version_1(tmp_path):
    rows = pl.DataFrame({"x": range(50), "y": range(50)})
    plboost.Dataset(rows, "y").save(tmp_path / "rows")
    model = plboost.fit(rows, "y", n_estimators=2, checkpoint=tmp_path / "run")
    assert [version((tmp_path / name).read_bytes()) for name in ("rows", "run")] == [1, 1]
    assert version(model.to_bytes()) == 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda header, sections: header["marginals"].pop(),
        lambda header, sections: header["marginals"].sort(),
        lambda header, sections: header["marginals"].__setitem__(0, -1),
        lambda header, sections: sections.update(marginals=bytes(sections["marginals"])[:-4] + b"\xff" * 4),
        lambda header, sections: sections.update(marginals=bytes(sections["marginals"]) + bytes(4)),
        lambda header, sections: header.update(interval=[1.0, -1.0]),
        lambda header, sections: sections.pop("errors"),
        lambda header, sections: sections.update(errors=(SAMPLES / "learner_v1_gamma.plboost").read_bytes()),
    ],
)
def test_spoilt_content_of_version_2_is_refused(spoil):
    header, sections = unpack((SAMPLES / "model_v2.plboost").read_bytes(), file.MAGIC, 2, "model")
    spoil(header, sections)
    with pytest.raises(plboost.ModelFileError, match="not valid"):
        plboost.load(pack(file.MAGIC, 2, header, sections))

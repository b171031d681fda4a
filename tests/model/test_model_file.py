"""Saving and loading, and files that must be refused."""

import copy
import io
import itertools
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from frames import OBJECTIVES, mixed, python, small_frames
from hypothesis import given
from polars.testing import assert_series_equal

import plboost
from plboost import ModelFileError
from plboost.encodings.calendar import PARTS
from plboost.model.file import MAGIC, VERSION
from plboost.model.forest import NODE
from plboost.storage.container import pack, unpack

SAMPLES = Path(__file__).parents[1] / "samples"
FRAME = mixed(objective="multiclass").select("x", "city", "y")


@pytest.fixture(scope="module")
def model():
    return FRAME.boost.fit("y", n_estimators=1, max_depth=2, valid=0.2)


@pytest.fixture
def parts(model):
    return unpacked(model)


@pytest.fixture
def encoded():
    """Its features are `date`, `user` and `when`, each followed by its encodings."""
    return unpacked(plboost.load(SAMPLES / "encoded_v1.plboost"))


def unpacked(model):
    """The header and sections of a good file, to spoil and pack again under a valid checksum."""
    header, sections = unpack(model.to_bytes(), MAGIC, VERSION, "model")
    sections = {name: bytearray(section) for name, section in sections.items()}
    assert pack(MAGIC, model.to_bytes()[8], header, sections) == model.to_bytes()
    return header, sections


def changed(header, path, value):
    header = place = copy.deepcopy(header)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return header


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_round_trips(objective, tmp_path):
    frame, path, buffer = mixed(objective=objective), tmp_path / "model", io.BytesIO()
    model = frame.boost.fit("y", n_estimators=5, valid=0.2)
    model.save(path)
    model.save(buffer)
    data = model.to_bytes()
    assert path.read_bytes() == buffer.getvalue() == data
    loaded = [plboost.load(each) for each in (path, str(path), io.BytesIO(data), data, memoryview(data))]
    for each in (*loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (each.to_bytes(), repr(each), each.options) == (data, repr(model), model.options)
        assert each.history.equals(model.history)
        assert each.predict(frame, "raw").equals(model.predict(frame, "raw"))


@given(small_frames())
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_any_model_can_be_loaded(frame):
    model = frame.boost.fit("y", n_estimators=3, min_child_weight=0, reg_lambda=0)
    assert plboost.load(model.to_bytes()).predict(frame).equals(model.predict(frame))


def test_a_history_with_an_undefined_metric_can_be_loaded():
    frame = mixed(objective="binary")
    model = frame.boost.fit("y", n_estimators=2, valid=frame.filter("y"), metric="auc")
    assert plboost.load(model.to_bytes()).history["value"].is_nan().to_list() == [True, True]


def test_a_new_process_predicts_the_same_bits(tmp_path):
    valid = mixed(objective="binary", seed=1)
    model = mixed(objective="binary").boost.fit("y", n_estimators=20, valid=valid)
    model.save(tmp_path / "model")
    valid.write_parquet(tmp_path / "valid")
    code = """
import sys, plboost, polars as pl
model, valid = plboost.load(sys.argv[1]), pl.read_parquet(sys.argv[2])
print([valid.boost.evaluate(model)["value"].item(), *model.predict(valid, "proba")])
"""
    expected = [model.history["value"][-1], *model.predict(valid, "proba")]
    assert python(code, tmp_path / "model", tmp_path / "valid") == str(expected)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_files_of_version_1_still_predict_the_same(objective):
    model, rows = (
        plboost.load(SAMPLES / f"model_v1_{objective}.plboost"),
        pl.read_parquet(SAMPLES / "model_v1.parquet"),
    )
    for output in ["value", "raw", "leaf"] + ["proba"] * (objective != "squared_error"):
        expected = rows[f"{objective} {output}"].alias("prediction")
        assert_series_equal(model.predict(rows, output), expected, rel_tol=1e-12, abs_tol=1e-12)


def test_a_file_of_version_1_with_encodings_still_predicts_the_same():
    model, rows = plboost.load(SAMPLES / "encoded_v1.plboost"), pl.read_parquet(SAMPLES / "encoded_v1.parquet")
    assert set(model.trees()["encoding"]) == {None, "count", "effect", *PARTS}
    for each in (model, plboost.load(model.to_bytes())):
        for output in ("value", "leaf"):
            assert_series_equal(each.predict(rows, output), rows[output], check_names=False, rel_tol=1e-12)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and links")
def test_saving_replaces_the_file_in_one_step(model, tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    path.chmod(0o640)
    with path.open("rb") as reader:
        model.save(path)
        assert reader.read() == b"old"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (model.to_bytes(), 0o640)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch, error):
    def fail(_):
        raise error

    path = tmp_path / "model"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(error):
        model.save(path)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and links")
def test_saving_follows_a_link(model, tmp_path):
    (tmp_path / "latest").symlink_to("model")
    model.save(tmp_path / "latest")
    assert (tmp_path / "model").read_bytes() == model.to_bytes()


def test_an_absent_path_is_named(model, tmp_path):
    for use in (model.save, plboost.load):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            use(tmp_path / "nowhere" / "model")


def test_a_file_opened_as_text_is_explained(model, tmp_path):
    model.save(tmp_path / "model")
    with (tmp_path / "model").open(encoding="utf-8") as file, pytest.raises(ModelFileError, match="'rb'"):
        plboost.load(file)


def test_every_truncation_is_refused(model):
    data = model.to_bytes()
    for spoilt in (*(data[:length] for length in range(len(data))), data + b"\0", data * 2):
        with pytest.raises(ModelFileError, match="truncated"):
            plboost.load(spoilt)


def test_a_flipped_bit_in_any_byte_is_refused(model):
    data = model.to_bytes()
    for at, bit in enumerate(np.random.default_rng(0).integers(0, 8, len(data))):
        with pytest.raises(ModelFileError):
            plboost.load(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :])


@pytest.mark.parametrize(
    "data", [b'{"learner": {}}', pickle.dumps([1]), None, 7], ids=["json", "pickle", "None", "7"]
)
def test_what_is_not_a_model_is_refused(data):
    with pytest.raises(ModelFileError):
        plboost.load(data)


def test_a_newer_version_asks_for_an_upgrade(parts):
    with pytest.raises(ModelFileError, match=f"(?s)version {VERSION + 1}.*Upgrade"):
        plboost.load(pack(MAGIC, VERSION + 1, *parts))


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("left", [-1, 0, 7, 2**31 - 1, -(2**31)]),
        ("feature", [-2, -1, 2, 2**31 - 1]),
        ("cut", [-1, 1000, 2**31 - 1]),
        ("value", [np.nan, np.inf]),
        ("missing_left", [2, 255]),
    ],
)
def test_a_bad_value_in_any_split_is_refused(parts, field, values):
    header, sections = parts
    good = np.frombuffer(sections["nodes"], NODE)
    splits = np.flatnonzero(good["feature"] >= 0)
    assert set(good["feature"][splits]) == {0, 1}
    for at in splits:
        for value in values:
            nodes = good.copy()
            nodes[field][at] = value
            with pytest.raises(ModelFileError):
                plboost.load(pack(MAGIC, VERSION, header, sections | {"nodes": nodes.tobytes()}))


@pytest.mark.parametrize("left", [1, 2, 5], ids=["itself", "its sibling", "its sibling's children"])
def test_cycles_and_shared_children_are_refused(parts, left):
    nodes = np.frombuffer(parts[1]["nodes"], NODE)
    assert nodes["left"][:3].tolist() == [1, 3, 5]
    nodes["left"][1] = left
    with pytest.raises(ModelFileError):
        plboost.load(pack(MAGIC, VERSION, *parts))


@pytest.mark.parametrize(("name", "dtype"), [("tree_starts", "<i8"), ("set_starts", "<i8"), ("set_bins", "<i4")])
@pytest.mark.parametrize("value", [-1, 1000, 2**31 - 1])
def test_any_index_out_of_range_is_refused(parts, name, dtype, value):
    header, sections = parts
    good = np.frombuffer(sections[name], dtype)
    assert len(good)
    for at in range(len(good)):
        spoilt = np.where(np.arange(len(good)) == at, value, good).astype(dtype)
        with pytest.raises(ModelFileError):
            plboost.load(pack(MAGIC, VERSION, header, sections | {name: spoilt.tobytes()}))


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:-8], lambda data: data * 2],
    ids=["empty", "a byte short", "a word short", "doubled"],
)
def test_any_section_of_the_wrong_length_is_refused(parts, spoil):
    header, sections = parts
    for name in filter(sections.get, sections):
        with pytest.raises(ModelFileError):
            plboost.load(pack(MAGIC, VERSION, header, sections | {name: spoil(sections[name])}))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("features",), []),
        (("features",), "x"),
        (("features", 0, "name"), 5),
        (("features", 0, "kind"), "colour"),
        (("features", 0, "labels"), []),
        (("features", 0, "labels"), ["Oslo"] * 6),
        (("features", 0, "point_type"), "|O"),
        (("features", 1, "n_points"), -1),
        (("features", 1, "tick"), 0),
        (("features", 1, "has_missing"), "yes"),
        (("feature_order",), ["x", "x"]),
        (("target", "classes"), None),
        (("target", "classes"), ["a", "b"]),
        (("target", "classes"), ["a", "a", "b"]),
        (("target", "classes"), ["a", 1, None]),
        (("target", "dtype"), {"name": "Int8"}),
        (("target", "dtype"), {"name": "Object"}),
        (("options",), []),
        (("options", "objective"), "binary"),
        (("options", "objective"), "auto"),
        (("options", "n_estimators"), 2),
        (("options", "device"), "cuda"),
        (("history", 0), ["1", "valid", "logloss"]),
    ],
    ids=str,
)
def test_a_wrong_header_is_refused(parts, path, value):
    header, sections = parts
    with pytest.raises(ModelFileError):
        plboost.load(pack(MAGIC, VERSION, changed(header, path, value), sections))


def position(header, name):
    return next(at for at, own in enumerate(header["features"]) if name in own.get("encoding", {}).values())


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("hour", "encoding", {"part": "year", "zone": None}),
        ("hour", "encoding", {"part": "hour", "zone": 5}),
        ("hour", "encoding", {"statistic": "hour"}),
        ("weekday", "encoding", {"part": "day", "zone": None}),
        ("hour", "place", ["date"]),
        ("hour", "kind", "label"),
        ("hour", "tick", 1000),
        ("hour", "point_type", "<i8"),
        ("count", "encoding", {"part": "day", "zone": None}),
        ("count", "encoding", {"statistic": ""}),
        ("count", "encoding", {"statistic": "later than effect"}),
        ("count", "labels", ["a"]),
        ("effect", "n_points", 2**40),
    ],
    ids=str,
)
def test_a_wrong_encoding_is_refused(encoded, name, key, value):
    header, sections = encoded
    with pytest.raises(ModelFileError):
        plboost.load(
            pack(MAGIC, VERSION, changed(header, ("features", position(header, name), key), value), sections)
        )


def test_an_encoding_anywhere_else_is_refused(encoded):
    header, sections = encoded
    for source, target in itertools.permutations(range(len(header["features"])), 2):
        features = list(header["features"])
        features.insert(target, features.pop(source))
        counts = [own["n_points"] for own in header["features"]]
        points = np.split(np.frombuffer(sections["points"], "<i8"), np.cumsum(counts)[:-1])
        points.insert(target, points.pop(source))
        moved = sections | {"points": np.concatenate(points).tobytes()}
        with pytest.raises(ModelFileError, match=r"out of order|misdescribed|before"):
            plboost.load(pack(MAGIC, VERSION, header | {"features": features}, moved))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-4],
        lambda data: data * 2,
        lambda data: b"\0\0\x80\x7f" + data[4:],
    ],
    ids=["empty", "a byte short", "a value short", "doubled", "infinite"],
)
def test_wrong_statistics_are_refused(encoded, spoil):
    header, sections = encoded
    with pytest.raises(ModelFileError):
        plboost.load(pack(MAGIC, VERSION, header, sections | {"statistics": spoil(sections["statistics"])}))


def test_each_statistic_needs_its_own_bytes(encoded):
    """So a small file cannot ask for labels times statistics of memory."""
    header, sections = encoded
    at = position(header, "count")
    header["features"][at:at] = [header["features"][at] | {"n_points": 0}] * 1000
    with pytest.raises(ModelFileError):
        plboost.load(pack(MAGIC, VERSION, header, sections))


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "America", "../zone"])
def test_an_unknown_zone_is_named_at_prediction(encoded, zone):
    header, sections = encoded
    header["features"][position(header, "hour")]["encoding"]["zone"] = zone
    with pytest.raises(plboost.DataError, match=f"'when' was trained in the time zone {zone!r}"):
        plboost.load(pack(MAGIC, VERSION, header, sections)).predict(
            pl.read_parquet(SAMPLES / "encoded_v1.parquet")
        )

"""A column of ids that no tree uses is neither stored nor needed, and wide ids stay apart."""

import functools
import runpy
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from machines import fit_as_worker, on_machines

import plboost
from plboost.api.fit import checked_options
from plboost.storage.container import unpack
from plboost.training import ids

SAMPLES = Path(__file__).parents[1] / "samples"
LEARNED = {"n_estimators": 12, "learning_rate": 0.5}
STUMPS = {"n_estimators": 3, "max_depth": 1}
SIZES = {"small": (1000, 1000), "repeated": (1000, 700), "large": (12_000, 11_700)}


@functools.cache
def people(size="large"):
    (n_rows, n_ids), rng = SIZES[size], np.random.default_rng(0)
    x = rng.normal(size=n_rows).round(2)
    frame = pl.DataFrame({"email": rng.permutation(n_rows) % n_ids, "x": x, "y": (x > 0) + x / 9})
    return frame.with_columns(email=pl.format("user{}@example.com", "email"), team=pl.lit("red"))


@functools.cache
def model(size="large"):
    return plboost.load(people(size).boost.fit("y", **STUMPS).to_bytes())


def on_three(frame, target, **options):
    parts, options = [frame[:100], frame[100:], frame[:0]], checked_options({"n_threads": 1} | options)

    def fit(comm):
        share = {"partitions": {comm.rank: parts[comm.rank].lazy()}}
        return fit_as_worker(comm, share, target, options)

    (content,) = set(on_machines(3, fit))
    return content


@pytest.mark.parametrize("size", SIZES)
def test_unused_ids_are_neither_stored_nor_needed(size):
    frame, own = people(size), model(size)
    bare, expected = frame.drop("email"), own.predict(frame)
    assert b"example.com" not in own.to_bytes() and own.features == ["email", "x", "team"]
    assert own.predict(bare, strict=True).equals(expected)
    assert own.predict(frame.with_columns(email=1.5), strict=True).equals(expected)
    assert bare.select(own.expr()).to_series().equals(expected)
    assert bare.lazy().boost.predict(own).collect()["prediction"].equals(expected)
    assert pl.from_arrow(own.transform(pa.table(bare)).read_all())["prediction"].equals(expected)
    assert bare.boost.evaluate(own).equals(frame.boost.evaluate(own))
    assert (own.predict(bare, "shap").struct.field("email") == 0).all()
    assert own.partial_dependence(bare, "email")["prediction"].to_list() == [pytest.approx(expected.mean())]
    assert own.plot.shap(bare).to_dict() and own.plot.waterfall(bare).to_dict()


def test_an_unused_column_of_ordinary_labels_is_still_checked():
    with pytest.raises(plboost.DataError, match="'team'"):
        model().predict(people().drop("team"))
    with pytest.raises(plboost.DataError, match="not seen at training"):
        model().predict(people().with_columns(team=pl.lit("blue")), strict=True)


def test_a_common_label_among_ids_is_learned():
    is_guest = pl.int_range(pl.len()) >= 11_800
    frame = people().with_columns(
        email=pl.when(is_guest).then(pl.lit("guest")).otherwise("email"), y=is_guest * 1.0
    )
    own = frame.boost.fit("y", **LEARNED)
    np.testing.assert_allclose(own.predict(frame, strict=True), frame["y"], atol=0.01)
    with pytest.raises(plboost.DataError, match="'email'"):
        own.predict(frame.drop("email"))


@pytest.mark.parametrize("size", ["repeated", "large"])
def test_every_way_to_fit_gives_the_same_bytes(size, tmp_path):
    frame, options = people(size), STUMPS | {"valid": 0.2, "subsample": 0.8}
    expected = frame.boost.fit("y", **options).to_bytes()
    assert b"example.com" not in expected
    assert frame.reverse().lazy().boost.fit("y", **options, memory_limit="3MB").to_bytes() == expected
    assert frame.cast({"email": pl.Categorical}).boost.fit("y", **options).to_bytes() == expected
    assert on_three(frame, "y", **options) == expected
    frame.boost.dataset("y", **options).save(tmp_path / "dataset")
    assert plboost.load_dataset(tmp_path / "dataset").fit().to_bytes() == expected

    def interrupt(round):
        if round.round == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        frame.boost.fit("y", **options, checkpoint=tmp_path / "state", callbacks=[interrupt])
    assert b"example.com" not in (tmp_path / "state").read_bytes()
    assert frame.boost.fit("y", **options, checkpoint=tmp_path / "state").to_bytes() == expected


@pytest.mark.parametrize("is_large", [False, True])
def test_a_checkpoint_of_the_first_release_resumes(is_large, tmp_path, monkeypatch):
    """Its digest is of every id, so they cannot be set aside, however much memory they take."""
    if is_large:
        monkeypatch.setattr(ids, "_SMALL", 0)
    sample, saved = runpy.run_path(str(SAMPLES / "make_ids_v1.py")), (SAMPLES / "ids_v1.checkpoint").read_bytes()
    frame, options, path, rounds = sample["make_rows"](), sample["OPTIONS"], tmp_path / "state", []
    path.write_bytes(saved)
    resumed = frame.boost.fit(**options, checkpoint=path, callbacks=[lambda each: rounds.append(each.round)])
    assert (rounds, resumed.n_rounds) == ([4, 5, 6], 6)
    before = plboost.load(unpack(saved, b"plboostC", 1, "checkpoint")[1]["model"])
    assert resumed.trees().filter(pl.col("tree") < 3).equals(before.trees())
    assert frame.boost.evaluate(resumed)["value"].item() < frame.boost.evaluate(before)["value"].item()


@pytest.mark.parametrize("size", ["repeated", "large"])
def test_training_goes_on_with_or_without_them(size):
    frame, bare = people(size), people(size).drop("email")
    expected = frame.boost.fit("y", **STUMPS | {"n_estimators": 6}).predict(bare)
    for rows, valid in ((frame, None), (bare, None), (frame, bare)):
        later = rows.boost.fit("y", init_model=model(size), n_estimators=3, valid=valid)
        assert b"example.com" not in later.to_bytes() and later.features == model(size).features
        np.testing.assert_allclose(plboost.load(later.to_bytes()).predict(bare), expected, atol=1e-4)


def test_ids_as_a_field_as_numbers_and_alone():
    frame = people()
    own = frame.select("y", s=pl.struct("email", "x")).boost.fit("y", **STUMPS)
    bare = frame.select("y", s=pl.struct("x"))
    assert own.predict(bare).equals(model().predict(frame))
    assert bare.boost.fit("y", init_model=own, n_estimators=1).n_rounds == 4
    own = frame.with_columns(email=pl.int_range(pl.len())).boost.fit("y", categorical="email", **STUMPS)
    assert own.predict(frame.drop("email")).equals(model().predict(frame))
    own = frame.select("email", "y", "x").boost.fit("y", categorical="email", **STUMPS)
    assert own.predict(frame.select("x")).equals(model().predict(frame))


def test_exports_do_not_need_them(tmp_path):
    import onnxruntime
    import xgboost

    own, bare = model(), people().drop("email")
    inputs = bare.select(own.to_xgboost(tmp_path / "model.json"))
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    np.testing.assert_allclose(booster.inplace_predict(inputs.to_numpy()), own.predict(bare), atol=1e-5)
    inputs = bare.select(own.to_onnx(tmp_path / "model.onnx"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (raw,) = session.run(["raw"], {session.get_inputs()[0].name: inputs.to_numpy()})
    np.testing.assert_allclose(raw.ravel(), own.predict(bare))


WIDE = [pl.Int128, pl.UInt128, pl.Decimal(38, 0), pl.Decimal(38, 2)]


def shops(dtype, first=10**24 + 1):
    """The first 100 rows have ids that fit 64 bits."""
    numbers = np.arange(2000) // 10
    ids = pl.Series([str(number + first * (number >= 10)) for number in numbers.tolist()]).cast(dtype)
    return pl.DataFrame({"id": ids, "x": np.random.default_rng(0).normal(size=2000), "y": numbers % 3 * 1.0})


@pytest.mark.parametrize("dtype", WIDE, ids=str)
def test_wide_ids_are_labels_of_their_own(dtype, tmp_path):
    frame, options = shops(dtype), LEARNED | {"categorical": "id"}
    own = frame.boost.fit("y", **options, valid=frame)
    for other in WIDE:
        np.testing.assert_allclose(own.predict(shops(other), strict=True), frame["y"], atol=0.01)
    assert own.history["value"][-1] < 0.01
    assert own.partial_dependence(frame[:9], "id", grid=frame["id"][1000:1030:10])["prediction"].n_unique() == 3
    with pytest.warns(plboost.BoostWarning, match="misread"):
        assert frame.select(own.to_onnx(tmp_path / "model.onnx"))["id"].n_unique() == 200
    options |= {"valid": 0.2, "n_estimators": 2}
    assert on_three(frame, "y", **options) == frame.reverse().lazy().boost.fit("y", **options).to_bytes()


@pytest.mark.parametrize("dtype", WIDE, ids=str)
def test_wide_ids_are_groups_of_their_own(dtype):
    frame = shops(dtype)
    folds = frame.boost.cv("y", split_by="id", folds=20, keep="id", n_estimators=1).predictions
    assert folds.n_unique(["id", "fold"]) == 200 and folds["fold"].value_counts()["count"].max() <= 150
    ranked = frame.with_columns(y=(pl.col("x") > 0) * 1 + pl.col("y"))
    narrow = ranked.with_columns(id=pl.int_range(pl.len()) // 10)
    own = narrow.boost.fit("y", objective="rank", group="id", n_estimators=1, max_depth=1, max_bin=4)
    assert ranked.boost.evaluate(own).equals(narrow.boost.evaluate(own))
    if dtype != pl.Decimal(38, 2):
        options = {"split_by": "id", "valid": 0.3, "n_estimators": 2}
        assert on_three(frame, "y", **options) == frame.boost.fit("y", **options).to_bytes()


@pytest.mark.parametrize("dtype", WIDE[:3], ids=str)
def test_wide_ids_are_classes_of_their_own(dtype, tmp_path):
    frame = shops(dtype)[90:130].with_columns(x=pl.int_range(pl.len()) // 10).drop("y")
    options = {"objective": "multiclass", "n_estimators": 5}
    own = frame.boost.fit("id", **options)
    assert plboost.load(own.to_bytes()).predict(frame).equals(frame["id"], check_dtypes=True)
    assert frame.boost.evaluate(own, "error")["value"][0] == 0
    frame.boost.dataset("id", **options).save(tmp_path / "dataset")
    assert plboost.load_dataset(tmp_path / "dataset").fit().to_bytes() == own.to_bytes()


def test_wide_ids_that_were_rounded_at_training_are_rounded_again():
    frame = pl.DataFrame({"id": pl.Series([10**24 + 1, 10**30 + 1] * 20, dtype=pl.Int128), "y": [0.0, 1.0] * 20})
    own = frame.cast({"id": pl.Float64}).boost.fit("y", categorical="id", **LEARNED)
    np.testing.assert_allclose(own.predict(frame, strict=True), frame["y"], atol=0.01)


def test_text_is_never_parsed_under_categorical(tmp_path):
    spelled = pl.DataFrame({"gate": ["4", "4.0", "04"] * 20, "y": [0.0, 1.0, 2.0] * 20})
    own = spelled.boost.fit("y", categorical="gate", **LEARNED)
    np.testing.assert_allclose(own.predict(spelled), spelled["y"], atol=0.01)

    own = pl.DataFrame({"gate": [4.0, None, None] * 20, "y": [1.0, 0.0, 0.0] * 20}).boost.fit(
        "y", categorical="gate", **LEARNED
    )
    np.testing.assert_allclose(own.predict(spelled[:3]), [1, 0, 0], atol=0.01)
    with pytest.warns(plboost.BoostWarning, match="misread"):
        inputs = own.to_onnx(tmp_path / "model.onnx")
    assert spelled[:3].select(inputs)["gate"].to_list() == [0, None, None]
    for four in (4, 4.0, Decimal("4.00")):
        assert pl.DataFrame({"gate": [four]}).select(inputs).item() == 0

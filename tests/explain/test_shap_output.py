"""`output="shap"`, as a user meets it."""

import pickle

import numpy as np
import polars as pl
import pytest
import xgboost
from explained import AWKWARD, FITS, FRAME, awkward, outputs, trained
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal, assert_series_equal

import plboost


@pytest.mark.parametrize("name", FITS)
def test_the_fields_are_the_features_and_the_base_and_sum_to_the_raw_score(name):
    model = trained(name)
    shap, raw = model.predict(FRAME, "shap"), model.predict(FRAME, "raw")
    each = pl.Struct(dict.fromkeys([*model.features, "(base)"], pl.Float64))
    has_several = raw.dtype == pl.Struct
    assert shap.dtype == (pl.Struct(dict.fromkeys(raw.struct.fields, each)) if has_several else each)
    for values, scores in zip(outputs(shap) if has_several else [shap], outputs(raw), strict=True):
        assert_allclose(values.struct.unnest().sum_horizontal(), scores, rtol=0, atol=1e-12)
        assert (values.struct.field("constant") == 0).all()


@pytest.mark.parametrize("name", ["binary", "multiclass", "exposure"])
def test_it_is_an_expression_like_any_other(name, tmp_path):
    model = trained(name)
    expected = FRAME.boost.predict(model, "shap")
    FRAME.write_parquet(tmp_path / "in.parquet", row_group_size=70)
    query = pl.scan_parquet(tmp_path / "in.parquet").with_columns(pickle.loads(pickle.dumps(model.expr("shap"))))
    assert query.collect_schema() == expected.schema
    query.sink_parquet(tmp_path / "out.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), expected, check_exact=True)
    for part in (slice(0, 0), slice(5, 6)):
        assert_series_equal(model.predict(FRAME[part], "shap"), expected["prediction"][part], check_exact=True)


def test_the_base_is_the_mean_score_where_covers_count_rows():
    model = trained("regression")
    base = model.predict(FRAME, "shap").struct.field("(base)")
    assert_allclose(base, model.predict(FRAME).mean(), rtol=1e-9)


def test_an_offset_moves_only_the_base_and_a_missing_one_gives_null():
    rows = FRAME[[3, 3, 3, 3]].with_columns(hours=pl.Series([1.0, np.e, 0.0, None]))
    one, more, none, unknown = trained("exposure").predict(rows, "shap")
    assert more == one | {"(base)": pytest.approx(one["(base)"] + 1)}
    assert none == one | {"(base)": -np.inf}
    assert unknown is None


def test_an_unseen_label_is_explained_as_a_missing_one():
    model, rows = trained("regression"), FRAME[[2, 2]].with_columns(shop=pl.Series(["new", None]))
    unseen, missing = model.predict(rows, "shap")
    assert unseen == missing
    with pytest.raises(plboost.DataError, match="'new'"):
        model.predict(rows, "shap", strict=True)


def test_the_base_gives_way_to_a_feature_of_its_name():
    frame, model = awkward()
    for each in outputs(frame.lazy().select(model.expr("shap")).collect().to_series()):
        assert [field.name for field in each.dtype.fields] == [*AWKWARD, "((base))"]
        assert len({row["((base))"] for row in each}) == 1


@pytest.mark.parametrize("depth", [1, 6, 12])
@pytest.mark.parametrize(
    ("target", "parameters"), [("y", {}), ("grade", {"objective": "multi:softprob", "num_class": 3})]
)
def test_an_imported_model_has_xgboosts_own_values(depth, target, parameters):
    noise = np.random.default_rng(depth).normal(size=(len(FRAME), 7))
    frame = FRAME.select("x", "shop", pl.col("s").struct.unnest()).hstack(pl.DataFrame(noise, list("abcdefg")))
    y = FRAME["y"] if target == "y" else FRAME[target].rank("dense") - 1
    matrix = xgboost.DMatrix(frame.to_pandas().astype({"shop": "category"}), y, enable_categorical=True, nthread=1)
    booster = xgboost.train({"max_depth": depth, "nthread": 1} | parameters, matrix, 10)
    model = plboost.from_xgboost(booster)
    assert {"x", "shop"} <= set(model.importance().filter(pl.col("splits") > 0)["feature"])
    shap = model.predict(frame, "shap")
    found = np.stack([each.struct.unnest() for each in (outputs(shap) if parameters else [shap])], axis=1)
    assert_allclose(found.squeeze(), booster.predict(matrix, pred_contribs=True), rtol=0, atol=1e-5)


@pytest.mark.parametrize("output", ["shap", "shap_interactions"])
def test_one_row_alone_gives_what_it_gives_among_others(output):
    for frame, model in (
        awkward(),
        (FRAME, trained("regression")),
        (FRAME.with_columns(hours=None), trained("exposure")),
    ):
        alone, among = (model.predict(frame.head(n), output).head(1) for n in (1, 3))
        assert alone.equals(among, check_dtypes=True, check_names=True)

"""`output="shap_interactions"`, against XGBoost's and against Shapley's definition."""

import numpy as np
import polars as pl
import pytest
import xgboost
from explained import AWKWARD, FITS, FRAME, awkward, outputs, trained
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal, assert_series_equal

import plboost


def matrices(model, frame):
    """The (outputs, features, features, rows) values, and the (outputs, rows) bases."""
    found = model.predict(frame, "shap_interactions")
    each = outputs(found) if model.predict(frame, "raw").dtype == pl.Struct else [found]
    *pairs, bases = zip(*map(outputs, each), strict=True)
    return np.array([[outputs(row) for row in feature] for feature in pairs]).swapaxes(0, 1), np.array(bases)


@pytest.mark.parametrize("name", FITS)
def test_each_features_struct_sums_to_its_shap_value(name):
    model = trained(name)
    values, bases = matrices(model, FRAME)
    shap = model.predict(FRAME, "shap")
    shap = np.array(
        [outputs(each) for each in (outputs(shap) if len(values) > 1 or "quantile" in name else [shap])]
    )
    assert_allclose(values.sum(axis=2), shap[:, :-1], rtol=0, atol=1e-12)
    assert_array_equal(bases, shap[:, -1])
    assert_array_equal(values, values.swapaxes(1, 2))


@pytest.mark.parametrize("depth", [1, 5, 12])
@pytest.mark.parametrize("parameters", [{}, {"objective": "multi:softprob", "num_class": 3}])
def test_an_imported_model_has_xgboosts_own_values(depth, parameters):
    noise = np.random.default_rng(depth).normal(size=(len(FRAME), 4))
    frame = FRAME.select("x", "shop", "constant").hstack(pl.DataFrame(noise, list("dcba")))
    y = FRAME["grade"].rank("dense") - 1 if parameters else FRAME["y"]
    matrix = xgboost.DMatrix(frame.to_pandas().astype({"shop": "category"}), y, enable_categorical=True, nthread=1)
    booster = xgboost.train({"max_depth": depth, "nthread": 1} | parameters, matrix, 4)
    expected = booster.predict(matrix, pred_interactions=True, strict_shape=True).transpose(1, 2, 3, 0)
    values, bases = matrices(plboost.from_xgboost(booster), frame)
    assert_allclose(values, expected[:, :-1, :-1], rtol=0, atol=1e-5)
    assert_allclose(bases, expected[:, -1, -1], rtol=0, atol=1e-5)


def test_a_columns_encodings_are_one_feature():
    rng = np.random.default_rng(0)
    day, user = rng.integers(19_000, 19_400, 3000), rng.integers(60, size=3000)
    frame = pl.DataFrame({"day": pl.Series(day).cast(pl.Date), "user": user.astype(str)})
    frame = frame.with_columns(y=2 * (day % 7 < 3) + (day > 19_200) * (1 + np.sin(user) / 2) + np.sin(user))
    options = {"n_estimators": 10, "max_bin": 16}
    apart = plboost.fit(frame, "y", interaction_constraints=[["day"], ["user"]], **options)
    assert apart.trees().drop_nulls("encoding")["feature"].n_unique() == 2
    values = matrices(apart, frame)[0][0]
    assert not values[0, 1].any()
    assert_allclose(values[0, 0], apart.predict(frame, "shap").struct.field("day"), rtol=0, atol=1e-12)
    assert matrices(plboost.fit(frame, "y", **options), frame)[0][0][0, 1].any()


@pytest.mark.parametrize("name", ["binary", "multiclass", "exposure"])
def test_it_is_an_expression_like_any_other(name, tmp_path):
    model = trained(name)
    expected = FRAME.boost.predict(model, "shap_interactions")
    FRAME.write_parquet(tmp_path / "in.parquet", row_group_size=70)
    query = pl.scan_parquet(tmp_path / "in.parquet").boost.predict(model, "shap_interactions")
    assert query.collect_schema() == expected.schema
    assert_frame_equal(query.collect(), expected, check_exact=True)
    for part in (slice(0, 0), slice(5, 6)):
        found = model.predict(FRAME[part], "shap_interactions")
        assert_series_equal(found, expected["prediction"][part], check_exact=True)


def test_the_fields_are_the_features_and_then_the_base():
    frame, model = awkward()
    inner = pl.Struct(dict.fromkeys(AWKWARD, pl.Float64))
    for each in outputs(frame.lazy().select(model.expr("shap_interactions")).collect().to_series()):
        assert each.dtype == pl.Struct(dict.fromkeys(AWKWARD, inner) | {"((base))": pl.Float64})

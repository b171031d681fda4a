"""Thresholds, permutation importance, the dependence on two features, and the plots of them."""

import datetime
import itertools
import json

import numpy as np
import polars as pl
import pytest
import vl_convert
from decisions import FEATURES, model_of, table
from polars.testing import assert_frame_equal
from sklearn import metrics as sk
from sklearn.inspection import permutation_importance

from plboost import OptionError
from plboost.sklearn import BoostRegressor

TEST = table(1)


@pytest.mark.parametrize("weight", [None, "w"])
def test_thresholds_are_scikit_learns_curves(weight):
    model, rows = model_of("flag"), TEST.filter(pl.col("w") > 0) if weight else TEST
    found = TEST.lazy().boost.thresholds(model, weight=weight)
    given, weights = (rows["flag"], model.predict(rows, "proba")), {"sample_weight": rows["w"] if weight else None}
    precision, recall, _ = sk.precision_recall_curve(*given, **weights)
    false_rate = sk.roc_curve(*given, **weights, drop_intermediate=False)[0]
    assert found.columns == ["threshold", "precision", "recall", "f1", "false_positive_rate"]
    np.testing.assert_allclose(found["precision"], precision[:-1])
    np.testing.assert_allclose(found["recall"], recall[:-1])
    np.testing.assert_allclose(found["false_positive_rate"], false_rate[:0:-1])
    for threshold, *values, _ in [*found.gather_every(20).rows(), found.row(-1)]:
        again = TEST.boost.evaluate(model, ["precision", "recall", "f1"], threshold=threshold, weight=weight)
        assert again["value"].to_list() == pytest.approx(values)


def test_thresholds_are_for_binary_models():
    with pytest.raises(OptionError, match="this model's is 'multiclass'"):
        TEST.boost.thresholds(model_of("kind"))


@pytest.mark.parametrize(("metric", "scoring"), [("r2", "r2"), ("mae", "neg_mean_absolute_error")])
def test_permutation_importance_is_scikit_learns_up_to_chance(metric, scoring):
    names, rows = ["x", "z", "noise"], table(2, 2000)
    estimator = BoostRegressor(n_estimators=20, max_depth=3).fit(table()[names], table()["amount"])
    theirs = permutation_importance(
        estimator, rows[names].to_pandas(), rows["amount"], scoring=scoring, n_repeats=20, random_state=0
    )
    ours = estimator.model_.permutation_importance(rows, metric, repeats=20, target="amount")
    assert ours["feature"].to_list() == names
    assert (abs(ours["mean"].to_numpy() - theirs.importances_mean) < 1.5 * theirs.importances_std).all()
    np.testing.assert_allclose(ours["std"], theirs.importances_std, rtol=0.6)


@pytest.mark.parametrize("target", ["flag", "kind", "amount"])
def test_permutation_importance_ignores_order_and_rows_of_no_weight(target):
    model, other = model_of(target), TEST.filter(pl.col("w") > 0).reverse().cast({"shop": pl.Categorical})
    found = model.permutation_importance(TEST, weight="w")
    assert_frame_equal(found, model.permutation_importance(other.lazy(), weight="w"), check_exact=True)
    assert (found["feature"][0], found["feature"][-1]) == ("x", "noise")


def test_a_feature_is_shuffled_with_its_encodings_and_without_its_neighbours():
    rng = np.random.default_rng(0)
    days, (a, b) = rng.integers(700, size=1500), rng.normal(size=(2, 1500))
    rows = pl.DataFrame({"day": pl.Series(days).cast(pl.Date), "a": a, "b": b, "y": 3 * (days % 7 == 0) + a / 2})
    rows = rows.select("day", "y", pair=pl.struct("a", "b"), constant=1)
    model = rows.boost.fit("y", n_estimators=100, learning_rate=0.5, max_depth=2)
    found = dict(model.permutation_importance(rows).select("feature", "mean").rows())
    assert "weekday" in model.trees()["encoding"]
    # Shuffled, a term leaves errors of twice its variance.
    assert found == pytest.approx(
        {"day": (2 * 9 * 6 / 49) ** 0.5, "pair.a": 0.5**0.5, "pair.b": 0, "constant": 0}, abs=0.1
    )


def test_tags_and_words_are_explained_under_their_columns_names():
    rng = np.random.default_rng(0)
    tags = [rng.choice(6, size, replace=False).tolist() for size in rng.integers(4, size=900)]
    notes = [" ".join(each) for each in rng.choice(["late", "box", "fine", "red", "cold", "big", "new"], (900, 4))]
    rows = pl.DataFrame({"tags": tags, "note": notes, "x": rng.normal(size=900)})
    rows = rows.with_columns(y=3 * pl.col("tags").list.contains(2) + pl.col("note").str.contains("late"))
    model = rows.boost.fit("y", text="note", n_estimators=30, learning_rate=0.3, max_depth=2)
    assert model.schema == pl.Schema({"tags": pl.List(pl.String), "note": pl.String, "x": pl.Float64})
    assert model.permutation_importance(rows)["feature"].to_list() == ["tags", "note", "x"]
    found = model.partial_dependence(rows, ["tags", "note"], grid=[[[], [1, 2]], ["red box", "late box"]])
    assert found["prediction"].to_list() == pytest.approx([0, 1, 3, 4], abs=0.2)
    plot = model.plot
    for chart in (
        plot.partial_dependence(rows, ["tags", "x"], grid=5),
        plot.partial_dependence(rows, "tags", grid=5),
    ):
        assert "[]" in drawn(chart)[0]
    assert "tags" in drawn(plot.shap(rows, max_rows=20))[0]


@pytest.mark.parametrize("arguments", [{"repeats": 0}, {"repeats": 1.5}, {"metric": ["f1", "auc"]}])
def test_what_permutation_importance_refuses(arguments):
    with pytest.raises(OptionError, match=f"`{next(iter(arguments))}`"):
        model_of("flag").permutation_importance(TEST, **arguments)


@pytest.mark.parametrize("target", ["amount", "flag"])
def test_the_dependence_on_two_features_is_the_mean_prediction(target):
    model, xs = model_of(target), [-1.0, 0.5, None]
    found = model.partial_dependence(TEST.lazy(), ["z", "shop"], grid=[xs, 50])
    output = model.expr("proba" if model.classes else "value").mean()
    assert found.columns == ["z", "shop", "prediction"]
    assert found.drop("prediction").rows() == list(itertools.product(xs, "abcd"))
    assert found["prediction"].to_list() == pytest.approx(
        [TEST.with_columns(z=z, shop=pl.lit(shop)).select(output).item() for z, shop, _ in found.rows()]
    )
    assert len(model.partial_dependence(TEST, ("x", "z"), grid=3)) == 9


@pytest.mark.parametrize(("names", "grid"), [(["x", "x"], 3), (FEATURES, 3), ([], 3), (["x", "z"], [1, 2, 3])])
def test_what_the_dependence_on_two_features_refuses(names, grid):
    with pytest.raises(OptionError, match=r"one feature|two features"):
        model_of("amount").partial_dependence(TEST, names, grid=grid)


def drawn(chart):
    """The texts of the rendered chart, and its sets of data."""
    spec = chart.to_dict()
    return vl_convert.vegalite_to_svg(json.dumps(spec)), list(spec["datasets"].values())


def test_the_confusion_matrix_is_scikit_learns():
    model = model_of("flag")
    picture, datasets = drawn(model.plot.performance(TEST, threshold=0.3, weight="w"))
    (cells,) = [rows for rows in datasets if "actual" in rows[0]]
    matrix = sk.confusion_matrix(TEST["flag"], model.predict(TEST, "proba") > 0.3, sample_weight=TEST["w"])
    assert [float(cell["text"]) for cell in cells] == pytest.approx(matrix.reshape(-1), rel=0.005)
    assert all(name in picture for name in ("ROC curve", "Precision and recall", "Calibration", "Confusion"))


def test_the_residuals_are_those_of_the_chosen_target():
    model = model_of(("amount", "other"))
    picture, datasets = drawn(model.plot.performance(TEST, of="other"))
    actual, residuals = (sorted(row["y"] for row in rows) for rows in datasets if len(rows) == len(TEST))
    assert actual == sorted(TEST["other"])
    assert residuals == sorted(TEST["other"] - model.predict(TEST).struct["other"])
    assert "Performance for other" in picture


def test_users_words_stay_text_in_the_new_plots():
    odd = "a.b[0]'\"</script>"
    rows = table().select(pl.col("x").alias(odd), shop=pl.col("shop") + odd, kind=pl.col("kind") + odd)
    rows = rows.with_columns(day=datetime.date(2024, 1, 1))
    model = rows.boost.fit("kind", n_estimators=2)
    pairs = [model.plot.partial_dependence(rows, [odd, name], grid=4) for name in ("shop", "day")]
    for chart in (model.plot.performance(rows), *pairs):
        assert "pa.b[0]" in drawn(chart)[0]
        assert "</script>" not in chart.to_json()


def test_performance_refuses_a_ranker():
    model = TEST.boost.fit("flag", objective="rank", group="shop", features=["x"], n_estimators=1)
    with pytest.raises(OptionError, match="objective is 'rank'"):
        model.plot.performance(TEST)

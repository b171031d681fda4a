"""Other libraries as oracles."""

import lightgbm
import numpy as np
import polars as pl
import pytest
import xgboost
from frames import OBJECTIVES, mixed, raw, shuffled
from sklearn import metrics

THEIR_OBJECTIVES = {
    "squared_error": "reg:squarederror",
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
}
COMBINED = {"learning_rate": 0.9, "reg_alpha": 3, "reg_lambda": 9, "min_split_loss": 4, "max_delta_step": 1}


def discrete(objective, n_rows=3000):
    """Each feature has so few values that any library gives each a bin, and so tries the same splits."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 25, (n_rows, 5)).astype(float)
    signal = (
        np.sin(x[:, 0] / 4) + (x[:, 1] - 12) * (x[:, 2] - 12) / 70 + x[:, 3] / 12 - 1 + rng.normal(0, 0.5, n_rows)
    )
    x[:, :2][rng.random((n_rows, 2)) < 0.1] = np.nan
    edges = {"binary": [0], "multiclass": [-0.6, 0.6]}.get(objective)
    return x, np.digitize(signal, edges) if edges else signal, rng.uniform(0.5, 2, n_rows)


def assert_like_xgboost(objective, options, is_weighted=True, has_missing=True):
    x, y, weights = discrete(objective)
    x = x if has_missing else np.nan_to_num(x)
    weights = weights if is_weighted else np.ones(len(y))
    frame = pl.DataFrame(x).with_columns(y=y, w=weights)
    options = {"learning_rate": 0.3, "max_depth": 4} | options
    model = frame.boost.fit("y", objective=objective, weight="w", n_estimators=5, **options)

    # XGBoost's versions differ in where they start, so it is given the best constant.
    options |= {"objective": THEIR_OBJECTIVES[objective], "tree_method": "hist", "nthread": 1}
    if objective == "squared_error":
        start = np.average(y, weights=weights)
    else:
        start = np.log(np.bincount(y, weights) / weights.sum())
        start = start[1] - start[0] if objective == "binary" else start
        options |= {"num_class": 3} if objective == "multiclass" else {}
    matrix = xgboost.DMatrix(
        x, y, weight=weights, base_margin=np.full((len(y), *np.shape(start)), start), nthread=1
    )
    expected = xgboost.train(options, matrix, 5).predict(matrix, output_margin=True)
    np.testing.assert_allclose(raw(model, frame), expected, atol=1e-3)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_depth": 1},
        {"max_depth": 0, "min_child_weight": 40},
        {"grow_policy": "lossguide", "max_leaves": 11, "max_depth": 0},
        {"grow_policy": "lossguide", "max_leaves": 7, "max_depth": 3},
        {"min_child_weight": 100},
        {"min_split_loss": 15},
        {"reg_lambda": 0, "min_child_weight": 5},
        {"reg_lambda": 50},
        {"reg_alpha": 10},
        {"max_delta_step": 0.7},
        COMBINED | {"reg_alpha": 0},
        COMBINED | {"max_delta_step": 0},
        # With both of those, XGBoost 3.2, which Python 3.11 gets, grows other trees than XGBoost 3.4.
        *[COMBINED] * (tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4)),
    ],
    ids=str,
)
def test_tree_options_mean_what_they_do_in_xgboost(objective, options):
    assert_like_xgboost(objective, options)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_level_is_cut_short_as_in_xgboost(objective):
    # Both fill the last level from the left, but they mirror a split of missing values against all others.
    assert_like_xgboost(objective, {"max_leaves": 11}, has_missing=False)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_unweighted_fits_agree_with_xgboost(objective):
    assert_like_xgboost(objective, {"min_child_weight": 10}, is_weighted=False)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_loss_on_labels_is_close_to_lightgbms(objective):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, [60, 12, 5], (12_000, 3))
    signal = rng.normal(size=60)[codes[:, 0]] + rng.normal(size=(12, 5))[codes[:, 1], codes[:, 2]]
    signal += rng.normal(0, 0.7, len(signal))
    edges = {"binary": [0], "multiclass": [-0.7, 0.7]}.get(objective)
    y = np.digitize(signal, edges) if edges else signal
    frame = pl.DataFrame(codes).cast(pl.String).with_columns(y=y)
    options = {"learning_rate": 0.2, "max_depth": 4, "min_child_samples": 20, "reg_lambda": 1}
    model = frame[:8000].boost.fit("y", objective=objective, n_estimators=50, **options)

    options |= {"objective": objective if edges else "l2", "num_threads": 1, "verbose": -1}
    if objective == "multiclass":  # LightGBM's Hessian is 3/2 p (1 - p) where ours is 2 p (1 - p)
        options |= {"num_class": 3, "learning_rate": 0.2 * 3 / 4}
    booster = lightgbm.train(options, lightgbm.Dataset(codes[:8000], y[:8000], categorical_feature=[0, 1, 2]), 50)
    loss = metrics.log_loss if edges else metrics.root_mean_squared_error
    theirs = loss(y[8000:], booster.predict(codes[8000:], num_threads=1))
    assert frame[8000:].boost.evaluate(model)["value"].item() < 1.03 * theirs


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("n_estimators", [1, 20], ids=["tied scores", "distinct scores"])
def test_metrics_equal_scikit_learns(objective, weight, n_estimators):
    model = mixed(objective=objective).boost.fit("y", n_estimators=n_estimators, max_depth=3)
    frame = mixed(objective=objective, seed=1).with_columns(w=np.random.default_rng(0).exponential(size=600))
    y, value = frame["y"].to_numpy(), model.predict(frame).to_numpy()
    weighing = {"sample_weight": frame[weight].to_numpy() if weight else None}
    if objective == "squared_error":
        expected = {
            "rmse": metrics.root_mean_squared_error(y, value, **weighing),
            "mae": metrics.mean_absolute_error(y, value, **weighing),
        }
    else:
        proba = model.predict(frame, "proba")
        proba = (proba if objective == "binary" else proba.struct.unnest()).to_numpy()
        expected = {
            "logloss": metrics.log_loss(y, proba, **weighing),
            "error": metrics.zero_one_loss(y, value, **weighing),
            "auc": metrics.roc_auc_score(y, proba, multi_class="ovr", average="weighted", **weighing),
        }
    scores = frame.boost.evaluate(model, list(expected), weight=weight)
    assert scores.schema == {"metric": pl.String, "value": pl.Float64}
    assert dict(scores.rows()) == pytest.approx(expected, rel=1e-6)
    assert shuffled(frame).lazy().boost.evaluate(model, list(expected), weight=weight).equals(scores)
    assert frame.boost.evaluate(model, weight=weight).equals(scores.head(1))


def test_extreme_weights_on_nearly_separable_classes():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 50, (2000, 2))
    y = x.sum(axis=1) + rng.normal(0, 0.5, 2000) > 49
    weights = 10 ** rng.uniform(-8, 8, 2000)
    frame = pl.DataFrame(x).with_columns(y=y, w=weights)
    model = frame.boost.fit("y", weight="w", n_estimators=300, max_depth=3)
    options = {
        "objective": "binary",
        "max_depth": 3,
        "reg_lambda": 1,
        "min_child_weight": 1,
        "min_child_samples": 0,
    }
    booster = lightgbm.train(
        options | {"num_threads": 1, "verbose": -1}, lightgbm.Dataset(x, y, weight=weights), 300
    )
    theirs = metrics.log_loss(y, booster.predict(x, num_threads=1), sample_weight=weights)
    assert np.isfinite(raw(model, frame)).all()
    assert frame.boost.evaluate(model, weight="w")["value"].item() < 2 * theirs + 1e-6

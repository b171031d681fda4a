"""The scikit-learn estimators, as that library's tools use them."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from interchange import N, as_pandas, features, predicted, target
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import plboost
from plboost.options import DECLARED
from plboost.sklearn import BoostClassifier, BoostRegressor

X, Y, LABELS = features(), target("real"), np.array(["mid", "low", "top"])[target("classes")]
QUICK = {"n_estimators": 10, "n_jobs": 1}


@pytest.mark.parametrize("kind", [BoostClassifier, BoostRegressor])
@pytest.mark.parametrize("parameters", [{"n_estimators": 20}, {"learning_rate": 0.5}], ids=["fixed", "automatic"])
@pytest.mark.filterwarnings("ignore:training stalled")  # one check gives a single class nearly all the weight
def test_check_estimator(kind, parameters):
    in_folds = {"check_sample_weight_equivalence_on_dense_data": "a row's copies can fall in several folds"}
    excused = {} if "n_estimators" in parameters else in_folds
    estimator = kind(n_jobs=1, **parameters)
    results = check_estimator(estimator, expected_failed_checks=excused, on_skip=None, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 50
    check_dataframe_column_names_consistency(kind.__name__, kind(**QUICK))


def test_it_is_the_model_that_fit_gives():
    options = {"n_estimators": 10, "subsample": 0.5, "monotone_constraints": {"price": 1}, "categorical": "count"}
    estimator = plboost.sklearn.BoostRegressor(random_state=3, n_jobs=-1, **options).fit(X, Y)
    assert estimator.model_.to_bytes() == X.with_columns(y=Y).boost.fit("y", seed=3, **options).to_bytes()
    seeds = [clone(estimator).set_params(random_state=np.random.RandomState(at)).fit(X, Y) for at in (0, 0, 1)]
    assert seeds[0].model_.options == seeds[1].model_.options != seeds[2].model_.options


def test_the_parameters_are_the_options():
    names = {*BoostClassifier().get_params(), *BoostRegressor().get_params()}
    assert names == set(DECLARED) - {"seed", "n_threads", "positive"} | {"random_state", "n_jobs"}
    assert repr(BoostRegressor(max_depth=3)) == "BoostRegressor(max_depth=3)"
    for name, advice in {"num_leaves": "max_leaves", "seed": "random_state", "class_weight": "no use"}.items():
        with pytest.raises(TypeError, match=advice):
            BoostRegressor(**{name: 1})


def test_a_polars_frame_is_read_in_place(monkeypatch):
    def addresses(frame):
        return [chunk.buffers()[1].address for chunk in pa.chunked_array(frame["price"]).chunks]

    seen, frame = [], pl.concat([X[:700], X[700:]], rechunk=False)
    monkeypatch.setattr(
        "plboost.sklearn.fit", lambda data, *args, **kw: seen.append(data) or plboost.fit(data, *args, **kw)
    )
    BoostClassifier(**QUICK).fit(frame, pl.Series(LABELS), sample_weight=np.arange(N) % 3)
    assert seen[0].select(X.columns).schema == X.schema
    assert addresses(seen[0]) == addresses(frame)
    assert frame.columns == X.columns
    assert len(addresses(frame)) == 2


def test_every_kind_of_table_gives_the_same_predictions():
    expected = BoostClassifier(**QUICK).fit(X, LABELS).predict_proba(X)
    table = as_pandas(X).set_axis(np.arange(N)[::-1] * 2)
    numbered = table.assign(tier=table["tier"].cat.rename_categories([1, 2, 3]))
    for each in (table, numbered, X.to_pandas().convert_dtypes(), table.astype({"city": object}), X.to_arrow()):
        estimator = BoostClassifier(**QUICK).fit(each, pd.Series(LABELS, dtype="category"))
        np.testing.assert_allclose(estimator.predict_proba(each), expected)
    numbers = X.select("count", "price", "size")
    expected = BoostRegressor(**QUICK).fit(numbers, Y).predict(numbers)
    unnamed = pd.DataFrame(numbers.to_numpy())
    assert np.array_equal(BoostRegressor(**QUICK).fit(unnamed, Y).predict(unnamed), expected)
    assert np.array_equal(BoostRegressor(**QUICK).fit(numbers.to_numpy(), Y).predict(numbers.to_numpy()), expected)


@pytest.mark.parametrize("y", [LABELS, target("binary") == 1, target("binary") * 5 - 2, target("classes") * 2.0])
def test_classes(y):
    estimator = BoostClassifier(n_estimators=40).fit(X.rename({"size": "y"}), y)
    assert np.array_equal(estimator.classes_, np.unique(y))
    assert estimator.predict(X.rename({"size": "y"})).dtype == y.dtype
    assert estimator.score(X.rename({"size": "y"}), y) > 0.8


def test_classes_stay_sorted_after_an_init_model():
    y = np.array(["no", "yes"])[target("binary")]
    first = X.with_columns(y=y).boost.fit("y", positive="no", n_estimators=20)
    estimator = BoostClassifier(init_model=first, **QUICK).fit(X, y)
    assert estimator.classes_.tolist() == ["no", "yes"]
    assert np.array_equal(estimator.predict_proba(X)[:, 0], predicted(estimator.model_, X, "proba"))
    assert estimator.predict(X).tolist() == estimator.model_.predict(X).to_list()


def test_whole_weights_are_copies():
    weights = np.arange(N) % 3
    rows = np.repeat(np.arange(N), weights)
    weighted, copied = BoostRegressor(**QUICK).fit(X, Y, weights), BoostRegressor(**QUICK).fit(X[rows], Y[rows])
    assert np.array_equal(weighted.predict(X), copied.predict(X))


def test_validation_rows_stop_the_fit():
    estimator = BoostRegressor(n_estimators=500, learning_rate=1, early_stopping_rounds=3)
    estimator.fit(X[:300], Y[:300], X_val=X[300:], y_val=Y[300:], sample_weight_val=np.arange(N - 300))
    errors = (estimator.predict(X[300:]) - Y[300:]) ** 2
    best = estimator.model_.history.filter(set="valid")["value"].min()
    assert estimator.model_.n_rounds < 100
    assert best == pytest.approx(np.average(errors, weights=np.arange(N - 300)) ** 0.5)


def test_columns_in_roles_and_importances():
    frame = X.select(pl.struct("size", "price"), "count", years=pl.col("price") + 3, noise=1)
    estimator = BoostRegressor(objective="poisson", exposure="years", **QUICK).fit(frame, target("positive"))
    np.testing.assert_allclose(
        estimator.predict(frame.with_columns(pl.col("years") * 2)), 2 * estimator.predict(frame)
    )
    assert (estimator.feature_importances_ > 0).tolist() == [True, True, False, False]
    assert estimator.feature_importances_.sum() == pytest.approx(1)
    assert BoostRegressor(objective="quantile", quantiles=[0.1, 0.9], **QUICK).fit(X, Y).predict(X).shape == (N, 2)


def test_pipelines_searches_calibration_and_joblib(tmp_path):
    pipeline = make_pipeline(FunctionTransformer(), BoostClassifier(learning_rate=0.4, **QUICK))
    search = GridSearchCV(pipeline, {"boostclassifier__max_depth": [1, 5]}, cv=2).fit(X, pl.Series(LABELS))
    assert search.best_params_ == {"boostclassifier__max_depth": 5}
    calibrated = CalibratedClassifierCV(BoostClassifier(**QUICK), cv=2).fit(X, LABELS)
    assert calibrated.score(X, LABELS) > 0.7
    joblib.dump(calibrated, tmp_path / "model.joblib")
    assert np.array_equal(joblib.load(tmp_path / "model.joblib").predict_proba(X), calibrated.predict_proba(X))
    scaled = make_pipeline(StandardScaler(), BoostRegressor(**QUICK))
    with joblib.parallel_config(backend="threading"):
        assert cross_val_score(scaled, X.select("size", "price", "count"), Y, cv=2, n_jobs=2).min() > 0.3


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (BoostRegressor(), {"X": X.lazy()}, "lazy"),
        (BoostRegressor(), {"y": Y[1:]}, "inconsistent numbers"),
        (BoostRegressor(), {"X": pd.DataFrame({"mixed": [1, "a"] * (N // 2)})}, "'mixed'"),
        (BoostRegressor(), {"y_val": Y}, "`X_val`"),
        (BoostRegressor(valid=0.2), {"X_val": X, "y_val": Y}, "both given"),
        (BoostRegressor(weight="price"), {"sample_weight": np.ones(N)}, "both given"),
        (BoostRegressor(n_jobs=0), {}, "`n_jobs`"),
        (BoostRegressor(random_state=-1), {}, "`random_state`"),
        (BoostRegressor(max_depth=-1), {}, "`max_depth`"),
        (BoostRegressor(objective="binary:logistic"), {}, "BoostClassifier"),
        (BoostClassifier(objective="poisson"), {"y": LABELS}, "BoostRegressor"),
        (BoostClassifier(), {"y": pl.Series(LABELS).replace("low", None)}, "null"),
    ],
)
def test_bad_input(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(**{"X": X, "y": Y} | arguments)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_a_pandas_column_keeps_its_empty_name():
    estimator = BoostRegressor(**QUICK).fit(pd.DataFrame({"": Y}), Y)
    assert estimator.model_.features == [""]
    assert estimator.feature_importances_.tolist() == [1]


def test_a_notebook_shows_parameters_that_are_expressions():
    estimator = BoostRegressor(valid=(valid := pl.col("price") > 1), features=pl.selectors.numeric(), **QUICK)
    for shown in (clone(estimator), make_pipeline(estimator).fit(X, Y)):
        assert "price" in estimator_html_repr(shown)
    assert estimator.valid is valid

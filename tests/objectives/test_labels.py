"""Several labels per row: `objective="binary"` with a list of targets."""

import functools

import numpy as np
import polars as pl
import pytest
import seams
from frames import raw, shuffled
from jobs import predicted, score
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import plboost
from plboost import BoostWarning, DataError, OptionError
from plboost.sklearn import BoostClassifier

LABELS, FEATURES = ["red", "big", "rare"], ["a", "b", "kind"]
strategies = pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])


@functools.cache
def data(seed=0):
    rng = np.random.default_rng(seed)
    (a, b), kind, noise = rng.normal(size=(2, 600)), rng.integers(4, size=600), rng.normal(size=(3, 600)) / 2
    labels = dict(zip(LABELS, noise + np.array([a + b, a - kind % 2, b - 1.7]) > 0, strict=True))
    return pl.DataFrame({"a": a, "b": b, "kind": kind.astype(str), **labels, "w": rng.uniform(0.1, 2, 600)})


def fit(frame=None, target=LABELS, **options):
    given = {"objective": "binary", "features": FEATURES, "n_estimators": 6, "max_depth": 3, "learning_rate": 0.5}
    return plboost.fit(data() if frame is None else frame, target, **given | options)


@pytest.mark.parametrize("options", [{}, {"offset": "w"}, {"weight": "w"}, {"trend": "a"}], ids=str)
def test_with_a_tree_for_each_they_are_binary_models(options):
    alone = [raw(fit(target=label, **options), data()) for label in LABELS]
    assert_allclose(raw(fit(**options), data()), np.column_stack(alone), atol=0.05 if "trend" in options else 1e-9)


@strategies
@pytest.mark.parametrize("dtype", [pl.Boolean, pl.UInt8, pl.Float32])
def test_outputs_are_structs_with_a_field_for_each(strategy, dtype):
    frame = data().with_columns(pl.col(LABELS).cast(dtype))
    model = plboost.load(fit(frame, multi_strategy=strategy).to_bytes())
    assert (model.target, model.classes) == (LABELS, [0, 1]) and "positive" not in repr(model)
    scores, proba, value = (predicted(model, frame, output) for output in ("raw", "proba", "value"))
    assert_allclose(proba, 1 / (1 + np.exp(-scores)))
    assert_array_equal(value, proba > 0.5)
    assert (value == frame[LABELS].to_numpy()).mean() > 0.85
    for output, own in {"value": dtype, "proba": pl.Float64}.items():
        lazy, whole = frame.lazy().boost.predict(model, output, name="p"), model.predict(frame, output)
        assert lazy.collect_schema()["p"] == whole.dtype == pl.Struct(dict.fromkeys(LABELS, own))
        assert lazy.collect()["p"].equals(whole)
        assert model.predict(frame.head(2), output).equals(whole.head(2))
        assert model.predict(frame.head(0), output).dtype == whole.dtype
        assert repr(model.predict_row(frame.row(3, named=True), output)) == repr(whole[3])
    shap = [own.struct.unnest().sum_horizontal() for own in model.predict(frame, "shap").struct.unnest()]
    assert_allclose(np.transpose(shap), scores, atol=1e-9)


def test_a_list_of_one_label_is_a_struct_too():
    model = fit(target=["red"])
    assert model.predict(data())[0] == {"red": fit(target="red").predict(data())[0]}
    assert score(model, data(), "f1") == score(fit(target="red"), data(), "f1")


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("threshold", [0.5, 0.2])
def test_metrics_are_those_of_scikit_learn(weight, threshold):
    model, rows = fit(), data(1)
    actual, proba = rows[LABELS].to_numpy(), predicted(model, rows, "proba")
    weighted = {"sample_weight": weight and rows[weight].to_numpy()}

    def mean(metric, given):
        return np.mean([metric(*pair, **weighted) for pair in zip(actual.T, given.T, strict=True)])

    expected = {
        "logloss": mean(metrics.log_loss, proba),
        "brier": mean(metrics.brier_score_loss, proba),
        "error": metrics.hamming_loss(actual, proba > threshold, **weighted),
        "accuracy": metrics.accuracy_score(actual, proba > threshold, **weighted),
        "balanced_accuracy": mean(metrics.balanced_accuracy_score, proba > threshold),
        "precision": metrics.precision_score(actual, proba > threshold, average="macro", **weighted),
        "recall": metrics.recall_score(actual, proba > threshold, average="macro", **weighted),
        "f1": metrics.f1_score(actual, proba > threshold, average="macro", **weighted),
        "auc": metrics.roc_auc_score(actual, proba, **weighted),
        "average_precision": metrics.average_precision_score(actual, proba, **weighted),
    }
    found = rows.boost.evaluate(model, list(expected), threshold=threshold, weight=weight)
    assert dict(found.rows()) == pytest.approx(expected, rel=1e-6)
    by_kind = rows.lazy().boost.evaluate(model, ["f1", "accuracy"], by="kind")
    assert (
        by_kind.filter(kind="2")
        .drop("kind")
        .equals(rows.filter(kind="2").boost.evaluate(model, ["f1", "accuracy"]))
    )


@strategies
def test_history_and_stopping(strategy):
    def widest(target, proba):
        return abs(target - proba).mean(axis=0).max()

    names = ["error", "auc", "rmse", "f1", widest, "logloss"]
    model = fit(valid=data(1), metric=names, n_estimators=200, early_stopping_rounds=3, multi_strategy=strategy)
    assert model.n_rounds < 100
    best = model.history.filter(round=model.n_rounds)
    assert best["value"].to_list() == data(1).boost.evaluate(model, names)["value"].to_list()


def test_thresholds_and_plots_are_for_each_label():
    model = fit()
    table = data().boost.thresholds(model)
    assert table["target"].unique(maintain_order=True).to_list() == LABELS
    assert table.filter(target="big").drop("target").equals(data().boost.thresholds(fit(target="big")))
    assert "not big" in str(model.plot.performance(data(), of="big").to_dict())
    assert model.permutation_importance(data(), repeats=1)["mean"].min() > 0


@strategies
def test_the_same_rows_give_the_same_bytes(strategy, tmp_path):
    options = {"multi_strategy": strategy, "subsample": 0.7, "valid": 0.2}
    expected = fit(n_threads=1, **options).to_bytes()
    with seams.small_pages(200):
        assert fit(shuffled(data()).lazy(), n_threads=3, **options).to_bytes() == expected
    fit(checkpoint=tmp_path / "run", callbacks=[lambda round: round.round == 3], **options)
    assert fit(checkpoint=tmp_path / "run", **options).to_bytes() == expected
    data().boost.dataset(LABELS, objective="binary", features=FEATURES, **options).save(tmp_path / "rows")
    again = plboost.load_dataset(tmp_path / "rows").fit(n_estimators=6, max_depth=3, learning_rate=0.5)
    assert again.to_bytes() == expected


def test_training_on_and_cross_validating():
    continued = plboost.fit(data(), LABELS, init_model=fit(n_estimators=2), n_estimators=4)
    assert_allclose(raw(continued, data()), raw(fit(), data()), atol=1e-3)
    result = data().boost.cv(LABELS, objective="binary", features=FEATURES, n_estimators=3, folds=2, output="proba")
    assert result.predictions["prediction"].dtype == pl.Struct(dict.fromkeys(LABELS, pl.Float64))


@pytest.mark.parametrize("n_estimators", [6, None])
def test_a_label_that_no_row_has(n_estimators):
    """It may only be rare, and absent from a fold."""
    model = fit(data().with_columns(red=False), n_estimators=n_estimators)
    assert predicted(model, data(), "proba")[:, 0].max() < 1e-9
    assert score(model, data(1).with_columns(red=False), "auc") > 0.9


def test_auto_takes_them_for_numbers_and_warns():
    with pytest.warns(BoostWarning, match="(?s)'red', 'big'.* `objective='binary'`") as caught:
        model = fit(data().with_columns(pl.col("big").cast(pl.Int64)), objective=None)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert model.trees().equals(fit(objective="squared_error").trees())
    assert fit(target=["red", "w"], objective=None).classes is None


@pytest.mark.parametrize("as_input", [pl.DataFrame.lazy, lambda frame: frame], ids=["lazy", "eager"])
@pytest.mark.parametrize(
    ("big", "options", "error", "message"),
    [
        (pl.col("big") * 2, {}, DataError, "target 'big' has .* values other than 0 and 1"),
        (pl.when(pl.col("a") > 0).then("big"), {}, DataError, "target 'big' has .* null"),
        (pl.col("kind"), {}, DataError, "target 'big' holds categories, but each of several labels"),
        (pl.col("big"), {"positive": True}, OptionError, "`positive` takes one `target`"),
        (pl.col("big"), {"class_weight": "balanced"}, OptionError, "`class_weight` .* with one `target`"),
        (pl.col("big"), {"objective": "multiclass"}, OptionError, "takes one `target`"),
    ],
)
def test_refusals(as_input, big, options, error, message):
    with pytest.raises(error, match=message):
        fit(as_input(data().with_columns(big=big)), **options)


def test_the_classifier_takes_an_indicator_matrix():
    features, labels = data()[FEATURES], data()[LABELS].to_numpy().astype(np.int32)
    classifier = BoostClassifier(n_estimators=6, max_depth=3, learning_rate=0.5).fit(features, labels)
    assert_array_equal(classifier.predict_proba(features), predicted(fit(), data(), "proba"))
    assert_array_equal(
        classifier.predict(features), (classifier.decision_function(features) > 0).astype(np.int32), strict=True
    )
    assert classifier.classes_.tolist() == [0, 1, 2]
    assert classifier.score(features, labels) == score(fit(), data(), "accuracy")

"""The metrics that scikit-learn defines, in `evaluate` and in a fit."""

from fractions import Fraction
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from decisions import FEATURES, model_of, table
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import plboost
from plboost import DataError, OptionError
from plboost.explain import labelled
from plboost.ingest import sources
from plboost.metrics.sums import exact_sums

TEST = table(1)
OF_CLASSES = ["accuracy", "balanced_accuracy", "precision", "recall", "f1", "brier"]
OF_NUMBERS = ["r2", "mape"]
ASKED = {"flag": OF_CLASSES, "kind": OF_CLASSES, "amount": OF_NUMBERS, ("amount", "other"): OF_NUMBERS}


def as_array(series):
    return (series.struct.unnest() if series.dtype == pl.Struct else series).to_numpy()


def expected(model, frame, name, weight=None, threshold=0.5):
    frame = frame.filter(pl.col(weight) > 0) if weight else frame
    y, predicted = frame[model.target].to_numpy(), as_array(model.predict(frame))
    if name == "brier":
        function, predicted = (
            partial(sk.brier_score_loss, labels=model.classes),
            as_array(model.predict(frame, "proba")),
        )
    elif name in ("precision", "recall", "f1"):
        average = "binary" if model.options["objective"] == "binary" else "macro"
        function = partial(getattr(sk, f"{name}_score"), average=average, zero_division=0)
    else:
        function = sk.mean_absolute_percentage_error if name == "mape" else getattr(sk, f"{name}_score")
    if threshold != 0.5 and name != "brier":
        predicted = model.predict(frame, "proba").to_numpy() > threshold
    return function(y, predicted, sample_weight=frame[weight].to_numpy() if weight else None)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(sources, "_VALUES_PER_BATCH", 0)
    monkeypatch.setattr(sources, "_FEWEST_PER_BATCH", 37)


def test_sums_by_group_are_exact():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=2000) * 10.0 ** rng.integers(-320, 308, 2000), [5e-324, -1.7e308, 0.0])
    groups = rng.integers(5, size=len(values))
    sums = exact_sums(np.append(values, [np.inf, 1.0]), np.append(groups, [5, 5]), 7)
    assert [Fraction(total, 2**1075) for total in sums[:, 0]] == [
        *(sum(map(Fraction, values[groups == group])) for group in range(5)),
        *(1, 0),
    ]
    assert sums[:, 1].tolist() == [0, 0, 0, 0, 0, np.inf, 0]


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("target", ASKED)
def test_they_are_scikit_learns(target, weight):
    model, names = model_of(target), ASKED[target]
    found = TEST.boost.evaluate(model, names, weight=weight)
    assert found["metric"].to_list() == names
    assert found["value"].to_list() == pytest.approx([expected(model, TEST, name, weight) for name in names], 1e-12)


def test_two_classes_under_the_multiclass_objective():
    model = model_of("flag", objective="multiclass")
    assert TEST.boost.evaluate(model, OF_CLASSES)["value"].to_list() == pytest.approx(
        [expected(model, TEST, name) for name in OF_CLASSES]
    )


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
@pytest.mark.parametrize(("target", "kept"), [("flag", False), ("flag", True), ("kind", "p")])
def test_classes_that_do_not_occur(target, kept):
    model, rows = model_of(target), TEST.filter(pl.col(target) == kept)
    assert rows.boost.evaluate(model, OF_CLASSES)["value"].to_list() == pytest.approx(
        [expected(model, rows, name) for name in OF_CLASSES]
    )


@pytest.mark.parametrize("weight", [None, "w"])
def test_r2_of_targets_far_from_zero_and_of_constant_ones(weight):
    far = table().with_columns(pl.col("amount") + 1e11)
    model = far.boost.fit("amount", features=FEATURES, n_estimators=20)
    assert far.boost.evaluate(model, "r2", weight=weight)["value"][0] == pytest.approx(
        expected(model, far, "r2", weight), 1e-6
    )
    assert far.with_columns(amount=0.1).boost.evaluate(model, "r2", weight=weight)["value"][0] == 0
    assert np.isnan(far.head(1).boost.evaluate(model, "r2")["value"][0])


@pytest.mark.parametrize("threshold", [0, 0.2, 0.7, 1])
def test_a_threshold_moves_the_decision(threshold):
    model = model_of("flag")
    found = dict(TEST.boost.evaluate(model, [*OF_CLASSES, "error"], threshold=threshold, weight="w").rows())
    assert found.pop("error") == pytest.approx(1 - found["accuracy"])
    assert found == pytest.approx({name: expected(model, TEST, name, "w", threshold) for name in OF_CLASSES})


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(("target", "names"), [("flag", ["f1", "auc", "logloss"]), ("kind", ["recall", "brier"])])
def test_each_group_is_scored_as_if_alone(target, names, is_lazy, small_batches):
    rows = TEST.with_columns(region=pl.when(pl.col("noise") > 0).then(pl.lit("north")).cast(pl.Categorical))
    model, by = model_of(target), ["region", (pl.col("z") > pl.col("z").mean()).alias("is_high")]
    found = (rows.lazy() if is_lazy else rows).boost.evaluate(model, names, by=by, weight="w")
    alone = [
        part.select("region", "is_high")
        .head(1)
        .join(part.boost.evaluate(model, names, weight="w"), how="cross", maintain_order="right")
        for part in rows.with_columns(by[1]).sort("region", "is_high").partition_by("region", "is_high")
    ]
    assert len(alone) == 4
    assert_frame_equal(found, pl.concat(alone), check_exact=True)


@pytest.mark.parametrize("target", ASKED)
def test_a_query_streams_to_the_same_bits(target, small_batches, monkeypatch):
    model, weight = model_of(target), pl.col("w") / pl.col("w").max().over("shop") * (pl.col("x") > -1)
    whole, sizes = TEST.boost.evaluate(model, ASKED[target], by=cs.by_name("shop"), weight=weight), []
    blocks = labelled.Labelled.blocks
    monkeypatch.setattr(labelled.Labelled, "blocks", lambda rows: sizes.append(len(rows)) or blocks(rows))
    streamed = TEST.lazy().sort("x").boost.evaluate(model, ASKED[target], by="shop", weight=weight)
    assert_frame_equal(streamed, whole, check_exact=True)
    assert max(sizes) <= 37


def test_an_exposure_reaches_groups_and_batches(small_batches):
    rows = table().with_columns(years=pl.col("w") + 1)
    model = rows.boost.fit("amount", objective="poisson", exposure="years", features=FEATURES, n_estimators=5)
    found = rows.lazy().boost.evaluate(model, "r2", "shop", weight="w")
    parts = rows.sort("shop").partition_by("shop")
    assert found["value"].to_list() == pytest.approx([expected(model, part, "r2", "w") for part in parts])


@pytest.mark.parametrize(
    ("target", "name"),
    [*(("flag", name) for name in OF_CLASSES), ("kind", "f1"), ("amount", "r2"), ("amount", "mape")],
)
def test_a_fit_records_them_and_stops_at_the_best(target, name):
    options = {"features": FEATURES, "weight": "w", "learning_rate": 0.5, "early_stopping_rounds": 5}
    model = table().boost.fit(target, valid=TEST, metric=name, n_estimators=200, **options)
    curve = model.history["value"]
    assert model.n_rounds - 1 == (curve.arg_min() if name in ("brier", "mape") else curve.arg_max())
    assert len(curve) == model.n_rounds + 5
    assert curve[model.n_rounds - 1] == TEST.boost.evaluate(model, weight="w")["value"][0]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("BalancedAccuracy", "balanced_accuracy"), ("F1", "f1"), ("Accuracy", "accuracy"), ("R2", "r2")],
)
def test_other_libraries_names_are_translated(theirs, ours):
    with pytest.raises(OptionError, match=f"metric=.{ours}."):
        plboost.fit(TEST, "flag", eval_metric=theirs)


@pytest.mark.parametrize(
    ("target", "arguments", "error", "text"),
    [
        ("flag", {"threshold": 50}, OptionError, "from 0 to 1, not 50"),
        ("flag", {"threshold": float("nan")}, OptionError, "from 0 to 1"),
        ("kind", {"threshold": 0.3}, OptionError, "'binary', and this model's is 'multiclass'"),
        ("flag", {"by": "shops"}, DataError, "Did you mean 'shop'"),
        ("flag", {"by": 3}, OptionError, "`by` takes names"),
        ("flag", {"by": ["shop", "shop"]}, OptionError, "`by` cannot be computed"),
        ("flag", {"by": pl.col("shop").alias("value")}, OptionError, "adds itself"),
        ("flag", {"weight": pl.lit(0)}, DataError, "no rows"),
        ("flag", {"target": pl.col("flag").shift()}, DataError, "target 'flag' has 1 null"),
        ("amount", {"metric": "f1"}, OptionError, "not one for objective"),
        ("amount", {"metric": "coverage"}, OptionError, "interval"),
    ],
)
def test_what_evaluate_refuses(target, arguments, error, text):
    for frame in (TEST, TEST.lazy()):
        with pytest.raises(error, match=text):
            frame.boost.evaluate(model_of(target), **arguments)


def test_coverage_is_not_for_a_fit():
    with pytest.raises(OptionError, match="finished model"):
        model_of("amount", metric="coverage")

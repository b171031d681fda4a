"""Cross-validation."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from frames import OBJECTIVES, mixed
from polars.testing import assert_frame_equal, assert_series_equal

import plboost
from plboost import DataError, OptionError

QUICK = {"folds": 3, "n_estimators": 2}
AUTOMATIC = {"early_stopping_rounds": 2, "learning_rate": 0.8}
FRAME = mixed(300).with_columns(id=pl.int_range(300), shop=pl.int_range(300) % 17)
FEATURES = ["x", "count", "city"]


def assert_ordinary_fits(frame, result, target="y", output="value", trains=None, **options):
    """Each fold is what a user gets from a fit on its training rows."""
    folds = result.predictions["fold"]
    for fold, model in enumerate(result.models):
        train, held = frame.filter(trains[fold] if trains else folds != fold), frame.filter(folds == fold)
        assert model.to_bytes() == train.boost.fit(target, **options).to_bytes()
        predicted = result.predictions.filter(fold=fold)["prediction"]
        assert_series_equal(predicted, model.predict(held, output), check_exact=True)
        expected = held.boost.evaluate(model, target=target, weight=options.get("weight"))
        assert_frame_equal(result.scores.filter(fold=fold).drop("fold"), expected, check_exact=True)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("options", [{"n_estimators": 3}, AUTOMATIC], ids=["given", "automatic"])
def test_each_fold_is_an_ordinary_fit(objective, options):
    frame = mixed(300, objective)
    result = frame.boost.cv("y", folds=3, keep=["y", "day"], **options)
    assert result.scores.schema == {"fold": pl.Int64, "metric": pl.String, "value": pl.Float64}
    assert result.predictions.columns == ["y", "day", "fold", "prediction"]
    assert_frame_equal(result.predictions.select("y", "day"), frame.select("y", "day"))
    assert sorted(result.predictions["fold"].value_counts().rows()) == [(0, 100), (1, 100), (2, 100)]
    assert_ordinary_fits(frame, result, **options)
    assert repr(result).startswith(f"CrossValidation(folds=3, {result.scores['metric'][0]}=")


@pytest.mark.parametrize(
    ("target", "output", "options"),
    [
        (pl.col("y") > 1, "proba", {"class_weight": "balanced", "metric": ["auc", "logloss"]}),
        ("size", "proba", {}),
        (["y", "id"], "value", {}),
        ("y", "shap", {"offset": "shop", "weight": pl.col("id") % 3 + 0.5}),
        ("shop", "value", {"objective": "poisson", "exposure": "years"}),
        ("years", "raw", {"event": pl.col("y") > 0}),
        (pl.col("id") % 4, "value", {"objective": "rank", "group": "shop"}),
    ],
    ids=["class weights", "classes", "targets", "offset", "exposure", "survival", "ranking"],
)
def test_every_kind_of_target_and_role(target, output, options):
    frame = FRAME.with_columns(years=1 + pl.col("id") / 100, seen=pl.col("y") > 0)
    options = (
        options | {"features": FEATURES, "n_estimators": 2} | ({"event": "seen"} if "event" in options else {})
    )
    result = frame.boost.cv(target, folds=3, output=output, keep="shop", **options)
    assert_ordinary_fits(frame, result, target, output, **options)
    assert (result.predictions.n_unique(["shop", "fold"]) == 17) == ("group" in options)


def test_no_target_crosses_a_fold():
    frame = FRAME.with_columns(user=pl.format("u{}", pl.col("id") // 2))
    options = {"folds": 3, "split_time": "id", "features": ["user", *FEATURES]} | AUTOMATIC
    result = frame.boost.cv("y", **options)
    changed = frame.with_columns(y=pl.when(pl.col("id") >= 150).then(100 - pl.col("y")).otherwise("y"))
    again = changed.boost.cv("y", **options)
    assert_frame_equal(again.predictions[:225], result.predictions[:225], check_exact=True)
    assert not again.predictions[225:].equals(result.predictions[225:])


@pytest.mark.parametrize("options", [{}, {"split_by": "shop"}, {"split_time": "day"}], ids=str)
def test_the_same_rows_give_the_same_result(options):
    frame = pl.concat([FRAME, FRAME.with_columns(pl.col("id") + 300)])  # each row has a copy with another id
    options = options | QUICK | {"keep": "id", "features": FEATURES, "subsample": 0.7}
    expected, shuffled = frame.boost.cv("y", **options), frame.sample(fraction=1, shuffle=True, seed=0)
    table = shuffled.to_arrow()
    once = pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(100)))
    for data in (shuffled, frame.lazy().join(shuffled.lazy().select("id"), on="id"), once):
        result = plboost.cv(data, "y", **options)
        assert [each.to_bytes() for each in result.models] == [each.to_bytes() for each in expected.models]
        assert_frame_equal(result.scores, expected.scores, check_exact=True)
        assert_frame_equal(result.predictions.sort("id"), expected.predictions, check_exact=True)


def test_the_seed_picks_the_folds():
    first, second = (FRAME.boost.cv("y", seed=seed, **QUICK).predictions["fold"] for seed in (1, 2))
    assert (first != second).mean() > 0.5


def test_a_query_runs_once():
    seen = []
    query = FRAME.lazy().with_columns(pl.col("x").map_batches(lambda x: seen.append(len(x)) or x, pl.Float64))
    assert len(query.boost.cv("y", keep=pl.selectors.integer(), **QUICK).predictions.columns) == 5
    assert sum(seen) == len(FRAME)


@pytest.mark.parametrize("options", [{"n_estimators": 2}, AUTOMATIC], ids=["given", "automatic"])
def test_groups_stay_whole(options):
    result = FRAME.boost.cv("y", folds=4, split_by="shop", keep="shop", **options)
    assert result.predictions.n_unique(["shop", "fold"]) == 17
    assert "shop" not in result.models[0].features
    own = {"features": result.models[0].features} if "n_estimators" in options else {"split_by": "shop"}
    assert_ordinary_fits(FRAME, result, **options, **own)


def days(first, dtype=None):
    return pl.Series([first + timedelta(day) for day in range(120)], dtype=dtype)


@pytest.mark.parametrize(
    ("times", "gap", "skipped"),
    [
        (pl.Series(range(120)), None, [0, 0, 0]),
        (pl.Series(range(120), dtype=pl.UInt8), 2, [2, 2, 2]),
        (pl.Series(range(120)) + 2**60, 2.5, [2, 2, 2]),
        (pl.Series(range(120), dtype=pl.Float32) / 4, 0.5, [2, 2, 2]),
        (days(date(2023, 1, 1)), timedelta(hours=60), [2, 2, 2]),
        (days(date(3023, 1, 1)), "1w", [7, 7, 7]),
        (days(date(2023, 1, 30)), "1mo", [28, 31, 31]),
        (days(datetime(2023, 1, 1, tzinfo=UTC), pl.Datetime("ns", "UTC")), timedelta(3), [3, 3, 3]),
        # The clocks go forward on the day before the second fold.
        (days(datetime(2023, 1, 26, 12)).dt.replace_time_zone("Europe/Oslo"), "2d", [2, 2, 2]),
        (days(timedelta(0)), "36h", [1, 1, 1]),
    ],
)
def test_folds_in_time_train_on_what_is_before_the_gap(times, gap, skipped):
    frame = FRAME[:240].with_columns(step=pl.col("id") // 2).with_columns(time=pl.lit(times).gather("step"))
    options = {"features": FEATURES, "n_estimators": 1}
    result = frame.boost.cv("y", folds=3, split_time="time", gap=gap, **options)
    assert result.predictions["fold"].to_list() == [None] * 60 + [0] * 60 + [1] * 60 + [2] * 60
    assert result.predictions["prediction"].is_null().equals(result.predictions["fold"].is_null())
    trains = [pl.col("step") < 30 * (fold + 1) - skipped[fold] for fold in range(3)]
    assert_ordinary_fits(frame, result, trains=trains, **options)


def test_rows_of_weight_0_are_in_no_fold():
    frame = FRAME.with_columns(w=pl.col("id") % 3).with_columns(y=pl.when(pl.col("w") > 0).then("y"))
    result = frame.boost.cv("y", weight="w", keep="w", **QUICK)
    dropped = frame.filter(pl.col("w") > 0).boost.cv("y", weight="w", keep="w", **QUICK)
    assert_frame_equal(result.scores, dropped.scores, check_exact=True)
    assert_frame_equal(result.predictions.drop_nulls(), dropped.predictions, check_exact=True)
    assert result.predictions.filter(w=0).null_count().row(0) == (0, 100, 100)


def test_a_class_of_weight_0_is_in_no_fold():
    result = FRAME.boost.cv("size", class_weight={"S": 0}, **QUICK)
    assert result.predictions["fold"].is_null().equals(FRAME["size"] == "S")
    assert [model.classes for model in result.models] == [["L", "M"]] * 3


def test_every_fold_has_the_objective_of_all_rows():
    frame = FRAME.with_columns(y=pl.when(pl.col("id") == 0).then(2).otherwise(pl.col("id") % 2))
    assert {model.options["objective"] for model in frame.boost.cv("y", **QUICK).models} == {"squared_error"}


def test_each_row_can_be_a_fold():
    assert sorted(FRAME[:6].boost.cv("y", folds=6, n_estimators=1).predictions["fold"]) == list(range(6))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        *(({"folds": folds}, OptionError, "`folds` must be") for folds in (1, True, 2.0, "3", None)),
        ({"folds": 10**12}, DataError, "cannot divide 300 rows"),
        ({"folds": 18, "split_by": "shop"}, DataError, "cannot divide 17 groups"),
        ({"folds": 17, "split_time": "shop"}, DataError, "by `split_time` into 18 parts"),
        ({"valid": 0.2}, OptionError, "`valid` is not for `cv`"),
        ({"checkpoint": "file"}, OptionError, "`checkpoint` is not for `cv`"),
        ({"early_stopping_rounds": 2}, OptionError, "Leave out `n_estimators`"),
        ({"fold": 3}, OptionError, "unknown option `fold`"),
        ({"gap": 1}, OptionError, "`split_time`"),
        *(({"gap": gap, "split_time": "id"}, OptionError, "a number") for gap in (-1, np.nan, "1d", timedelta(1))),
        *(({"gap": gap, "split_time": "day"}, OptionError, "timedelta") for gap in (1, "-1d", "x", timedelta(-1))),
        ({"gap": "2y", "split_time": "day"}, DataError, "leaves fold 0 no rows"),
        ({"split_time": "x"}, DataError, "null or NaN"),
        ({"keep": "absent"}, DataError, "`keep` reads 'absent'"),
        ({"keep": ("id", "prediction")}, OptionError, "adds itself"),
        ({"output": "leaf"}, OptionError, "other trees"),
        ({"output": "proba"}, OptionError, "is for classes"),
        ({"target": "x"}, DataError, f"has {FRAME['x'].null_count()} null"),
        ({"target": pl.col("id") - 1, "objective": "poisson"}, DataError, "1 "),
        ({"target": pl.col("id") + 1, "event": pl.col("id") < 2}, DataError, "fold . holds out: all 100"),
        ({"target": pl.col("id") == 7}, DataError, "no rows of class True"),
        ({"target": pl.col("id") > 200, "split_time": "id"}, DataError, "fold 0 has no rows of class True"),
    ],
)
def test_bad_input_is_refused_before_any_fit(options, error, message):
    rounds = []
    with pytest.raises(error, match=message):
        FRAME.with_columns(prediction=0).boost.cv(**{"target": "y"} | QUICK | options, callbacks=[rounds.append])
    assert not rounds


def test_assigned_folds_must_keep_queries_whole():
    frame = pl.DataFrame({"x": range(40), "y": [0, 1] * 20, "query": [*range(10)] * 4, "part": [0] * 20 + [1] * 20})
    with pytest.raises(plboost.DataError, match="'part' has several values within a query"):
        frame.boost.cv("y", folds="part", objective="rank", group="query", n_estimators=1)

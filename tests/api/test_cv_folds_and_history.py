"""Folds that the user assigns, and each fold's held-out curve."""

import pickle

import polars as pl
import polars.selectors as cs
import pytest
from decisions import FEATURES, table

from plboost import DataError, OptionError
from plboost.explain import stages

ROWS = table().with_columns(part=pl.format("p{}", pl.int_range(pl.len()) * 2 % 3))


@pytest.mark.parametrize("features", [None, cs.all(), ["x", pl.exclude("x")]])
def test_a_column_gives_the_folds_and_is_no_feature(features):
    rows = ROWS.select(*FEATURES, "part", "flag", "w")
    options = {"weight": "w", "n_estimators": 4}
    result = rows.lazy().boost.cv("flag", folds="part", output="raw", features=features, **options)
    assert result.scores["fold"].to_list() == ["p0", "p1", "p2"]
    assert result.predictions["fold"].equals(rows.select(pl.when(pl.col("w") > 0).then("part"))["part"])
    for (part, _, value), model in zip(result.scores.rows(), result.models, strict=True):
        held = rows.filter(pl.col("w") > 0, part=part)
        alone = rows.filter(pl.col("part") != part).drop("part").boost.fit("flag", **options)
        assert model.to_bytes() == alone.to_bytes()
        assert value == held.boost.evaluate(alone, weight="w")["value"][0]
        assert result.predictions.filter(fold=part)["prediction"].equals(alone.predict(held, "raw"))


@pytest.mark.parametrize(
    ("rows", "arguments", "error", "text"),
    [
        (ROWS.drop("part"), {}, DataError, "`folds` reads 'part'"),
        (ROWS.with_columns(part=1), {}, DataError, "single value 1"),
        (ROWS.with_columns(pl.col("part").shift(2)), {}, DataError, "2 null or NaN"),
        (ROWS.with_columns(part=[1, 2]), {}, DataError, "one label per row"),
        (ROWS.with_columns(part="flag"), {}, DataError, "fold False has no rows of class"),
        (ROWS, {"features": ["x", "part"]}, OptionError, "is a feature"),
        (ROWS, {"gap": 1, "split_time": "x"}, OptionError, "gives the folds"),
        (ROWS, {"split_by": "shop"}, OptionError, "`split_by` has no effect"),
    ],
)
def test_what_assigned_folds_refuse(rows, arguments, error, text):
    with pytest.raises(error, match=text):
        rows.boost.cv("flag", folds="part", **{"features": ["x"], "n_estimators": 1} | arguments)


@pytest.mark.parametrize(
    ("target", "options"),
    [("kind", {"metric": ["f1", "logloss"]}), ("amount", {"objective": "poisson", "offset": "noise"})],
)
def test_the_history_is_what_a_fit_records_of_those_rows(target, options, monkeypatch):
    monkeypatch.setattr(stages, "_MOST_LEAVES", 700)  # a few trees at a time, which end within a round
    options = options | {"features": ["x", "z", "shop"], "weight": "w", "n_estimators": 7}
    history = ROWS.boost.cv(target, folds="part", **options).history
    recorded = ROWS.boost.fit(target, valid=pl.col("part") == "p1", **options).history
    assert history.columns == ["fold", "round", "metric", "value"]
    assert history.filter(fold="p1").drop("fold").equals(recorded.drop("set"))


def test_the_history_of_tuned_folds_ends_at_their_scores():
    result = ROWS.boost.cv("amount", folds=2, features=FEATURES)
    last = result.history.group_by("fold", maintain_order=True).last()
    assert last["round"].to_list() == [model.n_rounds for model in result.models]
    assert last["value"].to_list() == [
        ROWS.filter(result.predictions["fold"] == fold).boost.evaluate(model)["value"][0]
        for fold, model in enumerate(result.models)
    ]


def test_a_result_that_was_pickled_without_a_history_has_an_empty_one():
    result = ROWS.boost.cv("flag", folds=2, features=FEATURES, n_estimators=1)
    assert pickle.loads(pickle.dumps(result)).history.equals(result.history)
    del vars(result)["history"]
    assert pickle.loads(pickle.dumps(result)).history.is_empty()

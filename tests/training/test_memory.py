"""A fit stays within the least `memory_limit` that it advises."""

import re
import tracemalloc

import numpy as np
import polars as pl
import pytest
from jobs import data, fit

import plboost
from plboost.metrics import find_metrics
from plboost.model.predict import scorer
from plboost.objectives.targets import Targets

N_ROWS = 100_000
CASES = [(job, {}) for job in ("squared_error", "absolute_error", "quantile", "huber", "rank", "cox", "function")]
CASES += [("binary", {"metric": "auc"}), ("gamma", {"weight": pl.col("b").abs(), "subsample": 0.5})]
CASES += [("multiclass", {"valid": 0.3}), ("gamma", {"categorical": "id"})]
AUTOMATIC = {"n_estimators": None, "learning_rate": 1.0, "early_stopping_rounds": 2, "max_leaves": 4}
CASES += [("multiclass", AUTOMATIC), ("gamma", AUTOMATIC | {"categorical": "id", "max_delta_step": 1.0})]
CROSSES = [*((a, operator, b) for a, b in ("ab", "cd", "ac") for operator in "+*/"), {"a": 1, "b": 2, "c": 3}]
CASES += [("multiclass", {"n_estimators": 6, "members": [{"crosses": CROSSES}] * 6})]
CASES += [("multiclass", {"n_estimators": 6, "members": [{"subsample": 0.5}] * 6, "metric": "logloss"})]
CASES += [("gamma", {"categorical": ["id", "c"], "crosses": [("id", "&", "c"), ("c", "&", "kind")]})]


@pytest.mark.parametrize(
    ("job", "options"), CASES, ids=lambda case: case if isinstance(case, str) else ",".join(case)
)
def test_the_peak_is_within_the_limit(job, options):
    options, frame, limit = {"n_estimators": 1, "n_threads": 2} | options, data(job, N_ROWS), "1KB"
    if "categorical" in options:
        frame = frame.with_columns(id=(pl.col("y") * 300).round(), day=(pl.col("b") * 999).cast(int).cast(pl.Date))
        options["features"] = frame.drop("y").columns  # `id` leaks the target, so it must be named
    fit(job, frame.head(3000), **options)  # compiles
    while True:  # the advice rises if labels turn out to be many
        tracemalloc.start()
        try:
            fit(job, frame, **options, memory_limit=limit)
            peak = tracemalloc.get_traced_memory()[1]
            break
        except plboost.OptionError as error:
            limit = int(re.search(r"(\d+)MB", str(error))[1]) * 10**6
        finally:
            tracemalloc.stop()
    assert limit / 4 < peak <= limit


def peak_of(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refusal(frame, target, **options):
    with pytest.raises(plboost.BoostError) as error:
        frame.boost.fit(target, **options)
    return str(error.value)


def with_text(n_rows, n_labels, width):
    x = np.random.default_rng(0).normal(size=n_rows)
    text = (pl.int_range(pl.len()) % n_labels).cast(pl.String).str.pad_end(width, "x")
    return pl.DataFrame({"x": x, "y": x + np.sin(np.arange(n_rows) % n_labels)}).with_columns(text=text)


def wide():
    values = np.random.default_rng(0).normal(size=(1000, 400)).astype(np.float32)
    return pl.DataFrame({f"x{at}": each for at, each in enumerate(values)} | {"y": values[0]})


FRAMES = {
    "ids": (lambda: with_text(100_000, 100_000, 20), 16),
    "long texts": (lambda: with_text(20_000, 20_000, 1000), 8),
    "many labels": (lambda: with_text(60_000, 20_000, 200), 50),
    "wide": (wide, 10),
}


@pytest.mark.parametrize("options", [{"n_estimators": 2}, AUTOMATIC], ids=["rounds", "automatic"])
@pytest.mark.parametrize("name", FRAMES)
def test_text_and_wide_frames_stay_within_the_limit(name, options):
    frame, limit, options = FRAMES[name][0](), FRAMES[name][1] * 10**6, options | {"max_leaves": 2, "n_threads": 1}
    expected = frame.boost.fit("y", **options).to_bytes()
    model, peak = peak_of(lambda: frame.lazy().boost.fit("y", **options, memory_limit=limit))
    assert peak <= limit and model.to_bytes() == expected


@pytest.mark.parametrize(
    ("name", "cause"), [("many labels", "20,000 categories of 'text'"), ("wide", "1,000 features")]
)
def test_a_refusal_comes_at_once_and_names_a_limit_that_does(name, cause):
    frame = FRAMES[name][0]()
    frame.head(50).boost.fit("y", n_estimators=1)  # compiles
    error, peak = peak_of(lambda: refusal(frame, "y", n_estimators=1, memory_limit="5MB"))
    limit = int(re.search(r"(\d+)MB", error)[1]) * 10**6
    assert cause in error and peak < 5 * 10**6
    assert limit / 4 < peak_of(lambda: frame.boost.fit("y", n_estimators=1, memory_limit=limit))[1] <= limit


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_target_of_ids_is_refused_before_it_is_copied(dtype):
    frame = with_text(200_000, 200_000, 20).cast({"text": dtype})
    with_text(99, 3, 1).boost.fit("y", n_estimators=1)  # compiles
    error, peak = peak_of(lambda: refusal(frame, "text"))
    assert "200000 classes" in error and peak < 30 * len(frame)


def test_classes_and_their_metrics_take_no_memory_for_each_class_of_each_row(monkeypatch):
    rng, n_rows, metrics = np.random.default_rng(0), 40_000, ["logloss", "error", "auc", "average_precision"]
    x, shop = rng.random(n_rows), rng.integers(9, size=n_rows)
    frame = pl.DataFrame({"x": x, "shop": shop.astype(str), "y": (x * 42).astype(int) + shop, "w": shop % 3})
    model = frame.head(2000).boost.fit("y", objective="multiclass", weight="w", n_estimators=2, max_depth=3)
    frame = frame.filter(pl.col("y").is_in(model.classes) | (pl.col("w") == 0))
    raw, counted = model.predict(frame, "raw").struct.unnest().to_numpy().T, frame["w"].to_numpy() > 0
    kept, objective = frame.filter(counted), model._ensemble.objective
    targets = Targets(np.searchsorted(model.classes, kept["y"])[None] * 1.0, kept["w"].to_numpy() * 1.0)
    expected = [each.compute(objective, targets, raw[:, counted]) for each in find_metrics(metrics, objective)]

    monkeypatch.setattr(scorer, "_MOST_SCORES", 1 << 16)
    labels, peak = peak_of(lambda: model.predict(frame))
    assert labels.to_list() == np.take(model.classes, raw.argmax(axis=0)).tolist() and peak < raw.nbytes / 4
    table, peak = peak_of(lambda: frame.reverse().boost.evaluate(model, metrics, weight="w"))
    assert table["value"].to_list() == expected and peak < raw.nbytes / 2

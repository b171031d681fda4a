"""The Dataset: binned once, for many fits."""

import pickle

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from frames import mixed

import plboost

FRAME = mixed(objective="binary")
WEIGHT = pl.col("day").dt.day()


@pytest.fixture
def runs():
    return []


@pytest.fixture
def source(runs):
    """A lazy frame that notes each time it is read."""
    return pl.defer(lambda: runs.append(None) or FRAME, schema=FRAME.schema)


def direct(**options):
    return FRAME.boost.fit("y", **options).to_bytes()


def test_it_is_built_once_for_any_options_that_do_not_shape_it(source, runs):
    shaping = {"max_bin": 32, "weight": WEIGHT, "features": ~cs.string(), "categorical": ["count"]}
    dataset = source.boost.dataset("y", **shaping, n_estimators=3)
    assert len(runs) == 1
    for options in (
        {},
        {"max_depth": 2, "seed": 5, "min_child_samples": 30, "n_threads": 3},
        {"n_estimators": None, "learning_rate": 0.8, "early_stopping_rounds": 2},
        {"objective": "squared_error", "metric": "mae"},
        {"positive": False},
        {"max_bin": 32, "weight": pl.col("day").dt.day(), "features": ~cs.string(), "categorical": ["count"]},
        {},
    ):
        assert dataset.fit(**options).to_bytes() == direct(**shaping | {"n_estimators": 3} | options)
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"max_bin": 8}),
        ({}, {"features": ["x", "city"]}),
        ({"features": cs.numeric()}, {"features": cs.string()}),
        ({}, {"categorical": "count"}),
        ({"weight": WEIGHT}, {"weight": WEIGHT + 1}),
        ({"weight": WEIGHT}, {"weight": None}),
        ({}, {"valid": 0.2}),
        ({"valid": 0.2}, {"seed": 1}),
        ({"valid": np.float32(0.25)}, {"seed": 1}),
        ({"valid": FRAME.head(50)}, {"valid": FRAME.tail(50)}),
        ({"valid": WEIGHT > 20}, {"valid": WEIGHT > 25}),
    ],
)
def test_it_is_rebuilt_when_an_option_that_shapes_it_changes(source, runs, before, after):
    dataset = source.boost.dataset("y", n_estimators=3, **before)
    for _ in range(2):
        assert dataset.fit(**after).to_bytes() == direct(n_estimators=3, **before | after)
    assert len(runs) == 2
    assert dataset.fit().to_bytes() == direct(n_estimators=3, **before)


def test_a_list_that_was_changed_in_place_is_a_changed_option():
    dataset, features = FRAME.boost.dataset("y", n_estimators=2), []
    for name in ("x", "count", "city"):
        features.append(name)
        assert dataset.fit(features=features).features == features


def test_a_stream_as_valid_survives_a_rebuild():
    valid = FRAME.head(50).to_arrow()
    dataset = FRAME.boost.dataset("y", n_estimators=2, valid=valid.to_reader())
    assert dataset.fit(max_bin=8).to_bytes() == direct(n_estimators=2, valid=valid, max_bin=8)


def test_a_failed_fit_leaves_it_usable():
    dataset = FRAME.boost.dataset("y", n_estimators=2)
    for options in ({"features": "absent"}, {"metric": "happiness"}):
        with pytest.raises(plboost.BoostError):
            dataset.fit(**options)
    assert dataset.fit().to_bytes() == direct(n_estimators=2)


def test_pickling_says_what_to_do_instead():
    with pytest.raises(TypeError, match="load_dataset"):
        pickle.dumps(FRAME.boost.dataset("y"))


def test_closing_ends_the_dataset_but_not_its_models():
    with FRAME.boost.dataset("y") as dataset:
        assert isinstance(dataset, plboost.Dataset)
        assert "rows=600" in repr(dataset)
        model = dataset.fit(n_estimators=2)
    dataset.close()
    with pytest.raises(plboost.DataError, match="closed"):
        dataset.fit(n_estimators=2)
    assert model.to_bytes() == direct(n_estimators=2)

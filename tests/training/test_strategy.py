"""What a fit without `n_estimators` chooses for several outputs."""

import functools

import numpy as np
import polars as pl
import pytest
from frames import raw, shuffled
from jobs import score
from numpy.testing import assert_array_equal

import plboost

SHARED, SEPARATE = "multi_output_tree", "one_output_per_tree"
QUICK = {"features": list("abcd"), "learning_rate": 0.5}


@functools.cache
def data(seed=0, n_rows=900):
    """Six classes with slanted borders, targets that are alike, and targets of a feature each."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(4, n_rows))
    x[1] = 0.95 * x[0] + 0.3 * x[1]
    sector = np.digitize(np.arctan2((x[1] - x[0]) / 0.3, x[0]), np.linspace(-np.pi, np.pi, 7))
    alike = {f"alike{k}": np.sign(x[2]) * np.sign(x[3] + 0.5) + 2 * rng.normal(size=n_rows) for k in range(8)}
    apart = {"large": 1000 * x[0], "small": np.sin(2 * x[3])}
    return pl.DataFrame(dict(zip("abcd", x.round(2), strict=True)) | {"sector": sector.astype(str)} | alike | apart)


@functools.cache
def of_sectors():
    return plboost.fit(data(), "sector", n_threads=1, **QUICK)


def test_classes_that_hardly_overlap_get_shared_trees_on_axes_of_their_own():
    options = of_sectors().options
    assert options["multi_strategy"] == SHARED and options["split_noise"] > 100
    assert len({str(each["crosses"]) for each in options["members"]}) > 1
    plain = plboost.fit(data(), "sector", crosses=[], members=[{}], multi_strategy=SEPARATE, **QUICK)
    assert score(of_sectors(), data(1)) < 0.8 * score(plain, data(1))


def test_the_choice_is_reproducible_and_its_options_repeat_it():
    model = of_sectors()
    assert plboost.fit(shuffled(data()), "sector", n_threads=3, **QUICK).to_bytes() == model.to_bytes()
    again = plboost.fit(data(), "sector", features=list("dcba"), **model.options)
    assert_array_equal(raw(again, data()), raw(model, data()))


@pytest.mark.parametrize(
    ("target", "expected"), [([f"alike{k}" for k in range(8)], SHARED), (["large", "small"], SEPARATE)]
)
def test_targets_share_trees_where_that_wins(target, expected):
    assert plboost.fit(data(), target, **QUICK).options["multi_strategy"] == expected


def test_without_a_trial_of_it_only_classes_share_trees():
    assert plboost.fit(data(), "sector", effort="fast", **QUICK).options["multi_strategy"] == SHARED
    assert "multi_strategy" not in plboost.fit(data(), ["large", "small"], effort="fast", **QUICK).options


@pytest.mark.parametrize("target", ["sector", ["large", "small"]])
@pytest.mark.parametrize(
    "given", [{"multi_strategy": SHARED, "members": [{}]}, {"max_leaves": 9, "split_noise": 0.0, "crosses": []}]
)
def test_what_is_given_is_kept(target, given):
    options = plboost.fit(data(n_rows=300), target, **QUICK | given).options
    assert options.items() >= given.items()
    assert not any(each.keys() & given for each in options.get("members", []))

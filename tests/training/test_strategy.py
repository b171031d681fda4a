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
FEATURES, ALIKE = list("abcdefgh"), [f"alike{k}" for k in range(8)]


@functools.cache
def data(seed=0, n_rows=600):
    """Classes of four round clusters each, classes with exact borders, and targets that are alike or not."""
    rng = np.random.default_rng(seed)
    cluster = rng.integers(24, size=n_rows)
    x = (np.random.default_rng(9).normal(size=(24, 8))[cluster] + 0.3 * rng.normal(size=(n_rows, 8))).round(2).T
    classes = {"cluster": (cluster % 6).astype(str), "box": ((x[0] > 0) + 2 * (x[1] > 0)).astype(str)}
    alike = {name: np.sign(x[2]) * np.sign(x[3] + 0.5) + 2 * rng.normal(size=n_rows) for name in ALIKE}
    apart = {"large": 1000 * x[0], "small": np.sin(2 * x[3])}
    return pl.DataFrame(dict(zip(FEATURES, x, strict=True)) | classes | alike | apart)


def fit(target, frame=None, **options):
    return plboost.fit(data() if frame is None else frame, target, **{"features": FEATURES} | options)


@functools.cache
def of_clusters():
    return fit("cluster", n_threads=1)


def test_classes_that_hardly_overlap_get_random_shared_trees_on_axes_of_their_own():
    options = of_clusters().options
    assert options["multi_strategy"] == SHARED and options["split_noise"] > 100
    axes = [str(each.get("crosses")) for each in options["members"]]
    assert (len(axes), len(set(axes)), axes.count("None")) == (6, 5, 2)
    plain = fit("cluster", crosses=[], members=[{}], multi_strategy=SEPARATE, split_noise=9)
    assert score(of_clusters(), data(1, 2000)) < 0.7 * score(plain, data(1, 2000))


def test_costly_members_are_fewer_and_stop_where_the_loss_is_flat(monkeypatch):
    monkeypatch.setattr("plboost.training.tuning.strategy._CHEAP", 0)
    monkeypatch.setattr("plboost.training.tuning.strategy._FLAT", 0.2)
    costly, cheap = fit("cluster").options, of_clusters().options
    assert len(costly["members"]) == 3
    assert (
        costly["n_estimators"] * costly["learning_rate"] / 3
        < 0.9 * cheap["n_estimators"] * cheap["learning_rate"] / 6
    )


def test_the_choice_is_reproducible_and_its_options_repeat_it():
    model = of_clusters()
    assert fit("cluster", shuffled(data()), n_threads=3).to_bytes() == model.to_bytes()
    again = fit("cluster", features=FEATURES[::-1], **model.options)
    assert_array_equal(raw(again, data()), raw(model, data()))


def test_one_member_has_random_trees_only_where_they_win():
    assert fit("cluster", effort="fast", members=[{}]).options["split_noise"] > 100
    noisy = data().with_columns(box=pl.when(pl.col("alike0") > 3).then("cluster").otherwise("box"))
    assert fit("box", noisy, effort="fast", members=[{}]).options["split_noise"] < 100


@pytest.mark.parametrize(("target", "expected"), [(ALIKE, SHARED), (["large", "small"], SEPARATE)])
def test_targets_share_trees_where_that_wins(target, expected):
    assert fit(target, learning_rate=0.5).options["multi_strategy"] == expected


def test_without_a_trial_of_it_only_classes_share_trees():
    assert fit("box", effort="fast").options["multi_strategy"] == SHARED
    assert "multi_strategy" not in fit(["large", "small"], effort="fast").options


@pytest.mark.parametrize("target", ["cluster", ["large", "small"]])
@pytest.mark.parametrize(
    "given",
    [
        {"multi_strategy": SHARED, "members": [{}]},
        {"max_leaves": 9, "split_noise": 0.0, "crosses": []},
        {"colsample_bynode": 0.9},
    ],
)
def test_what_is_given_is_kept(target, given):
    options = fit(target, data(n_rows=300), learning_rate=0.5, **given).options
    assert options.items() >= given.items()
    assert not any(each.keys() & given for each in options.get("members", []))

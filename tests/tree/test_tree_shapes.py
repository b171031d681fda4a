"""Limits on trees, seen through the leaves that rows reach, and numerical robustness."""

import numpy as np
import polars as pl
import pytest
from frames import EXACT, OBJECTIVES, mixed, raw

POLICIES = ["depthwise", "lossguide"]


def leaf_sizes(model, frame):
    """For each tree, the number of rows in each leaf."""
    return [np.unique(leaves, return_counts=True)[1] for leaves in model.predict(frame, "leaf").to_numpy().T]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("least", [2, 17])
@pytest.mark.parametrize("weight", [None, (pl.col("day").dt.day() / 7) ** 2], ids=["unweighted", "weighted"])
def test_min_child_samples_counts_rows_exactly(objective, policy, least, weight):
    frame = mixed(objective=objective)
    options = {"grow_policy": policy, "max_depth": 0, "min_child_weight": 0, "weight": weight}
    model = frame.boost.fit("y", n_estimators=5, min_child_samples=least, **options)
    assert np.concatenate(leaf_sizes(model, frame)).min() == least


@pytest.mark.parametrize("rare", [1.0, "a", None])
@pytest.mark.parametrize(("option", "value"), [("min_child_samples", 5), ("min_child_weight", 5.0)])
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_a_child_of_exactly_the_least_size_is_allowed(rare, option, value):
    frame = pl.DataFrame({"x": [rare] * 5 + ["b" if rare == "a" else 2.0] * 20, "y": [9.0] * 5 + [0.0] * 20})
    for least, expected in ((value, [5, 20]), (value + 1, [25])):
        assert sorted(leaf_sizes(frame.boost.fit("y", **EXACT | {option: least}), frame)[0]) == expected


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("max_depth", "max_leaves", "expected"), [(1, 0, 2), (3, 0, 8), (3, 50, 8), (0, 1, 1), (0, 37, 37), (0, 0, 200)]
)
@pytest.mark.filterwarnings("ignore:no tree made a split.*max_leaves=1`")
def test_depth_and_leaves_are_limited(policy, max_depth, max_leaves, expected):
    frame = pl.DataFrame({"x": range(200), "y": range(200)})
    model = frame.boost.fit(
        "y", **EXACT | {"grow_policy": policy, "max_depth": max_depth, "max_leaves": max_leaves}
    )
    assert len(leaf_sizes(model, frame)[0]) == expected


def test_without_a_limit_on_leaves_the_policies_agree():
    frame = mixed()
    scores = [raw(frame.boost.fit("y", n_estimators=5, grow_policy=policy), frame) for policy in POLICIES]
    np.testing.assert_array_equal(*scores)


def test_one_split_finds_the_best_partition_of_labels():
    effects = np.random.default_rng(0).choice([-1.0, 1.0], 200)
    frame = pl.DataFrame({"x": map(str, range(200)), "y": effects})
    np.testing.assert_allclose(raw(frame.boost.fit("y", **EXACT | {"max_depth": 1}), frame), effects, atol=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [(1e-40, 0), (1e40, 0), (1, 1e9)])
def test_the_targets_unit_does_not_matter(scale, shift):
    frame, options = mixed(), {"n_estimators": 5, "max_depth": 3}
    model = frame.boost.fit(pl.col("y") * scale + shift, **options)
    expected = raw(frame.boost.fit("y", **options), frame)
    np.testing.assert_allclose((raw(model, frame) - shift) / scale, expected, atol=1e-4)


def test_two_huge_targets_do_not_drown_the_rest():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(50_000, 3)), ["a", "b", "c"])
    frame = frame.with_columns(y=pl.col("a") * pl.col("b") + pl.col("c") + pl.Series(rng.normal(0, 0.1, 50_000)))
    train, test = frame[:40_000], frame[40_000:]
    outliers = pl.DataFrame({"a": 9.0, "b": 9.0, "c": 9.0, "y": [1e6, -1e6]})
    clean, spoilt = (
        test.boost.evaluate(rows.boost.fit("y", n_estimators=100))["value"].item()
        for rows in (train, pl.concat([train, outliers]))
    )
    assert spoilt < 1.05 * clean < 0.3

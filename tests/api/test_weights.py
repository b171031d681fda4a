"""A weight is a count."""

import numpy as np
import polars as pl
import pytest
from frames import EXACT, OBJECTIVES, mixed, raw, shuffled, small_frames
from hypothesis import given
from hypothesis import strategies as st


def copies(frame):
    return frame[np.repeat(np.arange(len(frame)), frame["w"].to_numpy())].drop("w")


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "options",
    [
        {"n_estimators": 5, "max_bin": 8, "min_child_samples": 20, "metric": None},
        {"n_estimators": 5, "valid": 0.2},
        {"n_estimators": 5, "valid": pl.col("day").dt.day() > 20},
        {"learning_rate": 0.5, "early_stopping_rounds": 3},
    ],
    ids=["fixed", "fraction", "marker", "automatic"],
)
def test_weight_0_drops_the_row_whatever_it_holds(objective, options):
    frame = mixed(objective=objective)
    odd_target = {"squared_error": float("inf"), "binary": True, "multiclass": "new"}[objective]
    junk = frame.head(40).with_columns(
        x=pl.lit(1e300),
        city=pl.lit("Atlantis"),
        size=pl.lit(None, pl.Categorical),
        y=pl.Series([None, odd_target] * 20),
        w=0.0,
    )
    weighted = shuffled(pl.concat([frame.with_columns(w=1.0), junk]))
    model = frame.boost.fit("y", **options)
    assert weighted.boost.fit("y", weight="w", **options).to_bytes() == model.to_bytes()
    assert weighted.boost.evaluate(model, weight="w").equals(frame.boost.evaluate(model))


def test_weight_0_drops_a_row_whose_marker_is_null():
    frame = pl.DataFrame(
        {"x": [1, 2, 3, 4], "y": [1.0, 2, 3, 4], "w": [1, 1, 1, 0], "held": [False, False, True, None]}
    )
    options = {"weight": "w", "valid": pl.col("held"), "n_estimators": 2}
    assert frame.boost.fit("y", **options).to_bytes() == frame.head(3).boost.fit("y", **options).to_bytes()


def test_weight_0_rows_do_not_decide_the_objective():
    frame = pl.DataFrame({"x": [1, 2, 3], "y": [0, 1, 7], "w": [1, 1, 0]})
    assert frame.boost.fit("y", weight="w", n_estimators=1, min_child_weight=0).classes == [0, 1]


@given(small_frames(), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_any_rows_weighted_equal_their_copies(frame, seed):
    weights = np.random.default_rng(seed).integers(0, 4, len(frame))
    weights[0] = 2
    frame, options = frame.with_columns(w=weights), {"n_estimators": 3, "max_bin": 5}
    expected = raw(copies(frame).boost.fit("y", **options), frame)
    scale = frame["y"].abs().max()
    np.testing.assert_allclose(raw(frame.boost.fit("y", weight="w", **options), frame), expected, atol=1e-6 * scale)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("largest", [4, 100])
def test_weight_k_equals_k_copies(objective, largest):
    frame = mixed(objective=objective).with_columns(w=np.random.default_rng(0).integers(1, largest, 600))
    options = {"n_estimators": 5, "max_bin": 32, "max_depth": 3}
    weighted, copied = frame.boost.fit("y", weight="w", **options), copies(frame).boost.fit("y", **options)
    np.testing.assert_allclose(raw(weighted, frame), raw(copied, frame), atol=1e-3)


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.Int128, pl.Float32, pl.Decimal(5, 1)])
def test_a_leaf_is_a_weighted_mean(dtype):
    frame = pl.DataFrame({"x": [0, 0, 1], "y": [0.0, 8.0, 1.0], "w": pl.Series([1, 3, 2]).cast(dtype)})
    model = frame.boost.fit("y", weight="w", **EXACT)
    assert model.features == ["x"]
    assert model.predict(frame).to_list() == pytest.approx([6, 6, 1])


def test_a_boolean_weight_is_a_filter():
    frame, keep = mixed(), pl.col("day").dt.day() > 10
    expected = frame.filter(keep).drop("day").boost.fit("y", n_estimators=3)
    assert frame.boost.fit("y", weight=keep, n_estimators=3).to_bytes() == expected.to_bytes()


@pytest.mark.parametrize("scale", [1e-30, 0.3, 1e30])
def test_without_penalties_the_scale_of_weights_does_not_matter(scale):
    frame, options = mixed(), EXACT | {"max_depth": 3}
    scaled = frame.lazy().boost.fit("y", weight=pl.lit(scale), **options)
    np.testing.assert_allclose(raw(scaled, frame), raw(frame.boost.fit("y", **options), frame), atol=1e-4)

"""Nulls, NaN, infinities, unseen labels and `strict`."""

import math

import numpy as np
import polars as pl
import pytest
from frames import EXACT, FLOATS, LABELS, memorise, mixed, raw, recall, small_frames
from hypothesis import given

from plboost import DataError


@given(small_frames())
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_nan_and_null_are_the_same(frame):
    nans, nulls = (
        frame.with_columns(pl.col("float").fill_nan(None).fill_null(pl.lit(v))) for v in (math.nan, None)
    )
    model = nans.boost.fit("y", n_estimators=3, valid=0.3)
    assert model.to_bytes() == nulls.boost.fit("y", n_estimators=3, valid=0.3).to_bytes()
    assert model.predict(nans).equals(model.predict(nulls))


@pytest.mark.parametrize("dtype", FLOATS)
def test_infinities_are_ordinary_values(dtype):
    values = pl.Series([-math.inf, 0.0, math.inf, math.nan]).cast(dtype)
    assert recall(memorise(values), values) == [0, 1, 2, 3]
    assert recall(memorise(pl.Series([1.0, 2.0, 3.0]).cast(dtype)), values[:3], strict=True) == [0, 0, 2]


@pytest.mark.parametrize("values", [[1.0, 2.0, None], ["a", "b", None], [False, True, None]], ids=str)
@pytest.mark.parametrize("targets", [[0, 9, 0], [0, 9, 9], [0, 0, 9]], ids=["left", "right", "alone"])
def test_one_split_learns_the_side_of_missing_values(values, targets):
    frame = pl.DataFrame({"x": values, "y": targets})
    model = frame.boost.fit("y", **EXACT | {"max_depth": 1})
    assert model.predict(frame).to_list() == pytest.approx(targets, abs=1e-6)


@pytest.mark.parametrize("shift", [0, 1000, -1000])
@pytest.mark.parametrize("heavier", [0, 1])
def test_missing_values_that_training_lacked_follow_the_heavier_side(shift, heavier):
    frame = pl.DataFrame({"x": [0, 1, heavier]}).with_columns(x=pl.col("x") + shift, y=pl.col("x") * 10.0)
    assert recall(frame.boost.fit("y", **EXACT), [None, math.nan]) == [heavier] * 2


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("has_nulls", [False, True])
def test_unseen_labels_go_with_missing_values(dtype, has_nulls):
    model = memorise(["cherry", "lime", "plum", *[None] * has_nulls])
    scored = recall(model, pl.Series(["apple", "mango", "quince", "", "Lime", None], dtype=dtype))
    assert set(scored) == {3 if has_nulls else scored[-1]}


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["fig", "lime", "yuzu", "apple"])])
def test_strict_names_unseen_labels(dtype):
    model = memorise(["fig", "lime"], "fruit")
    frame = pl.DataFrame({"fruit": pl.Series(["fig", "yuzu", "apple"], dtype=dtype)})
    for use in (
        lambda: model.predict(frame, strict=True),
        lambda: frame.boost.predict(model, strict=True),
        lambda: frame.select(model.expr("leaf", strict=True)),
    ):
        with pytest.raises(DataError, match=r"'fruit'.*'apple', 'yuzu'"):
            use()
    with pytest.raises(DataError, match=r"'fruit'.*'(apple|yuzu)'"):
        frame.lazy().boost.predict(model, strict=True).collect()
    assert recall(model, frame["fruit"][:1], "fruit", strict=True) == [0]


def test_an_enum_level_without_rows_is_unseen():
    model = memorise(pl.Series(["fig", "lime"], dtype=LABELS[-1]))
    with pytest.raises(DataError, match="'unused'"):
        recall(model, pl.Series(["unused"], dtype=LABELS[-1]), strict=True)


def test_strict_names_unseen_numbers_that_are_read_as_labels():
    with pytest.raises(DataError, match=r"'x'.*17"):
        recall(memorise([1, 2], categorical="x"), [1.0, 17.0], strict=True)


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        ([1, 2], [1, None, None]),
        ([1, 2], [1.0, math.nan, None]),
        (["a", "b"], [None, None, "a"]),
        ([1, 2], [None] * 2),
    ],
)
def test_strict_counts_missing_values_where_training_had_none(trained, scored):
    with pytest.raises(DataError, match="'x' has 2 missing"):
        recall(memorise(trained), scored, strict=True)


def test_strict_accepts_all_that_training_saw():
    frame = mixed()
    model = frame.boost.fit("y", n_estimators=3)
    assert model.predict(frame, strict=True).equals(model.predict(frame))


@pytest.mark.parametrize("dtype", [pl.Null, pl.Float64, pl.String, pl.Categorical, pl.Date, pl.List(pl.Int8)])
def test_a_feature_that_was_all_null_is_never_used(dtype):
    frame = mixed()
    model = frame.with_columns(void=pl.lit(None, dtype)).boost.fit("y", n_estimators=3)
    expected = raw(frame.boost.fit("y", n_estimators=3), frame)
    for value in (None, 1.5, "text"):
        np.testing.assert_array_equal(raw(model, frame.with_columns(void=pl.lit(value))), expected)

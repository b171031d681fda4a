"""Choosing the objective, and the classes of a target."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from frames import FLOATS, INTEGERS, dtype_id, mixed, raw

import plboost

TEXT = [
    pl.String,
    pl.Categorical,
    pl.Categorical(pl.Categories("own", "tests", pl.UInt8)),
    pl.Enum(["a", "b", "c"]),
]


def fit(labels, **options):
    """A model that knows the label of each row, and its frame."""
    frame = pl.DataFrame({"x": range(len(labels)), "y": labels})
    return pl.concat([frame] * 20).boost.fit("y", n_estimators=5, learning_rate=0.5, **options), frame


@pytest.mark.parametrize(
    ("labels", "objective", "classes"),
    [
        ([True, False], "binary", [False, True]),
        ([1, 0], "binary", [0, 1]),
        (["yes", "no"], "binary", ["no", "yes"]),
        (["b", "c", "a"], "multiclass", ["a", "b", "c"]),
        (pl.Series(["b", "c", "a"], dtype=pl.Categorical), "multiclass", ["a", "b", "c"]),
        (pl.Series(["a", "b", "c"], dtype=pl.Enum(["c", "unused", "a", "b"])), "multiclass", ["c", "a", "b"]),
        (pl.Series(["a", "b"], dtype=pl.Enum(["b", "unused", "a"])), "binary", ["b", "a"]),
        ([0.0, 1.0], "squared_error", None),
        (pl.Series([0, 1]).cast(pl.Decimal(5, 0)), "squared_error", None),
        ([0, 1, 2], "squared_error", None),
        ([1, 2], "squared_error", None),
        ([-1, 1], "squared_error", None),
    ],
)
def test_the_automatic_objective(labels, objective, classes):
    model, _ = fit(labels)
    assert (model.options["objective"], model.classes) == (objective, classes)
    assert objective in repr(model)


@pytest.mark.parametrize(
    "labels",
    [
        pl.Series([True, False]),
        *(pl.Series(["c", "a", "b"]).cast(dtype) for dtype in TEXT),
        *(pl.Series([7, 0, 100]).cast(dtype) for dtype in INTEGERS),
        *(pl.Series([0.1, -2.0, 7.5]).cast(dtype) for dtype in FLOATS),
        pl.Series([Decimal("0.10"), Decimal("-2.00"), Decimal("1.15")]),
        pl.Series([2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
        pl.Series(["*", "", "^.*$"]),
    ],
    ids=dtype_id,
)
@pytest.mark.parametrize("objective", ["binary", "multiclass"])
def test_labels_come_back_in_the_targets_dtype(labels, objective):
    labels = labels[:2] if objective == "binary" else labels
    model, frame = fit(labels, objective=objective)
    for each in (model, plboost.load(model.to_bytes())):
        for predicted in (each.predict(frame), frame.lazy().select(each.expr()).collect().to_series()):
            assert (predicted.dtype, predicted.to_list()) == (labels.dtype, labels.to_list())
        assert each.classes == sorted(labels.to_list())
        assert frame.boost.evaluate(each, "error")["value"].item() == 0


@pytest.mark.parametrize("labels", [["churned", "stayed"], [False, True], [0, 1], ["", "x"]], ids=str)
def test_positive_becomes_the_second_class(labels):
    default, frame = fit(labels)
    model, _ = fit(labels, positive=labels[0])
    assert model.classes == labels[::-1]
    assert f"positive={labels[0]!r}" in repr(model)
    assert model.predict(frame).to_list() == labels
    np.testing.assert_allclose(model.predict(frame, "proba"), 1 - default.predict(frame, "proba"), atol=1e-6)


@pytest.mark.parametrize("labels", [["a", "b"], ["", "*", "^a$"], [3, 20, 100]], ids=str)
def test_multiclass_probabilities_are_named_by_label(labels):
    model, frame = fit(labels, objective="multiclass")
    for scored in (model.predict(frame, "proba"), frame.lazy().select(model.expr("proba")).collect().to_series()):
        assert scored.dtype == pl.Struct({str(label): pl.Float64 for label in labels})
        assert [max(row, key=row.get) for row in scored.to_list()] == [str(label) for label in labels]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("reg:squarederror", "squared_error"), ("binary:logistic", "binary"), ("multi:softprob", "multiclass")],
)
def test_xgboosts_spellings(theirs, ours):
    assert fit([0, 1], objective=theirs)[0].to_bytes() == fit([0, 1], objective=ours)[0].to_bytes()


def test_an_expression_as_the_target():
    frame, late = mixed(), pl.col("y") > 0
    model = frame.boost.fit(late, n_estimators=5)
    named = frame.with_columns(late).boost.fit("y", n_estimators=5)
    np.testing.assert_array_equal(raw(model, frame), raw(named, frame))
    assert frame.boost.evaluate(model, target=late).equals(frame.with_columns(late).boost.evaluate(named))
    with pytest.raises(plboost.OptionError, match="target="):
        frame.boost.evaluate(model)


@pytest.mark.parametrize(
    ("labels", "dtype"), [(["a", "b"], pl.Enum(["b", "a"])), ([False, True], pl.Int8), ([0, 1], pl.Boolean)]
)
def test_evaluate_matches_classes_across_dtypes(labels, dtype):
    model, frame = fit(labels)
    assert frame.cast({"y": dtype}).boost.evaluate(model).equals(frame.boost.evaluate(model))

"""Bad input raises plboost's own errors, which name the culprit and the fix."""

import math
from datetime import date

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plboost
from plboost import DataError, OptionError

FRAME = pl.DataFrame({"size": range(40), "fruit": ["fig", "lime"] * 20, "price": [1.5, 2.5, 4.0, 3.0] * 10})


@pytest.fixture(scope="module")
def model():
    return FRAME.boost.fit("price", n_estimators=2)


def test_the_family_of_errors():
    errors = (DataError, OptionError, plboost.ModelFileError, plboost.DeviceError)
    assert all(issubclass(error, plboost.BoostError) for error in errors)
    assert all(issubclass(error, ValueError) for error in errors[:2])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([10.0, 10.0, None, math.nan], "20 null or NaN"),
        (["a", "b", "a", None], "10 null"),
        ([True, False, None, None], "20 null"),
        ([0, 1, 1, None], "10 null"),
        ([None] * 4, "40 null"),
        ([1.0, 2.0, math.inf, -math.inf], "20 .*infinite"),
        (["a"] * 4, "single class 'a'"),
        ([True] * 4, "single class True"),
        ([date(2020, 1, day) for day in (1, 2, 3, 4)], "numbers"),
        ([b"a"] * 4, "Binary"),
    ],
)
def test_bad_targets(values, message):
    with pytest.raises(DataError, match=f"'price'.*{message}"):
        FRAME.with_columns(price=pl.Series(values * 10)).boost.fit("price")


@given(st.sets(st.integers(0, 39), min_size=1), st.sampled_from([None, math.nan]), st.sampled_from([None, 0.5]))
def test_missing_targets_are_all_counted(rows, value, valid):
    frame = FRAME.with_columns(price=pl.Series([value if row in rows else 10.0 for row in range(40)]))
    with pytest.raises(DataError, match=f"'price' has {len(rows)} null or NaN"):
        frame.boost.fit("price", valid=valid)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, -1], "'mass' has 20 negative"),
        ([1, None], "'mass' has 20 null"),
        ([1.0, math.nan], "'mass' has 20 null or NaN"),
        ([1.0, math.inf], "'mass' has 20 .*infinite"),
        (["1", "2"], "'mass' must hold numbers"),
        ([0, 0], "no rows"),
    ],
)
def test_bad_weights(model, values, message):
    frame = FRAME.with_columns(mass=pl.Series(values * 20))
    with pytest.raises(DataError, match=message):
        frame.boost.fit("price", weight="mass")
    with pytest.raises(DataError, match=message):
        frame.boost.evaluate(model, weight="mass")


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([[1.5], [2.5, 3.5]] * 20),
        pl.Series([b"a"] * 40),
        pl.Series([object()] * 40),
        pl.Series([{"a": [1.5]}] * 40),
    ],
    ids=["List of floats", "Binary", "Object", "List in a Struct"],
)
def test_an_unusable_dtype_is_named_and_can_be_left_out(values):
    frame = FRAME.with_columns(odd=values)
    with pytest.raises(DataError, match=r"(?s)'odd.*features="):
        frame.boost.fit("price")
    assert frame.boost.fit("price", features=["size"], n_estimators=1).features == ["size"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((3, 2)), "ndarray"),
        ({"price": [1]}, "dict"),
        (None, "NoneType"),
        (FRAME["price"], "table"),
        (FRAME.clear(), "no rows"),
        (FRAME.lazy().filter(False), "no rows"),
        (FRAME.select("price"), "no features"),
        (FRAME.rename({"price": "prices"}), r"(?s)'price'.*Did you mean 'prices'"),
        (FRAME.with_columns(pl.col("size").alias("s.size"), s=pl.struct("size")), r"'s\.size'"),
        (pa.table([[1, 2]] * 3, names=["twin", "twin", "price"]), "twin"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data(data, message):
    with pytest.raises(DataError, match=message):
        plboost.fit(data, "price")


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize("role", ["target", "weight", "valid"])
@pytest.mark.parametrize(
    "value",
    ["absent", pl.col("absent"), pl.all(), pl.col("size").head(3) > 1, pl.col("fruit").cast(pl.Int8) > 1],
    ids=["absent name", "absent column", "several columns", "other length", "failing cast"],
)
def test_a_role_that_cannot_be_computed_is_named(kind, role, value):
    with pytest.raises(plboost.BoostError, match=role):
        plboost.fit(kind(FRAME), **{"target": "price", role: value})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n_estimators", [0, -1, 2.5, "10", True]),
        ("learning_rate", [0, -0.1, math.nan, math.inf, "fast"]),
        ("early_stopping_rounds", [0, 1.5]),
        ("seed", [-1, 0.5]),
        ("max_bin", [1, 65_537]),
        ("max_depth", [-1, 3.5]),
        ("max_leaves", [-1]),
        ("min_child_samples", [-1, 0.5]),
        *((name, [-1, math.nan]) for name in ("min_child_weight", "min_split_loss", "reg_lambda", "reg_alpha")),
        ("max_delta_step", [-1]),
        ("grow_policy", ["sideways", 1]),
        ("tree_method", ["guess"]),
        ("objective", ["happiness"]),
        ("metric", ["happiness", "auc", [], 3]),
        ("valid", [0, 1, 1.0, -0.2, math.nan, True]),
        ("features", [3]),
        ("categorical", [3]),
        ("device", ["abacus"]),
        ("n_threads", [0, -1]),
        ("max_cached_hist_node", [0]),
        ("progress", ["yes"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_value_is_shown_with_its_option(name, values):
    for value in values:
        with pytest.raises(OptionError, match=name) as caught:
            FRAME.boost.fit("price", **{name: value})
        assert repr(value) in str(caught.value)


@pytest.mark.parametrize(
    ("given", "hint"),
    [({"max_depth": -1}, "0: no limit"), ({"seed": 2**63}, r"below 2\*\*63"), ({"learning_rate": 1e308}, "1e100")],
    ids=str,
)
def test_a_bad_value_comes_with_a_hint(given, hint):
    with pytest.raises(plboost.OptionError, match=hint):
        FRAME.boost.fit("price", **given)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("num_leaves", "max_leaves"),
        ("gamma", "min_split_loss"),
        ("eta", "learning_rate"),
        ("n_jobs", "n_threads"),
        ("random_state", "seed"),
        ("eval_set", "valid"),
        ("sample_weight", "weight"),
        ("max_detph", "max_depth"),
        ("zzz", "n_estimators"),
    ],
)
def test_an_unknown_option_suggests_ours(theirs, ours):
    for call in (FRAME.boost.fit, FRAME.boost.dataset):
        with pytest.raises(OptionError, match=rf"(?s){theirs}.*\b{ours}\b"):
            call("price", **{theirs: 1})


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ("price", {"features": ["size", "price"]}, OptionError, "target 'price'"),
        ("price", {"features": ["absent"]}, DataError, "'absent'"),
        ("price", {"features": pl.col("size") + 1}, OptionError, "with_columns"),
        ("price", {"features": []}, DataError, "no features"),
        ("price", {"categorical": "absent"}, DataError, "'absent'"),
        ("price", {"categorical": "size", "features": "fruit"}, OptionError, "'size'"),
        ("price", {"weight": np.ones(40)}, OptionError, "with_columns"),
        ("price", {"positive": 1.5}, OptionError, "positive"),
        ("price", {"objective": "binary"}, DataError, "'price' has 4"),
        ("price", {"n_estimators": 5, "early_stopping_rounds": 2}, OptionError, "valid"),
        ("price", {"valid": pl.col("size")}, OptionError, "Boolean"),
        ("price", {"valid": pl.col("size") < 0}, DataError, "no rows to validate"),
        ("price", {"valid": pl.col("size") >= 0}, DataError, "no rows to train"),
        ("price", {"valid": pl.when(pl.col("size") > 2).then(True)}, DataError, "valid.*3 null"),
        ("price", {"valid": 0.001}, DataError, "40 rows"),
        ("price", {"valid": [FRAME]}, DataError, "valid"),
        ("price", {"valid": FRAME.drop("size")}, DataError, "valid.*'size'"),
        ("price", {"valid": FRAME.cast({"size": pl.String})}, DataError, "valid.*'size'"),
        ("price", {"valid": FRAME.with_columns(price=None)}, DataError, "valid.*'price' has 40 null"),
        ("fruit", {"valid": FRAME.with_columns(fruit=pl.lit("yuzu"))}, DataError, "'yuzu'"),
        ("fruit", {"valid": FRAME.head(1), "metric": "auc"}, DataError, "auc"),
        ("fruit", {"positive": "yuzu"}, OptionError, "'yuzu'.*'fig', 'lime'"),
        ("fruit", {"objective": "squared_error"}, DataError, "'fruit' must hold numbers"),
        (FRAME["price"], {}, OptionError, "Series"),
        (None, {}, OptionError, "target"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_that_do_not_fit_the_data(target, options, error, message):
    with pytest.raises(error, match=message):
        FRAME.boost.fit(target, **options)


def test_a_target_of_identifiers_is_refused():
    frame = pl.DataFrame({"x": range(1000)}).with_columns(id=pl.col("x").cast(pl.String))
    with pytest.raises(DataError, match="'id' has 1000 classes"):
        frame.boost.fit("id")


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda model: model.predict(FRAME.lazy()), DataError, r"boost\.predict"),
        (lambda model: model.predict(FRAME.to_numpy()), DataError, "ndarray"),
        (lambda model: model.expr("probability"), OptionError, "'proba'.*'probability'"),
        (lambda model: model.expr("proba"), OptionError, "squared_error"),
        (lambda model: FRAME.boost.predict(model, name="size"), OptionError, "'size'"),
        (lambda model: FRAME.lazy().boost.predict(model, name="size"), OptionError, "'size'"),
        (lambda model: FRAME.boost.predict("model.plboost"), OptionError, "load"),
        (lambda model: FRAME.boost.evaluate(model, "auc"), OptionError, "(?s)'auc'.*'rmse'"),
        (lambda model: FRAME.drop("price").boost.evaluate(model), DataError, "'price'"),
        (lambda model: FRAME.clear().boost.evaluate(model), DataError, "no rows"),
        (lambda model: plboost.boost(FRAME.to_arrow()), DataError, r"plboost\.fit"),
    ],
)
def test_bad_uses_of_a_model(model, use, error, message):
    with pytest.raises(error, match=message):
        use(model)


def test_a_diverging_fit_raises_instead_of_returning_infinities():
    with pytest.warns(plboost.BoostWarning, match="diverged"), pytest.raises(DataError, match="learning_rate"):
        for n_estimators in range(1, 10):
            model = FRAME.boost.fit("price", learning_rate=1e90, n_estimators=n_estimators)
            assert model.predict(FRAME).is_finite().all()

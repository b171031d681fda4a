"""Crosses: their numbers, and that a model with them is an ordinary one."""

import functools
import itertools
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import seams
from crossed import CROSSES, FEATURES, FITS, fit, rows, strange_rows, trained
from explained import AWKWARD
from frames import chunked, raw, shuffled, small_frames
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_series_equal

import plboost
from plboost import DataError, OptionError
from plboost.api import predict
from plboost.encodings import pairs
from plboost.encodings.arithmetic import Arithmetic, Axis
from plboost.options.crosses import Formula

AXES = [("a", 2, 0.5), ("b", 3, 0.0), ("c", 200, 0.0)]  # of which the first has a level of 0


def computed(model, frame):
    """Each cross that the trees use, by name."""
    columns = model._predictor("raw", False).match(frame.to_dict())[0]
    found = {each.name: columns[at].read() for at, each in model._ensemble.forest.crosses.items()}
    return {name: np.where(present, values, np.nan) for name, (values, present) in found.items()}


def test_arithmetic_on_evenly_spaced_values_is_that_of_numpy():
    a, b = np.random.default_rng(0).integers(1, 9, (2, 2000)).astype(float)
    frame = pl.DataFrame({"a": a, "b": b, "y": np.sin(a / b * 3) + (a - b) % 3 + a * b % 4 + (a / 2 + 3 * b) % 2})
    crosses = [("a", "/", "b"), ("a", "-", "b"), ("b", "*", "a"), {"b": 3, "a": 0.5}]
    model = frame.boost.fit("y", crosses=crosses, n_estimators=10)
    x, z = np.array([1, 8, 3, np.nan, 100, -np.inf]), np.array([2, 5, np.nan, 4, 1, 7])
    found, x = computed(model, pl.DataFrame({"a": x, "b": z})), x.clip(1, 8)  # the outer bins have no end
    filled_x, filled_z = np.nan_to_num(x, nan=a.mean()), np.nan_to_num(z, nan=b.mean())
    expected = {
        "a / b": x / z,
        "b * a": x * z,
        "a - b": filled_x - filled_z,
        "0.5 * a + 3 * b": filled_x / 2 + 3 * filled_z,
    }
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e30])
def test_the_kernel_has_the_bits_of_numpy(scale):
    rng = np.random.default_rng(0)
    cuts = [
        seams.number_cuts(name, np.arange(-size, size + 1.0) * scale + shift * scale) for name, size, shift in AXES
    ]
    axes = {each.feature.name: Axis.of(each, rng.integers(1, 9, each.n_bins)) for each in cuts}
    formulas = [Formula(sign, names, (1, 1)) for sign in "*/" for names in itertools.permutations("abc", 2)]
    formulas += [Formula("+", ("c", "a", "b"), (0.1, -1 / 3, 1e9)), Formula("+", ("a", "b"), (-1.0, -1e100))]
    crosses = [Arithmetic(each, tuple(axes[name] for name in each.names)) for each in formulas]
    values = {name: rng.choice([*rng.normal(0, size * scale, 9), 0, np.nan, np.inf], 300) for name, size, _ in AXES}
    bins = {
        name: np.where(own == own, 1 + axes[name].cuts.points.searchsorted(own), 0) for name, own in values.items()
    }
    expected = []
    for each in crosses:
        operation = {"+": np.add, "*": np.multiply, "/": np.divide}[each.formula.operator]
        terms = (table[bins[name]] for table, name in zip(each.terms, each.formula.names, strict=True))
        with np.errstate(all="ignore"):
            expected.append(functools.reduce(operation, terms).clip(-1e38, 1e38).astype(np.float32).tolist())
    columns = {column.place: column for column in seams.columns_of(pl.DataFrame(values))}
    assert repr([each.values().tolist() for each in Arithmetic.compute(crosses, columns)]) == repr(expected)
    encode = Arithmetic.row_encoder(crosses, ("a",), {(name,): at for at, name in enumerate(values)})
    assert repr(np.transpose([encode(row) for row in pl.DataFrame(values).rows()]).tolist()) == repr(expected)


@pytest.mark.parametrize(("name", "output"), [("crosses", "value"), ("members", "value"), ("members", "proba")])
def test_a_long_frame_is_scored_in_blocks(name, output, monkeypatch):
    model, frame = trained(name), chunked(rows())
    expected = model.predict(frame, output)
    monkeypatch.setattr(predict, "_BLOCK", 250)
    assert_series_equal(model.predict(frame, output), expected, check_exact=True)
    with pytest.raises(DataError, match=f"'c' has {len(frame)} missing"):
        model.predict(frame.with_columns(c=None), output, strict=True)


def test_a_pair_is_encoded_as_one_column_of_both_would_be():
    frame = rows(6000).with_columns(y=pl.col("y") + pl.len().over("shop", "colour") / 5)
    found = computed(
        fit(frame, features=["shop", "colour"], categorical=None, crosses=[("shop", "&", "colour")]), frame
    )
    cells = frame.select(
        pl.when(pl.col("shop").is_not_null()).then(each.over("shop", "colour")).alias(name)
        for name, each in {"count": pl.len(), "mean": pl.mean("y")}.items()
    )
    known = cells["count"].is_not_null().to_numpy()
    assert all(np.array_equal(np.isnan(values), ~known) for values in found.values())
    assert np.corrcoef(found["effect of shop & colour"][known], cells["mean"].drop_nulls())[0, 1] > 0.99


def test_a_matrix_of_pairs_has_the_values_that_a_search_finds(monkeypatch):
    model, frame, found = trained("crosses"), strange_rows(), []
    for spread in (0, 1000):
        monkeypatch.setattr(pairs, "_MOST_SPREAD", spread)
        found.append(np.array([values for name, values in computed(model, frame).items() if "&" in name]))
    assert np.isnan(found[0]).any() and np.isfinite(found[0]).any()
    assert_array_equal(*found)


def test_a_model_loads_with_both_statistics_and_pairs_of_one_column():
    rng = np.random.default_rng(0)
    user, kind = rng.integers(0, [[400], [3]], (2, 6000))
    frame = pl.DataFrame({"user": user.astype(str), "kind": kind.astype(str), "y": user % 7 + (user + kind) % 3})
    model = plboost.fit(frame, "y", crosses=[("user", "&", "kind")], n_estimators=20, max_bin=32)
    assert set(model.trees()["encoding"]) >= {"effect", "count of user & kind"}
    assert_series_equal(plboost.load(model.to_bytes()).predict(frame), model.predict(frame), check_exact=True)


def test_only_the_commonest_pairs_are_kept(monkeypatch):
    monkeypatch.setattr(pairs, "MOST_PAIRS", 50)
    monkeypatch.setattr(pairs, "_MOST_BINS", 9)
    model, frame = fit(crosses=CROSSES[3:4], text="shop"), rows().drop_nulls("shop")
    is_known = ~np.isnan(computed(model, frame)["effect of shop & colour"])
    counts = frame.select(pl.len().over("shop", "colour"))["len"].to_numpy()
    assert 30 < frame.filter(is_known).n_unique(["shop", "colour"]) <= 50
    assert counts[is_known].min() > counts[~is_known].max()
    assert_allclose(model.predict(frame, "shap").struct.unnest().sum_horizontal(), raw(model, frame), atol=1e-12)


def test_crosses_lower_the_loss_on_new_rows():
    train, test = rows(4000), rows(seed=2)
    plain, crossed = (
        test.boost.evaluate(fit(train, n_estimators=30, crosses=own))["value"][0] for own in ([], CROSSES)
    )
    assert crossed < 0.9 * plain


def test_a_pair_does_not_show_a_row_its_own_target():
    frame = rows().with_columns(y=pl.col("noise"))
    model = fit(frame, features=["shop", "code"], crosses=[("shop", "&", "code")], n_estimators=30)
    new = rows(seed=2).with_columns(y=pl.col("noise"))
    assert new.boost.evaluate(model, "rmse")["value"][0] < 1.15


@pytest.mark.parametrize("name", FITS)
def test_a_file_and_single_rows_give_the_same_bits(name):
    model, frame = trained(name), strange_rows()
    loaded = plboost.load(model.to_bytes())
    assert loaded.to_bytes() == model.to_bytes() and model._ensemble.forest.crosses
    for output in ("raw", "leaf", "shap", "shap_interactions"):
        expected = model.predict(pl.concat([frame] * 5), output).head(15).to_list()
        assert [loaded.predict_row(row, output) for row in frame.head(15).to_dicts()] == expected


@given(small_frames(), st.sampled_from("+-*/"), st.integers(0, 99), st.booleans())
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_any_rows(frame, operator, seed, swaps):
    """The crosses of a member are left out where they cannot apply."""
    names = ["float", "int"][:: -1 if swaps else 1]
    crosses = [(names[0], operator, names[1]), {"flag": 1e90, "float": -1e-90}, ("text", "&", "code")]
    options = {"members": [{"crosses": crosses}], "n_estimators": 4, "colsample_bynode": 0.3, "seed": seed}
    model = frame.boost.fit("y", **options)
    assert chunked(shuffled(frame, seed)).boost.fit("y", **options).to_bytes() == model.to_bytes()
    scores, loaded = raw(model, pl.concat([frame] * 30))[: len(frame)], plboost.load(model.to_bytes())
    assert [loaded.predict_row(row) for row in frame.to_dicts()] == scores.tolist()
    assert_allclose(model.predict(frame, "shap").struct.unnest().sum_horizontal(), scores, atol=1e-6)
    assert model.importance()["splits"].sum() == model.trees()["feature"].count()


def test_numbers_match_by_value():
    frame = rows().with_columns(pl.col("a", "b", "c").cast(pl.Decimal(9, 3)), pl.col("count").cast(pl.UInt8))
    model = trained("crosses")
    assert_array_equal(raw(model, frame), raw(model, frame.cast({pl.Decimal: pl.Float64})))
    assert_array_equal(raw(fit(frame, crosses=CROSSES), frame), raw(model, frame))
    row = frame.row(0, named=True)
    assert isinstance(row["c"], Decimal) and model.predict_row(row) == raw(model, frame)[0]


def test_a_column_of_nulls_is_missing_values_whatever_its_dtype():
    model, frame = trained("crosses"), rows()
    for name in ("a", "b", "shop", "colour"):
        typed, other = (
            frame.with_columns(pl.lit(None, dtype).alias(name)) for dtype in (frame[name].dtype, pl.Date)
        )
        assert model.predict(typed, "shap").equals(model.predict(other, "shap"))


def test_a_column_that_only_a_cross_reads_is_needed_and_checked():
    frame = rows().drop_nulls().with_columns(y=(pl.col("a") - pl.col("c") > 0) * 1.0)
    model = frame.boost.fit("y", features=["a", "c"], crosses=[("a", "-", "c")], n_estimators=1, max_depth=1)
    assert model.trees().select("feature", "encoding").row(0) == ("a", "a - c")
    assert model.schema.names() == ["a", "c"] and (model.importance()["gain"] > 0).all()
    assert (model.permutation_importance(frame)["mean"] > 0.01).all()
    assert model.drift(frame.with_columns(pl.col("c") + 1))["feature"][0] == "c"
    with pytest.raises(DataError, match="'c'"):
        model.predict(frame.drop("c"))
    with pytest.raises(DataError, match=r"'c' has [0-9]+ missing"):
        model.predict(frame.with_columns(c=None), strict=True)


def test_odd_names_and_parts_of_columns():
    names = dict(zip(FEATURES, AWKWARD, strict=False)) | {"a": "s.a", "b": "v[1]"}
    frame = (
        rows().select(*FEATURES, "y").with_columns(s=pl.struct("a"), v=pl.concat_arr("noise", "b")).drop("a", "b")
    )
    frame = frame.rename(names, strict=False)
    crosses = [("s.a", "/", "v[1]"), {names["c"]: -0.5, "s.a": 1}, (names["shop"], "&", names["colour"])]
    model = plboost.load(frame.boost.fit("y", crosses=crosses, n_estimators=5).to_bytes())
    assert len(model._ensemble.forest.crosses) >= 3
    assert model.predict_row(frame.row(0, named=True), "shap") == model.predict(frame, "shap")[0]
    assert model.partial_dependence(frame, "v[1]", grid=5)["prediction"].n_unique() > 2


def test_formulas_that_are_spelled_alike_stay_apart():
    frame = rows().select("y", "a", "c", pl.col("b").alias("a / b"), pl.col("count").alias("b / c"))
    crosses = [("a / b", "/", "c"), ("a", "/", "b / c"), ("a", "/", "b / c")]
    assert len(frame.boost.fit("y", crosses=crosses, n_estimators=20)._ensemble.forest.crosses) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crosses": [("a", "/", "z")]}, "'z', which is not a feature"),
        ({"crosses": [("a", "/", "shop")]}, "'shop' cannot be crossed"),
        ({"crosses": [("a", "&", "shop")]}, "'a' cannot be crossed"),
        ({"crosses": [("a", "+", "code")]}, "'code' cannot be crossed"),
        ({"crosses": [("a", "+", "wide")], "features": ["a", "wide", "code"]}, "'wide' cannot be crossed"),
        ({"crosses": [("a", "+", "b")], "monotone_constraints": {"b": 1}}, "'b' is in `monotone_constraints`"),
        ({"crosses": [("a", "+", "b")], "interaction_constraints": [["a", "c"]]}, "no group"),
        *(
            ({"crosses": each}, "`crosses` must be")
            for each in ("a", [("a", "%", "b")], [("a", "+", "a")], [{"a": 1}], [{"a": 1, "b": np.nan}], ["a+b"])
        ),
        ({"crosses": [{"a": 1, "b": 1e200}]}, "`crosses` must be"),
    ],
)
def test_bad_crosses(options, message):
    with pytest.raises(OptionError, match=message):
        fit(rows().with_columns(wide=pl.col("count") + 2**60), **options)


def test_monotone_constraints_hold_exactly():
    model = fit(members=[{"crosses": CROSSES}] * 2, monotone_constraints={"c": -1, "b": 1}, n_estimators=20)
    assert {place for each in model._ensemble.forest.crosses.values() for (place,) in each.places}.isdisjoint("bc")
    for name, sign in (("c", -1), ("b", 1)):
        scores = [raw(model, rows().with_columns(pl.lit(value).alias(name))) for value in np.linspace(-3, 3, 9)]
        assert (sign * np.diff(scores, axis=0) >= 0).all()


def test_interaction_constraints_hold_exactly():
    groups = [["a", "b", "count"], ["a", "c"], ["shop", "colour"], ["b", "noise"]]
    forest = fit(members=[{"crosses": CROSSES}], interaction_constraints=groups, n_estimators=30)._ensemble.forest
    above = {root: set() for root in forest.tree_starts[:-1]}
    for node in np.flatnonzero(forest.nodes["feature"] >= 0):
        names = above[node] | {name for (name,) in forest.cuts[forest.nodes["feature"][node]].feature.places}
        assert any(names <= set(group) for group in [*groups, ["code"]])
        above[forest.left[node]] = above[forest.left[node] + 1] = names
    assert len(forest.crosses) >= 4


def test_a_weight_is_a_count():
    frame = rows().with_columns(w=np.random.default_rng(0).integers(0, 4, 1200))
    copies = frame[np.repeat(np.arange(1200), frame["w"])]
    options = {"features": ["a", "b", "c", "count", "code"], "crosses": CROSSES[:3]}
    assert_allclose(raw(fit(frame, weight="w", **options), frame), raw(fit(copies, **options), frame), atol=1e-3)
    dropped = (fit(each, weight="w", crosses=CROSSES) for each in (frame, frame.filter(pl.col("w") > 0)))
    assert len({each.to_bytes() for each in dropped}) == 1


def test_a_leak_is_named_although_crosses_carry_it():
    frame = rows().with_columns(late=pl.col("y") + 10, near_one=1 + pl.col("noise") / 100).drop("grade")
    with pytest.warns(plboost.BoostWarning, match="feature 'late' alone predicts"):
        model = frame.boost.fit("y", crosses=[("near_one", "*", "late")], n_estimators=10, colsample_bynode=0.9)
    assert model.trees().filter(pl.col("feature") == "near_one")["gain"].sum() > 0.01 * model.trees()["gain"].sum()

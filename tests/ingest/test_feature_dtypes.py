"""Every dtype is a feature as it is, under any name."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from frames import EXACT, LABELS, SCALARS, chunked, dtype_id, memorise, mixed, raw, recall

import plboost

ODD_NAMES = ["*", "^a$", "^.*$", "", " ", "größe 🌲", "a.b", "a[0]", "prediction", "target", "literal"]


def sources(values):
    """The values and a null: bare, in a Struct and in an Array."""
    frame = values.extend_constant(None, 1).to_frame("v")
    return frame.select("v", s=pl.struct("v"), a=pl.concat_list("v", "v").list.to_array(2))


@pytest.mark.parametrize("values", SCALARS, ids=dtype_id)
def test_each_value_and_null_get_their_own_prediction(values):
    for series in sources(values):
        model, expected = memorise(series), list(range(len(series)))
        assert recall(model, series) == recall(plboost.load(model.to_bytes()), series) == expected
        assert recall(model, chunked(series.to_frame(), [1, 2]).to_series()[1:]) == expected[1:]
        assert recall(model, series.clear()) == []


def test_label_dtypes_give_one_model():
    frame = pl.DataFrame({"x": ["apple", "fig", "lime", None] * 20, "y": np.arange(80) % 4 + np.arange(80) / 99})
    assert len({frame.cast({"x": d}).boost.fit("y", n_estimators=5, valid=0.2).to_bytes() for d in LABELS}) == 1


def test_labels_are_compared_exactly():
    labels = ["", " ", "a", "A", "a\0", "é", "e\u0301", "null", "x" * 40, "x" * 41, None]
    assert recall(plboost.load(memorise(labels).to_bytes()), labels) == list(range(len(labels)))


def test_an_extension_type_is_read_as_its_storage():
    values = pl.Series([3, 1, 2])
    assert recall(memorise(values.ext.to(pl.Extension("example.count", pl.Int64))), values) == [0, 1, 2]


@pytest.mark.parametrize("inner", [pl.Float32, pl.Int8, pl.Boolean, pl.String])
@pytest.mark.parametrize("null_rows", [False, True])
def test_nested_columns_equal_their_flattened_features(inner, null_rows):
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 3, (400, 6))
    flat = pl.Series(cells.ravel()).set(pl.Series(rng.random(2400) < 0.1), None).cast(inner)
    frame = pl.DataFrame({"grid": flat.reshape((400, 2, 3)), "y": cells @ np.arange(6.0)})
    frame = frame.with_columns(
        row=pl.col("grid").arr.get(0),
        s=pl.struct(t=pl.struct(last=pl.col("grid").arr.get(1).arr.get(2)), v=pl.col("grid").arr.get(1)),
    )
    if null_rows:
        frame = frame.with_columns(pl.when(pl.int_range(400) % 7 > 0).then(pl.exclude("y")).name.keep())
    frame = chunked(frame)[5:]
    parts = {f"grid[{i}][{j}]": pl.col("grid").arr.get(i).arr.get(j) for i in range(2) for j in range(3)}
    parts |= {f"row[{j}]": pl.col("row").arr.get(j) for j in range(3)}
    parts |= {"s.t.last": pl.col("s").struct["t"].struct["last"]}
    parts |= {f"s.v[{j}]": pl.col("s").struct["v"].arr.get(j) for j in range(3)}
    flattened = pl.DataFrame(frame.select("y", **parts).to_dict(as_series=False))

    model = frame.boost.fit("y", n_estimators=5)
    assert model.features == list(parts)
    np.testing.assert_array_equal(raw(model, frame), raw(flattened.boost.fit("y", n_estimators=5), flattened))
    assert frame.lazy().select(model.expr()).collect().to_series().equals(model.predict(frame))


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_feature_of_any_dtype_may_have_any_name(name):
    values = [each for each in SCALARS if each.dtype in (pl.Int8, pl.Int128, pl.Categorical, pl.Date, pl.String)]
    for series in (series for each in values for series in sources(each)):
        frame = pl.DataFrame({"a": [0] * 4, name: series, "^other$": [0] * 4, "y": [0.0, 1, 2, 3]})
        model = frame.lazy().boost.fit("y", **EXACT)
        assert frame.boost.fit("y", **EXACT).to_bytes() == model.to_bytes()
        for scored in (frame.boost.predict(model, name="p"), frame.lazy().boost.predict(model, name="p").collect()):
            assert scored["p"].to_list() == pytest.approx([0, 1, 2, 3], abs=1e-6)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_struct_field_may_have_any_name(name):
    for values in sources(pl.Series(["p", "q"], dtype=pl.Categorical)):
        series = pl.DataFrame({"a": [0, 0, 0], name: values}).to_struct()
        assert recall(memorise(series), series) == [0, 1, 2]


@pytest.mark.parametrize("name", ODD_NAMES)
@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_a_role_may_have_any_name(name, kind):
    frame = mixed(100).select(a="x", y="y", w=pl.int_range(100) % 3, held=pl.int_range(100) > 80)
    roles = {"target": "y", "weight": "w", "valid": "held"}
    expected = plboost.fit(frame, n_estimators=2, **roles)
    for role, column in roles.items():
        renamed = kind({name if each.name == column else each.name: each for each in frame})
        model = plboost.fit(renamed, n_estimators=2, **roles | {role: name})
        assert (model.features, model.history.rows()) == (["a"], expected.history.rows())
        assert renamed.boost.evaluate(model).equals(frame.boost.evaluate(expected))


@pytest.mark.parametrize(
    ("target", "options", "expected"),
    [
        ("y", {}, "x count city flag day size"),
        (pl.col("y") > pl.col("x").fill_null(0), {}, "count city flag day size"),
        (pl.sum_horizontal(cs.float()), {}, "count city flag day size"),
        (pl.last(), {}, "x count city flag day size"),
        (pl.col("y").rank().over("city"), {}, "x count flag day size"),
        ("y", {"weight": pl.col("count").fill_null(1)}, "x city flag day size"),
        ("y", {"valid": pl.col("day").dt.day() > 20}, "x count city flag day size"),
        ("y", {"features": ["size", "x", "size"]}, "x size"),
        ("y", {"features": "count"}, "count"),
        ("y", {"features": cs.numeric()}, "x count"),
        ("y", {"features": ~cs.numeric()}, "city flag day size"),
        ("y", {"features": [pl.col("x"), cs.starts_with("c")]}, "x count city"),
        ("y", {"features": pl.exclude("day")}, "x count city flag size"),
        ("y", {"categorical": cs.numeric()}, "x count city flag day size"),
    ],
    ids=lambda value: str(value).partition("<")[0],
)
def test_which_columns_are_features(target, options, expected):
    assert mixed().boost.fit(target, n_estimators=1, **options).features == expected.split()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_100_000_labels(dtype):
    common = pl.DataFrame({"x": ["zebra", "aardvark"] * 500, "y": [10.0, -10.0] * 500})
    rare = pl.select(x=pl.format("id{}", pl.int_range(100_000)), y=0.0)
    frame = pl.concat([rare, common]).cast({"x": dtype})
    model = plboost.load(frame.boost.fit("y", **EXACT).to_bytes())
    np.testing.assert_allclose(model.predict(frame, strict=True), frame["y"], atol=1e-3)


@pytest.mark.parametrize("max_bin", [3, 16, 256, 257])
@pytest.mark.parametrize("dtype", [pl.Float32, pl.String])
@pytest.mark.filterwarnings("ignore:no tree made a split")  # more labels than bins, each seen once, are ids
def test_max_bin_counts_the_bin_of_missing_values(max_bin, dtype):
    n_values = max_bin - 1
    frame = pl.DataFrame({"x": [*range(n_values), None], "y": np.arange(max_bin) * 1.0}).cast({"x": dtype})
    options = EXACT | {"max_bin": max_bin, "categorical": cs.string()}
    model = plboost.load(frame.boost.fit("y", **options).to_bytes())
    assert model.predict(frame).n_unique() == max_bin
    crowded = pl.DataFrame({"x": range(3 * max_bin), "y": np.arange(3.0 * max_bin)}).cast({"x": dtype})
    assert crowded.boost.fit("y", **options).predict(crowded).n_unique() <= max_bin


@pytest.mark.parametrize(
    ("dtype", "pattern"),
    [(pl.Float32, (pl.col("x") > 300).cast(pl.Int8) + (pl.col("x") > 65_533)), (pl.String, pl.col("x") % 2)],
    ids=["numbers", "labels"],
)
def test_the_largest_max_bin(dtype, pattern):
    frame = pl.DataFrame({"x": [*range(65_535), None]}).with_columns(y=pattern.fill_null(-5)).cast({"x": dtype})
    options = EXACT | {"max_bin": 65_536, "max_depth": 4, "categorical": cs.string()}
    model = plboost.load(frame.boost.fit("y", **options).to_bytes())
    np.testing.assert_allclose(model.predict(frame), frame["y"], atol=1e-3)


@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1], "y": [4.0]},
        {"x": [1, 2, 3], "y": [4.0] * 3},
        {"x": ["a"] * 2, "y": [3, 5]},
        {"x": [None] * 2, "y": [3, 5]},
    ],
    ids=["one row", "constant target", "constant feature", "null feature"],
)
def test_with_nothing_to_split_the_model_is_the_mean(columns):
    frame = pl.DataFrame(columns)
    with pytest.warns(plboost.BoostWarning, match="no tree made a split"):
        model = plboost.load(frame.boost.fit("y").to_bytes())
    assert model.predict(frame).to_list() == pytest.approx([4.0] * len(frame))
    assert model.predict(frame, "leaf").arr.max().to_list() == [0] * len(frame)

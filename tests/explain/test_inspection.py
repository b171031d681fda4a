"""`importance`, `trees`, `partial_dependence` and the reprs."""

import datetime as dt
from dataclasses import replace
from html.parser import HTMLParser
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from explained import AWKWARD, FITS, FRAME, awkward, outputs, trained
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import plboost


@pytest.mark.parametrize("name", FITS)
def test_importance_totals_the_splits_of_every_feature(name):
    model = trained(name)
    totals = (
        model.trees().group_by("feature").agg(pl.sum("gain"), splits=pl.len().cast(pl.Int64), cover=pl.sum("cover"))
    )
    expected = pl.DataFrame({"feature": model.features}).join(totals, "feature", "left", maintain_order="left")
    assert_frame_equal(model.importance(), expected.fill_null(0).sort("gain", descending=True, maintain_order=True))


def leaf_of(nodes, row):
    node = nodes[0]
    while node["feature"] is not None:
        value = row[node["feature"]]
        value = getattr(pl.Series([value]).dt, node["encoding"])().item() if node["encoding"] else value
        if value is None or value != value:
            goes_left = node["missing_left"]
        elif node["labels"] is not None:
            goes_left = value in node["labels"]
        elif node["threshold_text"] is None:
            goes_left = False
        else:
            is_date = isinstance(value, dt.date)
            goes_left = value <= (dt.date.fromisoformat(node["threshold_text"]) if is_date else node["threshold"])
        child = nodes[node["left" if goes_left else "right"]]
        assert (child["parent"], child["depth"]) == (node["node"], node["depth"] + 1)
        node = child
    return node


@pytest.mark.parametrize("name", ["regression", "multiclass", "no splits"])
def test_the_table_of_trees_is_enough_to_predict_with(name):
    model, rows = trained(name), FRAME.head(120)
    table = model.trees()
    flat = rows.with_columns(
        pl.col("s").struct[0].alias("s.inner"), *(pl.col("a").arr.get(k).alias(f"a[{k}]") for k in range(2))
    )
    trees = [tree.to_dicts() for tree in table.partition_by("tree")]
    leaves = [[leaf_of(nodes, row) for nodes in trees] for row in flat.to_dicts()]
    assert [[leaf["node"] for leaf in row] for row in leaves] == model.predict(rows, "leaf").to_list()
    for raw in outputs(model.predict(rows, "raw")):
        sums = [sum(leaf["value"] for leaf in row if leaf["output"] in (None, raw.name)) for row in leaves]
        assert np.ptp(raw.to_numpy() - sums) < 1e-12  # they differ by the starting score
    assert table["parent"].is_null().equals(table["node"] == 0, check_names=False)
    assert table["value"].is_null().equals(table["feature"].is_not_null(), check_names=False)
    assert table.schema == trained("binary").trees().schema


def test_an_empty_set_keeps_its_place():
    """Imported models can have one."""
    ensemble = trained("regression")._ensemble
    forest, size = ensemble.forest, ensemble.forest.set_starts[1]
    forest = replace(forest, set_starts=(forest.set_starts - size).clip(0), set_bins=forest.set_bins[size:])
    before, after = (plboost.Model(each).trees()["labels"] for each in (ensemble, replace(ensemble, forest=forest)))
    assert after.drop_nulls().to_list() == [[], *before.drop_nulls().to_list()[1:]]


def around(middle, step, dtype=None):
    return pl.Series("x", [middle - step, middle + step], dtype)


NOON = dt.datetime(2024, 7, 1, 12)


@pytest.mark.parametrize(
    ("values", "number", "text"),
    [
        (around(1.5, 0.25), 1.5, "1.5"),
        (pl.Series("x", [2**62 + 1, 2**62 + 2]), None, str(2**62 + 1)),
        (pl.Series("x", [2**64 - 2, 2**64 - 1], pl.UInt64), None, str(2**64 - 2)),
        (around(NOON.date(), dt.timedelta(1)), None, "2024-07-01"),
        (around(NOON, dt.timedelta(milliseconds=1), pl.Datetime("ms")), None, "2024-07-01 12:00:00"),
        (pl.Series("x", [1, 2]).cast(pl.Datetime("ns")), None, "1970-01-01 00:00:00.000000001"),
        (around(NOON.replace(tzinfo=ZoneInfo("Asia/Tokyo")), dt.timedelta(1)), None, "2024-07-01 12:00:00+09:00"),
        (around(dt.timedelta(hours=26), dt.timedelta(microseconds=1)), None, "1d 2h"),
        (pl.Series("x", [dt.time(8), dt.time(9)]), None, "08:30:00"),
        (pl.Series("x", [1.0, None]), None, None),
    ],
)
def test_thresholds_are_exact_and_in_the_columns_own_units(values, number, text):
    frame = pl.concat([values.to_frame().with_columns(y=pl.Series([0.0, 5.0]))] * 20)
    root = frame.boost.fit("y", n_estimators=1).trees().row(0, named=True)
    assert (root["feature"], root["threshold"], root["threshold_text"], root["labels"]) == ("x", number, text, None)


SETTERS = {
    "x": lambda value: pl.lit(value, pl.Float64).alias("x"),
    "shop": lambda value: pl.lit(value, pl.String).alias("shop"),
    "day": lambda value: pl.lit(value).alias("day"),
    "s.inner": lambda value: pl.struct(inner=pl.lit(value)).alias("s"),
    "a[1]": lambda value: pl.concat_arr(pl.col("a").arr.get(0), pl.lit(value, pl.Float64)),
}


@pytest.mark.parametrize("feature", SETTERS)
@pytest.mark.parametrize(
    ("name", "scale", "output"),
    [("exposure", "response", "value"), ("binary", "raw", "raw"), ("multiclass", "response", "proba")],
)
def test_partial_dependence_is_the_mean_prediction_with_the_feature_replaced(name, scale, output, feature):
    model, rows = trained(name), FRAME.with_columns(hours=pl.when(pl.col("count") != 1).then("hours"))
    table = model.partial_dependence(rows, feature, grid=4, scale=scale)
    assert table.columns == [feature, "prediction"]
    assert len(table) == 4 + (feature in ("x", "shop"))
    for at, value in enumerate(table[feature]):
        predicted = model.predict(rows.with_columns(SETTERS[feature](value)), output)
        assert_allclose(
            [each[at] for each in outputs(table["prediction"])], [each.mean() for each in outputs(predicted)]
        )
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0).lazy()
    assert_frame_equal(model.partial_dependence(shuffled, feature, grid=4, scale=scale), table, check_exact=True)


@pytest.mark.parametrize(
    ("values", "grid", "expected"),
    [
        (pl.Series("x", range(101), pl.Int8), 5, [0, 25, 50, 75, 100]),
        (pl.Series("x", [2.0, np.nan, 1.0, 2.0]), 5, [1.0, 2.0, None]),
        (pl.Series("x", [True, False]), 5, [False, True]),
        (pl.Series("x", [None, None]), 5, [None]),
        (pl.Series("x", [0.0]), [3, 0.5, None], [3.0, 0.5, None]),
        (pl.Series("shop", list("ccabbd"), pl.Categorical), 2, ["b", "c"]),
        (pl.Series("shop", list("abc"), pl.Enum(list("cab"))), 5, list("cab")),
    ],
)
def test_the_grid(values, grid, expected):
    rows = FRAME.head(len(values)).with_columns(values)
    found = trained("regression").partial_dependence(rows, values.name, grid=grid)[values.name]
    assert (found.to_list(), found.dtype) == (expected, values.dtype)


def test_partial_dependence_takes_any_name():
    frame, model = awkward()
    for name in AWKWARD:
        mean = "(prediction)" if name == "prediction" else "prediction"
        assert model.partial_dependence(frame, name, grid=2).columns == [name, mean]


@pytest.mark.parametrize(
    ("data", "feature", "options", "error", "message"),
    [
        (FRAME, "s", {}, plboost.OptionError, "'s.inner'"),
        (FRAME, "x", {"grid": 1}, plboost.OptionError, "at least 2"),
        (FRAME, "x", {"grid": []}, plboost.OptionError, "`grid`"),
        (FRAME, "x", {"grid": [1, "a"]}, plboost.OptionError, "one type"),
        (FRAME, "x", {"grid": ["a"]}, plboost.DataError, "'x' holds categories"),
        (FRAME, "x", {"scale": "log"}, plboost.OptionError, "'response', 'raw'"),
        (FRAME.drop("day"), "x", {}, plboost.DataError, "'day'"),
        (FRAME.clear(), "x", {}, plboost.DataError, "no rows"),
    ],
)
def test_partial_dependence_refuses(data, feature, options, error, message):
    with pytest.raises(error, match=message):
        trained("regression").partial_dependence(data, feature, **options)


def test_the_repr_is_one_line():
    assert repr(trained("binary")) == (
        "Model(objective='binary', target='is_high', positive=True, n_rounds=8, "
        "features=['x', 'shop', 'day', 'constant', 's.inner', 'a[0]', 'a[1]'])"
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_html_shows_names_as_text():
    model = awkward()[1]
    page, plain = Page(model._repr_html_()), Page(trained("no splits")._repr_html_())
    assert page.tags == plain.tags
    assert {*model.importance()["feature"][:10], "'<y>'", "and 2 more"} <= set(page.texts)

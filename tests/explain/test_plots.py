"""The charts: what they hold, and that Vega can draw them."""

import dataclasses
import datetime as dt
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import vl_convert
from explained import AWKWARD, FRAME, awkward, trained

import plboost


def texts_of(chart):
    """The words in the picture, without the joiners that keep `</script>` from ending a page's script."""
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(json.dumps(chart.to_dict(), allow_nan=False)))
    return {(node.text or "").replace("\u2060", "") for node in svg.iter("{http://www.w3.org/2000/svg}text")}


def rows_of(chart, field):
    """The chart's rows that have a field."""
    return [row for rows in chart.to_dict()["datasets"].values() for row in rows if field in row]


def test_the_learning_curve_has_a_panel_per_metric_and_marks_the_kept_round():
    options = {"n_estimators": 60, "learning_rate": 1.0, "early_stopping_rounds": 3, "metric": ["mae", "rmse"]}
    model = FRAME.boost.fit("y", features=["x", "shop"], valid=0.3, **options)
    chart = model.plot.learning_curve()
    assert sorted(tuple(row.values()) for row in rows_of(chart, "metric")) == sorted(model.history.rows())
    assert {"mae", "rmse", f"the model holds {model.n_rounds} of {model.n_rounds + 3} rounds"} <= texts_of(chart)


def test_importance_shows_the_leading_features():
    model = trained("regression")
    ranked = model.importance().sort("splits", descending=True, maintain_order=True)["feature"]
    texts = texts_of(model.plot.importance("splits", max_features=3))
    assert texts & set(ranked) == set(ranked[:3])
    assert "the first 3 of 7 features" in texts


def test_the_summary_has_a_dot_per_row_and_feature():
    model = trained("multiclass")
    chart, shap = model.plot.shap(FRAME[:40], of="top"), model.predict(FRAME[:40], "shap").struct.field("top")
    for name in model.features:
        dots = [row["shap"] for row in rows_of(chart, "level") if row["feature"] == name]
        assert sorted(dots) == pytest.approx(sorted(row[name] for row in shap), rel=1e-4)
    assert {*model.features, "SHAP values for top"} <= texts_of(chart)


@pytest.mark.parametrize("name", ["regression", "exposure", "multiclass", "no splits"])
def test_the_waterfall_ends_at_the_raw_score(name):
    model = trained(name)
    chart, raw = model.plot.waterfall(FRAME.lazy(), 9, max_features=3), model.predict(FRAME, "raw")[9]
    raw = max(raw.values()) if name == "multiclass" else raw
    assert max(rows_of(chart, "to"), key=lambda row: row["rank"])["to"] == pytest.approx(raw)
    assert {"base", "4 other features", f"{raw:.4g}"} <= texts_of(chart)


@pytest.mark.parametrize(
    ("values", "word"),
    [
        (pl.Series([-np.inf, 1, 2, None]), "dashed: where it is missing"),
        (pl.Series([True, False]), "True"),
        (pl.Series(["fig", None]), "missing"),
        (pl.Series([dt.date(2020, 1, 1), dt.date(2030, 1, 1)]), "2024"),
        (
            pl.Series([dt.datetime(2020, 1, 1, 3), dt.datetime(2020, 1, 1, 9)]).dt.replace_time_zone("Japan"),
            "08 AM",
        ),
        (pl.Series([dt.time(3), dt.time(9)]), "06:00"),
        (pl.Series([dt.timedelta(1), dt.timedelta(9)]), "days"),
        (pl.Series([1, 2], dtype=pl.Decimal(5, 2)), "1.5"),
        (pl.Series([1, 2], dtype=pl.Int128), "1.5"),
        (pl.Series([1.0, 2.0], dtype=pl.Float16), "1.5"),
        (pl.Series(["if", "b"], dtype=pl.Enum(["if", "b"])), "if"),
        (pl.Series(["fig", "b"], dtype=pl.Categorical), "fig"),
        (pl.Series([None, None]), "missing"),
    ],
)
@pytest.mark.filterwarnings("ignore:no tree made a split")  # where every value is missing
def test_every_kind_of_feature_is_drawn(values, word):
    frame = pl.concat([pl.DataFrame({"x": values, "y": np.arange(len(values)) * 2.0, "z": 1})] * 20)
    model = frame.boost.fit("y", n_estimators=2)
    chart = model.plot.partial_dependence(frame, "x")
    means = sorted(row["mean"] for row in rows_of(chart, "mean"))
    assert means == sorted(model.partial_dependence(frame, "x")["prediction"])
    assert word in texts_of(chart)
    assert len(rows_of(model.plot.shap(frame), "level")) == 2 * len(frame)
    assert len(rows_of(model.plot.tree(), "node")) == len(model.trees().filter(tree=0))


def test_a_tree_is_folded_below_a_depth():
    model = trained("multiclass")
    nodes, chart = model.trees().filter(tree=4), model.plot.tree(4, max_depth=2)
    assert (
        sorted(row["node"] for row in rows_of(chart, "node"))
        == nodes.filter(pl.col("depth") <= 2)["node"].to_list()
    )
    ends = rows_of(chart, "sign")
    assert sum(row["leaves"] for row in ends) == nodes["value"].count()
    assert sum(row["value"] * row["cover"] for row in ends) == pytest.approx(nodes["value"].dot(nodes["cover"]))
    assert {"Tree 4, for mid", nodes["feature"][0]} <= texts_of(chart)
    assert "Tree 0" in texts_of(trained("no splits").plot.tree())


def test_names_and_labels_stay_text():
    frame, model = awkward()
    plot, script = model.plot, AWKWARD[4]
    charts = [
        (plot.importance(), AWKWARD),
        (plot.shap(frame, of=script, max_rows=20), [*AWKWARD, f"SHAP values for {script}"]),
        (plot.waterfall(frame.with_columns(pl.lit("<b>'\\").alias("a.b")), max_features=12), ["a.b = <b>'\\"]),
        (plot.partial_dependence(frame, script), [*AWKWARD, f"Partial dependence on {script}"]),
        (plot.tree(2, max_depth=6), [f"Tree 2, for {model.classes[2]}", "a.b"]),
    ]
    n_scripts = trained("regression").plot.importance().to_html().count("</script")
    for chart, words in charts:
        assert set(words) <= texts_of(chart)
        html = chart.to_html()
        assert (html.count("</script"), html.count("<!--")) == (n_scripts, 0)


def test_charts_stay_small_for_many_rows_and_features():
    x = np.random.default_rng(0).normal(size=(20_000, 150)).astype(np.float32)
    frame = pl.DataFrame(x).with_columns(y=x.sum(axis=1))
    model = frame.head(500).boost.fit("y", n_estimators=3)
    dots = rows_of(model.plot.shap(frame.lazy(), max_rows=450), "level")
    assert len(dots) == 12 * 450
    assert dots == rows_of(model.plot.shap(frame, max_rows=450), "level")
    assert len(rows_of(model.plot.importance(), "gain")) == 20
    assert len({row["rank"] for row in rows_of(model.plot.waterfall(frame), "from")}) == 11


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda plot: plot.importance("weight"), plboost.OptionError, "'gain', 'splits', 'cover'"),
        (lambda plot: plot.importance(max_features=0), plboost.OptionError, "`max_features`"),
        (lambda plot: plot.shap(FRAME, of="a"), plboost.OptionError, "only one"),
        (lambda plot: plot.shap(FRAME.clear()), plboost.DataError, "no rows"),
        (lambda plot: plot.shap(FRAME.drop("x")), plboost.DataError, "'x'"),
        (lambda plot: plot.waterfall(FRAME, 600), plboost.DataError, "no row 600"),
        (lambda plot: plot.waterfall(FRAME.with_columns(hours=0)), plboost.DataError, "exposure of 0"),
        (lambda plot: plot.tree(8), plboost.OptionError, "0 to 7"),
    ],
)
def test_bad_requests(draw, error, message):
    with pytest.raises(error, match=message):
        draw(trained("exposure").plot)


def test_a_model_without_a_history_has_no_learning_curve():
    model = plboost.Model(dataclasses.replace(trained("regression")._ensemble, history=[]))
    with pytest.raises(plboost.DataError, match="`valid=`"):
        model.plot.learning_curve()


def test_without_altair_only_a_plot_fails_and_it_says_what_to_install():
    script = """
import sys
sys.modules["altair"] = None
import plboost
plot = plboost.load(sys.stdin.buffer).plot
try:
    plot.importance()
except ImportError as error:
    print(error)
"""
    root, data = Path(plboost.__file__).parents[1], trained("regression").to_bytes()
    assert b'pip install ".[plot]"' in subprocess.check_output([sys.executable, "-c", script], input=data, cwd=root)


def test_partial_dependence_on_a_column_with_an_empty_name():
    frame = pl.DataFrame({"": range(40), "y": np.arange(40.0)})
    model = frame.boost.fit("y", n_estimators=2)
    assert model.partial_dependence(frame, "").columns == ["", "prediction"]
    assert [row["at"] for row in rows_of(model.plot.partial_dependence(frame, ""), "at")] == list(range(40))

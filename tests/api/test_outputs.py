"""Each output, by each way of asking for it."""

import pickle
from functools import cache

import numpy as np
import polars as pl
import pyarrow.dataset
import pytest
from frames import OBJECTIVES, chunked, mixed, raw
from polars.testing import assert_frame_equal, assert_series_equal

import plboost

CLASSES = pl.Struct(dict.fromkeys(["high", "low", "mid"], pl.Float64))
DTYPES = {
    ("squared_error", "value"): pl.Float64,
    ("squared_error", "raw"): pl.Float64,
    ("squared_error", "leaf"): pl.Array(pl.Int32, 8),
    ("binary", "value"): pl.Boolean,
    ("binary", "proba"): pl.Float64,
    ("binary", "raw"): pl.Float64,
    ("binary", "leaf"): pl.Array(pl.Int32, 8),
    ("multiclass", "value"): pl.String,
    ("multiclass", "proba"): CLASSES,
    ("multiclass", "raw"): CLASSES,
    ("multiclass", "leaf"): pl.Array(pl.Int32, 24),
}
every_output = pytest.mark.parametrize(("objective", "output"), list(DTYPES))
FRAME = mixed(1500, seed=1).drop("y").with_row_index("id")


@cache
def trained(objective):
    return mixed(objective=objective).boost.fit("y", n_estimators=8)


@every_output
@pytest.mark.parametrize(
    "frame", [FRAME, chunked(FRAME), FRAME[7], FRAME[:0]], ids=["all", "chunks", "one", "none"]
)
def test_every_way_to_predict_agrees(objective, output, frame):
    model = trained(objective)
    expected = model.predict(FRAME, output).gather(frame["id"])
    assert (expected.name, expected.dtype) == ("prediction", DTYPES[objective, output])
    assert_series_equal(model.predict(frame, output), expected, check_exact=True)
    assert_series_equal(model.predict(frame.clone().to_arrow(), output), expected, check_exact=True)
    lazy = frame.lazy().boost.predict(model, output)
    assert lazy.collect_schema()["prediction"] == expected.dtype
    for scored in (
        frame.boost.predict(model, output),
        plboost.boost(frame).predict(model, output),
        frame.with_columns(model.expr(output)),
        lazy.collect(engine="in-memory"),
        lazy.collect(engine="streaming"),
    ):
        assert_frame_equal(scored, frame.with_columns(expected), check_exact=True)


@every_output
def test_streaming_from_file_to_file(objective, output, tmp_path):
    model = trained(objective)
    FRAME.write_parquet(tmp_path / "in.parquet", row_group_size=200)
    pl.scan_parquet(tmp_path / "in.parquet").boost.predict(model, output).sink_parquet(tmp_path / "out.parquet")
    assert_frame_equal(
        pl.read_parquet(tmp_path / "out.parquet"), FRAME.boost.predict(model, output), check_exact=True
    )


@every_output
@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize(
    "query",
    [
        lambda frame, prediction: frame.select(prediction.over("city")),
        lambda frame, prediction: frame.select(prediction.first().over("city")),
        lambda frame, prediction: frame.group_by("city").agg(prediction).sort("city"),
        lambda frame, prediction: frame.group_by("city").agg(prediction.first()).sort("city"),
        lambda frame, prediction: frame.group_by("city").agg(prediction.filter("flag").last()).sort("city"),
    ],
    ids=["over", "first over", "agg", "first agg", "filtered agg"],
)
def test_the_expression_works_in_groups(objective, output, kind, query):
    model = trained(objective)
    expected = query(FRAME.boost.predict(model, output), pl.col("prediction"))
    assert_frame_equal(query(kind(FRAME), model.expr(output)).lazy().collect(), expected, check_exact=True)


def test_several_models_and_outputs_in_one_query():
    expressions = {f"{each} {output}": trained(each).expr(output) for each, output in DTYPES}
    expected = {f"{each} {output}": trained(each).predict(FRAME, output) for each, output in DTYPES}
    assert_frame_equal(FRAME.lazy().select(**expressions).collect(), pl.DataFrame(expected), check_exact=True)


def test_the_expression_filters_and_sorts():
    model = trained("binary")
    scored = FRAME.lazy().filter(model.expr("proba") > 0.6).sort(model.expr("raw"), "id").collect()
    expected = FRAME.boost.predict(model, "proba").filter(pl.col("prediction") > 0.6).sort("prediction", "id")
    assert 0 < len(scored) < len(FRAME)
    assert_frame_equal(scored, expected.drop("prediction"))


def test_a_filter_is_applied_before_scoring():
    frame = pl.concat([FRAME, FRAME.head(1).with_columns(city=pl.lit("Atlantis"))])
    scored = frame.lazy().boost.predict(trained("binary"), strict=True)
    assert len(scored.filter(pl.col("city") == "Oslo").collect()) == (FRAME["city"] == "Oslo").sum()


def test_the_expression_can_be_pickled():
    model = trained("multiclass")
    expression = pickle.loads(pickle.dumps(model.expr("proba")))
    assert_series_equal(FRAME.select(expression).to_series(), model.predict(FRAME, "proba"))


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_a_column_of_that_name_is_replaced(kind):
    model = trained("binary")
    scored = kind(FRAME).boost.predict(model, name="id")
    assert type(scored) is kind
    assert_frame_equal(scored.lazy().collect(), FRAME.with_columns(id=model.predict(FRAME)))


def test_other_tables_are_scored_in_order():
    model = trained("squared_error")
    table = FRAME.to_arrow()
    for data in (table.to_reader(100), pyarrow.dataset.dataset(table.to_batches(100)), FRAME.to_pandas()):
        assert_series_equal(model.predict(data), model.predict(FRAME), check_exact=True)


def test_binary_outputs_follow_from_the_raw_score():
    model = trained("binary")
    scores = raw(model, FRAME)
    np.testing.assert_allclose(model.predict(FRAME, "proba"), 1 / (1 + np.exp(-scores)), rtol=1e-12)
    np.testing.assert_array_equal(model.predict(FRAME), scores > 0)


def test_multiclass_outputs_follow_from_the_raw_scores():
    model = trained("multiclass")
    powers = np.exp(raw(model, FRAME))
    probabilities = model.predict(FRAME, "proba").struct.unnest().to_numpy()
    np.testing.assert_allclose(probabilities, powers / powers.sum(axis=1, keepdims=True), rtol=1e-12)
    assert model.predict(FRAME).to_list() == [model.classes[at] for at in powers.argmax(axis=1)]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("max_depth", [2, 6, 12])
def test_the_leaves_decide_the_score(objective, max_depth):
    model = mixed(objective=objective).boost.fit("y", n_estimators=1, max_depth=max_depth)
    scored = FRAME.select(leaf=model.expr("leaf"), raw=model.expr("raw"))
    assert 1 < scored["raw"].n_unique() <= scored["leaf"].n_unique() == scored.n_unique()


def test_a_large_frame_is_scored_like_its_parts():
    model = trained("multiclass")
    expected = pl.concat([model.predict(FRAME, "proba")] * 100)
    assert_series_equal(model.predict(pl.concat([FRAME] * 100), "proba"), expected, check_exact=True)

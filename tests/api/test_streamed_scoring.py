"""Scoring lazy queries and Arrow streams."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import permutations

import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from frames import KINDS, LABELS, chunked, memorise, mixed
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal, assert_series_equal

import plboost
from plboost import DataError, OptionError

FRAME = mixed(900, seed=1).drop("y").with_row_index("id")
OUTPUTS = ["value", "proba", "raw", "leaf", "shap"]
STRUCTS = pl.Series([{"a": 1, "b": {"c": "p"}}, {"a": 2, "b": {"c": "q"}}])
ARRAYS = pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int64, 2))


@cache
def trained(objective="binary"):
    return mixed(objective=objective).boost.fit("y", features=["x", "city", "day"], n_estimators=4)


def watched(frame):
    """A source, and what each of its runs was asked for: the columns, a filter and a number of rows."""
    runs = []

    def batches(columns, predicate, n_rows, batch_size):
        runs.append((columns, predicate, n_rows))
        rows = frame if predicate is None else frame.filter(predicate)
        yield from rows[: n_rows or len(rows), columns or rows.columns].iter_slices(100)

    return register_io_source(batches, schema=frame.schema), runs


def test_columns_filters_and_limits_are_pushed_to_the_source():
    source, runs = watched(FRAME)
    scored, expected = source.boost.predict(trained()), FRAME.boost.predict(trained())
    assert not runs
    for query in (
        lambda frame: frame.filter(pl.col("id") < 50).select("prediction"),
        lambda frame: frame.select("flag"),
        lambda frame: frame.head(7),
    ):
        assert_frame_equal(query(scored).collect(), query(expected))
    filtered, unscored, limited = runs
    assert set(filtered[0]) == {"id", "x", "city", "day"}
    assert filtered[1].meta.root_names() == ["id"]
    assert (unscored[0], limited[2]) == (["flag"], 7)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_the_expression_works_in_conditions(engine, output):
    def query(frame, label, value):
        return frame.select(a=pl.when(label == "low").then(value), b=pl.when("flag").then(None).otherwise(value))

    model = trained("multiclass")
    scored = FRAME.boost.predict(model, name="label").boost.predict(model, output)
    found = query(watched(FRAME)[0], model.expr(), model.expr(output)).collect(engine=engine)
    assert_frame_equal(found, query(scored, pl.col("label"), pl.col("prediction")), check_exact=True)


def test_a_new_model_can_be_called_from_many_threads_at_once():
    known = trained("multiclass")
    frames = [FRAME, FRAME.cast({"x": pl.Float32, "city": pl.Categorical}), FRAME.cast({"day": pl.Datetime("ms")})]
    jobs = [(frame, output) for frame in frames for output in OUTPUTS]
    model = plboost.load(known.to_bytes())  # with nothing laid out for scoring yet

    def score(job):
        return watched(job[0])[0].select(model.expr(job[1])).collect().to_series()

    with ThreadPoolExecutor(8) as pool:
        for job, found in zip(jobs, pool.map(score, jobs), strict=True):
            assert_series_equal(found, known.predict(*job), check_exact=True)


@pytest.mark.parametrize(("kind", "other"), list(permutations(KINDS, 2)))
def test_another_kind_is_refused_from_the_schema(kind, other):
    model = memorise(KINDS[kind][0], "reading")
    for values in KINDS[other]:
        source, runs = watched(values.to_frame("reading"))
        with pytest.raises(DataError, match="'reading' holds"):
            source.boost.predict(model)
        assert not runs


@pytest.mark.parametrize("kind", KINDS)
def test_every_dtype_of_the_kind_passes_without_being_read(kind):
    model = memorise(KINDS[kind][0])
    for values in (*KINDS[kind], pl.Series([None])):
        source, runs = watched(values.to_frame("x"))
        scored = source.boost.predict(model, strict=values.dtype != pl.Null)
        assert not runs
        assert_frame_equal(scored.collect(), values.to_frame("x").boost.predict(model))


@pytest.mark.parametrize("values", [STRUCTS, ARRAYS, pl.Series([1, 2])], ids=["struct", "array", "number"])
def test_another_shape_is_refused_from_the_schema(values):
    model = memorise(values)
    watched(values.to_frame("x"))[0].boost.predict(model)
    for other in (
        pl.Series([{"a": "1", "b": {"c": "p"}}]),
        pl.Series([{"a": 1}]),
        pl.Series([[1, 2, 3]], dtype=pl.Array(pl.Int64, 3)),
        pl.Series([["a", "b"]], dtype=pl.Array(pl.String, 2)),
        pl.Series([[1, 2]]),
        pl.Series([b"1"]),
        pl.Series([object()], dtype=pl.Object),
    ):
        for source in (watched(other.to_frame("x"))[0], other.to_frame("x").lazy()):
            with pytest.raises(DataError, match="'x"):
                source.boost.predict(model)


def test_an_offset_of_the_wrong_dtype_is_refused_from_the_schema():
    model = mixed().with_columns(base=1.0).boost.fit("y", offset="base", n_estimators=1)
    with pytest.raises(DataError, match="offset 'base' must hold numbers"):
        watched(FRAME.with_columns(base=pl.lit("1")))[0].boost.predict(model)


def test_a_column_of_nulls_is_accepted_whatever_its_dtype(tmp_path):
    path, empty = tmp_path / "rows.csv", FRAME.with_columns(x=pl.lit(None, pl.String))
    empty.write_csv(path)
    scan = pl.scan_csv(path, try_parse_dates=True)
    assert scan.collect_schema()["x"] == pl.String
    for source in (scan, empty.lazy()):
        assert_series_equal(source.boost.predict(trained()).collect()["prediction"], trained().predict(empty))
        with pytest.raises(DataError, match="'x' holds categories"):
            source.with_columns(x=pl.when(id=899).then(pl.lit("last"))).boost.predict(trained())


def test_python_code_is_never_run_to_look_for_nulls():
    calls = []
    for source in (
        FRAME.lazy().with_columns(pl.col("x").map_batches(calls.append, pl.String)),
        FRAME.lazy().cast({"x": pl.String}).map_batches(calls.append),
    ):
        with pytest.raises(DataError, match=r"(?s)'x' holds categories.*pl.lit\(None\)"):
            source.boost.predict(trained())
    assert not calls


def reader_of(table, taken):
    batches = (taken.append(batch) or batch for batch in table.to_batches(200))
    return pa.RecordBatchReader.from_batches(table.schema, batches)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_stream_is_scored_batch_by_batch(output):
    model, taken = trained("multiclass"), []
    odd = pa.array([(1, 2, 3)] * len(FRAME), pa.month_day_nano_interval())  # a type that Polars lacks
    table = FRAME.clone().to_arrow().append_column(pa.field("odd", odd.type, False, {"a": "b"}), odd)
    table = table.replace_schema_metadata({"made by": "us"})
    reader = model.transform(reader_of(table, taken), output)
    assert (reader.schema.names, taken) == ([*table.column_names, "prediction"], [])
    first = reader.read_next_batch()
    assert len(taken) == 1
    assert first["x"].buffers()[1].address == table["x"].chunk(0).buffers()[1].address
    scored = pa.Table.from_batches([first, *reader], reader.schema)
    assert scored.drop_columns("prediction").equals(table, check_metadata=True)
    assert_series_equal(
        pl.Series("prediction", scored["prediction"]), model.predict(FRAME, output), check_exact=True
    )
    for batches in ([], [table.to_batches()[0].slice(0, 0)]):
        empty = model.transform(pa.RecordBatchReader.from_batches(table.schema, batches), output).read_all()
        assert (len(empty), empty.schema) == (0, scored.schema)


@pytest.mark.parametrize("dtype", [*LABELS, pl.Int128])
def test_classes_of_any_dtype_go_to_parquet_and_ipc(dtype):
    labels = [1, 2] if dtype == pl.Int128 else ["fig", "lime"]
    frame = pl.DataFrame({"x": [0] * 200 + [1] * 200}).with_columns(
        y=pl.lit(pl.Series(labels, dtype=dtype)).gather("x")
    )
    model, file = frame.boost.fit("y", objective="binary", n_estimators=2), io.BytesIO()
    pyarrow.parquet.write_table(model.transform(reader_of(frame.drop("y").to_arrow(), [])).read_all(), file)
    assert pl.read_parquet(file.getvalue())["prediction"].to_list() == frame["y"].to_list()
    scored, file = model.transform(reader_of(frame.drop("y").to_arrow(), [])), io.BytesIO()
    with pa.ipc.new_file(file, scored.schema) as writer:
        for batch in scored:
            writer.write_batch(batch)
    found = pl.read_ipc(file.getvalue())["prediction"].alias("y")
    assert_series_equal(found, frame["y"], check_dtypes=dtype != pl.Int128)


def test_every_kind_of_stream_is_scored():
    frame, table = chunked(FRAME), FRAME.clone().to_arrow()
    n_chunks = frame.n_chunks("all")
    pandas = table.to_pandas().set_index("id")
    for stream in (frame, table, table.combine_chunks().to_batches()[0], pyarrow.dataset.dataset(table), pandas):
        scored = trained().transform(stream, "proba", name="flag").read_all()
        assert sorted(scored.column_names) == sorted(FRAME.columns)
        assert scored["flag"].to_pylist() == trained().predict(FRAME, "proba").to_list()
    assert frame.n_chunks("all") == n_chunks


def test_a_bad_stream_is_refused():
    table, model, taken = FRAME.clone().to_arrow(), trained(), []
    with pytest.raises(DataError, match="reads 'city'"):
        model.transform(reader_of(table.drop_columns("city"), taken))
    with pytest.raises(DataError, match="several columns named 'x'"):
        model.transform(reader_of(table.append_column("x", table["x"]), taken))
    with pytest.raises(OptionError, match="a column that the model reads"):
        model.transform(reader_of(table, taken), name="x")
    with pytest.raises(DataError, match="'x' holds intervals"):
        model.transform(pa.table({"x": pa.array([], pa.month_day_nano_interval()), "city": [], "day": []}))
    assert not taken
    for stream in (FRAME.lazy(), [1], FRAME["x"]):
        with pytest.raises(DataError, match="`stream`"):
            model.transform(stream)
    changed = FRAME.cast({"count": pl.Int64}).to_arrow()
    reader = model.transform(
        pa.RecordBatchReader.from_batches(table.schema, table.to_batches() + changed.to_batches())
    )
    with pytest.raises(DataError, match="changed mid-stream, in 'count'"):
        reader.read_all()
    with pytest.raises(DataError, match="'Atlantis'"):
        model.transform(FRAME.with_columns(city=pl.lit("Atlantis"), x=0), strict=True).read_all()

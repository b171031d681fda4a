"""Fits from queries and streams, within a limit on memory."""

import errno
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.dataset
import pytest
from frames import SCALARS, mixed, python, small_frames
from hypothesis import given
from hypothesis import strategies as st
from temporary import open_files

import plboost
from plboost.ingest.sources import as_source
from plboost.storage.arrays import Storage, read_ahead

FRAME = mixed(3000)
SPOOLING = {"memory_limit": "300KB", "n_estimators": 3}  # enough for the rows' state, but not for their values


def fitted(data, target="y", **options):
    return plboost.fit(data, target, **{"n_estimators": 3} | options).to_bytes()


def reader(frame, rows=250):
    return frame.to_arrow().to_reader(rows)


class Foreign:
    """Offers nothing but the C interface."""

    def __init__(self, stream):
        self.__arrow_c_stream__ = stream.__arrow_c_stream__


def in_parquet(frame, folder):
    frame.write_parquet(folder / "rows.parquet", row_group_size=700)
    return folder / "rows.parquet"


def shuffled_by_join(frame, _):
    left, right = (part.with_row_index("id").lazy() for part in (frame[:, :2], frame[:, 2:]))
    return left.join(right.reverse(), on="id").drop("id")


def from_duckdb(frame, folder):
    return pytest.importorskip("duckdb").connect().read_parquet(str(in_parquet(frame, folder)))


SOURCES = {
    "lazy": lambda frame, _: frame.lazy(),
    "scan": lambda frame, folder: pl.scan_parquet(in_parquet(frame, folder)),
    "join": shuffled_by_join,
    "dataset": lambda frame, folder: pyarrow.dataset.dataset(in_parquet(frame, folder)),
    "filtered": lambda frame, folder: pyarrow.dataset.dataset(in_parquet(frame, folder)).filter(
        pyarrow.dataset.field("y").is_valid()
    ),
    "reader": lambda frame, _: reader(frame),
    "foreign": lambda frame, _: Foreign(reader(frame)),
    "duckdb": from_duckdb,
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_source_gives_the_eager_bytes_in_memory_and_on_disk(source, tmp_path):
    options = {"subsample": 0.7, "valid": 0.2}
    expected, seen = fitted(FRAME, **options), []
    watch = {"temp_dir": tmp_path / "temp", "callbacks": [lambda _: seen.append(open_files(tmp_path / "temp"))]}
    watch["temp_dir"].mkdir()
    assert fitted(source(FRAME, tmp_path), **options, **watch) == expected
    assert fitted(source(FRAME, tmp_path), **options, **watch, memory_limit="400KB") == expected
    assert [bool(files) for files in seen] == [False] * 3 + [True] * 3
    assert not open_files(tmp_path / "temp")


def test_a_valid_stream_and_paged_bins():
    wide = FRAME.with_columns((pl.col("x") * k).sin().alias(f"x{k}") for k in range(60))
    valid = wide.head(500)
    expected = fitted(wide, valid=valid)
    assert fitted(wide, valid=valid, **SPOOLING) == expected
    assert fitted(reader(wide), valid=reader(valid), **SPOOLING) == expected


def test_every_dtype_survives_the_spool():
    rng = np.random.default_rng(0)
    columns = {f"c{at}": values.extend_constant(None, 1) for at, values in enumerate(SCALARS)}
    frame = pl.DataFrame({name: values[rng.integers(0, len(values), 400)] for name, values in columns.items()})
    number = pl.int_range(pl.len())
    frame = frame.with_columns(
        text=pl.format("a text that is too long to lie within its view {}", number % 7),
        nested=pl.when(number % 5 > 0).then(pl.struct(cs.categorical() | cs.enum() | cs.decimal(), n=number)),
        array=pl.concat_arr(number % 3, number % 11),
        holes=pl.when(number % 9 > 0).then(pl.concat_arr(number % 4, number % 13)),
        wrapped=(number % 6).ext.to(pl.Extension("wrapped", pl.Int64)),
        nothing=None,
        y=pl.Series(rng.normal(size=400)),
    ).rename({"c0": "", "c1": "^c.*$"})
    options = {"n_estimators": 10, "colsample_bynode": 0.1, "valid": 0.2}
    parts = pl.concat([frame[start : start + 100].lazy() for start in range(0, 400, 100)])
    assert fitted(parts, **options, memory_limit="80KB") == fitted(frame, **options)


@given(small_frames(), st.integers(5, 40))
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_no_batch_size_changes_the_model(frame, rows):
    assert fitted(reader(frame, rows), memory_limit=100 * len(frame)) == fitted(frame)


def test_long_runs_of_batches_are_spooled_whole_and_read_in_place(tmp_path):
    number = pl.int_range(1_300_003)
    frame = pl.select(
        n=number, price=number.cast(pl.Decimal(12, 2)), point=pl.struct(odd=number % 2 > 0, m=-number)
    )
    spooled = as_source(frame.lazy()).read(frame.columns, Storage(2 * 10**8, tmp_path))
    assert open_files(tmp_path)
    assert all(spooled[series.name].equals(series) for series in frame)
    mapping = next(line for line in Path("/proc/self/maps").read_text().splitlines() if str(tmp_path) in line)
    low, high = (int(address, 16) for address in mapping.split()[0].split("-"))
    for series in (spooled["n"], spooled["price"], spooled["point"].struct.unnest()["m"]):
        assert all(low <= chunk.buffers()[1].address < high for chunk in pa.chunked_array(series).chunks)


def test_dictionaries_may_differ_between_batches():
    frame = FRAME.sort("city").select("city", "y")
    batches = [
        pa.record_batch(
            {"city": pa.array(part["city"].to_list(), pa.string()).dictionary_encode(), "y": part["y"].to_numpy()}
        )
        for part in frame.iter_slices(100)
    ]
    stream = pa.RecordBatchReader.from_batches(batches[0].schema, batches)
    assert fitted(stream, **SPOOLING) == fitted(frame)


def test_a_categorical_keeps_its_labels_when_its_batches_are_gone():
    labels = pl.Categorical(pl.Categories.random())
    lazy = FRAME.lazy().with_columns(pl.col("city").cast(labels))
    assert fitted(lazy, **SPOOLING) == fitted(FRAME)


@pytest.mark.parametrize(
    "roles",
    [
        {"target": pl.col("y") > pl.col("y").median(), "weight": 1 / pl.len().over("size")},
        {"target": pl.nth(6) * 2, "features": ["x"], "valid": pl.int_range(pl.len()) >= 2500},
        {"target": pl.sum_horizontal(cs.float()), "features": ["count"], "weight": pl.lit(2)},
    ],
)
def test_roles_are_computed_over_all_batches(roles):
    assert fitted(reader(FRAME), **roles, **SPOOLING) == fitted(FRAME, **roles)


def test_a_query_runs_once_and_only_for_its_columns():
    calls = []

    def source(columns, *_):
        calls.append(columns)
        yield from FRAME.select(columns).iter_slices(500)

    lazy = pl.io.plugins.register_io_source(source, schema=FRAME.schema)
    options = {"features": ["x"], "weight": pl.col("day").dt.day(), "valid": 0.2}
    assert fitted(lazy, **options) == fitted(FRAME, **options)
    assert [sorted(columns) for columns in calls] == [["day", "x", "y"]]


def test_duckdb_computes_no_column_that_is_not_needed():
    query = """select range as "a.""b", range % 7 as y, error('unwanted')::int as z, interval 1 day as span
               from range(100)"""
    relation = pytest.importorskip("duckdb").connect().sql(query)
    assert plboost.fit(relation, "y", features='a."b', n_estimators=2).features == ['a."b']
    with pytest.raises(plboost.DataError, match="unwanted"):
        fitted(relation, features="z")
    with pytest.raises(plboost.DataError, match="'span' holds intervals"):
        fitted(relation, features="span")


def test_a_dataset_of_a_one_shot_stream_can_be_rebuilt_and_frees_its_files(tmp_path):
    with plboost.Dataset(reader(FRAME), "y", features=["x"], temp_dir=tmp_path, **SPOOLING) as dataset:
        assert dataset.fit(features=["city", "day"]).to_bytes() == fitted(FRAME, features=["city", "day"])
        assert open_files(tmp_path)
    assert not open_files(tmp_path)


def failing(error):
    batches = FRAME.to_arrow().to_batches(250)

    def generate():
        yield from batches[:8]
        if isinstance(error, BaseException):
            raise error
        yield error(batches[8])

    return pa.RecordBatchReader.from_batches(batches[0].schema, generate())


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (
            lambda: failing(OSError("line dropped")),
            plboost.DataError,
            "`data` could not be read as a table: line dropped",
        ),
        (lambda: Foreign(failing(OSError("line dropped"))), plboost.DataError, "line dropped"),
        (lambda: failing(KeyboardInterrupt()), KeyboardInterrupt, None),
        (lambda: failing(RuntimeError("Query interrupted")), KeyboardInterrupt, None),  # as DuckDB raises it
        (lambda: Foreign(failing(KeyboardInterrupt())), KeyboardInterrupt, None),
        (lambda: failing(lambda batch: batch.drop_columns("x")), plboost.DataError, "'x' was double.*absent"),
        (
            lambda: failing(lambda batch: batch.set_column(0, "x", pa.array(range(250)))),
            plboost.DataError,
            "changed mid-stream: column 'x' was double, and is now int64",
        ),
        (
            lambda: pl.concat([FRAME.lazy()] * 8 + [FRAME.lazy().with_columns(x=pl.col("city").cast(float))]),
            plboost.DataError,
            "could not be read as a table: conversion",
        ),
    ],
)
def test_a_source_that_fails_half_way_gives_no_model_and_leaves_no_file(source, error, message, tmp_path):
    with pytest.raises(error, match=message):
        fitted(source(), temp_dir=tmp_path, **SPOOLING)
    assert not open_files(tmp_path)
    assert not list(tmp_path.iterdir())


def test_what_is_left_of_a_stream_is_not_taken_for_all_of_it():
    batches = FRAME.to_arrow().to_batches(250)
    spoilt = pa.RecordBatchReader.from_batches(batches[0].schema, [batches[0].drop_columns("x"), *batches[1:]])
    with pytest.raises(plboost.DataError, match="changed mid-stream"):
        fitted(spoilt)
    with pytest.raises(plboost.DataError, match="`data` is a stream that has been read already"):
        fitted(spoilt)
    with pytest.raises(plboost.DataError, match="`valid` is a stream that has been read already"):
        fitted(stream := reader(FRAME), valid=stream)


def test_a_column_that_polars_cannot_read_may_be_beside_the_features():
    spans = pa.array([(1, 2, 3)] * len(FRAME), pa.month_day_nano_interval())
    table = FRAME.to_arrow().append_column("span", spans)
    model = plboost.fit(table, pl.col("y") * 1, features=FRAME.columns[:-1], n_estimators=3)
    assert model.to_bytes() == fitted(FRAME, pl.col("y") * 1)
    for source in (table, table.to_reader(250), pyarrow.dataset.dataset(table)):
        assert model.predict(source).equals(model.predict(FRAME))


@pytest.mark.parametrize("source", [FRAME.lazy().head(0), reader(FRAME.head(0))])
def test_an_empty_source(source):
    with pytest.raises(plboost.DataError, match="no rows"):
        fitted(source)


def test_a_bad_temp_dir_is_refused_before_the_stream_is_read(tmp_path):
    stream = reader(FRAME)
    with pytest.raises(plboost.OptionError, match=r"`temp_dir` .*absent.* cannot be written"):
        fitted(stream, temp_dir=tmp_path / "absent")
    assert fitted(stream) == fitted(FRAME)


def test_a_full_disk_is_an_error():
    pytest.importorskip("resource")
    script = """
import resource, numpy as np, polars as pl, plboost
frame = pl.DataFrame(np.random.default_rng(0).random((20_000, 100)))
frame.head(50).boost.dataset("column_0")
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
for data in (frame.lazy(), frame, frame.to_arrow().to_reader(10)):  # the last fails with bytes still buffered
    try:
        plboost.Dataset(data, "column_0", memory_limit="2MB", n_estimators=1)
    except plboost.OptionError as error:
        print("no room" in str(error) and "`temp_dir`" in str(error))
"""
    assert python(script).split() == ["True"] * 3


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="the blocks are written instead")
def test_blocks_are_reserved_before_a_file_is_mapped(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    with pytest.raises(plboost.OptionError, match=r"no room.*No space left"):
        Storage(10).zeros((100,), np.uint8)


def test_a_limit_too_small_for_the_rows_says_what_would_do():
    with pytest.raises(plboost.OptionError, match=r"`memory_limit` is 1,000 bytes.* 3,000 rows") as caught:
        fitted(FRAME.lazy(), memory_limit=1000)
    enough = str(caught.value).partition("Set it to ")[2].split()[0]
    assert fitted(FRAME.lazy(), memory_limit=enough) == fitted(FRAME)
    with pytest.raises(plboost.OptionError, match="`memory_limit`"):
        FRAME.boost.dataset("y").fit(memory_limit=1000)


def test_converted_columns_go_to_a_file_too(tmp_path):
    frame = FRAME.with_columns(price=(pl.col("x") * 100).round().cast(pl.Int64) * Decimal("0.01"))
    with frame.boost.dataset("y", temp_dir=tmp_path, **SPOOLING) as dataset:
        assert open_files(tmp_path)
        assert dataset.fit().to_bytes() == fitted(frame)


def test_storage_counts_what_lives_and_shares_few_files(tmp_path):
    storage = Storage(1000, tmp_path)
    kept, paged = storage.zeros((100,), np.int64), [storage.zeros((10, 100), np.uint16) for _ in range(500)]
    for number, array in enumerate(paged):
        assert not array.any()
        array[:] = number
        read_ahead(array[3:])
    assert [(array.min(), array.max()) for array in paged] == [(number, number) for number in range(500)]
    assert (storage.in_memory, storage.has_room(200), storage.has_room(201)) == (800, True, False)
    assert 0 < len(open_files(tmp_path)) < 60
    del kept, paged, array
    assert (storage.in_memory, storage.in_files, open_files(tmp_path)) == (0, 0, [])

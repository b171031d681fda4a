"""Kernels read the caller's own buffers, and no matrix of floats is made."""

import tracemalloc

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import plboost
from plboost.index.binning import Binner

N = pl.when(pl.col("n") % 11 > 0).then("n")
TEXT = (N % 5).cast(pl.String)
COLUMNS = {
    **{
        str(dtype): (N % 100).cast(dtype)
        for dtype in (pl.Int8, pl.UInt16, pl.Int32, pl.UInt64, pl.Float32, pl.Float64)
    },
    **{str(dtype): N.cast(dtype) for dtype in (pl.Date, pl.Time, pl.Duration("ms"), pl.Datetime("us", "UTC"))},
    "Boolean": N % 3 == 0,
    "Enum": TEXT.cast(pl.Enum(list("43210"))),
    "Categorical": TEXT.cast(pl.Categorical),
    "Struct": pl.struct(a=N % 7, b=N.cast(pl.Float64)),
    "Array": pl.concat_arr(N % 7, N % 5, N).cast(pl.Array(pl.Int16, 3)),
}


def buffers(series):
    """Per chunk and feature, as Polars holds them: the bits at which its values and its validity start."""
    for chunk in series.to_physical().get_chunks():
        array = chunk.to_arrow()
        if pa.types.is_struct(array.type):
            parts = [(array.field(k), 0) for k in range(array.type.num_fields)]
        elif pa.types.is_fixed_size_list(array.type):
            parts = [(array.flatten(), k) for k in range(array.type.list_size)]
        else:
            parts = [(array, 0)]
        for part, phase in parts:
            (validity, values), first, width = part.buffers(), part.offset + phase, part.type.bit_width
            yield width, (8 * values.address + first * width, 8 * validity.address + first)


@pytest.mark.parametrize("name", COLUMNS)
def test_readers_point_into_the_callers_buffers(name, monkeypatch):
    parts = [
        pl.select(n=pl.int_range(500)).select(x=COLUMNS[name], y=pl.col("n") % 15 + pl.col("n") // 50).rechunk()
        for _ in range(3)
    ]
    frame = pl.concat([part.slice(start, 300) for part, start in zip(parts, (0, 13, 171), strict=True)])
    widths, own = zip(*buffers(frame["x"]), strict=True)
    bind, bound = Binner.bind, []

    def recording(*arguments):
        readers, owners = bind(*arguments)
        for values, validity, first in readers.chunks[["values", "validity", "offset"]].tolist():
            bound.append((8 * values + first * widths[0], 8 * validity + first))
        return readers, owners

    monkeypatch.setattr(Binner, "bind", recording)
    plain = {"monotone_constraints": {"x": 1}} if name == "Date" else {}  # no calendar parts, which are computed
    model = plboost.fit(frame, "y", n_estimators=5, **plain)
    assert sorted(bound) == sorted(own)
    bound.clear()
    model.predict(frame)
    assert sorted(bound) == sorted(own)
    assert frame["x"].n_chunks() == 3


def traced_peak(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Float32])
def test_a_fit_takes_two_bytes_per_cell_and_scoring_none(dtype):
    n_rows, n_features = 200_000, 50
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 20, (n_rows, n_features), np.int8)).cast(dtype)
    frame = frame.with_columns(y=pl.sum_horizontal(pl.all().cast(pl.Float64)))
    options = {"n_estimators": 3, "n_threads": 2}
    model = plboost.fit(frame.head(1000), "y", **options)
    model.predict(frame.head())  # compiling allocates too
    assert 2 * n_features < traced_peak(lambda: plboost.fit(frame, "y", **options)) / n_rows < 2.3 * n_features + 50
    assert traced_peak(lambda: model.predict(frame)) / n_rows < n_features / 2

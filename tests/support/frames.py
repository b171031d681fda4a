"""Data and small tools that the API tests share."""

import subprocess
import sys
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
from hypothesis import strategies as st

import plboost

HANG = 300  # seconds: enough to compile every kernel on a busy machine
OBJECTIVES = ["squared_error", "binary", "multiclass"]
# One tree, whose leaves are the means of their rows' targets.
EXACT = {"n_estimators": 1, "learning_rate": 1.0, "reg_lambda": 0.0, "min_child_weight": 0.0, "max_depth": 0}

INTEGERS = [pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128]
FLOATS = [pl.Float16, pl.Float32, pl.Float64]
LABELS = [pl.String, pl.Categorical, pl.Enum(["lime", "unused", "fig", "apple"])]

_DAYS = pl.Series([date(1950, 6, 1), date(1970, 1, 1), date(2031, 12, 31)])
_SPANS = pl.Series([timedelta(days=-3), timedelta(0), timedelta(milliseconds=1)])
_UNITS = ["ms", "us", "ns"]
# Three values in every dtype of each kind. Within a kind they are the same three.
KINDS = {
    "number": [pl.Series([0, 1, 100]).cast(d) for d in (*INTEGERS, *FLOATS, pl.Decimal(9, 0), pl.Decimal(9, 2))],
    "label": [pl.Series(["apple", "fig", "lime"]).cast(dtype) for dtype in LABELS],
    "naive": [_DAYS, *(_DAYS.cast(pl.Datetime(unit)) for unit in _UNITS)],
    "zoned": [
        _DAYS.cast(pl.Datetime(unit)).dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        for unit, zone in zip(_UNITS, ["UTC", "Asia/Kolkata", "America/New_York"], strict=True)
    ],
    "duration": [_SPANS.cast(pl.Duration(unit)) for unit in _UNITS],
    "time": [pl.Series([time(0), time(12), time(23, 59, 59, 999_999)])],
}
SCALARS = [
    *(values for kind in KINDS.values() for values in kind),
    pl.Series([False, True]),
    pl.Series([Decimal("-0.01"), Decimal("0.01"), Decimal("0.02")]),
]


def dtype_id(values):
    return str(values.dtype)


def mixed(n_rows=600, objective="squared_error", seed=0):
    """Features of several kinds, most with nulls, and a noisy target `y`."""
    rng = np.random.default_rng(seed)
    x, count, city = rng.normal(size=n_rows), rng.integers(0, 20, n_rows), rng.integers(0, 6, n_rows)
    flag, day = rng.random(n_rows) < 0.4, rng.integers(19_000, 19_400, n_rows)
    signal = x + (count - 10) / 8 * flag + city % 3 - 1 + (day > 19_200) - 0.5 + rng.normal(0, 0.5, n_rows)
    targets = {
        "squared_error": signal,
        "binary": signal > 0,
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(signal, [-0.7, 0.7])],
    }

    def with_nulls(values):
        return pl.Series(values).set(pl.Series(rng.random(n_rows) < 0.1), None)

    return pl.DataFrame(
        {
            "x": with_nulls(x),
            "count": with_nulls(count).cast(pl.Int16),
            "city": with_nulls(np.array(["Oslo", "Lima", "Rome", "Kyiv", "Baku", "Doha"])[city]),
            "flag": with_nulls(flag),
            "day": pl.Series(day).cast(pl.Date),
            "size": pl.Series(rng.choice(["S", "M", "L"], n_rows)).cast(pl.Categorical),
            "y": targets[objective],
        }
    )


@st.composite
def small_frames(draw):
    """Awkward little frames: ties, duplicate rows, signed zeros, extremes and columns of nulls."""
    columns = {
        "float": (pl.Float64, st.sampled_from([0.0, -0.0, 1.0]) | st.floats()),
        "int": (pl.Int64, st.integers(-2, 2) | st.integers(-(2**63), 2**63 - 1)),
        "flag": (pl.Boolean, st.booleans()),
        "text": (pl.String, st.text("aé", max_size=2)),
        "code": (pl.Categorical, st.sampled_from(["p", "q", "r"])),
    }
    row = st.tuples(*(values | st.none() for _, values in columns.values()), st.floats(-1e6, 1e6))
    rows = draw(st.lists(row, min_size=4, max_size=20))
    schema = {name: dtype for name, (dtype, _) in columns.items()} | {"y": pl.Float64}
    return pl.DataFrame(rows * draw(st.integers(1, 8)), schema, orient="row")


def shuffled(frame, seed=1):
    return frame[np.random.default_rng(seed).permutation(len(frame))]


def chunked(frame, cuts=(3, 4, 77, 301)):
    """The same rows as slices of a longer frame, with other chunk boundaries in each column."""
    columns = []
    for shift, series in enumerate(frame):
        padded = pl.concat([series.tail(3), series], rechunk=True)[min(3, len(frame)) :]
        edges = sorted({0, len(frame), *((cut + shift) % len(frame) for cut in cuts)})
        columns.append(pl.concat([padded[start:stop] for start, stop in pairwise(edges)], rechunk=False))
    return pl.DataFrame(columns)


def addresses(series):
    """Where each chunk's buffers lie."""
    chunks = pa.chunked_array(series.to_physical()).chunks
    return [(len(chunk), chunk.buffers()[1].address) for chunk in chunks]


def memorise(values, name="x", **options):
    """A model that predicts 10 times the position of each of these values, if it can tell them apart."""
    frame = pl.DataFrame([pl.Series(values).alias(name), pl.Series("y", np.arange(len(values)) * 10.0)])
    return plboost.fit(frame, "y", **EXACT | options)


def recall(model, values, name="x", **options):
    """The positions that a `memorise` model gives these values."""
    predicted = model.predict(pl.Series(values).alias(name).to_frame(), **options)
    return (predicted / 10).round(3).to_list()


def raw(model, frame):
    """The raw scores as a NumPy array, with a column per class if there are several."""
    scores = model.predict(frame, "raw")
    return (scores.struct.unnest() if scores.dtype == pl.Struct else scores).to_numpy()


def python(code, *arguments):
    """What some code prints in a new interpreter."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=HANG)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()

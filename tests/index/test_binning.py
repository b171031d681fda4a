"""Bins, against exact comparisons of Python numbers."""

import itertools

import naive
import numpy as np
import polars as pl
import pytest
import seams
from numpy.testing import assert_array_equal

from plboost.index import condensing, thresholds
from plboost.index.gradient_index import useful_threads

N = 2600
INTEGERS = [pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64]
NUMBERS = [pl.Boolean, *INTEGERS, pl.Float32, pl.Float64]
TICKS = {pl.Date: 86_400 * 10**9, pl.Datetime("ms"): 10**6, pl.Datetime("us"): 10**3, pl.Datetime("ns"): 1}
LABELS = [f"label {k}" for k in range(300)]
OTHERS = [pl.Float16, pl.Int128, pl.Decimal(12, 0), pl.Time, pl.Duration("ns"), pl.Datetime("ns", "Asia/Tokyo")]


def random_series(dtype, n=N, nulls=0.1):
    rng = np.random.default_rng(0)
    if dtype in NUMBERS:  # any bit pattern: the whole range, with NaN of either sign
        kind = pl.Series(dtype=dtype).to_numpy().dtype
        values = rng.random(n) < 0.5 if dtype == pl.Boolean else np.frombuffer(rng.bytes(n * kind.itemsize), kind)
    elif dtype in (pl.String, pl.Categorical, pl.Enum):
        values = rng.choice(LABELS, n)
    else:
        values = rng.integers(0, 60_000, n)
    return pl.Series("x", values).cast(dtype).scatter(np.flatnonzero(rng.random(n) < nulls), None)


def in_chunks(series):
    """The same values in chunks that start at odd bits and end inside a block."""
    edges = [0, 1, 4, 4, 77, 1024, 1031, 2100, len(series)]
    padded = pl.concat([series.tail(3), series], rechunk=True)
    chunked = pl.concat([padded[3 + a : 3 + b] for a, b in itertools.pairwise(edges)], rechunk=False)
    assert chunked.n_chunks() > 5
    return chunked


def expected_bins(cuts, series):
    values = series.to_physical() if series.dtype.is_temporal() else series
    return naive.bins(cuts, values.to_list(), TICKS.get(series.dtype, 1))


def assert_index_holds(index, scalars):
    bins = [expected_bins(cuts, series) for cuts, series in zip(index.cuts, scalars, strict=True)]
    hits = [np.bincount(column, minlength=cuts.n_bins) for cuts, column in zip(index.cuts, bins, strict=True)]
    assert_array_equal(seams.bins_of(index), bins)
    assert_array_equal(index.hits, np.concatenate(hits))
    assert_array_equal(index.offsets, np.cumsum([0, *map(len, hits)]))


@pytest.mark.parametrize(
    "dtype", [*NUMBERS, *TICKS, *OTHERS, pl.String, pl.Categorical, pl.Enum(LABELS)], ids=lambda d: str(d)[:30]
)
@pytest.mark.parametrize("nulls", [0, 0.1])
def test_every_dtype_in_any_chunks(dtype, nulls):
    series = random_series(dtype, nulls=nulls)
    for max_bin in (3, 12, 256, 1000):
        whole, chunked = seams.index_of(series, max_bin), seams.index_of(in_chunks(series), max_bin)
        assert_index_holds(whole, [series])
        assert_array_equal(seams.bins_of(chunked), seams.bins_of(whole))
        assert np.count_nonzero(whole.hits) > 1


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.Int32])
@pytest.mark.parametrize("common", [0, 17, np.nan, None])
@pytest.mark.parametrize("max_bin", [12, 200, 1000])
def test_columns_that_are_mostly_one_value(dtype, common, max_bin):
    rng = np.random.default_rng(0)
    rare = rng.choice([np.nan, -0.0, *range(-400, 400)], 20_000)
    values = [x if is_rare else common for x, is_rare in zip(rare, rng.random(len(rare)) < 0.05, strict=True)]
    series = pl.Series("x", values, pl.Float64).cast(dtype, strict=False)
    assert_index_holds(seams.index_of(in_chunks(series), max_bin), [series])


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.Int16, pl.Boolean, pl.Date])
@pytest.mark.parametrize(
    ("common", "has_nulls"), [(0, False), (0, True), (17, False), (np.nan, False), (None, True)]
)
def test_condensing_a_column_changes_neither_cuts_nor_bins(dtype, common, has_nulls, monkeypatch):
    rng, n_rows = np.random.default_rng(0), 6000
    rare = rng.choice([*([None] * 50 if has_nulls else []), -0.0, *range(-400, 400)], n_rows)
    values = pl.Series("x", np.where(rng.random(n_rows) < 0.1, rare, common).tolist(), pl.Float64, strict=False)
    series = values.cast(dtype) if dtype.is_float() else values.cast(pl.Int32, strict=False).cast(dtype)
    rows = rng.random(n_rows) < 0.8
    weighed = {"rows": rows, "weights": rng.integers(1, 9, rows.sum()).astype(float)}
    cases = [(series, {}), (in_chunks(series), weighed), (series, {"sparse_threshold": 0.2, "max_bin": 9})]
    assert len(condensing.condense(seams.columns_of(series)[0], None).column) < n_rows / 8
    found = [seams.index_of(own, **given) for own, given in cases]
    monkeypatch.setattr(condensing, "_FEWEST_ROWS", n_rows + 1)
    for index, (own, given) in zip(found, cases, strict=True):
        whole = seams.index_of(own, **given)
        assert index.cuts[0].feature == whole.cuts[0].feature
        assert_array_equal(index.cuts[0].points, whole.cuts[0].points)
        assert_array_equal(index.hits, whole.hits)
        assert_array_equal(index.bins(0), whole.bins(0))


def test_only_columns_that_take_long_enough_are_shared_between_threads():
    n_rows = 200_000
    varied, rare = (seams.columns_of(pl.Series("x", np.arange(n_rows) // step)) for step in (1, n_rows - 9))
    assert [useful_threads(2, columns * 20, n_rows) for columns in (varied, rare)] == [2, 1]
    assert useful_threads(2, varied, n_rows // 10) == 1


@pytest.mark.parametrize("first", [-(2**63), -70, 2**63 - 146])
def test_integers_are_looked_up_among_close_thresholds(first):
    points = first + np.arange(0, 150, 5)
    series = pl.Series("x", [-(2**63), *range(first, first + 146), None, 2**63 - 1], pl.Int64)
    for own in (points, points[:-1], points[1:]):
        assert_index_holds(seams.binned_by([seams.number_cuts("x", own)], series), [series])


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("has_grids", sorted({False, thresholds.HAS_PERMUTES}))
def test_every_length_of_the_search(dtype, has_grids, monkeypatch):
    monkeypatch.setattr(thresholds, "HAS_PERMUTES", has_grids)
    for n_points in [*range(70), 127, 128, 129, 254, 255, 256, 257, 511, 512, 527, 528, 1023, 1024, 1055, 1056]:
        series = pl.Series("x", [np.nan, np.inf, *np.arange(-1, 2 * n_points + 2) / 2], dtype)
        cuts = [seams.number_cuts("x", np.arange(n_points, dtype=float))]
        assert_index_holds(seams.binned_by(cuts, series), [series])


@pytest.mark.parametrize("inner", [pl.Boolean, pl.Int8, pl.UInt16, pl.Int32, pl.Int64, pl.Float32, pl.Float64])
@pytest.mark.parametrize("has_null_rows", [False, True])
def test_the_elements_of_an_array(inner, has_null_rows):
    arrays = random_series(inner, 3 * N).reshape((N, 3))
    if has_null_rows:
        arrays = pl.select(x=pl.when(pl.int_range(N) % 7 > 0).then(arrays)).to_series()
    assert_index_holds(seams.index_of(in_chunks(arrays)), [arrays.arr.get(k) for k in range(3)])


def test_a_null_struct_hides_its_fields():
    fields = pl.DataFrame({"a": random_series(pl.Float32), "b": random_series(pl.String)})
    hidden = fields.select(pl.when(pl.int_range(N) % 7 > 0).then(pl.all()))
    structs = fields.select(x=pl.when(pl.int_range(N) % 7 > 0).then(pl.struct("a", "b"))).to_series()
    assert_index_holds(seams.index_of(in_chunks(structs)), hidden)


def test_a_mask_selects_rows():
    frame = pl.DataFrame({"a": random_series(pl.Int64), "b": random_series(pl.String), "c": [None] * N})
    rows = np.random.default_rng(1).random(N) < 0.4
    index = seams.index_of(frame, rows=rows)
    assert_index_holds(index, frame.filter(rows))
    assert_array_equal(seams.bins_of(index), seams.bins_of(seams.index_of(frame.filter(rows))))
    assert_index_holds(seams.binned_by(index.cuts, frame, ~rows), frame.filter(~rows))
    assert_index_holds(seams.binned_by(index.cuts, frame).take(rows), frame.filter(rows))


@pytest.mark.parametrize(
    ("n_values", "max_bin", "dtype"),
    [(1000, 256, np.uint8), (255, 65536, np.uint8), (256, 257, np.uint16), (70_000, 65536, np.uint16)],
)
def test_bins_are_as_narrow_as_they_can_be(n_values, max_bin, dtype):
    index = seams.index_of(pl.Series("x", np.arange(n_values)), max_bin)
    assert index.dtype == index.by_row(1)[0].dtype == dtype
    assert_array_equal(np.unique(seams.bins_of(index)), np.arange(1, min(n_values + 1, max_bin)))


@pytest.mark.parametrize(("n_rows", "n_features"), [(1, 1), (513, 5), (700, 32), (700, 33), (70_001, 70)])
def test_the_row_major_copy(n_rows, n_features):
    index = seams.index_of(pl.DataFrame(np.random.default_rng(0).integers(0, 99, (n_rows, n_features), np.int8)))
    rows = np.concatenate(index.by_row(2)[0], axis=1)
    assert_array_equal(rows[:, :n_features], seams.bins_of(index).T)
    assert not rows[:, n_features:].any()


EDGES = sorted(
    {
        sign * 2**bits + step
        for sign in (-1, 1)
        for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64)
        for step in range(-3, 4)
    }
)
FLOATS = [-np.inf, -1e300, -0.5, -5e-324, 0.0, 5e-324, 0.1, float(np.float32(0.1)), 0.5, 127.5, 1e300]
THRESHOLDS = {
    "float64": np.unique(FLOATS + [float(edge) for edge in EDGES]),
    "int64": np.array([edge for edge in EDGES if -(2**63) <= edge < 2**63], np.int64),
    "uint64": np.array([edge for edge in EDGES if 0 <= edge < 2**64], np.uint64),
}


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("thresholds", THRESHOLDS)
def test_thresholds_of_one_dtype_against_values_of_another(thresholds, dtype):
    if dtype.is_float():
        series = pl.Series("x", [*THRESHOLDS["float64"], -0.0, np.inf, np.nan, None]).cast(dtype)
    else:
        series = pl.Series("x", EDGES, pl.Int128).cast(dtype, strict=False)
    for points in (THRESHOLDS[thresholds], THRESHOLDS[thresholds][::11]):
        assert_index_holds(seams.binned_by([seams.number_cuts("x", points)], series), [series])


@pytest.mark.parametrize(("trained", "given"), list(itertools.permutations(TICKS, 2)), ids=str)
def test_thresholds_in_one_unit_against_times_in_another(trained, given):
    points = [-(2**62), -86_400_001, -86_400_000, -1001, -1000, -1, 0, 1, 999, 1000, 86_400 * 10**9, 2**62]
    near = [point * TICKS[trained] // TICKS[given] + step for point in points for step in (-1, 0, 1)]
    physical = pl.Int32 if given == pl.Date else pl.Int64
    series = pl.Series("x", near, physical, strict=False).cast(given)
    cuts = seams.number_cuts("x", points, "datetime", TICKS[trained])
    assert_index_holds(seams.binned_by([cuts], series), [series])


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(LABELS[::-1])], ids=lambda d: str(d)[:11])
def test_labels_match_by_text_and_unseen_ones_are_missing(dtype):
    series = random_series(dtype)
    assert_index_holds(seams.binned_by([seams.category_cuts("x", LABELS[::2])], in_chunks(series)), [series])

"""Cuts are exact weighted quantiles."""

import bisect

import naive
import numpy as np
import polars as pl
import pytest
import seams
from numpy.testing import assert_array_equal

from plboost.numerics.selection import around, differing

N = 1500
TINY, HUGE = 5e-324, np.finfo(float).max
SAMPLES = {
    "smooth": lambda rng: rng.normal(size=N),
    "float32": lambda rng: rng.normal(size=N).astype(np.float32),
    "int8": lambda rng: rng.integers(-128, 128, N, np.int8),
    "constant": lambda rng: np.full(N, 3),
    "boolean": lambda rng: rng.random(N) < 0.01,
    "few": lambda rng: rng.choice(7, N, p=[0.94] + [0.01] * 6),
    "mostly zero": lambda rng: rng.normal(size=N) * (rng.random(N) < 0.3),
    "heavy ends": lambda rng: rng.normal(size=N).clip(-0.5, 0.5),
    "heavy neighbours": lambda rng: rng.zipf(1.3, N),
    "extreme floats": lambda rng: rng.choice([-np.inf, -HUGE, -TINY, -0.0, 0.0, TINY, 1e308, HUGE, np.inf], N),
    "both infinities": lambda rng: rng.choice([-np.inf, np.inf], N),
    "adjacent floats": lambda rng: 1 + rng.integers(300, size=N) * 2.0**-52,
    "around 2^53": lambda rng: 2**53 + rng.integers(-150, 150, N),
    "ends of int64": lambda rng: rng.choice([-(2**63), 1 - 2**63, -1, 2**63 - 2, 2**63 - 1], N),
    "top of uint64": lambda rng: np.uint64(2**64 - 1) - rng.integers(300, size=N, dtype=np.uint64),
}


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", SAMPLES)
def test_cuts_divide_the_values_as_the_reference_does(name, is_weighted):
    rng = np.random.default_rng(0)
    values, weights = SAMPLES[name](rng), rng.zipf(2, N).clip(max=500) if is_weighted else None
    distinct = np.unique(values).tolist()
    for max_bin in (3, 4, 8, 9, 33, 256, 65536):
        cuts = seams.cuts_of(pl.Series("x", values), max_bin, weights)
        ends = [bisect.bisect_right(distinct, point) for point in cuts.points.tolist()]
        assert ends == naive.bin_ends(values, weights if is_weighted else 1, max_bin - 1)
        assert cuts.n_bins <= max_bin


def test_cuts_of_random_mixes_of_heavy_and_light_values():
    rng = np.random.default_rng(0)
    for _ in range(300):
        weights, max_bin = rng.zipf(1.4, rng.integers(2, 60)).clip(max=300), int(rng.integers(3, 24))
        values = np.arange(len(weights))
        expected = naive.bin_ends(values, weights, max_bin - 1)
        for own, own_weights in ((values, weights), (values.repeat(weights) + 0.0, None)):
            assert np.ceil(seams.cuts_of(pl.Series("x", own), max_bin, own_weights).points).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "least", "n_distinct"),
    [("?", 0, 2), ("i1", -128, 256), ("u1", 0, 256), ("i2", -900, 2000), ("i8", -(2**63), 99), ("u8", 2**63, 99)],
)
def test_integers_of_a_short_range_are_counted_to_the_same_cuts(dtype, least, n_distinct):
    rng = np.random.default_rng(0)
    values = np.array([least + each for each in (rng.zipf(1.2, 10_000) % n_distinct).tolist()], dtype)
    distinct = np.unique(values).tolist()
    for weights in (None, rng.integers(1, 9, len(values))):
        points = seams.cuts_of(pl.Series("x", values), 33, weights).points.tolist()
        ends = [bisect.bisect_right(distinct, point) for point in points]
        assert ends == naive.bin_ends(values, 1 if weights is None else weights, 32)


LONG = 40_000
LONG_SAMPLES = {
    "smooth": lambda rng: rng.normal(size=LONG),
    "float32 with ties": lambda rng: (1000 + rng.normal(size=LONG)).astype(np.float32),
    "sorted": lambda rng: np.sort(rng.random(LONG, np.float32)),
    "skewed": lambda rng: rng.lognormal(sigma=4, size=LONG),
    "gaps": lambda rng: rng.normal(size=LONG) + 1000 * (np.arange(LONG) % 4 == 1) * rng.integers(1, 3, LONG),
    "infinities": lambda rng: np.where(
        rng.random(LONG) < 0.002, rng.choice([-np.inf, np.inf], LONG), rng.random(LONG)
    ),
    "one heavy value": lambda rng: rng.normal(size=LONG) * (rng.random(LONG) < 0.9),
    "a heavy top": lambda rng: rng.normal(size=LONG).clip(max=2.6),
    "a bin each": lambda rng: (np.arange(LONG) % 1000).astype(float),
}


@pytest.mark.parametrize("name", LONG_SAMPLES)
def test_long_columns_get_the_cuts_of_a_full_sort(name):
    series = pl.Series("x", LONG_SAMPLES[name](np.random.default_rng(0)))
    for max_bin in (3, 5, 33, 256, 1001):
        sorted_with_weights = seams.cuts_of(series, max_bin, np.full(LONG, 2))
        assert_array_equal(seams.cuts_of(series, max_bin).points, sorted_with_weights.points)


@pytest.mark.parametrize("name", ["smooth", "float32 with ties", "sorted", "infinities"])
def test_a_few_of_the_values_hold_each_rank_and_the_next_value(name):
    values, positions = LONG_SAMPLES[name](np.random.default_rng(0)), np.array([0, 7, 8, 20_000, LONG - 500])
    near, places = around(values, positions)
    ordered = np.sort(values)
    assert len(near) < LONG / 10
    assert_array_equal(near[places], ordered[positions])
    assert_array_equal(*(each[each.searchsorted(near[places], "right")] for each in (near, ordered)))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f4", "i8"])
def test_finding_the_values_that_differ(dtype):
    rng = np.random.default_rng(0)
    for length in (0, 1, 7, 63, 64, 65, 1000):
        values = np.where(rng.random(length) < 0.3, rng.choice([0, 257, 65537], length), 1).astype(dtype)
        expected = np.flatnonzero(values != 1)
        assert_array_equal(differing(values, 1, len(expected)), expected)
        assert not len(expected) or differing(values, 1, len(expected) - 1) is None
    assert differing(np.zeros(1000, dtype), 1, 10) is None


def test_cuts_lie_half_way_between_quantiles():
    assert seams.cuts_of(pl.Series("x", range(100)), 5).points.tolist() == [24.5, 49.5, 74.5]


def test_a_heavy_value_takes_one_bin_and_leaves_the_rest_to_the_others():
    values = pl.Series("x", [0] * 1000 + list(range(1, 91)))
    assert seams.cuts_of(values, 5).points.tolist() == [0.5, 30.5, 60.5]


def test_weights_near_the_limit_of_int64_do_not_overflow():
    values = pl.Series("x", range(1000))
    assert_array_equal(seams.cuts_of(values, 256, np.full(1000, 2**52)).points, seams.cuts_of(values, 256).points)


def test_missing_and_unselected_rows_are_left_out():
    rng = np.random.default_rng(0)
    values, weights, rows = rng.normal(size=N), rng.integers(1, 9, N), rng.random(N) < 0.7
    series = pl.Series("x", values).scatter(range(0, N, 5), None).scatter(range(1, N, 5), np.nan)
    counted = rows & (np.arange(N) % 5 > 1)
    cuts = seams.cuts_of(series, 16, weights[rows], rows)
    copies = seams.cuts_of(pl.Series("x", rng.permutation(values[counted].repeat(weights[counted]))), 16)
    assert_array_equal(cuts.points, copies.points)
    assert (cuts.feature.has_missing, copies.feature.has_missing) == (True, False)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["unused", "e", "d", "c", "b", "a"])])
def test_the_heaviest_labels_get_the_bins_and_ties_go_by_label(dtype):
    series = pl.Series("x", ["e", "e", "e", "d", "d", "c", "c", "b", "a", None], dtype)
    assert seams.cuts_of(series, 3).category_bins == {"c": 1, "e": 2}
    assert seams.cuts_of(series, 3, np.array([1] * 8 + [9, 99])).category_bins == {"a": 1, "e": 2}
    assert seams.cuts_of(series, 256).feature.categories == list("abcde")

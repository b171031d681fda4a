"""Cuts are exact weighted quantiles."""

import bisect

import naive
import numpy as np
import polars as pl
import pytest
import seams
from numpy.testing import assert_array_equal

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
    assert seams.cuts_of(series, 3).label_bins == {"c": 1, "e": 2}
    assert seams.cuts_of(series, 3, np.array([1] * 8 + [9, 99])).label_bins == {"a": 1, "e": 2}
    assert seams.cuts_of(series, 256).feature.labels == list("abcde")

"""Values are not rounded before they are binned."""

import math
import sys

import polars as pl
import pytest
from frames import dtype_id, memorise, recall
from hypothesis import given
from hypothesis import strategies as st

import plboost


def neighbours(first, dtype):
    return pl.Series([first + step for step in range(4)], dtype=pl.Int128).cast(dtype)


@pytest.mark.parametrize(
    "values",
    [
        neighbours(2**24, pl.Int32),
        neighbours(2**53, pl.Int64),
        neighbours(-(2**63), pl.Int64),
        neighbours(2**63 - 4, pl.Int64),
        neighbours(2**63 - 2, pl.UInt64),
        neighbours(2**64 - 4, pl.UInt64),
        neighbours(2**53, pl.Int128),
        neighbours(2**53, pl.Decimal(30, 0)),
        neighbours(1_700_000_000 * 10**9, pl.Int64).cast(pl.Datetime("ns")),
        neighbours(2**60, pl.Int64).cast(pl.Duration("ns")),
        pl.Series([1.0, 1 + 1e-9, 1 + 2e-9, 1 + 3e-9]),
        pl.Series([-5e-324, 0.0, 5e-324, 1e-323]),
        pl.Series([-math.inf, -sys.float_info.max, sys.float_info.max, math.inf]),
        pl.Series([1 + step * 2**-23 for step in range(4)], dtype=pl.Float32),
    ],
    ids=dtype_id,
)
def test_neighbours_are_separated_also_after_loading(values):
    model = memorise(values)
    assert recall(model, values) == recall(plboost.load(model.to_bytes()), values) == [0, 1, 2, 3]


@given(st.floats(allow_nan=False, max_value=sys.float_info.max))
def test_any_two_neighbouring_floats(value):
    values = [value, math.nextafter(value, math.inf)]
    assert recall(memorise(values), values) == [0, 1]


@given(st.integers(-(2**63), 2**63 - 2), st.integers(-(2**63), 2**63 - 1))
def test_any_two_neighbouring_integers_beside_a_third(value, third):
    values = sorted({value, value + 1, third})
    assert recall(memorise(values), values) == list(range(len(values)))


def test_large_integers_and_floats_are_compared_exactly():
    model = memorise(neighbours(2**53, pl.Int64))
    assert recall(model, [2.0**53, 2.0**53 + 2]) == [0, 2]


def test_a_128_bit_value_is_not_rounded_because_of_another_row():
    values = neighbours(2**53, pl.Int128)
    assert recall(memorise(values), values.extend_constant(2**64, 1)) == [0, 1, 2, 3, 3]


def test_large_integers_read_as_labels_stay_apart():
    values = neighbours(2**60, pl.Int64)
    assert recall(memorise(values, categorical="x"), values) == [0, 1, 2, 3]

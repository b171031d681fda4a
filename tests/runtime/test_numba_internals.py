"""The compiler's short cuts mean what Python and NumPy mean."""

import gc
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.extending import register_jitable

from plboost.runtime.jit import helper, kernel, pinned


@register_jitable
def weigh(row):
    total = 100 * len(row) + row.size + row.strides[0]
    for i in range(len(row)):
        total += (i + 1) * row[i]
    return total


@kernel
def index(cube, i, j, k, start, stop, out):
    row = cube[i, j]
    out[0], out[1], out[2] = cube[i, j, k], cube[i][j][k], cube[i][j, k]
    out[3], out[4], out[5] = weigh(row[start:stop]), weigh(row[start:]), weigh(row[:stop])
    out[6], out[7] = weigh(cube[i, :, k]), cube[i].size + cube[i].strides[0] + row[np.uint64(1)]
    cube[i, j, k] += 1000
    row[-1] = -7
    cube[0][j] = 3


@settings(max_examples=200)
@given(st.integers(-2, 1), st.integers(-3, 2), st.integers(-5, 4), st.integers(-8, 8), st.integers(-8, 8))
def test_indices_and_slices(i, j, k, start, stop):
    def results(function):
        cube, out = np.arange(30, dtype=np.int32).reshape(2, 3, 5), np.zeros(8, np.int64)
        function(cube, i, j, k, start, stop, out)
        return cube.tolist(), out.tolist()

    assert results(index) == results(index.py_func)


@kernel
def loop(start, stop, step):
    plain = stepped = 0
    if start > stop:
        only_here = start - stop
    for i in range(start, stop):
        for j in range(i):
            plain = 3 * plain % 1009 + j
    for i in range(start, stop, step):
        stepped = 3 * stepped % 1009 + i**2
    return plain, stepped, only_here if start > stop else 0, min(start, stop, step), max(start, 0.5)


@settings(max_examples=200)
@given(st.integers(-6, 6), st.integers(-6, 6), st.sampled_from([-2, -1, 1, 3]))
def test_ranges_variables_and_extremes(start, stop, step):
    assert loop(start, stop, step) == loop.py_func(start, stop, step)


def test_a_pinned_kernel_refuses_another_kind_of_array():
    call = pinned(kernel(lambda values: values[0]))
    assert call(np.ones(1)) == call(np.ones(1)) == 1
    for wrong in (np.ones(1, np.float32), [1.0]):
        with pytest.raises(TypeError, match="array"):
            call(wrong)


def test_compiling_leaves_the_collector_and_the_users_numba_as_they_were():
    with pytest.raises(numba.TypingError):
        kernel(lambda x: x.absent)(1)
    assert gc.isenabled()
    assert kernel(lambda x: min(x, 0))(1) == 0
    assert numba.njit(lambda: min([3, 2]))() == 2


def test_a_helper_that_a_kernel_has_specialised_still_serves_other_callers():
    last = helper(lambda unused, values, scale: values[-1] * scale)
    values = np.arange(4.0)
    assert kernel(lambda values: last(values, values, 2.0))(values) == 6
    assert numba.njit(lambda values: last(values, values[:3], 5.0))(values) == 10


class Inner(NamedTuple):
    values: np.ndarray
    is_on: bool


class Outer(NamedTuple):
    first: Inner
    weight: float
    second: Inner
    nothing: None


@helper
def total_of(inner):
    return inner.values[-1] + len(inner.values) if inner.is_on else 0


@helper
def both(a, b):
    return 1000 * total_of(a) + total_of(b)


@kernel
def pass_on(outer, out):
    chosen, pair = outer.first, (outer.second, outer.first)
    out[0], out[1] = both(outer.first, outer.second) * outer.weight, both(pair[0], pair[1])
    for turn in range(2, 5):
        made = Inner(outer.second.values[:turn], turn != 3)
        out[turn], chosen = both(chosen, made), made


def test_named_tuples_reach_helpers_whole():
    outer, out = Outer(Inner(np.arange(3), True), 0.5, Inner(np.arange(10, 17), True), None), np.zeros(5)
    call = pinned(pass_on)
    call(outer, out)
    assert out.tolist() == [2511.5, 23005, 5013, 13000, 17]
    for wrong in (outer[:3], outer._replace(second=Inner([1], True)), outer._replace(first=()), None):
        with pytest.raises(TypeError):
            call(wrong, out)


def test_an_error_passes_through_helpers():
    @helper
    def refuse(x):
        if x < 0:
            raise ValueError("negative")

    middle = helper(lambda x: refuse(x))
    outer = kernel(lambda x: (middle(x), x)[1])
    assert outer(1) == 1
    with pytest.raises(ValueError, match="negative"):
        outer(-1)

"""The machines' reductions give what one machine would compute from all of the values."""

import math

import numpy as np
import pytest
from machines import deal, on_machines
from numpy.testing import assert_array_equal

from plboost.collective.lanes import map_in_lanes
from plboost.numerics.maths import exact_mean, exact_sum, integer_weights

SIZES = [1, 2, 3, 5, 8]


@pytest.mark.parametrize("size", SIZES)
def test_gather_and_exchange_keep_the_ranks(size):
    def meet(comm):
        return comm.allgather(comm.rank), comm.alltoall([(comm.rank, to) for to in range(size)])

    for rank, (gathered, received) in enumerate(on_machines(size, meet)):
        assert gathered == list(range(size))
        assert received == [(source, rank) for source in range(size)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("shape", [(0,), (3,), (7, 10_001)], ids=str)
def test_a_sum_is_exact_and_leaves_its_terms_alone(size, shape):
    arrays = np.random.default_rng(0).integers(-(2**59), 2**59, (size, *shape))
    expected = arrays.sum(axis=0)
    for total in on_machines(size, lambda comm: comm.allreduce(arrays[comm.rank])):
        assert_array_equal(total, expected)
    assert_array_equal(arrays.sum(axis=0), expected)


def test_a_large_sum_sends_under_twice_the_array_in_few_messages():
    array = np.ones(100_000, np.int64)

    def cost(comm):
        comm.allreduce(array)
        return comm.n_messages, comm.n_bytes

    for n_messages, n_bytes in on_machines(16, cost):
        assert n_messages == 8
        assert n_bytes < 2 * array.nbytes


@pytest.mark.parametrize("size", SIZES)
def test_rows_that_name_one_machine_are_seen_together_and_come_back(size):
    keys, rows = np.random.default_rng(0).integers(40, size=500), deal(500, size)

    def count_equals(comm):
        own = keys[rows[comm.rank]]
        return comm.map_at(own % size, lambda met: np.bincount(met, minlength=40)[met], own)

    for own, counts in zip(rows, on_machines(size, count_equals), strict=True):
        assert_array_equal(counts, np.bincount(keys)[keys[own]])


def test_float_sums_and_integer_weights_are_those_of_all_rows():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=900) * 10.0 ** rng.integers(-30, 30, 900), rng.lognormal(0, 9, 900)
    rows = deal(900, 3)

    def reduce(comm):
        own = rows[comm.rank]
        means = [exact_mean(values[own], each, comm) for each in (None, weights[own])]
        assert means == [exact_mean(values, None), exact_mean(values, weights)]
        assert exact_sum(values[own], comm) == math.fsum(values)
        assert exact_sum(np.array([np.inf if comm.rank == 2 else 1.0]), comm) == np.inf
        assert_array_equal(integer_weights(weights[own], comm), integer_weights(weights)[own])

    on_machines(3, reduce)


def _triangle(number, comm):
    """Items differ in how often they meet the other machines, and in how."""
    return sum(
        int(comm.allreduce(np.array([[k]]))[0, 0]) if number % 2 else comm.global_sum(k) for k in range(number)
    )


def test_lanes_share_their_round_trips():
    def run(comm):
        return map_in_lanes(_triangle, range(20), comm, 2, most_at_once=10 + comm.rank), comm.n_messages

    for results, n_messages in on_machines(2, run):
        assert results == [number * (number - 1) for number in range(20)]
        assert n_messages == 1 + (8 + 9) + (18 + 19)  # the longest lane of each kind, in two batches


def test_an_error_in_one_lane_of_one_machine_ends_them_all():
    def fail(number, comm):
        _triangle(number, comm)
        if (number, comm.rank) == (3, 1):
            raise KeyError("here")

    with pytest.raises(KeyError, match="here"):
        on_machines(2, lambda comm: map_in_lanes(fail, range(9), comm, 1))

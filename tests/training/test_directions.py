"""The directions behind proposed crosses, beside NumPy's."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from machines import on_machines
from numpy.testing import assert_allclose, assert_array_equal

from plboost.training.tuning.directions import clustered_directions, principal_directions, second_moments


def cosine(first, second):
    return abs(first @ second) / np.linalg.norm(first) / np.linalg.norm(second)


def on_each(function, parts):
    return on_machines(len(parts), lambda comm: function(parts[comm.rank], comm))


@given(st.integers(0, 99), st.sampled_from([1e-200, 1.0, 1e200]))
def test_principal_directions_are_the_leading_eigenvectors(seed, scale):
    rng = np.random.default_rng(seed)
    vectors = np.linalg.qr(rng.normal(size=(5, 5)))[0] * [9, 3, 1, 0.3, 0.1] @ rng.normal(size=(5, 300))
    (moments,), expected = on_each(second_moments, [vectors * scale]), vectors @ vectors.T
    assert_allclose(moments / moments.trace(), expected / expected.trace(), atol=1e-6)
    for found, true in zip(
        islice(principal_directions(moments), 2), np.linalg.eigh(expected)[1].T[::-1], strict=False
    ):
        assert cosine(found, true) == pytest.approx(1, abs=1e-4)


@given(st.integers(0, 99))
def test_clusters_find_each_line_alike_on_any_machines(seed):
    rng, lines = np.random.default_rng(seed), np.array([[1, 1, 0], [1, -1, 0], [0, 0, 1]])
    vectors = (lines[rng.integers(3, size=300)] * rng.normal(size=(300, 1)) + rng.normal(size=(300, 3)) / 50).T

    def clusters(own, comm):
        return clustered_directions(own, 16, seed, comm)

    (found,) = on_each(clusters, [vectors])
    assert all(max(cosine(each, line) for each in found) > 0.99 for line in lines)
    for each in on_each(clusters, np.split(rng.permutation(vectors, axis=1), [0, 100], axis=1)):
        assert_array_equal(each, found)

"""Refitted leaves are weighted quantiles of their residuals, within the constraints."""

import numpy as np
import pytest
import seams
from numpy.testing import assert_allclose, assert_array_equal

from plboost.objectives.targets import Targets
from plboost.runtime.thread_pool import ThreadPool
from plboost.tree.grower import GROWN
from plboost.tree.refit import Refitter

DEPTH = 3
N_SPLITS, N_LEAVES = 2**DEPTH - 1, 2**DEPTH
SAMPLES = {
    "smooth": lambda rng, n: rng.normal(size=n),
    "ties": lambda rng, n: rng.integers(-2, 3, n).astype(float),
    "constant": lambda rng, n: np.full(n, 3.0),
    "sorted": lambda rng, n: np.arange(n) * 1e60,
}


def refit(residuals, leaves, weights, quantile, signs=(0,) * DEPTH, **options):
    """The leaves' values in a full tree, which splits on feature `d` at depth `d`."""
    nodes, splits = np.zeros(N_SPLITS + N_LEAVES, GROWN), np.arange(N_SPLITS)
    nodes["feature"] = nodes["left"] = -1
    nodes["feature"][splits], nodes["left"][splits] = np.log2(splits + 1), 2 * splits + 1
    nodes["cover"][N_SPLITS:] = np.bincount(leaves, weights)
    for node in splits[::-1]:
        nodes["cover"][node] = nodes["cover"][2 * node + 1 : 2 * node + 3].sum()
    raw = np.arange(len(leaves)) % 3 * residuals
    with ThreadPool(2) as pool:
        refitter = Refitter(Targets(residuals[None], weights), seams.params_of(learning_rate=0.5, **options), pool)
        numbers = (N_SPLITS + leaves).astype(np.int32)
        return 2 * refitter(quantile, residuals + raw, raw, nodes, numbers, np.array(signs, np.int8))[N_SPLITS:]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("quantile", [0.001, 0.25, 0.5, 0.875, 0.999])
@pytest.mark.parametrize("unit", [None, 1, 0.125])
def test_a_leaf_is_the_quantile_of_its_rows(name, quantile, unit):
    rng = np.random.default_rng(0)
    leaves = rng.permutation(np.repeat(np.arange(N_LEAVES), [1, 2, 3, 4, 8, 101, 400, 20_000]))
    residuals, counts = SAMPLES[name](rng, len(leaves)), rng.integers(1, 4 if unit else 2, len(leaves))
    copies = [np.repeat(residuals[leaves == leaf], counts[leaves == leaf]) for leaf in range(N_LEAVES)]
    expected = [np.quantile(values, quantile, method="averaged_inverted_cdf") for values in copies]
    assert_allclose(refit(residuals, leaves, unit and counts * float(unit), quantile), expected, rtol=1e-12)


@pytest.mark.parametrize("signs", [(1, 0, 0), (0, 0, -1), (1, -1, 1), (-1, 0, 1)], ids=str)
@pytest.mark.parametrize("bound", [0, 0.5])
def test_leaves_obey_the_constraints(signs, bound):
    rng = np.random.default_rng(0)
    for _ in range(20):
        steps, weights = rng.normal(size=N_LEAVES), rng.uniform(0.1, 10, N_LEAVES)
        values = refit(steps, np.arange(N_LEAVES), weights, 0.5, signs, max_delta_step=bound)
        assert np.abs(values).max() <= (bound or np.inf)
        for depth, sign in enumerate(signs):
            sides = sign * values.reshape(2**depth, 2, -1)
            assert (sides[:, 0].max(axis=1) <= sides[:, 1].min(axis=1)).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_leaves_in_the_right_order_are_left_alone(sign):
    steps = sign * np.arange(N_LEAVES, dtype=float)
    assert_array_equal(refit(steps, np.arange(N_LEAVES), None, 0.5, (sign,) * DEPTH), steps)

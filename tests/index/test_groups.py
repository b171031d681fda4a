"""The group builder is a stable sort by key."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from plboost.index.groups import build_groups
from plboost.runtime.thread_pool import ThreadPool


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("has_values", [False, True])
@pytest.mark.parametrize(
    ("n_pairs", "n_groups"), [(0, 3), (1, 1), (50, 400), (70_001, 1), (70_001, 37), (70_001, 30_000)]
)
def test_groups_keep_their_values_in_order(n_pairs, n_groups, has_values, n_threads):
    rng = np.random.default_rng(0)
    keys = (rng.zipf(1.2, n_pairs) % n_groups).astype(np.int32)
    values = rng.integers(2**32, size=n_pairs, dtype=np.uint32) if has_values else None
    with ThreadPool(n_threads) as pool:
        groups = build_groups(pool, keys, n_groups, values)
    order = np.argsort(keys, kind="stable")
    assert_array_equal(groups.starts, keys[order].searchsorted(np.arange(n_groups + 1)))
    assert_array_equal(groups.values, values[order] if has_values else order)

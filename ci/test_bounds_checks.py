"""Proof that Numba's bounds checks are on. ci/run.py runs it with the kernels' tests, and it fails without them.

Each array that is overrun is the start of a longer one, so nothing is harmed if they are off.
"""

import numpy as np
import pytest

from plboost.index.groups import Groups, _build
from plboost.numerics.hashing import _absorb
from plboost.runtime.thread_pool import ThreadPool


def test_a_kernel_cannot_read_past_an_array():
    with pytest.raises(IndexError):
        _absorb(np.zeros(8, np.uint64), np.zeros(8, np.uint64)[:7])


def test_a_task_cannot_write_past_an_array():
    groups = Groups(np.empty(2, np.int64), np.empty(8, np.uint32)[:7])
    with ThreadPool(2) as pool, pytest.raises(RuntimeError, match="kernel failed"):
        _build(pool.task_queue, np.zeros(8, np.int32), np.empty(0, np.uint32), np.zeros((2, 17), np.int64), groups)

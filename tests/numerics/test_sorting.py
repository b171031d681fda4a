"""Integer keys in the order of numbers."""

import numpy as np
import pytest

from plboost.numerics.sorting import as_keys, from_keys, sort_key
from plboost.runtime.jit import kernel


def ascending(dtype):
    if dtype.kind != "f":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).min + 1, 2, np.iinfo(dtype).max], dtype)
    positive = np.array([np.finfo(dtype).smallest_subnormal, 1, np.finfo(dtype).max, np.inf], dtype)
    return np.concatenate([-positive[::-1], np.zeros(1, dtype), positive])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4", "i8", "u1", "u8"])
def test_keys_keep_the_order_and_give_the_values_back(dtype):
    values = ascending(np.dtype(dtype))
    keys = as_keys(values)
    assert (keys[1:] > keys[:-1]).all()
    assert keys[1] - keys[0] == 1
    assert from_keys(keys, values.dtype).tobytes() == values.tobytes()


def test_kernels_have_the_same_keys_and_one_zero():
    values, in_kernel = np.append(ascending(np.dtype("f8")), -0.0), kernel(lambda value: sort_key(value, 0, 0))
    assert [in_kernel(value) + 2**63 for value in values] == as_keys(values).tolist()
    assert in_kernel(-0.0) == in_kernel(0.0)

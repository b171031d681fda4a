"""`tree_method="approx"` moves to a new backend each round, with the scores that the last one held."""

import pytest
from cuda_cases import assert_same_model, emulated, on_linux


@on_linux
@pytest.mark.parametrize(
    "case", [{"target": "class", "objective": "multiclass", "valid": 0.3}, {"target": "truth"}]
)
def test_the_gpu_gives_the_same_bytes(case):
    with emulated():
        assert len(
            assert_same_model(tree_method="approx", n_rows=600, max_bin=8, max_depth=3, subsample=0.8, **case)
        )

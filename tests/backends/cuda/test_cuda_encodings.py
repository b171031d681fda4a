"""Encoded features reach the GPU as any others."""

import pytest
from cuda_cases import assert_same_model, emulated, fit, on_linux

CASE = {"n_rows": 1500, "n_labels": 150, "max_bin": 16, "max_depth": 4, "valid": 0.2, "subsample": 0.8}


@on_linux
@pytest.mark.parametrize("n_rare", [0, 18], ids=["dense", "sparse"])
def test_the_gpu_gives_the_same_bytes(n_rare):
    """Encodings are in the last lines of the column matrix, wherever they are among the features."""
    case = CASE | {"n_rare": n_rare}
    assert any(cuts.feature.encoding for cuts in fit("cpu", **case).forest.cuts)
    with emulated():
        assert_same_model(**case)

"""Encoded features reach the GPU as any others."""

from cuda_cases import assert_same_model, emulated, fit, on_linux

CASE = {"n_rows": 1500, "n_labels": 150, "max_bin": 16, "max_depth": 4, "valid": 0.2, "subsample": 0.8}


@on_linux
def test_the_gpu_gives_the_same_bytes():
    assert any(cuts.feature.encoding for cuts in fit("cpu", **CASE).forest.cuts)
    with emulated():
        assert_same_model(**CASE)

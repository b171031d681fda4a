"""Encoded features reach the GPU as any others."""

import numpy as np
import pytest
from cuda_cases import assert_same_model, emulated, fit, on_linux

import plboost

CASE = {"n_rows": 1500, "n_labels": 150, "max_bin": 16, "max_depth": 4, "valid": 0.2, "subsample": 0.8}


@on_linux
@pytest.mark.parametrize("n_rare", [0, 18], ids=["dense", "sparse"])
def test_the_gpu_gives_the_same_bytes(n_rare):
    """Encodings are in the last lines of the column matrix, wherever they are among the features."""
    case = CASE | {"n_rare": n_rare}
    assert any(cuts.feature.encoding for cuts in fit("cpu", **case).forest.cuts)
    with emulated():
        assert_same_model(**case)


@on_linux
def test_words_tags_and_a_trend_give_the_same_bytes():
    pl, rng = pytest.importorskip("polars"), np.random.default_rng(0)
    chosen = rng.integers(30, size=(600, 3))
    tags = [[f"word{each}" for each in row] for row in chosen]
    frame = pl.DataFrame({"at": range(600), "tags": tags, "text": [" ".join(row[:2]) for row in tags]})
    frame = frame.with_columns(y=np.sin(chosen).sum(axis=1) + np.arange(600) / 100)
    options = {"trend": "at", "valid": 0.2, "n_estimators": 3, "max_depth": 4, "n_threads": 1}
    expected = plboost.fit(frame, "y", **options)
    assert {"words' effect", "tags' effect"} <= set(expected.trees()["encoding"])
    with emulated():
        assert plboost.fit(frame, "y", device="cuda", **options).to_bytes() == expected.to_bytes()


@on_linux
@pytest.mark.parametrize("options", [{}, {"valid": 0.2}], ids=["unwatched", "watched"])
def test_members_with_crosses_give_the_same_bytes(options):
    pytest.importorskip("polars")
    import crossed

    options = options | {
        "members": crossed.MEMBERS,
        "n_estimators": 4,
        "max_depth": 3,
        "max_bin": 16,
        "n_threads": 1,
    }
    expected = crossed.fit(**options).to_bytes()
    with emulated():
        assert crossed.fit(device="cuda", **options).to_bytes() == expected

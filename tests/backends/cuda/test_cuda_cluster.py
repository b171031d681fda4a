"""A machine with a GPU trains beside machines without."""

import numpy as np
import polars as pl
import pytest
from cuda_cases import emulated, on_linux
from machines import fit_as_worker, on_machines

import plboost


@on_linux
@pytest.mark.parametrize("owner", [0, 1, 2], ids=["all kinds of rows", "no held-out rows", "no rows"])
def test_the_model_is_that_of_one_cpu(owner):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 900))
    frame = pl.DataFrame({"x": x, "z": z, "y": x * z + rng.normal(size=900) > 0, "held": np.arange(900) < 200})
    options = {"n_estimators": 2, "max_bin": 32, "valid": "held", "min_child_samples": 4, "colsample_bytree": 0.5}

    def fit(comm):
        own = {"partitions": {comm.rank: frame[500 * comm.rank :][:500]}}
        device = {"device": "cuda" if comm.rank == owner else "cpu", "n_threads": 1}
        return fit_as_worker(comm, own, "y", options | device)

    with emulated():
        assert on_machines(3, fit) == [plboost.fit(frame, "y", **options).to_bytes()] * 3

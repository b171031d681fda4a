"""A machine with a GPU trains beside machines without."""

import numpy as np
import polars as pl
import pytest
from cuda_cases import emulated, on_linux
from machines import fit_as_worker, on_machines

import plboost


@on_linux
@pytest.mark.parametrize("owner", [0, 1, 2], ids=["all kinds of rows", "no held-out rows", "no rows"])
@pytest.mark.parametrize("target", ["y", ["x", "y"]], ids=["one output", "shared trees"])
def test_the_model_is_that_of_one_cpu(owner, target):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 900))
    frame = pl.DataFrame({"x": x, "z": z, "y": x * z + rng.normal(size=900) > 0, "held": np.arange(900) < 200})
    options = {"n_estimators": 2, "max_bin": 32, "valid": "held", "min_child_samples": 4, "colsample_bytree": 0.5}
    if target != "y":
        frame = frame.with_columns(pl.col("y").cast(pl.Float64) * 3, w=x.round(1))
        options["multi_strategy"] = "multi_output_tree"

    def fit(comm):
        own = {"partitions": {comm.rank: frame[500 * comm.rank :][:500]}}
        device = {"device": "cuda" if comm.rank == owner else "cpu", "n_threads": 1}
        return fit_as_worker(comm, own, target, options | device)

    with emulated():
        assert on_machines(3, fit) == [plboost.fit(frame, target, **options).to_bytes()] * 3

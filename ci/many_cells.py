"""Fit on more than 2^32 cells in one page, and compare with a narrow frame's model. Needs 10 GB of memory."""

import numpy as np
import polars as pl

import plboost

N_ROWS, N_COPIES = 2**22, 1030

noise, u, v, error = np.random.default_rng(0).integers(-50, 50, (4, N_ROWS), np.int8)
narrow = pl.DataFrame({"a0000": noise, "u": u, "v": v, "y": np.sin(u / 9.0) * v + error / 10})
# Ties go to the first name, so the copies are never used, and `u` and `v` lie beyond them all.
wide = narrow.with_columns(narrow["a0000"].alias(f"a{number:04}") for number in range(1, N_COPIES))
options = {"n_estimators": 1, "max_depth": 9, "memory_limit": "16GB"}
model, expected = plboost.fit(wide, "y", **options), plboost.fit(narrow, "y", **options)
assert model.trees().equals(expected.trees())
assert model.predict(wide).equals(expected.predict(narrow))
print(f"{N_ROWS * len(model.features):,} cells, {len(model.trees())} nodes: the same tree")

"""One small table with a target of each kind, and a model of each."""

import functools

import numpy as np
import polars as pl

import plboost

FEATURES = ["x", "z", "shop", "noise"]


def table(seed=0, n_rows=600):
    rng = np.random.default_rng(seed)
    x, z, noise, error = rng.normal(size=(4, n_rows))
    shop = rng.integers(4, size=n_rows)
    signal = 2 * x + z * (shop > 1) + shop / 2 + error
    columns = {"x": x, "z": z, "shop": np.array(list("abcd"))[shop], "noise": noise}
    targets = {
        "amount": np.exp(signal / 4),
        "flag": signal > 2,
        "kind": np.array(list("pqr"))[np.digitize(signal, [0, 2])],
    }
    return pl.DataFrame(columns | targets | {"w": rng.choice([0, 0.3, 1, 4], n_rows), "other": 5 - z + error})


@functools.cache
def model_of(target, **options):
    target = list(target) if isinstance(target, tuple) else target
    return plboost.fit(table(), target, **{"features": FEATURES, "n_estimators": 15, "max_depth": 3} | options)

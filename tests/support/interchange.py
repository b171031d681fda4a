"""Data and comparisons for the tests of other libraries' formats."""

import functools

import lightgbm
import numpy as np
import polars as pl
import xgboost

N = 1500


@functools.cache
def features(seed=0):
    """Nulls, zeros, ties, and more labels than one word of bits holds."""
    rng = np.random.default_rng(seed)

    def holes(values, share=0.1):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(N) < share), None)

    return pl.DataFrame(
        {
            "size": holes(rng.normal(size=N)),
            "price": rng.integers(-20, 20, N) / 10,
            "count": holes(rng.integers(-2, 4, N)),
            "city": holes([f"c{at}" for at in rng.integers(0, 70, N)]),
            "tier": rng.choice(["low", "mid", "top"], N),
        }
    )


@functools.cache
def signal():
    size, city = pl.col("size").fill_null(2.0), pl.col("city").str.slice(1).cast(int).fill_null(1)
    terms = size * pl.col("price") / 2 + (pl.col("count") == 0).fill_null(True) + (city % 3 == 1) - 0.5
    values = features().select(terms + (pl.col("tier") == "mid") * size / 2).to_series().to_numpy()
    return values + np.random.default_rng(1).normal(size=N) / 4


def target(kind):
    z = signal()
    return {
        "real": z,
        "positive": np.exp(z / 2),
        "binary": (z > 0.3).astype(int),
        "classes": np.digitize(z, [-0.2, 0.8]),
        "two": np.column_stack([z, -2 * abs(z)]),
    }[kind]


def as_pandas(frame):
    table = frame.to_pandas()
    return table.astype({name: "category" for name, dtype in frame.schema.items() if dtype == pl.String})


def train_xgboost(data, y, rounds=6, **parameters):
    extra = {"label_lower_bound": y, "label_upper_bound": y} if "aft" in parameters.get("objective", "") else {}
    matrix = xgboost.DMatrix(data, y, enable_categorical=True, nthread=1, **extra)
    return xgboost.train({"nthread": 1, "max_depth": 4, "verbosity": 0} | parameters, matrix, rounds)


def xgboost_predict(booster, data, **arguments):
    return booster.predict(xgboost.DMatrix(data, enable_categorical=True, nthread=1), **arguments)


def train_lightgbm(data, y, rounds=6, dataset=None, **parameters):
    fixed = {"num_threads": 1, "verbose": -1, "num_leaves": 12, "min_data_per_group": 5, "learning_rate": 0.3}
    return lightgbm.train(fixed | parameters, lightgbm.Dataset(data, y, **dataset or {}), rounds)


def predicted(model, frame, output="raw"):
    values = model.predict(frame, output)
    return (values.struct.unnest() if values.dtype == pl.Struct else values).to_numpy()


def assert_agree(ours, theirs, tolerance=1e-5):
    np.testing.assert_allclose(ours, np.reshape(theirs, ours.shape), rtol=tolerance, atol=tolerance)

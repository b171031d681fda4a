"""Rows whose target follows a column of many labels and the calendar."""

import functools

import numpy as np
import polars as pl

import plboost  # noqa: F401  (adds `.boost` to frames)

ZONE = "America/New_York"
QUICK = {"n_estimators": 6, "max_depth": 4, "learning_rate": 0.4}


@functools.cache
def visits(n_rows=3000, n_users=400, seed=0):
    """A user's effect is the same for every seed. `user` and `when` have nulls."""
    rng = np.random.default_rng(seed)
    users, x = rng.integers(n_users, size=n_rows), rng.normal(size=n_rows).round(2)
    when = pl.Series(1000 * rng.integers(1_600_000_000, 1_670_000_000, n_rows)).cast(pl.Datetime("ms", ZONE))
    calendar = (when.dt.weekday() > 5).to_numpy() + 1.0 * (when.dt.hour() < 8).to_numpy()
    effects = np.random.default_rng(99).normal(size=n_users)
    columns = {
        "x": x,
        "when": when.scatter(range(0, n_rows, 31), None),
        "user": pl.Series(users).cast(pl.String).scatter(range(0, n_rows, 37), None),
        "y": effects[users] + calendar + x / 2 + rng.normal(0, 0.5, n_rows),
    }
    return pl.DataFrame(columns)


def fit(frame=None, **options):
    return (visits() if frame is None else frame).boost.fit("y", **QUICK | options)


@functools.cache
def model():
    found = fit()
    assert {("user", "effect"), ("when", "weekday"), ("when", "hour")} <= encodings(found)
    return found


def encodings(model):
    return set(model.trees().drop_nulls("encoding").select("feature", "encoding").rows())


def rmse(model, frame):
    return frame.boost.evaluate(model, "rmse")["value"].item()


def shuffled(frame):
    return frame.sample(fraction=1, shuffle=True, seed=1)

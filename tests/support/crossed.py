"""A frame whose target needs crosses, and models of it."""

import functools

import numpy as np
import polars as pl

import plboost

CROSSES = [
    ("a", "/", "b"),
    {"c": -0.5, "a": 1},
    ("b", "*", "count"),
    ("shop", "&", "colour"),
    ("code", "&", "shop"),
]
MEMBERS = [
    {"crosses": CROSSES[:2], "subsample": 0.8},
    {"max_depth": 2, "learning_rate": 0.5},
    {"crosses": CROSSES[1:]},
]
FEATURES = ["c", "a", "b", "count", "shop", "colour", "code", "noise"]
OPTIONS = {"features": FEATURES, "categorical": "code", "n_estimators": 7, "max_depth": 4, "learning_rate": 0.3}


@functools.cache
def rows(n_rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    (a, c, noise), b, count = (
        rng.normal(size=(3, n_rows)).round(3),
        rng.uniform(0.5, 3, n_rows).round(3),
        rng.poisson(2, n_rows),
    )
    shop, colour, code = rng.integers(0, [[40], [3], [4]], (3, n_rows))
    y = (
        a / b
        + (a - c / 2)
        + b * count / 4
        + (shop + colour) % 2 * 2
        + (shop * code) % 3
        + rng.normal(0, 0.3, n_rows)
    )

    def holes(values):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(n_rows) < 0.04), None)

    columns = {"a": holes(a), "b": holes(b), "c": c, "count": count, "noise": noise, "code": code}
    columns |= {"shop": holes(shop.astype(str)), "colour": np.array(["red", "green", "blue"])[colour]}
    return pl.DataFrame(columns | {"y": y, "grade": np.array(["low", "mid", "top"])[np.digitize(y, [1.5, 4])]})


def strange_rows():
    """With values that training never saw."""
    frame = rows(60, seed=1).with_row_index()
    changes = {"a": [np.inf, np.nan, -1e300], "b": [0.0, -np.inf], "c": [None], "shop": ["new"], "code": [9, None]}
    places = iter(range(60))
    return frame.with_columns(
        frame[name].scatter([next(places) for _ in values], pl.Series(values, dtype=frame[name].dtype))
        for name, values in changes.items()
    ).drop("index")


def fit(frame=None, target="y", **options):
    return plboost.fit(rows() if frame is None else frame, target, **OPTIONS | options)


FITS = {
    "crosses": {"crosses": CROSSES},
    "members": {"members": MEMBERS, "target": "grade"},
    "shared trees": {"members": MEMBERS, "target": "grade", "multi_strategy": "multi_output_tree"},
    "trend": {"crosses": CROSSES, "trend": "c"},
}


@functools.cache
def trained(name):
    return fit(**FITS[name])

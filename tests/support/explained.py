"""A frame with every kind of feature, and models of it."""

import functools
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest

import plboost

N = 600
# Each means something to Polars, Vega, HTML or plboost itself.
AWKWARD = [
    *("a.b", "c[0]", 'it\'s "so"', "back\\slash", "</script><script>alert(1)</script>", "<!--<b>&amp;"),
    *("^x.*$", "*", "constructor", "(base)", "prediction", "größe 😀"),
]


def _frame():
    rng = np.random.default_rng(0)
    x, level, day, inner = (
        rng.normal(size=N),
        rng.integers(6, size=N),
        rng.integers(300, size=N),
        rng.random((N, 3)),
    )
    y = x * (level % 2) + np.sin(level) + day / 200 + inner[:, 0] - inner[:, 2]
    return pl.DataFrame(
        {
            "x": pl.Series(x).scatter(range(0, N, 9), None).scatter(range(1, N, 50), np.nan),
            "shop": pl.Series([f"shop {k}" for k in level]).scatter(range(0, N, 13), None),
            "day": pl.Series(19_000 + day).cast(pl.Date),
            "constant": np.ones(N),
            "s": pl.DataFrame({"inner": inner[:, 0]}).to_struct(),
            "a": inner[:, 1:],
            "y": y,
            "other": -x,
            "is_high": y > 1,
            "grade": np.array(["low", "mid", "top"])[np.digitize(y, [0, 1.2])],
            "count": rng.poisson(np.exp(y / 2)),
            "hours": rng.uniform(0.5, 2, N),
        }
    )


FRAME = _frame()
FITS = {
    "regression": ("y", {}),
    "binary": ("is_high", {}),
    "multiclass": ("grade", {}),
    "two targets": (["y", "other"], {}),
    "one quantile": ("y", {"objective": "quantile", "quantiles": [0.3]}),
    "exposure": ("count", {"objective": "poisson", "exposure": "hours"}),
    "no splits": ("y", {"min_split_loss": 1e12}),
}


@functools.cache
def trained(name):
    target, options = FITS[name]
    with pytest.warns(plboost.BoostWarning, match="no tree made a split") if name == "no splits" else nullcontext():
        return plboost.fit(FRAME, target, features=FRAME.columns[:6], n_estimators=8, **options)


@functools.cache
def awkward():
    """A frame whose names, labels and classes are all awkward, and its model."""
    rng = np.random.default_rng(1)
    codes = rng.integers(len(AWKWARD), size=(len(AWKWARD), N))
    columns = {name: np.array(AWKWARD)[codes[k]] if k % 2 == 0 else codes[k] for k, name in enumerate(AWKWARD)}
    frame = pl.DataFrame(columns | {"<y>": np.array(AWKWARD)[4 + 2 * ((codes[0] + codes[4] + codes[1]) // 12)]})
    return frame, plboost.fit(frame, "<y>", n_estimators=5)


def outputs(series):
    """One Series per output."""
    return series.struct.unnest().get_columns() if series.dtype == pl.Struct else [series]

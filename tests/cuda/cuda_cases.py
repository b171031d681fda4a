"""Tables to fit, and the comparison with the CPU. Nothing here needs Polars."""

import functools
import sys
from contextlib import contextmanager

import emulator
import numpy as np
import pyarrow as pa
import pytest

from plboost.model.file import to_bytes
from plboost.training.arrow import fit_table

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the emulator and NVRTC's wheels are for Linux")

# Enough rows in a block of the small device for cells to wrap around both ways, as planted faults show.
WRAPPING = {"n_rows": 1_200_000, "weight": "counts", "max_depth": 1}

# Each metric that runs on the device, with each objective that has it.
_ERRORS = ["rmse", "mae"]
POINTWISE = [
    {"objective": "squared_error", "target": ["number", "outliers"], "metric": _ERRORS},
    {"objective": "huber", "target": ["number", "positive"], "huber_slope": 0.7, "metric": ["huber", *_ERRORS]},
    {"objective": "poisson", "target": ["class", "positive"], "metric": ["poisson_deviance", *_ERRORS]},
    {"objective": "gamma", "target": "positive", "metric": ["gamma_deviance", "poisson_deviance", *_ERRORS]},
    {
        "objective": "tweedie",
        "target": ["class", "positive"],
        "tweedie_variance_power": 1.3,
        "metric": ["tweedie_deviance", "poisson_deviance", *_ERRORS],
    },
    {"objective": "binary", "target": "truth", "metric": ["logloss", "error", *_ERRORS]},
    {"objective": "multiclass", "target": "class", "metric": ["logloss", "error"]},
]


@functools.cache
def columns(n_rows, n_noise, n_labels):
    """Features of every kind, and a signal that depends on them and on where they are missing."""
    rng = np.random.default_rng(0)
    smooth, holes, other_holes = rng.normal(size=(3, n_rows))
    few, code, flag = rng.integers(5, size=n_rows), rng.integers(n_labels, size=n_rows), rng.random(n_rows) < 0.3
    gone, noise = rng.random((3, n_rows)) < 0.15, rng.normal(size=(n_noise, n_rows))
    signal = np.sin(2 * smooth) + np.where(gone[0], 2, holes) * flag + np.where(gone[1], -2, other_holes) / 2
    signal += np.where(gone[2], 1, np.sin(code * 7.0)) + few % 2 + (code + few) % 6 % 3 + noise[::-7].sum(axis=0)
    features = {
        "constant": np.ones(n_rows),
        "few": few,
        "flag": flag,
        "holes": np.where(gone[0], np.nan, holes),
        "label": pa.array(code, mask=gone[2]),
        "label_complete": (code + few) % 6,
        "other_holes": pa.array(other_holes, mask=gone[1]),
        "smooth": smooth,
        "smooth_twin": smooth,  # every gain of it is a tie
    } | {f"z{k:02}": values for k, values in enumerate(noise)}
    signal += rng.normal(size=n_rows) / 2
    is_rare = rng.random(n_rows) < 0.004
    others = {
        "number": signal,
        "positive": np.exp(signal / 2),
        "class": np.digitize(signal, [1.5, 2.5]),
        "truth": signal > 2,
        "outliers": signal + 1e6 * is_rare,
        "counts": rng.integers(1, 6, n_rows),
        "fractions": rng.lognormal(size=n_rows),
        "heavy": np.where(is_rare, 1e6, 0.5),
        "query": rng.integers(n_rows // 20 + 1, size=n_rows),
        "observed": rng.random(n_rows) < 0.7,
    }
    return features, others


def fit(device, target="number", n_rows=3001, n_noise=0, n_labels=12, **options):
    features, others = columns(n_rows, n_noise, n_labels)
    roles = [options[role] for role in ("weight", "offset", "exposure", "group", "event") if role in options]
    used = [*([target] if isinstance(target, str) else target), *roles]
    table = pa.table(features | {name: others[name] for name in used})
    defaults = {"n_estimators": 3, "learning_rate": 0.3, "max_depth": 5, "max_bin": 64, "n_threads": 1}
    return fit_table(table, target, categorical=["label", "label_complete"], device=device, **defaults | options)


def assert_same_model(device="cuda", **case):
    """Returns the nodes that split."""
    expected, model = fit("cpu", **case), fit(device, **case)
    np.testing.assert_array_equal(model.forest.nodes, expected.forest.nodes, "the models differ")
    assert to_bytes(model) == to_bytes(expected), "the models differ"
    return model.forest.nodes[model.forest.nodes["feature"] >= 0]


@contextmanager
def emulated(*args, **settings):
    """An emulator in CuPy's place. Whatever happens, it must be left with no memory in use."""
    cupy = emulator.Cupy(*args, **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        try:
            yield cupy
        finally:
            assert not cupy.cuda.runtime.allocations

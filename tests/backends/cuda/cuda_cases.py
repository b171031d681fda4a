"""Tables to fit, and the comparison with the CPU. Nothing here needs Polars."""

import functools
import sys
from contextlib import contextmanager

import emulator
import numpy as np
import pyarrow as pa
import pytest

from plboost.backends.cuda import backend, bins
from plboost.backends.cuda.gpu import Gpu
from plboost.index import gradient_index
from plboost.model.file import to_bytes
from plboost.training.arrow import fit_table

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the emulator and NVRTC's wheels are for Linux")

# Enough rows in a block of the small device for cells to wrap around both ways, as planted faults show.
WRAPPING = {"n_rows": 1_200_000, "weight": "counts", "max_depth": 1}

# Each metric that runs on the device, with each objective that has it.
_ERRORS = ["rmse", "mae"]
POINTWISE = [
    {"objective": "squared_error", "target": ["number", "outliers"], "metric": _ERRORS},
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


def rare_columns(n_rows, n_rare, n_labels):
    """Sparse features whose commonest bin is the first, the last, another or the missing one, and their signal."""
    rng, features, signal = np.random.default_rng(1), {}, np.zeros(n_rows)
    for k in range(n_rare):
        values, code = rng.normal(size=n_rows), rng.integers(n_labels, size=n_rows)
        is_rare = rng.random(n_rows) < (0.15, 0.04, 0.1, 0.003, 0.12)[k % 5]
        kinds = {
            "first": (abs(values), 0),
            "last": (-abs(values), 0),
            "middle": (np.where(values > 1, np.nan, values), 0),
            "missing": (values, np.nan),
            "label_rare": (code, 3),
            "one_hot": (1, 0),
        }
        kind = list(kinds)[k % len(kinds)]
        features[f"{kind}{k:03}"] = column = np.where(is_rare, *kinds[kind])
        signal += is_rare * (2 + 3 * np.sin(2 * np.nan_to_num(column))) * (-1) ** k / (1 + k // len(kinds))
    return features, signal


@functools.cache
def columns(n_rows, n_noise, n_labels, n_rare):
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
    rare, rare_signal = rare_columns(n_rows, n_rare, n_labels)
    features, signal = features | rare, signal + rare_signal + rng.normal(size=n_rows) / 2
    is_rare = rng.random(n_rows) < 0.004
    others = {
        "number": signal,
        "positive": np.exp(signal / 2),
        "class": np.digitize(signal, [1.5, 2.5]),
        "classes": np.digitize(signal, np.arange(-1, 5)),
        "truth": signal > 2,
        "outliers": signal + 1e6 * is_rare,
        "counts": rng.integers(1, 6, n_rows),
        "fractions": rng.lognormal(size=n_rows),
        "heavy": np.where(is_rare, 1e6, 0.5),
        "query": rng.integers(n_rows // 20 + 1, size=n_rows),
        "observed": rng.random(n_rows) < 0.7,
    }
    return features, others


def fit(device, target="number", n_rows=3001, n_noise=0, n_labels=12, n_rare=0, **options):
    features, others = columns(n_rows, n_noise, n_labels, n_rare)
    roles = [options[role] for role in ("weight", "offset", "exposure", "group", "event") if role in options]
    used = [*([target] if isinstance(target, str) else target), *roles]
    table = pa.table(features | {name: others[name] for name in used})
    defaults = {"n_estimators": 3, "learning_rate": 0.3, "max_depth": 5, "max_bin": 64, "n_threads": 1}
    labels = [name for name in features if name.startswith("label")]
    return fit_table(table, target, categorical=labels, device=device, **defaults | options)


def assert_same_model(device="cuda", **case):
    """As on the CPU with dense columns. Returns the nodes that split."""
    expected, model = fit("cpu", **case | {"sparse_threshold": 0}), fit(device, **case)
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
            runtime = cupy.cuda.runtime
            assert not (runtime.allocations or runtime.locked or runtime.streams or runtime.events)


@contextmanager
def cramped(room=None, slice_bytes=8000, page_rows=None):
    """The emulator or a GPU has only so much room for bins, and the host's pages have so many rows.

    Gives a list that gets the `Bins` of each fit: the training rows', and any held-out ones'.
    """
    divide_room, layouts = bins.divide_room, []

    def noting(gpu, parts, may_stream):
        divide_room(gpu, parts, may_stream)
        layouts.append(parts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "divide_room", noting)
        patch.setattr(bins, "_LEAST_SLICE", slice_bytes)
        if room is not None:
            patch.setattr(Gpu, "room", lambda gpu: room)
        if page_rows is not None:
            patch.setattr(gradient_index, "rows_per_page", lambda *_: page_rows)
        yield layouts

"""Small fits and predictions that, between them, reach every CPU kernel with every type that it is called with."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from plboost.api.fit import fit
from plboost.index.gradient_index import FEWEST_SPARSE
from plboost.numerics.selection import FEWEST_VALUES

_N_ROWS, _WIDTHS = 600, (256, 512)
_DENSE = ["a", "b", "category"]
_SPARSE = [f"rare {k}" for k in range(FEWEST_SPARSE)]
_SHARED = {"objective": "multiclass", "multi_strategy": "multi_output_tree"}


def warm_up() -> None:
    """Compile every CPU kernel into the cache. `python -m plboost warmup` calls this."""
    frame = _frame()
    for target, options in _fits():
        # The thread pool's kernel runs only beside a second thread, which the machine that builds an image may
        # lack.
        common: dict[str, Any] = {"features": _DENSE, "n_estimators": 2, "n_threads": 2, "progress": False}
        model = fit(frame, target, **common | options)
        for output in ("value", "leaf", "shap"):
            model.predict(frame, output)
        model.predict_row(frame.row(0, named=True))
    # Only long columns are condensed, bundled, or cut by selection, which has a form for each type of float.
    values = np.random.default_rng(0).normal(size=FEWEST_VALUES)
    long = pl.DataFrame(
        {"a": values, "b": values.astype(np.float32), "c": values > 2, "d": values > 0, "y": values}
    )
    for max_bin in _WIDTHS:
        fit(
            long,
            "y",
            features=list("abcd"),
            n_estimators=100,
            max_depth=1,
            max_bin=max_bin,
            progress=False,
        )


def _fits() -> Iterator[tuple[str, dict[str, Any]]]:
    # The kernels that read bins have a form for each width of them. With a refit, they also find the rows' leaves.
    for max_bin, features in itertools.product(_WIDTHS, [_DENSE, _DENSE + _SPARSE]):
        storage = {"max_bin": max_bin, "features": features}
        yield "time", storage | {"subsample": 0.8, "sampling_method": "gradient_based"}
        yield "time", storage | {"objective": "absolute_error", "monotone_constraints": {"a": 1}}
        yield "grade", storage | _SHARED | {"subsample": 0.8, "sampling_method": "gradient_based", "valid": 0.3}
    yield "grade", _SHARED | {"max_depth": 0, "min_child_weight": 0, "reg_lambda": 0, "split_noise": 1000}
    yield "grade", {"objective": "multiclass", "colsample_bytree": 0.8, "colsample_bynode": 0.8, "valid": 0.3}
    yield "event", {"valid": 0.3, "crosses": [("a", "+", "b")]}
    yield "event", {"interaction_constraints": [["a", "b"]], "tree_method": "approx", "metric": "f1"}
    yield "time", {"features": ["words"], "text": "words"}
    yield "grade", {"objective": "rank", "group": "query"}
    yield "time", {"objective": "aft", "event": "event", "metric": "concordance", "valid": 0.3}


def _frame() -> pl.DataFrame:
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, _N_ROWS))
    category, query = rng.integers(4, size=(2, _N_ROWS))
    features = {"a": a, "b": b, "category": category.astype(str)} | {
        name: rng.random(_N_ROWS) < 0.02 for name in _SPARSE
    }
    features["words"] = np.array(["low word", "high word"])[(a > 0).astype(int)]
    signal = a + b + category / 4 + noise
    targets = {"time": np.exp(signal), "event": signal > 0, "grade": np.digitize(signal, [-1, 1]), "query": query}
    return pl.DataFrame(features | targets)

"""The libraries, set to grow the same trees: rate 0.1, L2 of 1, a least Hessian of 1, about 256 bins.

plboost gets the Polars frame as it is. Each peer gets its favourite input ready-made, for free.
"""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import polars as pl
import polars.selectors as cs
import scipy.sparse
import xgboost
from workloads import Workload

import plboost

Predict = Callable[[], Any]  # scores the test rows
Fit = Callable[[int], Predict]  # trains for so many rounds


class Matrices(NamedTuple):
    """Row-major or CSR Float32, with codes for labels."""

    train: Any
    test: Any
    target: np.ndarray
    is_categorical: list[bool]
    query_sizes: np.ndarray | None


def contestants(work: Workload) -> dict[str, Fit]:
    data = matrices(work)
    fits: dict[str, Fit] = {
        "plboost": partial(_plboost, work),
        "xgboost": partial(_xgboost, work, data),
        "lightgbm": partial(_lightgbm, work, data, False),
        "lightgbm quantized": partial(_lightgbm, work, data, True),
    }
    if work.task.is_common and importlib.util.find_spec("hessboost"):
        fits["hessboost"] = partial(_hessboost, work, data)
    if work.task.is_common and not work.is_sparse and importlib.util.find_spec("bonsai"):
        fits["bonsai"] = partial(_bonsai, work, data)
    return fits


def matrices(work: Workload) -> Matrices:
    labels = work.train.select(cs.string())
    codes = [pl.col(s.name).cast(pl.Enum(s.drop_nulls().unique().sort()), strict=False) for s in labels]
    train, test = (
        f.drop("y", "query", strict=False).with_columns(codes).select(pl.all().to_physical())
        for f in (work.train, work.test)
    )
    form = scipy.sparse.csr_matrix if work.is_sparse else np.asarray
    return Matrices(
        form(train.cast(pl.Float32).to_numpy(order="c")),
        form(test.cast(pl.Float32).to_numpy(order="c")),
        work.train["y"].to_numpy(),
        [name in labels.columns for name in train.columns],
        work.train["query"].rle().struct.field("len").to_numpy() if "query" in work.train else None,
    )


def _trees(work: Workload) -> dict[str, Any]:
    """In the names that plboost shares with XGBoost."""
    shape = {"max_depth": 0, "max_leaves": work.leaves, "grow_policy": "lossguide"} if work.leaves else {}
    return {"max_depth": 6, "reg_lambda": 1, "min_child_weight": 1, "max_bin": 256, "learning_rate": 0.1} | shape


def _feature_types(data: Matrices) -> dict[str, Any]:
    return (
        {"feature_types": ["c" if label else "q" for label in data.is_categorical]}
        if any(data.is_categorical)
        else {}
    )


def _plboost(work: Workload, rounds: int) -> Predict:
    model = plboost.fit(work.train, "y", n_estimators=rounds, progress=False, **work.task.plboost, **_trees(work))
    return lambda: model.predict(work.test, work.task.output)


def _xgboost(work: Workload, data: Matrices, rounds: int) -> Predict:
    matrix = xgboost.QuantileDMatrix(
        data.train, data.target, group=data.query_sizes, enable_categorical=True, **_feature_types(data)
    )
    model = xgboost.train(work.task.xgboost | _trees(work), matrix, rounds)
    return lambda: model.inplace_predict(data.test)


def _hessboost(work: Workload, data: Matrices, rounds: int) -> Predict:
    import hessboost

    types = _feature_types(data)
    matrix = hessboost.DMatrix(data.train, label=data.target, **types)
    model = hessboost.train(work.task.xgboost | _trees(work), matrix, num_boost_round=rounds)
    return lambda: model.predict(hessboost.DMatrix(data.test, **types) if types else data.test)


def _bonsai(work: Workload, data: Matrices, rounds: int) -> Predict:
    """It takes the codes of labels as numbers."""
    import bonsai

    is_regression = work.task.output == "value"
    shape = {"grower": "leafwise", "max_depth": 64, "max_leaves": work.leaves}
    model = (bonsai.BonsaiRegressor if is_regression else bonsai.BonsaiClassifier)(
        n_iters=rounds,
        learning_rate=_trees(work)["learning_rate"],
        params={"tree.lambda_l2": float(_trees(work)["reg_lambda"])},
        **(shape if work.leaves else {"grower": "depthwise", "max_depth": _trees(work)["max_depth"]}),
    ).fit(data.train, data.target)
    return lambda: (model.predict if is_regression else model.predict_proba)(data.test)


def _lightgbm(work: Workload, data: Matrices, is_quantized: bool, rounds: int) -> Predict:
    options = {
        name: _trees(work)[name] for name in ("max_depth", "reg_lambda", "min_child_weight", "learning_rate")
    }
    options |= {"num_leaves": work.leaves or 64, "use_quantized_grad": is_quantized, "verbose": -1}
    matrix = lightgbm.Dataset(
        data.train,
        data.target,
        group=data.query_sizes,
        categorical_feature=np.flatnonzero(data.is_categorical).tolist(),
    )
    model = lightgbm.train(work.task.lightgbm | options, matrix, rounds)
    return lambda: model.predict(data.test)

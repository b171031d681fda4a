"""The kinds of problem: what each library calls one, and the loss that judges its predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

LEVEL = 0.9  # of the quantile task


@dataclass(frozen=True)
class Task:
    plboost: dict[str, Any]
    xgboost: dict[str, Any]  # hessboost takes the same, if it runs
    lightgbm: dict[str, Any]
    output: Literal["value", "proba", "raw"]  # of plboost's `predict`
    loss: Callable[[pl.DataFrame, np.ndarray], float]  # of the test rows and the predictions; lower is better
    is_common: bool = True  # hessboost and bonsai run only these


def rmse(test: pl.DataFrame, predicted: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - test["y"].to_numpy()) ** 2)))


def logloss(test: pl.DataFrame, predicted: np.ndarray) -> float:
    if predicted.ndim == 1:
        predicted = np.column_stack([1 - predicted, predicted])
    return float(-np.log(predicted[np.arange(len(test)), test["y"].to_numpy()].clip(1e-15)).mean())


def poisson_deviance(test: pl.DataFrame, predicted: np.ndarray) -> float:
    counts = test["y"].to_numpy()
    return float(2 * np.mean(counts * np.log(counts.clip(1) / predicted) - counts + predicted))


def pinball(test: pl.DataFrame, predicted: np.ndarray) -> float:
    errors = test["y"].to_numpy() - predicted
    return float(np.mean(errors * (LEVEL - (errors < 0))))


def negative_ndcg(test: pl.DataFrame, predicted: np.ndarray) -> float:
    """Minus NDCG@10, over the queries that have a relevant row."""
    discount = 1 / (pl.int_range(pl.len()) + 2).log(2)
    found, best = (
        ((2 ** pl.col("y").sort_by(by, descending=True) - 1) * discount).head(10).sum() for by in ("score", "y")
    )
    queries = test.select("query", pl.col("y").cast(pl.Float64), score=predicted).group_by("query")
    return -float(queries.agg(ndcg=found / best)["ndcg"].drop_nans().to_numpy().mean())


REGRESSION = Task(
    {"objective": "squared_error"}, {"objective": "reg:squarederror"}, {"objective": "regression"}, "value", rmse
)
BINARY = Task({"objective": "binary"}, {"objective": "binary:logistic"}, {"objective": "binary"}, "proba", logloss)
POISSON = Task(
    {"objective": "poisson"},
    {"objective": "count:poisson"},
    {"objective": "poisson"},
    "value",
    poisson_deviance,
    is_common=False,
)
QUANTILE = Task(
    {"objective": "quantile", "quantiles": LEVEL},
    {"objective": "reg:quantileerror", "quantile_alpha": LEVEL},
    {"objective": "quantile", "alpha": LEVEL},
    "value",
    pinball,
    is_common=False,
)
# All three pair each of a query's 32 best-scored rows with every other row.
RANKING = Task(
    {"objective": "rank", "group": "query"},
    {"objective": "rank:ndcg", "lambdarank_pair_method": "topk", "lambdarank_num_pair_per_sample": 32},
    {"objective": "lambdarank", "lambdarank_truncation_level": 32},
    "value",
    negative_ndcg,
    is_common=False,
)


def multiclass(n_classes: int) -> Task:
    return Task(
        {"objective": "multiclass"},
        {"objective": "multi:softprob", "num_class": n_classes},
        {"objective": "multiclass", "num_class": n_classes},
        "proba",
        logloss,
    )

"""The kinds of problem: what each library calls one, and the loss that judges its predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Task:
    plboost: dict[str, Any]
    xgboost: dict[str, Any]  # hessboost takes the same
    lightgbm: dict[str, Any]
    output: Literal["value", "proba", "raw"]  # of plboost's `predict`
    loss: Callable[[np.ndarray, np.ndarray], float]  # of the target and the predictions; lower is better


def rmse(target: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - target) ** 2)))


def logloss(target: np.ndarray, predicted: np.ndarray) -> float:
    if predicted.ndim == 1:
        predicted = np.column_stack([1 - predicted, predicted])
    return float(-np.log(predicted[np.arange(len(target)), target].clip(1e-15)).mean())


REGRESSION = Task(
    {"objective": "squared_error"}, {"objective": "reg:squarederror"}, {"objective": "regression"}, "value", rmse
)
BINARY = Task({"objective": "binary"}, {"objective": "binary:logistic"}, {"objective": "binary"}, "proba", logloss)


def multiclass(n_classes: int) -> Task:
    return Task(
        {"objective": "multiclass"},
        {"objective": "multi:softprob", "num_class": n_classes},
        {"objective": "multiclass", "num_class": n_classes},
        "proba",
        logloss,
    )

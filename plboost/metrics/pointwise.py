"""Metrics that are a mean over rows, and over outputs where there are several.

The twin of each `RowLoss` is in backends/cuda/metrics.cu, with its operations in the same order.
"""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from functools import partial
from typing import Any

import numpy as np

from plboost.metrics.sums import Summed, weighted
from plboost.numerics.maths import exp, log
from plboost.objectives.classification import Classification
from plboost.objectives.objective import Objective
from plboost.objectives.regression import Huber, Quantile, Tweedie
from plboost.objectives.survival import Aft
from plboost.objectives.targets import Targets


class RowLoss(IntEnum):
    """What a metric averages, for those that a backend may compute by itself."""

    SQUARED = auto()
    ABSOLUTE = auto()
    HUBER = auto()
    HALF_DEVIANCE = auto()  # of the objective's own power
    HALF_POISSON_DEVIANCE = auto()
    LOGLOSS = auto()
    ERROR = auto()


def finish(means: list[float], loss: RowLoss | None) -> float:
    """A metric, from the mean loss of each output."""
    mean = math.fsum(means) / len(means)
    if loss in (RowLoss.HALF_DEVIANCE, RowLoss.HALF_POISSON_DEVIANCE):
        return 2 * mean
    return math.sqrt(mean) if loss == RowLoss.SQUARED else mean


class Mean(Summed):
    """The metric of a function that gives each output's loss for each row."""

    def __init__(
        self, losses: Callable[[Any, Targets, np.ndarray], np.ndarray], loss: RowLoss | None = None
    ) -> None:
        super().__init__(self._terms, self._finish)
        self._losses, self._loss = losses, loss

    def __call__(self, objective: Objective, targets: Targets, raw: np.ndarray) -> float:
        """The same bits as from its sums, sooner."""
        return finish([targets.global_mean(row) for row in self._losses(objective, targets, raw)], self._loss)

    def _terms(self, objective: Objective, targets: Targets, raw: np.ndarray) -> Iterator[np.ndarray]:
        return (weighted(row, targets) for row in (1.0, *self._losses(objective, targets, raw)))

    def _finish(self, sums: list[Any]) -> float:
        weight, *totals = map(float, sums)
        return finish([total / weight for total in totals], self._loss)


@partial(Mean, loss=RowLoss.SQUARED)
def rmse(objective: Objective, targets: Targets, raw: np.ndarray) -> np.ndarray:
    return np.square(objective.point(raw) - targets.values)


@Mean
def mae(objective: Objective, targets: Targets, raw: np.ndarray) -> np.ndarray:
    return np.abs(objective.point(raw) - targets.values)


@Mean
def mape(objective: Objective, targets: Targets, raw: np.ndarray) -> np.ndarray:
    """As in scikit-learn, it is a share, and a target of 0 makes it huge."""
    return np.abs(objective.point(raw) - targets.values) / np.maximum(np.abs(targets.values), np.finfo(float).eps)


@Mean
def huber(objective: Huber, targets: Targets, raw: np.ndarray) -> np.ndarray:
    slope, squares = objective.parameter(0), np.square(raw - targets.values)
    return slope * squares / (np.sqrt(slope * slope + squares) + slope)


@Mean
def pinball(objective: Quantile, targets: Targets, raw: np.ndarray) -> np.ndarray:
    errors = targets.values - objective.mean(raw)
    return errors * (objective.quantiles[:, None] - (errors < 0))


def _half_deviances(
    objective: Tweedie, targets: Targets, raw: np.ndarray, power: float | None = None
) -> np.ndarray:
    p, y, log_y = power or objective.power, targets.values, log(targets.values)
    if p == 1:
        return y * (log_y - raw) - y + exp(raw)
    if p == 2:
        return raw - log_y + y * exp(-raw) - 1
    saturated = (y > 0) * exp((2 - p) * log_y) / ((1 - p) * (2 - p))
    return saturated - y * exp((1 - p) * raw) / (1 - p) + exp((2 - p) * raw) / (2 - p)


deviance = Mean(_half_deviances, RowLoss.HALF_DEVIANCE)
poisson_deviance = Mean(partial(_half_deviances, power=1.0), RowLoss.HALF_POISSON_DEVIANCE)


@Mean
def logloss(objective: Classification, targets: Targets, raw: np.ndarray) -> np.ndarray:
    """From the raw scores, so that no probability is rounded to 0 or clipped."""
    if len(raw) == len(targets.values):
        against = np.where(targets.values == 1, -raw, raw)
        return np.maximum(against, 0) + log(1 + exp(-np.abs(against)))
    shifted = raw - raw.max(axis=0)
    return log(sum(exp(shifted))) - np.take_along_axis(shifted, targets.values.astype(np.intp), 0)


@Mean
def brier(objective: Classification, targets: Targets, raw: np.ndarray) -> np.ndarray:
    """As in scikit-learn, it is summed over three classes or more, and is that of either of two."""
    if len(raw) == len(targets.values):
        return np.square(objective.mean(raw) - targets.values)
    squares = np.square(objective.mean(raw) - (targets.values == np.arange(len(raw))[:, None]))
    return np.atleast_2d(sum(squares)) if len(raw) > 2 else squares


@Mean
def error(objective: Classification, targets: Targets, raw: np.ndarray) -> np.ndarray:
    return objective.classify(raw) != targets.values


@Mean
def accuracy(objective: Classification, targets: Targets, raw: np.ndarray) -> np.ndarray:
    """As in scikit-learn, a row with several labels must have all of them right."""
    return (objective.classify(raw) == targets.values).all(axis=0, keepdims=True)


@Mean
def aft_nloglik(objective: Aft, targets: Targets, raw: np.ndarray) -> np.ndarray:
    return objective.terms(targets)(raw)[0]


@Mean
def coverage(objective: Objective, targets: Targets, bounds: np.ndarray) -> np.ndarray:
    """In place of raw scores it takes the lower and the upper ends of the rows' intervals."""
    return (bounds[0] <= targets.values) & (targets.values <= bounds[1])

"""Metrics that are a mean over rows, and over outputs where there are several.

The twin of each `RowLoss` is in backends/cuda/metrics.cu, with its operations in the same order.
"""

import math
from enum import IntEnum, auto

import numpy as np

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


def _mean(losses: np.ndarray, targets: Targets, loss: RowLoss | None = None) -> float:
    return finish([targets.global_mean(row) for row in losses], loss)


def rmse(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    return _mean(np.square(objective.point(raw) - targets.values), targets, RowLoss.SQUARED)


def mae(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    return _mean(np.abs(objective.point(raw) - targets.values), targets)


def huber(objective: Huber, targets: Targets, raw: np.ndarray) -> float:
    slope, squares = objective.parameter(0), np.square(raw - targets.values)
    return _mean(slope * squares / (np.sqrt(slope * slope + squares) + slope), targets)


def pinball(objective: Quantile, targets: Targets, raw: np.ndarray) -> float:
    errors = targets.values - objective.mean(raw)
    return _mean(errors * (objective.quantiles[:, None] - (errors < 0)), targets)


def deviance(objective: Tweedie, targets: Targets, raw: np.ndarray, power: float | None = None) -> float:
    p, y, log_y = power or objective.power, targets.values, log(targets.values)
    if p == 1:
        halves = y * (log_y - raw) - y + exp(raw)
    elif p == 2:
        halves = raw - log_y + y * exp(-raw) - 1
    else:
        saturated = (y > 0) * exp((2 - p) * log_y) / ((1 - p) * (2 - p))
        halves = saturated - y * exp((1 - p) * raw) / (1 - p) + exp((2 - p) * raw) / (2 - p)
    return _mean(halves, targets, RowLoss.HALF_DEVIANCE)


def logloss(objective: Classification, targets: Targets, raw: np.ndarray) -> float:
    """From the raw scores, so that no probability is rounded to 0 or clipped."""
    if len(raw) == 1:
        against = np.where(targets.values == 1, -raw, raw)
        return _mean(np.maximum(against, 0) + log(1 + exp(-np.abs(against))), targets)
    shifted = raw - raw.max(axis=0)
    return _mean(log(sum(exp(shifted))) - np.take_along_axis(shifted, targets.values.astype(np.intp), 0), targets)


def error(objective: Classification, targets: Targets, raw: np.ndarray) -> float:
    return _mean(objective.classify(raw) != targets.values, targets)


def aft_nloglik(objective: Aft, targets: Targets, raw: np.ndarray) -> float:
    return _mean(objective.terms(targets)(raw)[0], targets)

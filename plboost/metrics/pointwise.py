"""Metrics that are a mean over rows, and over outputs where there are several."""

import math

import numpy as np

from plboost.objectives.classification import Classification
from plboost.objectives.objective import Objective
from plboost.objectives.regression import Huber, Quantile, Tweedie
from plboost.objectives.survival import Aft
from plboost.objectives.targets import Targets
from plboost.runtime.maths import exact_mean, exp, log


def _mean(losses: np.ndarray, targets: Targets) -> float:
    return math.fsum(exact_mean(row, targets.weights) for row in losses) / len(losses)


def rmse(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    return math.sqrt(_mean(np.square(objective.mean(raw) - targets.values), targets))


def mae(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    return _mean(np.abs(objective.mean(raw) - targets.values), targets)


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
    return 2 * _mean(halves, targets)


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

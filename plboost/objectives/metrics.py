"""The metrics. All are weighted, and give the same bits for rows in any order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plboost.errors import OptionError, listing
from plboost.objectives.objective import Classification, Objective
from plboost.objectives.targets import Targets
from plboost.runtime.maths import exact_mean, exact_sum, exp, integer_weights, log


@dataclass(frozen=True)
class Metric:
    name: str
    compute: Callable[[Objective, Targets, np.ndarray], float]
    higher_is_better: bool = False


def _rmse(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    return math.sqrt(exact_mean(np.square(objective.mean(raw)[0] - targets.values), targets.weights))


def _mae(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    return exact_mean(np.abs(objective.mean(raw)[0] - targets.values), targets.weights)


def _logloss(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    """From the raw scores, so that no probability is rounded to 0 or clipped."""
    if len(raw) == 1:
        against = np.where(targets.values == 1, -raw[0], raw[0])
        losses = np.maximum(against, 0) + log(1 + exp(-np.abs(against)))
    else:
        shifted = raw - raw.max(axis=0)
        losses = log(np.add.reduce(exp(shifted))) - shifted[targets.values.astype(np.intp), np.arange(len(targets))]
    return exact_mean(losses, targets.weights)


def _error(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    assert isinstance(objective, Classification)
    return exact_mean(objective.classify(raw) != targets.values, targets.weights)


def _auc(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    """With several classes: each against the rest, weighted by its share."""
    weights = np.ones(len(targets), np.int64) if targets.weights is None else integer_weights(targets.weights)
    if len(raw) == 1:
        return _area(raw[0], targets.values == 1, weights)
    area = 0.0
    for position, probabilities in enumerate(objective.mean(raw)):
        if (is_positive := targets.values == position).any():
            area += _area(probabilities, is_positive, weights) * weights[is_positive].sum()
    return float(area / weights.sum())


def _area(scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(scores)
    ordered = scores[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    positives = np.add.reduceat((weights * is_positive)[order], starts)
    negatives = np.add.reduceat(weights[order], starts) - positives
    pairs = float(positives.sum()) * float(negatives.sum())
    return exact_sum(positives * (np.cumsum(negatives) - negatives / 2)) / pairs if pairs else math.nan


_METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", _rmse),
        Metric("mae", _mae),
        Metric("logloss", _logloss),
        Metric("error", _error),
        Metric("auc", _auc, higher_is_better=True),
    )
}
_SPELLINGS = {"mlogloss": "logloss", "merror": "error"}


def find_metrics(asked: str | Sequence[str] | None, objective: Objective) -> list[Metric]:
    names = objective.metrics[:1] if asked is None else [asked] if isinstance(asked, str) else asked
    ours = dict.fromkeys(_SPELLINGS.get(name, name) for name in names)
    for name in ours:
        if name not in objective.metrics:
            raise OptionError(
                f"`metric` {name!r} is not one for objective {objective.name!r}\n\n"
                f"Use {listing(objective.metrics, 20)}."
            )
    return [_METRICS[name] for name in ours]

"""Objectives for classes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from plboost.numerics.maths import exp, log
from plboost.objectives.elementwise import Loss, derivatives_of
from plboost.objectives.objective import Objective, solve_constant
from plboost.objectives.targets import Targets, TargetSchema

_LEAST_SHARE = 1e-15  # of a class that the training rows lack
_METRICS = (
    *("logloss", "error", "auc", "average_precision", "brier"),
    *("accuracy", "balanced_accuracy", "precision", "recall", "f1"),
)


class Classification(Objective):
    has_log_link = True

    def mean_hessian(self, targets: Targets) -> float:
        """That of the commonest class, as if there were no offsets."""
        sizes = np.zeros(max(2, self.n_outputs), np.int64)
        weights = targets.integer_weights()
        np.add.at(sizes, targets.values[0].astype(np.uint16), 1 if weights is None else weights)
        sizes = targets.comm.allreduce(sizes)
        share = int(sizes.max()) / int(sizes.sum())
        return share * (1 - share) * min(2, self.n_outputs)

    def event_hessian(self, targets: Targets) -> float:
        return 1.0

    def classify(self, raw: np.ndarray) -> np.ndarray:
        """The position of each row's likeliest class; of equals, the first."""
        return (raw[0] > 0).view(np.uint8) if len(raw) == 1 else raw.argmax(axis=0)


class Binary(Classification):
    name, loss = "binary", Loss.LOGISTIC
    metrics = (*_METRICS, "rmse", "mae")
    optional, roles = ("positive", "class_weight"), ("offset", "exposure")

    def mean(self, raw: np.ndarray) -> np.ndarray:
        return 1.0 / (1.0 + exp(-raw))

    def _base_score(self, targets: Targets, output: int) -> float:
        odds = _log_share(targets, 1) - _log_share(targets, 0)
        if targets.offsets is None:
            return odds
        derivatives = partial(derivatives_of, self.loss, 0.0, targets.values[0])
        return solve_constant(derivatives, targets, odds - targets.global_mean(targets.offsets))


class Multiclass(Classification):
    name, loss = "multiclass", Loss.SOFTMAX
    metrics = _METRICS
    optional, roles = ("class_weight",), ()

    def __init__(self, target: TargetSchema, options: Mapping[str, Any]) -> None:
        super().__init__(target, options)
        self.fields = [str(label) for label in target.classes or ()]

    def parameter(self, output: int) -> float:
        return float(output)

    def mean(self, raw: np.ndarray) -> np.ndarray:
        powers = exp(raw - raw.max(axis=0))
        return powers / sum(powers)  # class by class: NumPy's own sum has another order for a single row

    def _base_score(self, targets: Targets, output: int) -> float:
        return _log_share(targets, output)


def _log_share(targets: Targets, position: int) -> float:
    return float(log(max(targets.global_mean(targets.values[0] == position), _LEAST_SHARE)))

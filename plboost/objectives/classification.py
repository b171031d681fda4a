"""Objectives for classes."""

import math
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
        """That of the commonest class, as if there were no offsets. Of several labels, the mean."""
        n_scores, weights = self.n_outputs // len(targets.values), targets.integer_weights()
        sizes = np.zeros((len(targets.values), max(2, n_scores)), np.int64)
        for own, values in zip(sizes, targets.values, strict=True):
            np.add.at(own, values.astype(np.uint16), 1 if weights is None else weights)
        shares = [max(own) / sum(own) for own in targets.comm.allreduce(sizes).tolist()]
        return math.fsum(share * (1 - share) for share in shares) / len(shares) * min(2, n_scores)

    def event_hessian(self, targets: Targets) -> float:
        return 1.0

    def classify(self, raw: np.ndarray) -> np.ndarray:
        """(targets, rows): the position of the likeliest class; of equals, the first."""
        return (raw > 0).view(np.uint8) if self.loss == Loss.LOGISTIC else raw.argmax(axis=0)[None]


class Binary(Classification):
    """With several targets, each is a label that a row has or lacks."""

    name, loss = "binary", Loss.LOGISTIC
    metrics = (*_METRICS, "rmse", "mae")
    optional, roles = ("positive", "class_weight"), ("offset", "exposure")
    takes_several_targets = True

    def check(self, targets: Targets, names: list[str]) -> None:
        if self.fields:
            fix = "Each of several labels must be true or false, or 1 or 0."
            self._refuse(
                targets, (targets.values != 0) & (targets.values != 1), names, "values other than 0 and 1", fix
            )

    def mean(self, raw: np.ndarray) -> np.ndarray:
        return 1.0 / (1.0 + exp(-raw))

    def _base_score(self, targets: Targets, output: int) -> float:
        values = targets.values[output]
        odds = _log_share(targets, values == 1) - _log_share(targets, values == 0)
        if targets.offsets is None:
            return odds
        derivatives = partial(derivatives_of, self.loss, 0.0, values)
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
        return _log_share(targets, targets.values[0] == output)


def _log_share(targets: Targets, is_member: np.ndarray) -> float:
    return float(log(max(targets.global_mean(is_member), _LEAST_SHARE)))

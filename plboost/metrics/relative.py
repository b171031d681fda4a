"""`relative_loss`: the objective's loss over that of the best constant, averaged over the targets.

Early stopping follows it where no other metric can speak for the objective: with several targets, whose scales
may differ, and with a function, whose loss is known only by its gradient.
"""

import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from plboost.objectives.custom import Custom
from plboost.objectives.objective import Objective, constant_scores
from plboost.objectives.targets import Targets

Compute = Callable[[Objective, Targets, np.ndarray], float]

# Gauss-Legendre quadrature with six points, from 0 to 1. It is symmetric, and these are its lower half.
_POINTS = (0.033765242898424, 0.169395306766868, 0.380690406958402)
_WEIGHTS = (0.085662246189585, 0.180380786524069, 0.233956967286346)


class RelativeLoss(threading.local):
    """It keeps the constant's loss for the last targets that it met, since each round scores the same ones.

    Each thread keeps its own, because trials on different folds run side by side.
    """

    def __init__(self, own_loss: Compute) -> None:
        self._own_loss = own_loss
        self._targets: Targets | None = None

    def __call__(self, objective: Objective, targets: Targets, raw: np.ndarray) -> float:
        if targets is not self._targets:
            self._targets, self._base_scores = targets, objective.base_scores(targets)
            self._units = self._losses_of_constant(objective, targets)
        if isinstance(objective, Custom):
            changes = _integrals(objective, targets, constant_scores(self._base_scores, targets), raw)
        else:
            changes = self._losses(objective, targets, raw) - self._units
        return 1 + sum((changes / np.where(self._units > 0, self._units, np.inf)).tolist()) / len(changes)

    def _losses(self, objective: Objective, targets: Targets, raw: np.ndarray) -> np.ndarray:
        pairs = zip(targets.values, raw, strict=True)
        return np.array([self._own_loss(objective, replace(targets, values=y[None]), f[None]) for y, f in pairs])

    def _losses_of_constant(self, objective: Objective, targets: Targets) -> np.ndarray:
        """A function's is estimated as what each row would save by a step of its own, at the mean Hessian."""
        constant = constant_scores(self._base_scores, targets)
        if not isinstance(objective, Custom):
            return self._losses(objective, targets, constant)
        pairs = zip(*objective.call(targets, constant), strict=True)
        return np.array([targets.global_mean(g * g) / (2 * targets.global_mean(h) or 1.0) for g, h in pairs])


def _integrals(objective: Custom, targets: Targets, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Each target's change in loss between two sets of scores: the integral of the gradient along the way."""
    way, mean_gradients = end - start, np.zeros(end.shape)
    with np.errstate(all="ignore"):
        for point, weight in zip(_POINTS, _WEIGHTS, strict=True):
            for share in (point, 1 - point):
                mean_gradients += weight * objective.call(targets, start + share * way)[0]
        return np.array([targets.global_mean(each) for each in mean_gradients * way])

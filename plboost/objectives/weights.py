"""Summaries of the rows' weights that a few very heavy rows cannot dominate."""

import math

import numpy as np

from plboost.numerics.maths import exact_mean
from plboost.numerics.order import Ordered
from plboost.objectives.targets import Targets


def typical_weight(targets: Targets) -> float:
    """The mean, but at most four times the weight that nine rows in ten stay within."""
    if (weights := targets.weights) is None:
        return 1.0
    decile = Ordered(weights.copy(), None, targets.comm).at(np.array([0.9 * targets.global_count()]))
    return min(exact_mean(weights, None, targets.comm), 4 * decile.item())


def truncated_weights(targets: Targets) -> np.ndarray | None:
    """As in truncated importance sampling, no row counts for more typical rows than the root of their number."""
    if targets.weights is None:
        return None
    return np.minimum(targets.weights, typical_weight(targets) * math.sqrt(targets.global_count()))

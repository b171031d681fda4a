"""Summaries of the rows' weights that a few very heavy rows cannot dominate."""

import math

import numpy as np

from plboost.objectives.targets import Targets
from plboost.runtime.maths import exact_mean
from plboost.runtime.order import Ordered


def typical_weight(targets: Targets) -> float:
    """The mean, but at most four times the weight that nine rows in ten stay within."""
    if (weights := targets.weights) is None:
        return 1.0
    decile = Ordered(weights.copy(), None, targets.cluster).at(np.array([0.9 * targets.n_rows]))
    return min(exact_mean(weights, None, targets.cluster), 4 * decile.item())


def truncated_weights(targets: Targets) -> np.ndarray | None:
    """As in truncated importance sampling, no row counts for more typical rows than the root of their number."""
    if targets.weights is None:
        return None
    return np.minimum(targets.weights, typical_weight(targets) * math.sqrt(targets.n_rows))

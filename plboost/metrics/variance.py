"""`r2`: the share of the target's variance that the model explains, averaged over the targets."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from plboost.metrics.sums import Summed, weighted
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets

_N_TERMS = 6  # for each target
_ROUNDING = Fraction(1, 2**100)  # of the sum of squares


def _terms(objective: Objective, targets: Targets, raw: np.ndarray) -> Iterator[np.ndarray]:
    """In one pass the variance is a difference of large sums, so their products keep their rounding errors."""
    yield from (np.ones(len(targets)), weighted(1.0, targets))
    for y, estimate in zip(targets.values, objective.point(raw), strict=True):
        first, first_error = (y, 0 * y) if targets.weights is None else _two_product(y, targets.weights)
        yield weighted(np.square(estimate - y), targets)
        yield from (first, first_error, *_two_product(first, y), first_error * y)


def _finish(sums: list[Any]) -> float:
    """As in scikit-learn, it is NaN for a single row, and 1 or 0 for a constant target."""
    n_rows, weight, *rest = sums
    scores = []
    for at in range(0, len(rest), _N_TERMS):
        errors, total, squares = rest[at], sum(rest[at + 1 : at + 3]), sum(rest[at + 3 : at + _N_TERMS])
        spread = squares - total * total / weight
        scores.append(1 - float(errors) / float(spread) if spread > _ROUNDING * squares else float(errors == 0))
    return math.fsum(scores) / len(scores) if n_rows > 1 else math.nan


def _two_product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Dekker's: the rounded product, and what the rounding left out."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


r2 = Summed(_terms, _finish)

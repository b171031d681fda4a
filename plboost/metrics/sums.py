"""Metrics that follow from a few sums over the rows.

The sums are exact, so those of batches, groups or machines add up to the same bits in any order.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import Any

import numpy as np

from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets
from plboost.runtime.intrinsics import bits_of
from plboost.runtime.jit import inline, kernel

_ONE = 1 << 1075  # in the fixed point that holds every float
N_DIGITS, _DIGIT = 66, (1 << 32) - 1  # of such a number


@dataclass(eq=False)
class Summed:
    terms: Callable[[Any, Targets, np.ndarray], Iterable[np.ndarray]]  # each has a weighted value for every row
    finish: Callable[[list[Any]], float]  # of their totals: Fractions, or floats if they are not finite

    def __call__(self, objective: Objective, targets: Targets, raw: np.ndarray) -> float:
        (own,) = self.sums(objective, targets, raw, np.zeros(len(targets), np.int64), 1)
        return self.value(sum(targets.comm.allgather(own)))

    def sums(
        self, objective: Objective, targets: Targets, raw: np.ndarray, groups: np.ndarray, n_groups: int
    ) -> np.ndarray:
        """An entry for each group, by the rows' numbers of them. Entries can be added to each other."""
        return np.stack([exact_sums(each, groups, n_groups) for each in self.terms(objective, targets, raw)], 1)

    def value(self, sums: Any) -> float:
        return float(self.finish([not_finite or Fraction(total, _ONE) for total, not_finite in sums]))


def weighted(values: Any, targets: Targets) -> np.ndarray:
    return np.broadcast_to(values, len(targets)) if targets.weights is None else values * targets.weights


def exact_sums(values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """For each group: the sum of its finite values as a Python integer in fixed point, and that of the others."""
    digits, not_finite = np.zeros((n_groups, N_DIGITS), np.int64), np.zeros(n_groups)
    _add_digits(np.require(values, np.float64, ["C", "W"]), groups, digits, not_finite)
    sums = np.zeros((n_groups, 2), object)
    for at in np.flatnonzero(digits.any(axis=0)).tolist():
        sums[:, 0] += digits[:, at].astype(object) << 32 * at
    sums[:, 1] = not_finite
    return sums


def rounded_digits(digits: list[int]) -> float:
    return sum(digit << 32 * at for at, digit in compress(enumerate(digits), digits)) / _ONE


@inline
def add_digits(value: float, digits: np.ndarray) -> bool:
    """Returns False, and adds nothing, unless it is finite. A digit has 32 bits, and room for 2^31 carries."""
    bits = bits_of(value)
    exponent, fraction = (bits >> 52) & 0x7FF, bits & ((1 << 52) - 1)
    if exponent == 0x7FF:
        return False
    mantissa = fraction | (1 << 52) if exponent else fraction << 1
    if bits < 0:
        mantissa = -mantissa
    at, shift = exponent >> 5, exponent & 31
    high = mantissa >> (32 - shift)
    digits[at] += ((mantissa & _DIGIT) << shift) & _DIGIT
    digits[at + 1] += high & _DIGIT
    digits[at + 2] += high >> 32
    return True


@kernel
def _add_digits(values: np.ndarray, groups: np.ndarray, digits: np.ndarray, not_finite: np.ndarray) -> None:
    for i in range(len(values)):
        if not add_digits(values[i], digits[groups[i]]):
            not_finite[groups[i]] += values[i]

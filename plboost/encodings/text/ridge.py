"""Ridge regression on the terms of texts, for all folds at once, by conjugate gradients.

Each row's share of a sum is rounded to an integer first, so that sums are the same in any order, on any machines.
"""

import math

import numpy as np
from numba import int64

from plboost.collective.communicator import Communicator
from plboost.encodings.outcomes import N_FOLDS, ratios
from plboost.encodings.text.vocabulary import Occurrences
from plboost.numerics.maths import exact_sum
from plboost.runtime.jit import kernel

_LANES = N_FOLDS + 1  # a model without each fold, and then one of all rows
_STEPS = 8
_PENALTY = 1.5  # in typical rows


class Ridge:
    """A text's score is the sum of its terms' coefficients, over the root of 1 more than its number of words."""

    def __init__(
        self, found: Occurrences, folds: np.ndarray, weights: np.ndarray, rarity: np.ndarray, comm: Communicator
    ) -> None:
        """`rarity` is each term's inverse document frequency. A common term's coefficient is held closer to 0."""
        self._found, self._folds, self._comm, self._shape = found, folds, comm, (len(rarity), _LANES)
        self._norms = 1 / np.sqrt(found.n_words + 1)
        self._weights = weights * np.square(self._norms)
        self._largest = max(comm.allgather((self._weights * np.diff(found.starts)).max(initial=0)))
        self._bits = 61 - comm.global_sum(len(found.terms)).bit_length()
        diagonal, squares = self.sums(self._weights), np.square(rarity)[:, None]
        typical = exact_sum(diagonal[:, -1] * squares[:, 0]) / max(1, comm.global_sum(len(folds)))
        self._penalties = _PENALTY * typical / squares
        self._diagonal = diagonal + self._penalties

    def solve(self, excess: np.ndarray) -> np.ndarray:
        """The (terms, lanes) coefficients that explain the rows' weighted excesses."""
        residual = self.sums(excess * self._norms)
        solution, direction, before = np.zeros(self._shape), np.zeros(self._shape), np.zeros(_LANES)
        for _ in range(_STEPS):
            scaled = ratios(residual, self._diagonal)
            now = (residual * scaled).sum(axis=0)  # down the rows, NumPy adds in order
            direction, before = scaled + ratios(now, before) * direction, now
            product = self._scatter(direction, np.empty(0), self._largest * np.abs(direction).max())
            product += self._penalties * direction
            step = ratios(now, (direction * product).sum(axis=0))
            solution, residual = solution + step * direction, residual - step * product
        return solution

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each term and lane, the sum of a value of each row over its occurrences."""
        return self._scatter(
            np.empty((0, _LANES)), values, max(self._comm.allgather(np.abs(values).max(initial=0)))
        )

    def _scatter(self, coefficients: np.ndarray, values: np.ndarray, bound: float) -> np.ndarray:
        shift, sums = min(self._bits - math.frexp(bound)[1], 1000), np.zeros(self._shape, np.int64)
        scratch = np.empty(_LANES), np.empty(_LANES, np.int64)
        factors = np.ldexp(self._weights if len(coefficients) else values, shift)
        _scatter(self._found, self._folds, factors, coefficients, *scratch, sums)
        return np.ldexp(self._comm.allreduce(sums), -shift)


@kernel
def _scatter(
    found: Occurrences,
    folds: np.ndarray,
    factors: np.ndarray,
    coefficients: np.ndarray,
    totals: np.ndarray,
    shares: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to each term of a row the row's factor, times the sum of its terms' coefficients if there are any."""
    for row in range(len(folds)):
        terms = found.terms[found.starts[row] : found.starts[row + 1]]
        for lane in range(_LANES):
            totals[lane] = 0.0 if len(coefficients) else 1.0
        for at in range(len(terms) if len(coefficients) else 0):
            term = terms[at]
            for lane in range(_LANES):
                totals[lane] += coefficients[term, lane]
        for lane in range(_LANES):
            shares[lane] = int64(totals[lane] * factors[row])
        shares[folds[row]] = 0
        for at in range(len(terms)):
            term = terms[at]
            for lane in range(_LANES):
                sums[term, lane] += shares[lane]

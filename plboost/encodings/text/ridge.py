"""Ridge regression on the terms of texts, for all folds at once, by conjugate gradients.

Each row's share of a sum is rounded to an integer first, so that sums are the same in any order, on any machines.
"""

import math
from functools import reduce

import numpy as np
from numba import int64

from plboost.collective.communicator import Communicator
from plboost.encodings.outcomes import N_FOLDS, ratios
from plboost.encodings.text.vocabulary import Occurrences
from plboost.numerics.maths import exact_sum
from plboost.runtime.jit import kernel
from plboost.runtime.threads import parallel_map

_LANES = N_FOLDS + 1  # a model without each fold, and then one of all rows
_STEPS = 8
_MOST_THREADS = 4  # each has sums of its own
_PENALTY = 1.5  # in typical rows


class Ridge:
    """A text's score is the sum of its terms' coefficients, over the root of 1 more than its number of words."""

    def __init__(
        self,
        blocks: list[Occurrences],
        folds: np.ndarray,
        weights: np.ndarray,
        rarity: np.ndarray,
        comm: Communicator,
        n_threads: int,
    ) -> None:
        """`rarity` is each term's inverse document frequency. A common term's coefficient is held closer to 0."""
        self._folds, self._comm, self._shape = folds, comm, (len(rarity), _LANES)
        starts = np.cumsum([0, *(len(each.n_words) for each in blocks)]).tolist()
        parts, n_threads = (
            list(zip(blocks, map(slice, starts, starts[1:]), strict=True)),
            min(n_threads, _MOST_THREADS),
        )
        self._shares = [parts[thread::n_threads] for thread in range(max(1, min(n_threads, len(parts))))]
        self._norms = 1 / np.sqrt(np.concatenate([[], *(each.n_words for each in blocks)]) + 1)
        self._weights = weights * np.square(self._norms)
        n_terms = np.concatenate([[], *(np.diff(each.starts) for each in blocks)])
        self._largest = max(comm.allgather((self._weights * n_terms).max(initial=0)))
        self._bits = 61 - comm.global_sum(n_terms.sum()).bit_length()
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
        shift = min(self._bits - math.frexp(bound)[1], 1000)
        factors = np.ldexp(self._weights if len(coefficients) else values, shift)

        def of_share(parts: list[tuple[Occurrences, slice]]) -> np.ndarray:
            sums = np.zeros(self._shape, np.int64)
            for found, rows in parts:
                _scatter(found, self._folds[rows], factors[rows], coefficients, sums)
            return sums

        sums = reduce(np.add, parallel_map(of_share, self._shares, len(self._shares)))
        return np.ldexp(self._comm.allreduce(sums), -shift)


@kernel
def _scatter(
    found: Occurrences, folds: np.ndarray, factors: np.ndarray, coefficients: np.ndarray, sums: np.ndarray
) -> None:
    """Add to each term of a row the row's factor, times the sum of its terms' coefficients if there are any.

    The six lanes are spelled out, so that they stay in registers.
    """
    for row in range(len(folds)):
        terms, fold = found.terms[found.starts[row] : found.starts[row + 1]], folds[row]
        a = b = c = d = e = f = 0.0 if len(coefficients) else 1.0
        for at in range(len(terms) if len(coefficients) else 0):
            own = coefficients[terms[at]]
            a, b, c, d, e, f = a + own[0], b + own[1], c + own[2], d + own[3], e + own[4], f + own[5]
        x = factors[row]
        i, j, k = int64(a * x) * (fold != 0), int64(b * x) * (fold != 1), int64(c * x) * (fold != 2)
        m, n, whole = int64(d * x) * (fold != 3), int64(e * x) * (fold != 4), int64(f * x)
        for at in range(len(terms)):
            out = sums[terms[at]]
            out[0], out[1], out[2] = out[0] + i, out[1] + j, out[2] + k
            out[3], out[4], out[5] = out[3] + m, out[4] + n, out[5] + whole

"""What the target says of each label of a column, without a row ever seeing its own target.

A label's *effect* is by how much its rows' outcomes exceed what is expected of them, shrunk toward 0 as if it had
some more rows of no effect. A training row gets the effect that the other folds find. All sums are of integers, so
they add up over any machines.
"""

import math
from collections.abc import Iterator

import numpy as np

from plboost.runtime.cluster import Cluster
from plboost.runtime.maths import exact_sum
from plboost.training.encodings.interactions import Condition
from plboost.training.encodings.outcomes import Outcomes, integer_sums

N_FOLDS = 5
_SHRINKAGE = (0.5, 1000.0)  # the least and the most, in rows
_LARGEST = 1e38


class LabelStatistics:
    def __init__(self, outcomes: Outcomes, folds: np.ndarray | None, cluster: Cluster) -> None:
        """Tallies have no folds. Each is many observations, and a label's own say little of any one of them."""
        self._outcomes, self._folds, self._cluster = outcomes, folds, cluster
        # What a typical observation expects.
        self._row = 1.0 if folds is None else exact_sum(np.square(outcomes.expected), cluster) / outcomes.total

    def of(
        self, labels: np.ndarray, n_labels: int, conditions: list[Condition]
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each statistic's name, its value for each label and then NaN, and its value for each row.

        `labels` are the rows' positions among the labels, or `n_labels`. A label that no other fold has is
        missing, which teaches the trees what to do with a new one.
        """
        outcomes, cluster, folds = self._outcomes, self._cluster, self._folds
        cells = labels.astype(np.int64) * N_FOLDS + (0 if folds is None else folds)
        # Not of weights: under `class_weight`, those would tell a row its own class.
        counts = _sums_by_fold(np.ones(len(cells)), cells, n_labels, cluster)
        expected = _sums_by_fold(outcomes.expected, cells, n_labels, cluster)

        def statistic(name: str, values: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
            values = np.where(counts > 0, values.clip(-_LARGEST, _LARGEST), np.nan).astype(np.float32)
            return name, values[:, -1], values[labels, -1 if folds is None else folds]

        yield statistic("count", counts[:, -1:])
        n_repeated = int(np.count_nonzero(expected[:, -1] > 1 if folds is None else (counts > 0).all(axis=1)))
        for name, excess in outcomes.excesses():
            noise = (
                exact_sum(np.square(excess) / (outcomes.weights if folds is None else 1), cluster) / outcomes.total
            )
            sums = _sums_by_fold(excess, cells, n_labels, cluster)
            if shrinkage := self._shrinkage(sums[:, -1], expected[:, -1], noise, n_repeated):
                yield statistic(name, sums / (expected + shrinkage))
            for condition in (each for each in conditions if each.outcome == name):
                sums, sizes = (
                    _sums_by_fold(each * condition.rows, cells, n_labels, cluster)
                    for each in (excess, outcomes.expected)
                )
                yield statistic(f"{name} where {condition.text}", sums / (sizes + self._row))

    def _shrinkage(self, excess: np.ndarray, expected: np.ndarray, noise: float, n_repeated: int) -> float | None:
        """The variance within labels over that between them, or None if they differ no more than by chance."""
        excess, expected = excess[expected > 0], expected[expected > 0]
        between = exact_sum(excess * (excess / expected)) - len(excess) * noise
        if not n_repeated or between <= noise * math.sqrt(2 * n_repeated):
            return None
        rows = noise * (exact_sum(expected) / self._row - len(excess)) / between - 1
        return self._row * min(max(rows, _SHRINKAGE[0]), _SHRINKAGE[1])


def _sums_by_fold(values: np.ndarray, cells: np.ndarray, n_labels: int, cluster: Cluster) -> np.ndarray:
    """(labels + 1, folds + 1): a label's sum without each fold, and then its whole. Missing values sum to 0."""
    sums, shift = integer_sums(values, cells, (n_labels + 1) * N_FOLDS, cluster)
    sums = sums.reshape(-1, N_FOLDS) * (np.arange(n_labels + 1) < n_labels)[:, None]
    whole = sums.sum(axis=1, keepdims=True)
    return np.ldexp(np.hstack([whole - sums, whole]), -shift)

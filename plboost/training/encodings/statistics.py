"""What the target says of each label of a column, without a row ever seeing its own target.

A label's *effect* is by how much its rows' outcomes exceed what is expected of them, shrunk toward 0 as if it had
some more rows of no effect. A training row gets the effect that the other folds find. All sums are of integers, so
they add up over any machines.
"""

import math
from collections.abc import Iterator

import numpy as np

from plboost.objectives.objective import Objective
from plboost.objectives.regression import Tweedie
from plboost.objectives.targets import Targets, TargetSchema
from plboost.runtime.cluster import Cluster
from plboost.runtime.maths import exact_sum, exp
from plboost.runtime.order import Ordered

N_FOLDS = 5
_MOST_OUTCOMES = 8
_SHRINKAGE = (0.5, 1000.0)  # the least and the most, in rows


class LabelStatistics:
    def __init__(
        self, objective: Objective, target: TargetSchema, targets: Targets, folds: np.ndarray | None
    ) -> None:
        """Tallies have no folds. Each is many observations, and a label's own say little of any one of them."""
        self._folds, self._targets, cluster = folds, targets, targets.cluster
        self._weights = weights = np.ones(len(targets)) if targets.weights is None else targets.weights
        self._expected = _expected(objective, targets) * weights
        self._total = max(exact_sum(self._expected, cluster), 1e-300)
        # What a typical observation expects.
        self._row = 1.0 if folds is None else exact_sum(np.square(self._expected), cluster) / self._total
        self._target, self._adds_offsets = target, not (target.classes or isinstance(objective, Tweedie))

    def of(self, labels: np.ndarray, n_labels: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each statistic's name, its value for each label and then NaN, and its value for each row.

        `labels` are the rows' positions among the labels, or `n_labels`. A label that no other fold has is
        missing, which teaches the trees what to do with a new one.
        """
        cluster, folds = self._targets.cluster, self._folds
        cells = labels.astype(np.int64) * N_FOLDS + (0 if folds is None else folds)
        # Not of weights: under `class_weight`, those would tell a row its own class.
        counts = _sums_by_fold(np.ones(len(cells)), cells, n_labels, cluster)
        expected = _sums_by_fold(self._expected, cells, n_labels, cluster)

        def statistic(name: str, values: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
            values = np.where(counts > 0, values.clip(-1e38, 1e38), np.nan).astype(np.float32)
            return name, values[:, -1], values[labels, -1 if folds is None else folds]

        yield statistic("count", counts[:, -1:])
        n_repeated = int(np.count_nonzero(expected[:, -1] > 1 if folds is None else (counts > 0).all(axis=1)))
        for name, outcomes in _outcomes(self._target, self._targets, self._adds_offsets):
            outcomes = outcomes * self._weights
            excess = outcomes - self._expected * (exact_sum(outcomes, cluster) / self._total)
            sums = _sums_by_fold(excess, cells, n_labels, cluster)
            noise = exact_sum(np.square(excess) / (self._weights if folds is None else 1), cluster) / self._total
            if shrinkage := self._shrinkage(sums[:, -1], expected[:, -1], noise, n_repeated):
                yield statistic(name, sums / (expected + shrinkage))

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
    lengths, largest = zip(*cluster.gather((len(values), np.abs(values).max(initial=0))), strict=True)
    shift = 61 - sum(lengths).bit_length() - math.frexp(max(largest))[1]
    sums = np.zeros((n_labels + 1, N_FOLDS), np.int64)
    np.add.at(sums.reshape(-1), cells, np.rint(np.ldexp(values, shift)).astype(np.int64))
    sums[-1] = 0
    sums = cluster.sum(sums)
    whole = sums.sum(axis=1, keepdims=True)
    return np.ldexp(np.hstack([whole - sums, whole]), -shift)


def _expected(objective: Objective, targets: Targets) -> np.ndarray:
    """What each row's outcome is proportional to: its time at risk, its exposure, or 1."""
    if targets.events is not None:
        return targets.values[0]
    if isinstance(objective, Tweedie) and targets.offsets is not None:
        return exp(targets.offsets - max(targets.cluster.gather(targets.offsets.max(initial=-np.inf))))
    return np.ones(len(targets))


def _outcomes(target: TargetSchema, targets: Targets, adds_offsets: bool) -> Iterator[tuple[str, np.ndarray]]:
    values = targets.values
    if target.classes is not None and len(target.classes) > 2:
        sizes = targets.cluster.sum(np.bincount(values[0].astype(np.intp), minlength=len(target.classes)))
        for position in np.argsort(-sizes, kind="stable")[:_MOST_OUTCOMES].tolist():
            yield f"effect on {target.classes[position]}", values[0] == position
    elif targets.events is not None:
        yield "effect", targets.events
    elif targets.groups is not None:  # relevance counts only beside the rest of its query
        distinct, queries = np.unique(targets.groups, return_inverse=True)
        sums = np.bincount(queries, np.rint(values[0] * 2**16), len(distinct)) / 2**16  # exact, in any order
        yield "effect", values[0] - (sums / np.bincount(queries))[queries]
    else:
        names = [f"effect on {name}" for name in target.name] if isinstance(target.name, list) else ["effect"]
        offsets = targets.offsets if adds_offsets and targets.offsets is not None else 0.0
        yield from zip(names[:_MOST_OUTCOMES], (_tamed(each - offsets, targets) for each in values), strict=False)


def _tamed(values: np.ndarray, targets: Targets) -> np.ndarray:
    """One wild value would drown all labels' effects. It is brought within the spread of the others from them."""
    n_rows = targets.n_rows
    skipped = min(2 + n_rows // 200, (n_rows - 1) // 2)
    low, high = Ordered(values.copy(), None, targets.cluster).at(np.array([1 + skipped, n_rows - skipped])).tolist()
    return values.clip(low - (high - low), high + (high - low)) if low < high else values

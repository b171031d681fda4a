"""The target as plain numbers whose means can be compared between groups of rows, for any objective."""

import math
from collections.abc import Iterator

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.numerics.maths import exact_sum, exp, rounded_multiples, times_power_of_two
from plboost.numerics.order import Ordered
from plboost.objectives.objective import Objective
from plboost.objectives.regression import Tweedie
from plboost.objectives.targets import Targets, TargetSchema

N_FOLDS = 5  # of an out-of-fold encoding
_MOST_OUTCOMES = 8


class Outcomes:
    def __init__(
        self, objective: Objective, target: TargetSchema, targets: Targets, weights: np.ndarray | None
    ) -> None:
        self._target, self._targets = target, targets
        self._adds_offsets = not (target.classes or isinstance(objective, Tweedie))
        self.weights = np.ones(len(targets)) if weights is None else weights
        self.expected = _expected(objective, targets) * self.weights
        self.total = max(exact_sum(self.expected, targets.comm), 1e-300)

    def excesses(self, most: int = _MOST_OUTCOMES) -> Iterator[tuple[str, np.ndarray]]:
        """For each target or class: a name, and by how much each weighted row exceeds what is expected of it."""
        for name, outcomes in _outcomes(self._target, self._targets, self._adds_offsets, most):
            outcomes = outcomes * self.weights
            yield name, outcomes - self.expected * (exact_sum(outcomes, self._targets.comm) / self.total)


class Summands:
    """Values as integers, times 2^`shift`, whose sums are the same in any order and on any machines."""

    def __init__(self, values: np.ndarray, comm: Communicator) -> None:
        lengths, largest = zip(*comm.allgather((len(values), np.abs(values).max(initial=0))), strict=True)
        self.values, self.shift = values, 61 - sum(lengths).bit_length() - math.frexp(max(largest))[1]
        self._integers, self._comm = rounded_multiples(values, self.shift).astype(np.int64), comm

    def global_integer_sums(self, cells: np.ndarray, n_cells: int) -> np.ndarray:
        sums = np.zeros(n_cells, np.int64)
        np.add.at(sums, cells, self._integers)
        return self._comm.allreduce(sums)

    def global_sums(self, cells: np.ndarray, n_cells: int) -> np.ndarray:
        return times_power_of_two(self.global_integer_sums(cells, n_cells), -self.shift)


def integer_sums(values: np.ndarray, cells: np.ndarray, n_cells: int, comm: Communicator) -> tuple[np.ndarray, int]:
    """Each cell's sum over all machines, times a power of two, and that power."""
    summands = Summands(values, comm)
    return summands.global_integer_sums(cells, n_cells), summands.shift


def ratios(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """0 where a size is."""
    if sizes.min(initial=1) > 0:  # a division with `where` is several times as slow
        return sums / sizes
    return np.divide(sums, sizes, out=np.zeros(sums.shape), where=sizes > 0)


def _expected(objective: Objective, targets: Targets) -> np.ndarray:
    """What each row's outcome is proportional to: its time at risk, its exposure, or 1."""
    if targets.events is not None:
        return targets.values[0]
    if isinstance(objective, Tweedie) and targets.offsets is not None:
        return exp(targets.offsets - max(targets.comm.allgather(targets.offsets.max(initial=-np.inf))))
    return np.ones(len(targets))


def _outcomes(
    target: TargetSchema, targets: Targets, adds_offsets: bool, most: int
) -> Iterator[tuple[str, np.ndarray]]:
    values = targets.values
    if target.classes is not None and len(target.classes) > 2:
        sizes = targets.comm.allreduce(np.bincount(values[0].astype(np.intp), minlength=len(target.classes)))
        for position in np.argsort(-sizes, kind="stable")[:most].tolist():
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
        yield from zip(names[:most], (_tamed(each - offsets, targets) for each in values), strict=False)


def _tamed(values: np.ndarray, targets: Targets) -> np.ndarray:
    """One wild value would drown all categories' effects.

    It is brought within the spread of the others from them.
    """
    n_rows = targets.global_count()
    skipped = min(2 + n_rows // 200, (n_rows - 1) // 2)
    low, high = Ordered(values.copy(), None, targets.comm).at(np.array([1 + skipped, n_rows - skipped])).tolist()
    return values.clip(low - (high - low), high + (high - low)) if low < high else values

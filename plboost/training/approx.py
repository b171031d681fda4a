"""`tree_method="approx"`: new cuts for each round, with bins of equal Hessian.

Only thresholds move. Categories, and features that are encodings of a column, keep their first cuts and bins.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.collective.lanes import map_in_lanes
from plboost.data.column import Column
from plboost.data.schema import Cuts, Feature
from plboost.index.cuts import find_cuts, in_terms_of
from plboost.index.decoding import column_for, decode
from plboost.index.gradient_index import GradientIndex, index_by
from plboost.numerics.maths import integer_weights
from plboost.objectives.elementwise import Loss, derivatives_of
from plboost.objectives.objective import Objective
from plboost.options.params import Params
from plboost.training.context import RunContext
from plboost.training.data import BinnedData
from plboost.tree.scale import diverged

_SORTED_AT_ONCE = 1 << 20  # values, of features that share a cluster's round trips


class Recutter:
    """A round's cuts depend on its scores alone, so a resumed fit finds the same ones."""

    def __init__(self, data: BinnedData, objective: Objective, params: Params, context: RunContext) -> None:
        self._parts, self._objective, self._params = data.parts, objective, params
        self._columns, self._n_threads = [_columns(rows) for rows in data.parts], context.n_threads
        self._weights: np.ndarray | None = None

    def indexes(self, scores: np.ndarray, given: Sequence[np.ndarray] | None) -> list[GradientIndex] | None:
        """An index for each part, unless the last ones still hold. `given` are the host's derivatives, if any."""
        train, params = self._parts[0], self._params
        weights, n_threads = self._weigh(scores, None if given is None else given[1]), self._n_threads
        has_changed = self._weights is None or not np.array_equal(weights, self._weights)
        if not train.targets.comm.global_any(has_changed):
            return None
        self._weights = weights
        n_at_once = max(n_threads, _SORTED_AT_ONCE // max(1, len(weights)))
        cuts = map_in_lanes(self._recut, range(len(train.index.cuts)), train.targets.comm, n_threads, n_at_once)
        plain, stored = list(map(_plain, cuts)), {"sparse_threshold": params.sparse_threshold}
        return [
            replace(
                index_by(plain, columns, rows.raw.rows, n_threads, storage=rows.index.storage, **stored),
                cuts=cuts,
            )
            for rows, columns in zip(self._parts, self._columns, strict=True)
        ]

    def _weigh(self, scores: np.ndarray, hessians: np.ndarray | None) -> np.ndarray:
        objective, targets = self._objective, self._parts[0].targets
        if hessians is None and objective.loss == Loss.SOFTMAX:
            chances = objective.mean(scores)
            hessians = chances * (1 - chances)
        total = np.zeros(len(targets))
        for output, raw in enumerate(scores):
            if hessians is None:
                target = targets.of_output(output)
                total += derivatives_of(objective.loss, objective.parameter(output), target, raw)[1]
            else:
                total += np.maximum(hessians[output], 0)
        if targets.weights is not None:
            total *= targets.weights
        if targets.comm.global_any(not np.isfinite(total).all()):
            raise diverged()
        return integer_weights(total, targets.comm)

    def _recut(self, feature: int, comm: Communicator) -> Cuts:
        train = self._parts[0]
        if not _moves(first := train.index.cuts[feature]):
            return first
        column = self._columns[0][feature]
        cuts = find_cuts(column, train.raw.rows, self._weights, self._params.max_bin, comm)
        return replace(first, points=in_terms_of(_plain(first), cuts).points.astype(first.points.dtype))


def _moves(cuts: Cuts) -> bool:
    return cuts.feature.kind != "category" and len(cuts.points) > 0 and cuts.feature.encoding is None


def _plain(cuts: Cuts) -> Cuts:
    """For a column that already holds what the trees compare."""
    own = cuts.feature
    return Cuts(Feature(own.place, own.kind, own.has_missing, own.tick, own.zone, own.categories), cuts.points)


def _columns(rows: BinnedData) -> list[Column]:
    """For each feature: its values if its cuts move, and otherwise values that give the bins that it has."""
    index, raw = rows.index, {column.place: column for column in rows.raw.features}
    return [
        cuts.feature.match(raw[cuts.feature.place])
        if _moves(cuts)
        else column_for(cuts, decode(cuts, rows.raw.spread(index.bins(feature)), index.storage))
        for feature, cuts in enumerate(index.cuts)
    ]

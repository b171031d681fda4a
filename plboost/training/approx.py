"""`tree_method="approx"`: new cuts for each round, with bins of equal Hessian.

Only thresholds move. Categories, and features that are encodings of a column, keep their first cuts and bins.
A column is sorted once, if memory allows, so that a round only has to put its weights in that order. If each of its
values then has a bin, no weights can change its cuts.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from plboost.collective.communicator import Communicator
from plboost.collective.lanes import map_in_lanes
from plboost.data.column import Column, as_arrow, empty_column
from plboost.data.schema import Cuts, Feature
from plboost.index.condensing import Condensed, condense
from plboost.index.cuts import find_cuts, in_terms_of
from plboost.index.decoding import column_for, decode
from plboost.index.gradient_index import GradientIndex, index_by, useful_threads
from plboost.index.pages import DENSE, stored
from plboost.numerics.maths import integer_weights
from plboost.objectives.elementwise import Loss, derivatives_of
from plboost.objectives.objective import Objective
from plboost.options.params import Params
from plboost.runtime.intrinsics import prefetch_at
from plboost.runtime.jit import kernel
from plboost.runtime.threads import parallel_map
from plboost.training.context import RunContext
from plboost.training.data import BinnedData
from plboost.tree.scale import diverged

_AHEAD = 32  # rows
_SORTED_AT_ONCE = 1 << 20  # values, of features that share a cluster's round trips


class _Sorted(NamedTuple):
    column: Column  # the values that are not missing
    order: np.ndarray  # their positions among the rows, or among those of the condensed column
    distinct: list[float] | None  # None if there are more than bins


class Recutter:
    """A round's cuts depend on its scores alone, so a resumed fit finds the same ones."""

    def __init__(self, data: BinnedData, objective: Objective, params: Params, context: RunContext) -> None:
        self._parts, self._objective, self._params = data.parts, objective, params
        self._columns, self._n_threads = [_columns(rows) for rows in data.parts], context.n_threads
        self._weights: np.ndarray | None = None
        self._total = 0  # of the weights
        self._cuts = data.index.cuts  # the last round's
        self._moving = [feature for feature, cuts in enumerate(self._cuts) if _moves(cuts)]
        self._sorted: dict[int, _Sorted] = {}
        self._condensed: dict[int, Condensed] = {}
        self._index_bytes = sum(
            page.columns.nbytes + page.entries.nbytes for rows in data.parts for page in rows.index.pages
        )

    def indexes(self, scores: np.ndarray, given: Sequence[np.ndarray] | None) -> list[GradientIndex] | None:
        """An index for each part, unless the last ones still hold. `given` are the host's derivatives, if any."""
        if not self._moving:
            return None
        train = self._parts[0]
        weights, n_threads = self._weigh(scores, None if given is None else given[1]), self._n_threads
        has_changed = self._weights is None or not np.array_equal(weights, self._weights)
        if not train.targets.comm.global_any(has_changed):
            return None
        features, n_useful = self._moving, useful_threads(n_threads, self._columns[0], len(weights))
        if self._weights is None:
            parallel_map(self._sort, features, n_useful)
            self._moving = self._with_many_values(features)
        self._weights, self._total = weights, int(weights.sum())
        n_at_once = max(n_threads, _SORTED_AT_ONCE // max(1, len(weights)))
        found = map_in_lanes(self._recut, features, train.targets.comm, n_useful, n_at_once)
        if all(cuts is self._cuts[feature] for feature, cuts in zip(features, found, strict=True)):
            return None
        new = dict(zip(features, found, strict=True))
        self._cuts = cuts = [new.get(feature, old) for feature, old in enumerate(self._cuts)]
        plain = list(map(_plain, cuts))
        return [replace(self._binned(part, plain), cuts=cuts) for part in range(len(self._parts))]

    def _binned(self, part: int, cuts: list[Cuts]) -> GradientIndex:
        rows, condensed = self._parts[part], {} if part else self._condensed
        how: dict[str, Any] = {"storage": rows.index.storage, "sparse_threshold": self._params.sparse_threshold}
        how |= {"condensed": condensed, "earlier": rows.index}
        return index_by(cuts, self._columns[part], rows.raw.rows, self._n_threads, **how)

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

    def _sort(self, feature: int) -> None:
        """Unless that would take the room of a round's index and of the last one's, with their row-major copies."""
        train = self._parts[0]
        own, storage = condense(self._columns[0][feature], train.raw.rows), train.index.storage
        n_bytes = len(own.column) * (own.column.dtype.itemsize + (4 if own.others is None else 20))
        if not storage.has_room(n_bytes * self._n_threads + 4 * self._index_bytes):
            return
        values, present = own.column.view(own.rows)
        order = values.argsort()
        order = stored((order if present.all() else order[present[order]]).astype(np.uint32), storage)
        values = stored(values[order], storage)
        column = replace(own.column, array=as_arrow(values), stride=1, phase=0, digits=None)
        is_last = np.append(values[:-1] != values[1:], True)[: len(values)]
        distinct = values[is_last].tolist() if np.count_nonzero(is_last) < self._params.max_bin else None
        self._sorted[feature] = _Sorted(column, order, distinct)
        if own.others is not None:
            self._condensed[feature] = own._replace(weights=None, others=stored(own.others, storage))

    def _with_many_values(self, features: list[int]) -> list[int]:
        """Those that may have more than bins, on all machines together."""
        own = [self._sorted[feature].distinct if feature in self._sorted else None for feature in features]
        reports = zip(features, *self._parts[0].targets.comm.allgather(own), strict=True)
        return [at for at, *parts in reports if None in parts or len(set().union(*parts)) >= self._params.max_bin]

    def _recut(self, feature: int, comm: Communicator) -> Cuts:
        train, weights, max_bin = self._parts[0], self._weights, self._params.max_bin
        assert weights is not None
        first = train.index.cuts[feature]
        if (ordered := self._sorted.get(feature)) is None:
            cuts = find_cuts(self._columns[0][feature], train.raw.rows, weights, max_bin, comm)
        else:
            if condensed := self._condensed.get(feature):
                weights = weights[condensed.others]
                weights = np.append(weights, self._total - weights.sum())
            _gather(weights, ordered.order, in_order := np.empty(len(ordered.order), np.int64))
            cuts = find_cuts(ordered.column, None, in_order, max_bin, comm)
        points = in_terms_of(_plain(first), cuts).points.astype(first.points.dtype)
        return first if np.array_equal(points, first.points) else replace(first, points=points)


@kernel
def _gather(weights: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(order)):
        prefetch_at(int64(weights.ctypes.data) + 8 * int64(order[min(i + _AHEAD, len(order) - 1)]))
        out[i] = weights[order[i]]


def _moves(cuts: Cuts) -> bool:
    return cuts.feature.kind != "category" and len(cuts.points) > 0 and cuts.feature.encoding is None


def _plain(cuts: Cuts) -> Cuts:
    """For a column that already holds what the trees compare."""
    own = cuts.feature
    return Cuts(Feature(own.place, own.kind, own.has_missing, own.tick, own.zone, own.categories), cuts.points)


def _columns(rows: BinnedData) -> list[Column]:
    """For each feature: its values if its cuts move, and otherwise values that give the bins that it has."""
    index, raw = rows.index, {column.place: column for column in rows.raw.features}

    def column(feature: int, cuts: Cuts) -> Column:
        if _moves(cuts):
            return cuts.feature.match(raw[cuts.feature.place])
        if index.defaults[feature] == DENSE:  # its bins are copied instead
            return empty_column(cuts.feature.place, len(rows.raw.target))
        return column_for(cuts, decode(cuts, rows.raw.spread(index.bins(feature)), index.storage))

    return [column(feature, cuts) for feature, cuts in enumerate(index.cuts)]

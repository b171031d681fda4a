"""Metrics of how well the scores order the rows. Those that have nothing to compare are NaN."""

import math
from collections.abc import Callable

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.numerics.maths import exact_mean, exact_sum, log
from plboost.numerics.order import Ordered
from plboost.objectives.objective import Objective
from plboost.objectives.ranking import discounts_of, gains_of
from plboost.objectives.survival import Aft, RiskSets, events_of
from plboost.objectives.targets import Targets
from plboost.runtime.jit import kernel

_SAMPLED = 64  # one score in so many decides how the machines share them out


def _counts(targets: Targets) -> np.ndarray:
    counts = targets.integer_weights()
    return np.ones(len(targets), np.int64) if counts is None else counts


def _run_starts(*ordered: np.ndarray) -> np.ndarray:
    """Where any of some arrays changes its value."""
    changes = np.any([part[1:] != part[:-1] for part in ordered], axis=0)
    return np.flatnonzero(np.concatenate([np.ones(min(len(ordered[0]), 1), bool), changes]))


class Curve:
    """The positive and the negative weight at each score, from the highest down.

    On a cluster, each machine takes one stretch of the curve and is sent the scores that lie in it.
    """

    def __init__(self, scores: np.ndarray, counts: np.ndarray, is_positive: np.ndarray, comm: Communicator) -> None:
        keys = -scores
        if comm.size > 1:
            sample = Ordered(keys[::_SAMPLED].copy(), None, comm)
            borders = sample.at(np.arange(1, comm.size) / comm.size * sample.global_total())
            keys, counts, is_positive = comm.route(borders.searchsorted(keys), keys, counts, is_positive)
        order = np.argsort(keys)
        starts = _run_starts(keys[order])
        self.scores = -keys[order[starts]]
        self.positives = np.add.reduceat((counts * is_positive)[order], starts)
        self.negatives = np.add.reduceat(counts[order], starts) - self.positives
        stretches = np.array(comm.allgather((self.positives.sum(), self.negatives.sum())))
        self.all_positives, self.all_negatives = stretches.sum(axis=0)
        self.positives_before, self.negatives_before = stretches[: comm.rank].sum(axis=0)


def curve_of(scores: np.ndarray, targets: Targets, position: int) -> Curve:
    """Of one class against the rest."""
    return Curve(scores, _counts(targets), targets.values[0] == position, targets.comm)


def _over_classes(area: Callable[[Curve], float], objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    """With several classes it is each against the rest, weighted by its share."""
    counts, total = _counts(targets), 0.0
    for position, scores in [(1, raw[0])] if len(raw) == 1 else enumerate(objective.mean(raw)):
        curve = Curve(scores, counts, targets.values[0] == position, targets.comm)
        if len(raw) == 1:
            return area(curve) if curve.all_positives else math.nan
        if curve.all_positives:
            total += area(curve) * curve.all_positives
    return float(total / (curve.all_positives + curve.all_negatives))


def auc(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    def area(curve: Curve) -> float:
        pairs = float(curve.all_positives) * float(curve.all_negatives)
        above = curve.positives_before + np.cumsum(curve.positives) - curve.positives / 2
        return exact_sum(curve.negatives * above, targets.comm) / pairs if pairs else math.nan

    return _over_classes(area, objective, targets, raw)


def average_precision(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    def area(curve: Curve) -> float:
        found = curve.positives_before + np.cumsum(curve.positives)
        precisions = found / (found + curve.negatives_before + np.cumsum(curve.negatives))
        return exact_sum(curve.positives * precisions, targets.comm) / float(curve.all_positives)

    return _over_classes(area, objective, targets, raw)


class _Ranking:
    """The rows by query, and then from the highest score down. Of equal scores, the least relevant is first."""

    def __init__(self, targets: Targets, scores: np.ndarray) -> None:
        assert targets.groups is not None
        self.order = np.lexsort((targets.values[0], -scores, targets.groups))
        self.starts = _run_starts(targets.groups[self.order])
        self.sizes = np.diff(self.starts, append=len(targets))
        self.query = np.repeat(np.arange(len(self.starts)), self.sizes)
        self.rank = np.arange(len(targets)) - self.starts[self.query]
        self.relevance, self._comm = targets.values[0, self.order], targets.comm
        self._weights = (
            None if targets.weights is None else np.add.reduceat(_counts(targets)[self.order], self.starts)
        )

    def mean_ratio(self, achieved: np.ndarray, possible: np.ndarray) -> float:
        """Over the queries that have a relevant row, each with the mean weight of its rows."""
        counted = possible > 0
        weights = None if self._weights is None else (self._weights / self.sizes)[counted]
        if not self._comm.global_any(counted.any()):
            return math.nan
        return exact_mean(achieved[counted] / possible[counted], weights, self._comm)


def ndcg(objective: Objective, targets: Targets, raw: np.ndarray, k: float = math.inf) -> float:
    """Rows with equal scores share their gains, as if in every order."""
    ranking = _Ranking(targets, raw[0])
    gains, query = gains_of(ranking.relevance), ranking.query
    discounts = discounts_of(ranking.sizes.max(initial=0))[ranking.rank] * (ranking.rank < k)
    lengths = np.diff(_run_starts(query, raw[0, ranking.order]), append=len(gains))
    tie = np.repeat(np.arange(len(lengths)), lengths)
    achieved = np.bincount(query, (np.bincount(tie, gains) / lengths)[tie] * discounts)
    return ranking.mean_ratio(achieved, np.bincount(query, gains[np.lexsort((-gains, query))] * discounts))


def mean_average_precision(objective: Objective, targets: Targets, raw: np.ndarray, k: float = math.inf) -> float:
    """A row is relevant if its target is above 0."""
    ranking = _Ranking(targets, raw[0])
    is_relevant, query = ranking.relevance > 0, ranking.query
    found = np.cumsum(is_relevant)
    found -= (found - is_relevant)[ranking.starts][query]
    achieved = np.bincount(query, is_relevant * (ranking.rank < k) * found / (ranking.rank + 1))
    return ranking.mean_ratio(achieved, np.minimum(np.bincount(query, is_relevant), k))


def cox_nloglik(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    """Minus the log of the partial likelihood, per event."""
    sets = RiskSets(targets, raw[0], events_of(targets), _counts(targets))
    risks, totals = sets.risks(raw[0])
    losses = log(totals)[sets.time_of] - log(risks)
    return exact_mean(losses, sets.weights * sets.events) if sets.events.any() else math.nan


def concordance(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
    """Of the pairs of an event and a later time, the share that the model orders so; equal scores count half."""
    order = np.argsort(-targets.values[0])
    distinct, ranks = np.unique(-raw[0] if isinstance(objective, Aft) else raw[0], return_inverse=True)
    counts, later = _counts(targets)[order], np.empty((3, len(order)), np.int64)
    _count_later(targets.values[0, order], ranks[order], counts, np.zeros(len(distinct) + 1, np.int64), later)
    weights = counts.astype(np.float64) * events_of(targets)[order]
    pairs = exact_sum(weights * later[2])
    return exact_sum(weights * (later[0] + later[1])) / 2 / pairs if pairs else math.nan


@kernel
def _count_later(
    times: np.ndarray, ranks: np.ndarray, counts: np.ndarray, tree: np.ndarray, later: np.ndarray
) -> None:
    """For rows from the latest time down: the later weight of lower risk, of no higher risk, and in all."""
    n_added = total = 0
    for i in range(len(times)):
        while times[n_added] > times[i]:
            at = ranks[n_added] + 1
            while at < len(tree):  # a Fenwick tree over the ranks
                tree[at] += counts[n_added]
                at += at & -at
            n_added, total = n_added + 1, total + counts[n_added]
        for side in range(2):
            at, later[side, i] = ranks[i] + side, 0
            while at:
                later[side, i] += tree[at]
                at -= at & -at
        later[2, i] = total

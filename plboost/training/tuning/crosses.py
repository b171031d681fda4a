"""Proposing crosses, from a trial's model and its held-out rows.

Trees follow a slanted border in many small steps. Where the model's slopes in some features rise and fall together,
it is really a function of one sum of them. So the leading eigenvectors of the slopes' second moments (the expected
gradient outer product: Trivedi et al., 2014) are sums to split on. So are the centres of clusters of the slopes,
each of which fits a stretch of a curved border.
"""

import math
from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.data.column import Column, as_arrow
from plboost.data.encoding import Cross, cross
from plboost.data.schema import FEW_CATEGORIES, Cuts
from plboost.encodings.arithmetic import levels_of
from plboost.encodings.outcomes import Summands
from plboost.encodings.pairs import MOST_PROPOSED, cells_of, codes_of, known_categories
from plboost.model.forest import Forest
from plboost.model.predict.scorer import Scorer
from plboost.numerics.hashing import absorb, digest
from plboost.numerics.maths import exact_sum
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Objective
from plboost.options.params import Params
from plboost.runtime.cached import cached_property
from plboost.training.crosses import Crossable
from plboost.training.data import BinnedData
from plboost.training.tuning.defaults import rounded
from plboost.training.tuning.directions import (
    clustered_directions,
    leading_direction,
    principal_directions,
    second_moments,
)

Crosses = list[Any]  # as the option has them

_NUMBERS, _FEWEST_BINS, _ROWS = 16, 6, 1000  # whose slopes are measured
_STEP = 0.15  # of a feature's spread, to either side
_PRINCIPAL, _CLUSTERS, _PAIRS, _LEADING = 2, 8, 8, 5
_LEAST_WEIGHT = 0.08  # of a sum's largest; smaller ones are noise, and would blur explanations
_GROUP, _OUTLIER = 4, 4.0  # of a rotation: the features in a group, and the most spreads from the middle
_CATEGORICAL, _MOST_CELLS, _SIGNIFICANT = 6, 65_521, 4.0


class Proposer:
    def __init__(self, forest: Forest, held: BinnedData, params: Params, n_outputs: int, n_threads: int) -> None:
        self._held, self._crossable, self._comm = held, Crossable(held, params), held.targets.comm
        gains = np.zeros(len(forest.plain))
        for feature, gain in enumerate(np.bincount(forest.nodes["feature"] + 1, forest.nodes["gain"])[1:].tolist()):
            for place in (places := forest.cuts[feature].feature.places):
                gains[forest.positions[place]] += gain / len(places)
        self._leading = [forest.plain[at].feature.name for at in np.argsort(-gains, kind="stable") if gains[at] > 0]
        spreads = ((name, self._spread(self._crossable.cuts[name])) for name in self._eligible("+", 2 * _NUMBERS))
        self._spreads = dict([(name, spread) for name, spread in spreads if 1e-30 < spread < 1e30][:_NUMBERS])
        self._names = list(self._spreads) if len(self._spreads) > 1 else []
        if self._names:
            hashes = held.feature_hashes(n_threads)
            absorb(hashes, digest("slopes", params.seed))
            rows = held.take(hashes >> 40 <= 2**24 * _ROWS / held.targets.global_count())
            self._slopes = self._measure_slopes(Scorer(forest, np.zeros(n_outputs)), rows)
            self._moments = second_moments(self._slopes, self._comm)

    def sums(self, key: int) -> Crosses:
        """Along the directions in which the model changes most, on the whole and locally."""
        if not self._names:
            return []
        directions = list(islice(principal_directions(self._moments), _PRINCIPAL))
        directions += clustered_directions(self._slopes, min(_CLUSTERS, 2 * len(self._names)), key, self._comm)
        return _distinct([each for direction in directions for each in self._sum(self._names, direction)])

    def differences(self) -> Crosses:
        """And sums, of the leading features in units of their spreads."""
        pairs = map(list, combinations(self._names[: _LEADING + 1], 2))
        return [each for both in pairs for sign in (-1, 1) for each in self._sum(both, np.array([1.0, sign]))]

    def rotation(self, key: int) -> Crosses:
        """The principal components of small random groups, as in a rotation forest (Rodríguez et al., 2006).

        Correlated features are the likeliest to share a group.
        """
        left, found = sorted(range(len(self._names)), key=lambda at: digest(key, self._names[at])), Crosses()
        while len(left) > 1:
            deviations, correlations = self._correlations
            pulls = [abs(correlations[left[0], at]) * digest(key, left[0], at) for at in left[1:]]
            group = [left[0], *(left[1 + at] for at in np.argsort(pulls, kind="stable")[1 - _GROUP :])]
            for direction in principal_directions(correlations[group][:, group]):
                found += self._sum([self._names[at] for at in group], direction / deviations[group])
            left = [at for at in left if at not in group]
        return found

    def pairs(self) -> Crosses:
        """Of two features whose slopes go together, their sum and their product or ratio. Then more ratios."""
        found: Crosses = []
        for first, second in sorted(combinations(range(len(self._names)), 2), key=self._agreement)[-_PAIRS:]:
            both = [self._names[first], self._names[second]]
            moments = self._moments[[first, second]][:, [first, second]]
            found += self._sum(both, leading_direction(moments))
            found.append([both[0], "/" if moments[0, 1] < 0 else "*", both[1]])
        found += [[first, "/", second] for first, second in combinations(self._names[:_LEADING], 2)]
        return [each for each in _distinct(found) if isinstance(each, dict) or self._allows("/", each[::2])]

    def category_pairs(self, objective: Objective, scores: np.ndarray) -> Crosses:
        """Those whose cells' held-out errors agree more than by chance. Trees find a few cells by themselves."""
        held, names = self._held, self._eligible("&", _CATEGORICAL)
        if len(names) < 2 or objective.orders_rows or held.targets.events is not None or held.has_frequency_weights:
            return []
        expected, errors = objective.mean(scores), []
        for output in range(min(len(scores), 3)):
            errors.append(_outcome(held, objective, output) - expected[output])
        cuts = [self._crossable.cuts[name] for name in names]
        categories = list(map(known_categories, cuts))
        codes = [codes_of(own, held.column(each.feature)) for own, each in zip(categories, cuts, strict=True)]
        found = []
        for first, second in combinations(range(len(names)), 2):
            n_cells, both = len(categories[first]) * len(categories[second]), [names[first], names[second]]
            if n_cells > FEW_CATEGORIES and self._allows("&", both):
                cells = cells_of(codes[first], codes[second], len(categories[second]))
                score = max(_clustering(own, cells, min(n_cells, _MOST_CELLS), self._comm) for own in errors)
                found += [(-score, [both[0], "&", both[1]])] if score > _SIGNIFICANT else []
        return [each for _, each in sorted(found)[:MOST_PROPOSED]]

    @cached_property
    def _correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """The features' standard deviations, in spreads and up to a factor, and their correlations."""
        index, lines = self._held.index, np.ones((len(self._names) + 1, len(self._held.targets)))
        for own, name in zip(lines, self._names, strict=False):
            levels = levels_of(self._crossable.cuts[name].points)
            scaled = (levels - levels[len(levels) // 2]) / self._spreads[name]
            own[:] = np.append(0, scaled.clip(-_OUTLIER, _OUTLIER))[index.bins(index.position((name, "")))]
        moments = second_moments(lines, self._comm)
        covariances = moments - np.outer(moments[-1], moments[-1]) / moments[-1, -1]
        deviations = np.sqrt(covariances.diagonal().clip(1))
        return deviations, covariances / np.outer(deviations, deviations)

    def _eligible(self, operator: str, most: int) -> list[str]:
        return [name for name in self._leading if self._allows(operator, [name])][:most]

    def _allows(self, operator: str, names: list[str]) -> bool:
        return self._crossable.objection(operator, names) is None

    def _spread(self, cuts: Cuts) -> float:
        """Between the outer deciles, or if those are equal the standard deviation. 0 if it has few values."""
        index = self._held.index
        start = index.offsets[index.position(cuts.feature.key)]
        counts, levels = self._comm.allreduce(index.hits[start + 1 : start + cuts.n_bins]), levels_of(cuts.points)
        if np.count_nonzero(counts) < _FEWEST_BINS:
            return 0.0
        low, high = levels[(10 * counts.cumsum()).searchsorted(counts.sum() * np.array([1, 9]))]
        return high - low or math.sqrt(math.fsum(counts * np.square(levels - low)) / counts.sum())

    def _measure_slopes(self, scorer: Scorer, rows: BinnedData) -> np.ndarray:
        """(features, outputs times rows): the change in the raw score, over a step in each feature."""
        features = [cuts.feature for cuts in scorer.forest.cuts]
        crosses = [each.encoding for each in features if isinstance(each.encoding, Cross)]
        known = {each.key: rows.column(each) for each in features if not isinstance(each.encoding, Cross)}
        slopes = np.zeros((len(self._names), len(scorer.base_scores) * len(rows.targets)))
        for own, name in zip(slopes if len(rows.targets) else [], self._names, strict=False):
            cuts, step = self._crossable.cuts[name], _STEP * self._spreads[name]
            bins = rows.index.bins(rows.index.position((name, "")))
            for sign in (1, -1):
                values = as_arrow(np.append(0, levels_of(cuts.points))[bins] + sign * step, bins > 0)
                moved = known | {(name, ""): Column(cuts.feature.place, "number", values)}
                crossed = iter(cross(crosses, {each.place: each for key, each in moved.items() if not key[1]}))
                own += (
                    sign
                    * scorer.scores(
                        [moved[each.key] if each.key in moved else next(crossed) for each in features]
                    ).ravel()
                )
        return slopes

    def _agreement(self, pair: tuple[int, int]) -> float:
        first, second = (float(self._moments[at, at]) for at in pair)
        return float(self._moments[pair] * self._moments[pair]) / math.sqrt(max(first * second, 1.0))

    def _sum(self, names: list[str], direction: np.ndarray) -> Iterator[dict[str, float]]:
        """In the units of its leading feature, if at least two features matter and may be crossed."""
        order = np.argsort(-abs(direction), kind="stable").tolist()
        unit, weights = direction[order[0]] / self._spreads[names[order[0]]], dict[str, float]()
        for at in order:
            matters = abs(direction[at]) > _LEAST_WEIGHT * abs(direction[order[0]])
            if matters and self._allows("+", [*weights, names[at]]):
                weights[names[at]] = rounded(direction[at] / self._spreads[names[at]] / unit)
        if len(weights) > 1:
            yield dict(sorted(weights.items()))


def _distinct(crosses: Crosses) -> Crosses:
    return [each for at, each in enumerate(crosses) if each not in crosses[:at]]


def _outcome(rows: BinnedData, objective: Objective, output: int) -> np.ndarray:
    return rows.targets.values[0] == output if objective.loss == Loss.SOFTMAX else rows.targets.of_output(output)


def _clustering(errors: np.ndarray, cells: np.ndarray, n_cells: int, comm: Communicator) -> float:
    """The sum of the products of errors within cells, in standard deviations of what chance would give."""
    largest = max(comm.allgather(abs(errors).max(initial=0)))
    if not 0 < largest < math.inf:
        return 0.0
    errors, cells = errors[cells >= 0] / largest, cells[cells >= 0] % n_cells
    errors -= exact_sum(errors, comm) / max(1, comm.global_sum(len(errors)))
    own = errors * errors
    sums, squares = (Summands(each, comm).global_sums(cells, n_cells) for each in (errors, own))
    variance = 2 * (exact_sum(squares * squares) - exact_sum(own * own, comm))
    return (exact_sum(sums * sums) - exact_sum(squares)) / math.sqrt(variance) if variance > 1e-9 else 0.0

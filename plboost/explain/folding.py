"""Folding the SHAP values of crosses onto the user's columns.

To TreeSHAP a cross is a player of its own. Its value is taken to be a slope times the sum of its columns'
`effects`, and a rest. Each column gets the slope times its own effect, which is exact for a linear model and is no
interaction. It also gets a share of the rest: its effect over that sum. Near a sum of 0, where such shares would
grow without bound, they ease into the columns' shares of the cross's variance.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plboost.data.column import Column
from plboost.data.encoding import cross
from plboost.data.schema import Cuts
from plboost.index.decoding import column_for, decode
from plboost.index.gradient_index import bin_column
from plboost.model.forest import Forest
from plboost.runtime.jit import helper, inline, kernel
from plboost.storage.arrays import Storage

_EASE = 0.1  # the squared sum of effects at which the two kinds of share count alike
_PROBES = 256  # rows, on which the slopes are measured

_TERM = np.dtype([("share", "f8"), *((name, "i8") for name in ("player", "credited", "read", "table"))])


class _Plan(NamedTuple):
    """A *term* is a column of a player. A plain player has one, whose share is 1."""

    terms: np.ndarray
    cross_starts: np.ndarray  # of each cross's terms, and the end of the last
    tables: np.ndarray  # of effects by bin, one after the other
    slopes: np.ndarray  # (outputs, players)


class Folding:
    def __init__(self, forest: Forest, players: np.ndarray, explain: Callable[[list[Column]], np.ndarray]) -> None:
        """`players` are those that splits use, and `explain` gives their (outputs, players, rows) values."""
        plain, features = players[players < len(forest.plain)], [cuts.feature for cuts in forest.cuts]
        self._crosses = {at: each for at, each in forest.crosses.items() if forest.players[at] in players}
        parts = [part for each in self._crosses.values() for part in each.parts]
        sizes = [len(each.places) for each in self._crosses.values()]
        columns = [*plain, *(forest.positions[part.cuts.feature.place] for part in parts)]
        keys = [
            (part.cuts.feature.place, part.cuts.points.tobytes(), *part.cuts.feature.categories) for part in parts
        ]
        distinct = dict(zip(keys, (part.cuts for part in parts), strict=True))
        self.cuts = list(distinct.values())  # by which the columns are binned
        self._sources = [[each.key for each in features].index(cuts.feature.key) for cuts in self.cuts]

        terms = np.zeros(len(columns), _TERM)
        self.credited, terms["credited"] = np.unique(columns, return_inverse=True)
        terms["player"] = np.repeat(np.arange(len(players)), [1] * len(plain) + sizes)
        terms["share"] = [1.0] * len(plain) + [part.share for part in parts]
        terms["read"][len(plain) :] = list(map(list(distinct).index, keys))
        terms["table"][len(plain) :] = np.cumsum([0, *(len(part.effects) for part in parts[:-1])])
        starts, tables = len(plain) + np.cumsum([0, *sizes]), np.concatenate([part.effects for part in parts])
        probes = self._probes(forest)
        self._plan = _Plan(
            terms, starts, tables, _slopes(terms, starts, tables, self.bins(probes), explain(probes))
        )

    def bins(self, columns: Sequence[Column]) -> np.ndarray:
        """By `cuts`, from the scorer's columns."""
        pairs = zip(self.cuts, self._sources, strict=True)
        return np.array([bin_column(cuts, columns[at]) for cuts, at in pairs], np.uint16)

    def add(self, given: np.ndarray, bins: np.ndarray, has_pairs: bool, values: np.ndarray, start: int) -> None:
        """Add the players' (outputs, lines, rows) values, which are spoiled, to the rows from `start` on."""
        lines = np.arange(values.shape[1]) if has_pairs else self.credited
        scratch = np.array([self._plan.terms["share"], np.zeros(len(self._plan.terms))])
        _fold(self._plan, given, bins, has_pairs, lines, start, scratch, values)

    def _probes(self, forest: Forest) -> list[Column]:
        """A model holds no rows, so these are drawn evenly from each column's bins."""
        generator = np.random.default_rng(0)

        def drawn(cuts: Cuts) -> Column:
            bins = generator.integers(min(1, cuts.n_bins - 1), cuts.n_bins, _PROBES)
            return column_for(cuts, decode(cuts, bins, Storage()))

        columns = dict(enumerate(map(drawn, forest.cuts))) | dict(
            zip(self._sources, map(drawn, self.cuts), strict=True)
        )
        plain = {columns[at].place: columns[at] for at in self._sources}
        columns.update(zip(self._crosses, cross(list(self._crosses.values()), plain), strict=True))
        return list(columns.values())


def _slopes(
    terms: np.ndarray, starts: np.ndarray, tables: np.ndarray, bins: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """By least squares, of each cross's values on the sum of its effects."""
    slopes = np.zeros(values.shape[:2])
    for own in np.split(terms, starts)[1:-1]:
        sums, player = (
            np.nan_to_num(tables[own["table"][:, None] + bins[own["read"]]].sum(axis=0)),
            own["player"][0],
        )
        sums -= sums.mean()
        slopes[:, player] = (values[:, player] * sums).sum(axis=1) / ((sums * sums).sum() + 1)
    return slopes


@inline
def pair_line(a: int, b: int) -> int:
    """In the lower triangle, row after row."""
    return (max(a, b) * (max(a, b) + 1) >> 1) + min(a, b)


@helper
def _divide(plan: _Plan, bins: np.ndarray, row: int, shares: np.ndarray, effects: np.ndarray) -> None:
    """For one row. A cross that is missing belongs to the columns that make it so."""
    for number in range(len(plan.cross_starts) - 1):
        first, stop, total, n_missing = plan.cross_starts[number], plan.cross_starts[number + 1], 0.0, 0
        for at in range(first, stop):
            effects[at] = plan.tables[plan.terms[at].table + bins[plan.terms[at].read, row]]
            total += effects[at]
            n_missing += effects[at] != effects[at]
        for at in range(first, stop):
            if n_missing:
                shares[at] = 1 / n_missing if effects[at] != effects[at] else 0.0
                effects[at] = 0.0
            else:
                shares[at] = (effects[at] * total + _EASE * plan.terms[at].share) / (total * total + _EASE)


@kernel
def _fold(
    plan: _Plan,
    given: np.ndarray,
    bins: np.ndarray,
    has_pairs: bool,
    lines: np.ndarray,
    start: int,
    scratch: np.ndarray,
    values: np.ndarray,
) -> None:
    terms, shares, effects = plan.terms, scratch[0], scratch[1]
    for row in range(given.shape[2]):
        _divide(plan, bins, start + row, shares, effects)
        for output in range(len(given)):
            own, out = given[output, :, row], values[output, :, start + row]
            for at in range(plan.cross_starts[0], len(terms)):
                player, credited = terms[at].player, terms[at].credited
                linear = plan.slopes[output, player] * effects[at]
                own[pair_line(player, player) if has_pairs else player] -= linear
                out[lines[pair_line(credited, credited) if has_pairs else credited]] += linear
            for at in range(len(terms)):
                player, credited = terms[at].player, terms[at].credited
                if not has_pairs:
                    out[lines[credited]] += shares[at] * own[player]
                for other in range(len(terms) if has_pairs else 0):
                    if terms[other].credited <= credited:
                        both = shares[at] * shares[other] * own[pair_line(player, terms[other].player)]
                        out[pair_line(credited, terms[other].credited)] += both

"""Folding the SHAP values of crosses onto the user's columns.

To TreeSHAP a cross is a player of its own. Each of its columns gets its *main effect* on that player's value, as in
an analysis of variance: the mean over typical values of the other columns. That is all of it if the model adds up
what the columns do. They divide the rest by the spread that each causes in the cross.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plboost.data.column import Column, empty_column
from plboost.data.encoding import Cross, Part
from plboost.data.schema import Cuts, match_columns
from plboost.index.decoding import column_for, decode
from plboost.index.gradient_index import bin_column
from plboost.model.forest import Forest
from plboost.runtime.jit import helper, inline, kernel, pinned
from plboost.storage.arrays import Storage

_PROBES, _RARE = 256, 1 / 8  # rows on which a cross's values are found, and the share of them from any bin

# The (outputs, players, rows) values of some columns, if only these features are ever known.
Explain = Callable[[list[Column], list[int]], np.ndarray]

_TERM = np.dtype([("share", "f8"), *((name, "i8") for name in ("player", "credited", "read", "table"))])


class _Plan(NamedTuple):
    """A *term* is a column of a player. A plain player has one, whose share is 1."""

    terms: np.ndarray
    cross_starts: np.ndarray  # of each cross's terms, and the end of the last
    effects: np.ndarray  # (each term's bins in turn, outputs); NaN where the bin makes the cross missing


class Folding:
    def __init__(self, forest: Forest, players: np.ndarray, explain: Explain) -> None:
        """`players` are those that splits use."""
        plain = players[players < len(forest.plain)]
        crosses = {at: each for at, each in forest.crosses.items() if forest.players[at] in players}
        parts = [part for each in crosses.values() for part in each.parts]
        sizes = [len(each.places) for each in crosses.values()]
        distinct = {_key(part.cuts): part.cuts for part in parts}
        self.cuts = list(distinct.values())  # by which the columns are binned
        origins = [forest.positions[cuts.feature.place] for cuts in self.cuts]
        self._sources = forest.origins[:-1].searchsorted(origins)

        terms = np.zeros(len(plain) + len(parts), _TERM)
        columns = [*plain, *(forest.positions[part.cuts.feature.place] for part in parts)]
        self.credited, terms["credited"] = np.unique(columns, return_inverse=True)
        terms["player"] = np.repeat(np.arange(len(players)), [1] * len(plain) + sizes)
        terms["share"] = np.concatenate([np.ones(len(plain)), *map(_shares_of_spread, crosses.values())])
        terms["read"][len(plain) :] = [list(distinct).index(_key(part.cuts)) for part in parts]
        terms["table"][len(plain) :] = np.cumsum([0, *(part.cuts.n_bins for part in parts[:-1])])

        probes, known = _probes(forest, parts)
        values = explain(probes, known).swapaxes(0, 1)[len(plain) :]
        effects = [
            table
            for (at, each), own in zip(crosses.items(), values, strict=True)
            for table in _main_effects(each, probes[at], own)
        ]
        self._plan = _Plan(terms, len(plain) + np.cumsum([0, *sizes]), np.concatenate(effects))
        self._shares, self._fold = terms["share"].copy(), pinned(_fold)

    def bins(self, columns: Sequence[Column]) -> np.ndarray:
        """By `cuts`, from the scorer's columns."""
        pairs = zip(self.cuts, self._sources, strict=True)
        return np.array([bin_column(cuts, columns[at]) for cuts, at in pairs], np.uint16)

    def add(self, given: np.ndarray, bins: np.ndarray, has_pairs: bool, values: np.ndarray, start: int) -> None:
        """Add the players' (outputs, lines, rows) values, which are spoiled, to the rows from `start` on."""
        self._fold(self._plan, given, bins, has_pairs, self.credited, start, self._shares.copy(), values)


def _key(cuts: Cuts) -> Hashable:
    return cuts.feature.place, cuts.points.tobytes(), *cuts.feature.categories


def _shares_of_spread(cross: Cross) -> np.ndarray:
    spreads = np.sqrt([part.share for part in cross.parts])
    return spreads / spreads.sum()


def _probes(forest: Forest, parts: list[Part]) -> tuple[list[Column], list[int]]:
    """A model holds no rows, so the columns of crosses are drawn. Also the features that they fix."""
    generator, features = np.random.default_rng(0), [cuts.feature for cuts in forest.cuts]
    columns = {place: empty_column(place, _PROBES) for place in forest.positions}
    crossed = {each.cuts.feature.place: each for each in parts}
    for place, (cuts, sample, _) in crossed.items():
        rare = generator.integers(1, cuts.n_bins, _PROBES)
        typical = generator.permutation(np.resize(sample, _PROBES))
        bins = np.where(generator.random(_PROBES) < _RARE, rare, typical)
        columns[place] = column_for(cuts, decode(cuts, bins, Storage()))
    known = [at for at, each in enumerate(features) if each.place in crossed]
    return match_columns(features, columns.values()), known


def _main_effects(cross: Cross, probes: Column, values: np.ndarray) -> Iterator[np.ndarray]:
    """(bins, outputs) for each column. A number of the cross has the values of the nearest probe."""
    numbers, present = probes.read()
    if not present.any():
        numbers, present, values = np.zeros(1), np.ones(1, bool), np.zeros((len(values), 1))
    distinct, places = np.unique(numbers[present].astype(np.float64), return_inverse=True)
    curves = [np.bincount(places, own[present]) / np.bincount(places) for own in values]
    for part, (bins, grid) in zip(cross.parts, cross.grids(), strict=True):
        bins, nearest = bins[grid == grid], ((distinct[1:] + distinct[:-1]) / 2).searchsorted(grid[grid == grid])
        sums = [np.bincount(bins, own[nearest], part.cuts.n_bins) for own in curves]
        sizes = np.bincount(bins, minlength=part.cuts.n_bins)
        means = np.transpose(sums) / np.where(sizes > 0, sizes, np.nan)[:, None]
        yield np.ascontiguousarray(means - np.nan_to_num(means[part.sample]).mean(axis=0))


@inline
def pair_line(a: int, b: int) -> int:
    """In the lower triangle, row after row."""
    return (max(a, b) * (max(a, b) + 1) >> 1) + min(a, b)


@helper
def _take_effects(
    plan: _Plan,
    bins: np.ndarray,
    output: int,
    has_pairs: bool,
    lines: np.ndarray,
    shares: np.ndarray,
    own: np.ndarray,
    out: np.ndarray,
) -> None:
    """Of one row. A cross that is missing has none, and belongs to the columns that make it so."""
    for number in range(len(plan.cross_starts) - 1):
        first, stop, n_missing = plan.cross_starts[number], plan.cross_starts[number + 1], 0
        for at in range(first, stop):
            effect = plan.effects[plan.terms[at].table + bins[plan.terms[at].read], output]
            n_missing += effect != effect
        for at in range(first, stop):
            term = plan.terms[at]
            effect = plan.effects[term.table + bins[term.read], output]
            shares[at] = (effect != effect) / n_missing if n_missing else term.share
            if not n_missing:
                own[pair_line(term.player, term.player) if has_pairs else term.player] -= effect
                out[pair_line(term.credited, term.credited) if has_pairs else lines[term.credited]] += effect


@kernel
def _fold(
    plan: _Plan,
    given: np.ndarray,
    bins: np.ndarray,
    has_pairs: bool,
    lines: np.ndarray,
    start: int,
    shares: np.ndarray,
    values: np.ndarray,
) -> None:
    terms = plan.terms
    for output in range(len(given)):
        for row in range(given.shape[2]):
            own, out = given[output, :, row], values[output, :, start + row]
            _take_effects(plan, bins[:, start + row], output, has_pairs, lines, shares, own, out)
            for at in range(len(terms)):
                player, credited = terms[at].player, terms[at].credited
                if not has_pairs:
                    out[lines[credited]] += shares[at] * own[player]
                for other in range(len(terms) if has_pairs else 0):
                    if terms[other].credited <= credited:
                        both = shares[at] * shares[other] * own[pair_line(player, terms[other].player)]
                        out[pair_line(credited, terms[other].credited)] += both

"""Finding the calendar parts that would only take up a trend.

Within a year, a rising target rises with the month too. Trees that use the month for that forecast a fall when
the year turns. So a part must earn its place: the target must differ less from a whole cycle earlier than it does,
on average, from the times between. Where it differs clearly more, the part is not split on, unless a season
is left once the mean change over a cycle is taken out, and it is worth more than that fall costs.
"""

import math
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.data.column import DAY
from plboost.data.schema import Cuts
from plboost.encodings.outcomes import ratios
from plboost.numerics.maths import exact_sum, rounded_multiples

if TYPE_CHECKING:
    from plboost.training.training_rows import TrainingRows

# The length of each part's cycle in days, and the slots that it is divided into.
_YEAR = 365.25, 52
_CYCLES = {"hour": (1, 24), "weekday": (7, 7), "day": (30, 30), "month": _YEAR, "ordinal_day": _YEAR}
_MOST_SLOTS = 1024  # the latest
_MOST_SERIES, _MOST_COLUMNS = 64, 4  # that tell series apart
_CLEARLY = 1.5  # a straight line gives 3, a random walk 2, noise 1, and a season less
_LATELY = 6  # the same for the last eighth of a cycle alone, which is less sure
_LEAST_SHARE = 0.05  # of the variance within slots, where a part may still matter together with other features
_SAWTOOTH = 1 / 6  # twice the variance of a line's rise within a cycle, over the square of that rise


def find_trending(parts: list[str], cuts: Cuts, rows: "TrainingRows") -> set[str]:
    """A frame may hold several series, so a year is also tried within the categories of a few columns."""
    if not parts:
        return set()
    variograms, drifts = _Variograms(rows, has_slope=rows.params.trend == cuts.feature.name), {}
    for cycle in dict.fromkeys(_CYCLES[name] for name in parts):  # in a fixed order, as machines meet for each
        slots = _slots(rows, cuts, cycle[0] / cycle[1])
        groupings = chain([(np.zeros(1, np.intp), 1)], _series(rows) if cycle == _YEAR else ())
        drifts[cycle] = any(variograms.drifts(*series, slots, cycle[1]) for series in groupings)
    return {name for name in parts if drifts[_CYCLES[name]]}


def _series(rows: "TrainingRows") -> Iterator[tuple[np.ndarray, int]]:
    """For the features with the fewest values, each row's among the first few, or else 0; and their number."""
    index = rows.data.index
    hits = np.split(rows.comm.allreduce(index.hits), index.offsets[1:-1])
    sizes = [
        (cuts.feature.kind != "category", cuts.n_bins, at)
        for at, cuts in enumerate(index.cuts)
        if 0 < hits[at].max() < 0.9 * hits[at].sum()
        and (cuts.feature.kind == "category" or cuts.n_bins < _MOST_SERIES)
        and not cuts.feature.encoding
    ]
    for _, n_bins, feature in sorted(sizes)[:_MOST_COLUMNS]:
        bins = index.bins(feature)
        yield (bins * (bins < _MOST_SERIES)).astype(np.intp), min(n_bins, _MOST_SERIES)


def _slots(rows: "TrainingRows", cuts: Cuts, days: float) -> np.ndarray:
    """Each row's slot, counted back from the last cut, which no stray date can move. Other rows get one more."""
    column, mask = rows.data.values(cuts.feature)
    ticks, present = column.view(mask)
    length = days * DAY / column.tick
    slots = np.floor((float(cuts.points[-1]) * cuts.feature.tick / column.tick - ticks) / length + 0.5)
    return np.where(present & (slots >= 0) & (slots < _MOST_SLOTS), slots, _MOST_SLOTS).astype(np.int32)


class _Variograms:
    """The rows' outcomes, rounded to whole numbers, whose sums in floats are exact in any order."""

    def __init__(self, rows: "TrainingRows", has_slope: bool) -> None:
        self._has_slope = has_slope  # the model's own, so that no part needs to take up a steady rise
        self._comm, n_rows = rows.comm, rows.data.targets.global_count()
        self._expected = _whole(rows.global_outcomes().expected, n_rows, rows.comm)
        self._excesses = [_whole(excess, n_rows, rows.comm) for _, excess in rows.global_outcomes().excesses()]
        self._squares = [
            exact_sum(each * ratios(each, self._expected), rows.comm) or 1.0 for each in self._excesses
        ]

    def drifts(self, series: np.ndarray, n_series: int, slots: np.ndarray, n_per_cycle: int) -> bool:
        """Where the rows span little over a cycle, a shorter lag stands in."""
        cells = series * (_MOST_SLOTS + 1) + slots
        all_sizes = self._sums(self._expected, cells, n_series)
        n_slots = int(np.flatnonzero(all_sizes[:, :-1].any(axis=0)).max(initial=0)) + 1
        used = all_sizes.any(axis=1), slice(n_slots)
        is_filled, longest = all_sizes[used] > 0, min(n_per_cycle, 3 * (n_slots - 1) // 4)
        lags = [*range(1, longest, longest // 12 + 1), longest]
        pairs = [is_filled[:, lag:] & is_filled[:, :-lag] for lag in lags] if longest > 1 else []
        if not (pairs and pairs[-1].any() and any(each.any() for each in pairs[:-1])):
            return False
        is_late = np.nonzero(pairs[-1])[1] < n_per_cycle // 8 * (n_per_cycle == _YEAR[1])
        plain, steady, within, rise = np.zeros(3), np.zeros(3), 0.0, 0.0
        for excess, total in zip(self._excesses, self._squares, strict=True):
            means = ratios(sums := self._sums(excess, cells, n_series), all_sizes)
            within += (1 - exact_sum((sums * means)[all_sizes > 0]) / total) / all_sizes.sum()
            own = means[used]
            changes = zip(own[:, longest:] - own[:, :-longest], pairs[-1], strict=True)
            rises = np.array([_mean(each[is_paired]) for each, is_paired in changes])  # by series
            line = rises[:, None] * np.arange(n_slots) / longest
            plain += _squares(own, lags, pairs, is_late) / total
            steady += _squares(own - line, lags, pairs, is_late) / total
            rise += _mean(np.square(rises)[np.nonzero(pairs[-1])[0]]) / total
        if n_slots >= 2 * n_per_cycle:  # in less, the mean change would take up any bend as well
            cycle, lately, between = steady
            if between - cycle > _SAWTOOTH * rise and lately <= _LATELY * between:
                return False
        cycle, lately, between = steady if self._has_slope else plain
        is_clear = cycle > _CLEARLY * between or lately > _LATELY * between
        return bool(is_clear and max(cycle, lately) - between > _LEAST_SHARE * within)

    def _sums(self, values: np.ndarray, cells: np.ndarray, n_series: int) -> np.ndarray:
        sums = np.zeros(n_series * (_MOST_SLOTS + 1), np.int64)
        np.add.at(sums, cells, values)
        return self._comm.allreduce(sums).reshape(n_series, -1).astype(np.float64)


def _squares(means: np.ndarray, lags: list[int], pairs: list[np.ndarray], is_late: np.ndarray) -> np.ndarray:
    """The mean squared change over the last lag, the same of late, and that over the other lags."""
    squares = [np.square(means[:, lag:] - means[:, :-lag])[each] for lag, each in zip(lags, pairs, strict=True)]
    return np.array([_mean(squares[-1]), _mean(squares[-1][is_late]), _mean(np.concatenate(squares[:-1]))])


def _whole(values: np.ndarray, n_rows: int, comm: Communicator) -> np.ndarray:
    largest = max(comm.allgather(np.abs(values).max(initial=0)))
    return rounded_multiples(values, 52 - n_rows.bit_length() - math.frexp(largest)[1]).astype(np.int64)


def _mean(values: np.ndarray) -> float:
    return exact_sum(values) / max(len(values), 1)

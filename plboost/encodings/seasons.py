"""Finding the calendar parts that would only take up a trend.

Within a year, a rising target rises with the month too. Trees that use the month for that forecast a fall when
the year turns. So a part must earn its place: the target must differ less from a whole cycle earlier than it does,
on average, from the times between. Where it differs clearly more, the part is not split on.
"""

from typing import TYPE_CHECKING

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.data.column import DAY
from plboost.data.schema import Cuts
from plboost.encodings.outcomes import Outcomes, ratios, sums_by
from plboost.numerics.maths import exact_sum

if TYPE_CHECKING:
    from plboost.training.encoding import TrainingRows

# The length of each part's cycle in days, and the slots that it is divided into.
_CYCLES = {"hour": (1, 24), "weekday": (7, 7), "day": (30, 30), "month": (365.25, 24), "ordinal_day": (365.25, 24)}
_MOST_SLOTS = 2048  # the latest
_CLEARLY = 1.5  # a straight line gives 3, a random walk 2, noise 1, and a season less
_LEAST_SHARE = 0.05  # of the variance within slots, where a part may still matter together with other features


def find_trending(parts: list[str], cuts: Cuts, rows: "TrainingRows") -> set[str]:
    cycles = dict.fromkeys(_CYCLES[name] for name in parts)  # in a fixed order, as machines meet for each
    drifts = {(days, n): _drifts(rows.outcomes, _slots(rows, cuts, days / n), n, rows.comm) for days, n in cycles}
    return {name for name in parts if drifts[_CYCLES[name]]}


def _slots(rows: "TrainingRows", cuts: Cuts, days: float) -> np.ndarray:
    """Each row's slot, counted back from the last cut, which no stray date can move. Other rows get one more."""
    column, mask = rows.data.values(cuts.feature)
    ticks, present = column.view(mask)
    length = days * DAY / column.tick
    slots = np.floor(float(cuts.points[-1]) * cuts.feature.tick / column.tick / length) - np.floor(ticks / length)
    return np.where(present & (slots >= 0) & (slots < _MOST_SLOTS), slots, _MOST_SLOTS).astype(np.int16)


def _drifts(outcomes: Outcomes, slots: np.ndarray, n_per_cycle: int, comm: Communicator) -> bool:
    """By the variogram of the slots' means. Where the rows span little over a cycle, a shorter lag stands in."""
    sizes = sums_by(outcomes.expected, slots, _MOST_SLOTS + 1, comm)
    is_filled, cycle, between, within = sizes[:-1] > 0, 0.0, 0.0, 0.0
    longest = min(n_per_cycle, 3 * int(np.flatnonzero(is_filled).max(initial=0)) // 4)
    pairs = {lag: is_filled[lag:] & is_filled[:-lag] for lag in range(1, longest + 1)}
    n_between = sum(int(pairs[lag].sum()) for lag in range(1, longest))
    if not n_between or not pairs[longest].any():
        return False
    for _, excess in outcomes.excesses():
        sums = sums_by(excess, slots, _MOST_SLOTS + 1, comm)
        means = ratios(sums, sizes)[:-1]
        total = exact_sum(excess * ratios(excess, outcomes.expected), comm) / outcomes.total or 1.0
        squares = [np.square(means[lag:] - means[:-lag])[are_pairs] for lag, are_pairs in pairs.items()]
        cycle += exact_sum(squares[-1]) / len(squares[-1]) / total
        between += exact_sum(np.concatenate(squares[:-1])) / n_between / total
        within += 1 - exact_sum(sums * ratios(sums, sizes)) / outcomes.total / total
    return cycle > _CLEARLY * between and cycle - between > _LEAST_SHARE * within

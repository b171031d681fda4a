"""Finding the features that change what a column's many categories mean.

Categories without a bin are known only by their statistics, and a mean over all rows hides an effect that another
feature turns around. A two-way analysis of variance finds such a feature, and each group of its values then gets
a statistic of its own.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.data.schema import Cuts
from plboost.encodings.outcomes import Outcomes, Summands, ratios
from plboost.index.gradient_index import GradientIndex
from plboost.numerics.maths import exact_sum

_SCREENED_ROWS, _FEWEST_ROWS = 20_000, 6  # in all, and per category
_MOST_SCREENED, _MOST_FOUND, _MOST_GROUPS = 100, 2, 8  # features, features, and groups of one's bins
# What an interaction must explain beyond chance: of the variance within categories, and of that between them.
_LEAST_SHARE, _LEAST_BESIDE_MEANS = 0.01, 0.5


class Condition(NamedTuple):
    outcome: str
    text: str
    rows: np.ndarray  # a mask


def find_conditions(
    outcomes: Outcomes, categories: np.ndarray, n_categories: int, index: GradientIndex, comm: Communicator
) -> list[Condition]:
    """`categories` are the rows' positions among the categories.

    Only the rows of every so manyth category are screened.
    """
    counts = comm.allreduce(np.bincount(categories, minlength=n_categories + 1))[:-1]
    repeated = np.flatnonzero(counts >= _FEWEST_ROWS)
    if 2 * (n_rows := int(counts[repeated].sum())) < counts.sum() or not n_rows:
        return []
    screened = repeated[:: min(-(-n_rows // _SCREENED_ROWS), len(repeated) // 50 + 1)]
    numbers = np.full(n_categories + 1, -1, np.int32)
    numbers[screened] = range(len(screened))
    rows = np.flatnonzero((numbers >= 0)[categories])
    excesses = {name: Summands(excess[rows], comm) for name, excess in outcomes.excesses()}
    expected, own, found = Summands(outcomes.expected[rows], comm), numbers[categories[rows]].astype(np.intp), []
    for feature, groups in _groupings(index, comm):
        shape = len(screened), int(groups.max()) + 1
        cells = own * shape[1] + groups.take(index.bins(feature).take(rows))
        sizes = expected.global_sums(cells, math.prod(shape)).reshape(shape)
        shares = {name: _interaction(each, expected.values, cells, sizes, comm) for name, each in excesses.items()}
        if shares[name := max(shares, key=shares.__getitem__)] > _LEAST_SHARE:
            found.append((-shares[name], feature, name, groups))
    return [
        Condition(name, _described(index.cuts[feature], groups, group), (groups == group)[index.bins(feature)])
        for _, feature, name, groups in sorted(found)[:_MOST_FOUND]
        for group in range(groups.max() + 1)
    ]


def _groupings(index: GradientIndex, comm: Communicator) -> Iterator[tuple[int, np.ndarray]]:
    """Features, and the group of each of their bins: its own if few are used, or else its third of the rows."""
    all_hits, n_yielded = np.split(comm.allreduce(index.hits), index.offsets[1:-1]), 0
    for feature, (cuts, hits) in enumerate(zip(index.cuts, all_hits, strict=True)):
        if hits.max() > 0.9 * hits.sum() or cuts.has_many_categories or n_yielded == _MOST_SCREENED:
            continue
        if np.count_nonzero(hits) <= _MOST_GROUPS:
            groups = np.maximum(np.cumsum(hits > 0) - 1, 0)
        elif cuts.feature.kind == "category":  # the commonest, and then all others
            groups = np.minimum(np.argsort(np.argsort(-hits, kind="stable")), _MOST_GROUPS - 1)
        else:
            groups = np.unique(
                np.minimum(3 * (2 * np.cumsum(hits) - hits) // (2 * hits.sum()), 2), return_inverse=True
            )[1]
        n_yielded += 1
        yield feature, groups.astype(np.int32)


def _interaction(
    excess: Summands, expected: np.ndarray, cells: np.ndarray, sizes: np.ndarray, comm: Communicator
) -> float:
    """The share of the variance within categories that the cells explain, beyond main effects and chance.

    `sizes` has what each group of each category expects.
    """
    sums, (n_categories, n_groups) = excess.global_sums(cells, sizes.size).reshape(sizes.shape), sizes.shape
    category_sums, category_sizes = (reduce(np.add, table.T, np.zeros(n_categories)) for table in (sums, sizes))
    category_means = ratios(category_sums, category_sizes)
    within = sums - category_means[:, None] * sizes
    means = category_means.repeat(n_groups).take(cells)
    total = exact_sum(ratios(np.square(excess.values - means * expected), expected), comm)
    of_cells = exact_sum(within * ratios(within, sizes))
    n_cells, n_rows = int(np.count_nonzero(sizes)), comm.global_sum(len(cells))
    n_free, noise = n_cells - n_categories, (total - of_cells) / max(n_rows - n_cells, 1)
    by_chance = noise * (1.3 * n_free + 4 * math.sqrt(2 * max(n_free, 0)))  # variances may differ
    if of_cells <= by_chance:  # as for most features
        return 0.0
    # Categories differ in their groups' shares, so the groups' effects are fitted on what varies within a category.
    spreads = sizes * (1 - ratios(sizes, np.broadcast_to(category_sizes[:, None], sizes.shape)))
    by_group, group_spreads = (np.array([exact_sum(each) for each in table.T]) for table in (within, spreads))
    of_groups = exact_sum(by_group * ratios(by_group, group_spreads)) * (1 - 1 / n_groups)
    found = of_cells - of_groups - by_chance
    of_means = exact_sum(category_means * category_sums) - noise * n_categories
    return (
        found / (total - of_groups) if total > 1.001 * of_groups and found > _LEAST_BESIDE_MEANS * of_means else 0.0
    )


def _described(cuts: Cuts, groups: np.ndarray, group: int) -> str:
    return f"{' '.join(filter(None, cuts.feature.key))} is in group {group + 1} of {groups.max() + 1}"

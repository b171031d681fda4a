"""LambdaMART on NDCG (Burges, 2010).

Each pair of a query's rows with different relevance pulls apart, by the change in NDCG that swapping them
would make. One of the two must be among the query's best-scored rows. Half of the pull ignores their ranks, which
are mostly noise where scores are close.
"""

from typing import NamedTuple

import numpy as np

from plboost.index.groups import Groups, build_groups
from plboost.numerics.maths import exp, log, scalar_exp, scalar_log
from plboost.numerics.sorting import PADDING, sort, sort_key
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Derivatives, Objective
from plboost.objectives.targets import Targets
from plboost.runtime.jit import helper, inline, kernel
from plboost.runtime.thread_pool import ThreadPool, run, task

_TOP = 32
_GREATEST_RELEVANCE = 31
_LN2 = 0.6931471805599453
_TYPICAL_DROP = 0.15  # in the discount, between the two rows of a pair
_LEAST_GAP = 0.3  # pulls are divided by the gap in scores plus this, so that settled pairs let go
_ROWS_PER_TASK = 2048
_SCORES, _POWERS, _GAINS, _GRADS, _HESSIANS, _PULLS, _CURVES = range(7)


class Rank(Objective):
    name, loss, metrics = "rank", Loss.GIVEN, ("ndcg@10", "ndcg", "map")
    roles, orders_rows, has_log_link = ("offset", "group"), True, True

    def check(self, targets: Targets, names: list[str]) -> None:
        is_bad = (targets.values < 0) | (targets.values > _GREATEST_RELEVANCE)
        fix = "A row's gain is 2^relevance - 1, so use a few grades, such as 0 to 4."
        self._refuse(targets, is_bad, names, f"values outside 0 to {_GREATEST_RELEVANCE}", fix)

    def on_host(self, targets: Targets, keys: np.ndarray | None, pool: ThreadPool) -> Derivatives:
        assert keys is not None and targets.groups is not None
        if not len(targets):  # other machines have all the queries
            return lambda raw: (np.empty(raw.shape), np.empty(raw.shape))
        # Within a query, rows are in the order of their keys: it settles equal scores and fixes the sums' order.
        by_key, (ids, numbers) = np.argsort(keys).astype(np.uint32), np.unique(targets.groups, return_inverse=True)
        groups = build_groups(pool, numbers.astype(np.int32)[by_key], len(ids), by_key)
        sizes, gains = np.diff(groups.starts), gains_of(targets.values[0])
        ideal = np.lexsort((-gains, numbers))
        ranks, discounts = np.arange(len(gains)) - np.repeat(groups.starts[:-1], sizes), discounts_of(sizes.max())
        best = np.bincount(numbers[ideal], gains[ideal] * discounts[ranks] * (ranks < _TOP))
        queries = _Queries(
            groups,
            (gains / np.maximum(best, 1e-300)[numbers])[groups.values],
            discounts,
            np.unique(np.append(groups.starts.searchsorted(range(0, len(gains), _ROWS_PER_TASK)), len(ids))),
            np.empty((pool.size, 2, sizes.max() + PADDING), np.int64),
            np.empty((pool.size, 7, sizes.max() + 8)),
        )
        out = np.empty((2, 1, len(gains)))

        def derivatives(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            _lambdas(pool.task_queue, queries, raw[0], out[0, 0], out[1, 0])
            return out[0], out[1]

        return derivatives


def gains_of(relevance: np.ndarray) -> np.ndarray:
    return (
        np.where(relevance == np.rint(relevance), np.ldexp(1.0, relevance.astype(np.int32)), exp(relevance * _LN2))
        - 1
    )


def discounts_of(n_ranks: int) -> np.ndarray:
    return _LN2 / log(np.arange(n_ranks) + 2.0)


class _Queries(NamedTuple):
    groups: Groups
    gains: np.ndarray  # in the groups' order, over their query's best possible DCG
    discounts: np.ndarray
    first_query: np.ndarray  # per task
    keys: np.ndarray  # scratch space per thread
    scratch: np.ndarray  # (threads, the seven rows named above, rows)


@inline
def _total(values: np.ndarray) -> float:
    """Four partial sums in a fixed order: quicker than one, and the same on every processor."""
    a = b = c = d = 0.0
    for k in range(len(values) >> 2):
        a, b, c, d = a + values[4 * k], b + values[4 * k + 1], c + values[4 * k + 2], d + values[4 * k + 3]
    for i in range(len(values) & ~3, len(values)):
        a += values[i]
    return (a + b) + (c + d)


@helper
def _pull_apart(scratch: np.ndarray, discounts: np.ndarray, top: int, count: int, is_spread: bool) -> float:
    """Pair the row at rank `top` with each one below it. Returns the sum of the pulls' sizes."""
    scores, powers, gains = scratch[_SCORES][top:count], scratch[_POWERS][top:], scratch[_GAINS][top:]
    grads, hessians, discounts = scratch[_GRADS][top:], scratch[_HESSIANS][top:], discounts[top:]
    pulls, curves = scratch[_PULLS][: len(scores) - 1], scratch[_CURVES][: len(scores) - 1]
    score, power, gain, discount = scores[0], powers[0], gains[0], discounts[0]
    for i in range(len(pulls)):
        change = (gain - gains[i + 1]) * (0.5 * (discount - discounts[i + 1] + _TYPICAL_DROP))
        gap, both = abs(score - scores[i + 1]) + _LEAST_GAP if is_spread else 1.0, power + powers[i + 1]
        inverse = 1.0 / (both * gap)
        wrong = (powers[i + 1] if change > 0 else power) * inverse  # the chance of the wrong order, over the gap
        pulls[i], curves[i] = change * wrong, 2.0 * abs(change) * wrong * max(1.0 - wrong * gap, 0.0)
    for i in range(len(pulls)):
        grads[i + 1] += pulls[i]
        hessians[i + 1] += curves[i]
    grads[0] -= _total(pulls)
    hessians[0] += _total(curves)
    for i in range(len(pulls)):
        pulls[i] = abs(pulls[i])
    return 2.0 * _total(pulls)


@task
def _query_lambdas(
    number: int, thread: int, queries: _Queries, raw: np.ndarray, g: np.ndarray, h: np.ndarray
) -> None:
    starts, scratch = queries.groups.starts, queries.scratch[thread]
    for query in range(queries.first_query[number], queries.first_query[number + 1]):
        rows, gains = queries.groups.values[starts[query] : starts[query + 1]], queries.gains[starts[query] :]
        order, scores, mask = queries.keys[thread][0][: len(rows)], scratch[_SCORES], 1
        while mask < len(rows):
            mask = 2 * mask + 1
        for i in range(len(rows)):
            order[i] = sort_key(-raw[rows[i]], i, mask)
        sort(order, queries.keys[thread][1])
        for i in range(len(rows)):
            scores[i], scratch[_GAINS, i] = raw[rows[order[i] & mask]], gains[order[i] & mask]
        highest = scores[0]
        for i in range(len(rows)):  # one exponential per row serves all of its pairs
            scratch[_POWERS, i] = scalar_exp(max(scores[i] - highest, -600.0))
            scratch[_GRADS, i] = scratch[_HESSIANS, i] = 0.0
        size = 0.0
        for top in range(min(_TOP, len(rows) - 1)):
            size += _pull_apart(scratch, queries.discounts, top, len(rows), highest != scores[len(rows) - 1])
        damping = scalar_log(1.0 + size) / (_LN2 * size) if size > 1e-9 else 1 / _LN2  # no query drowns the others
        for i in range(len(rows)):
            row = rows[order[i] & mask]
            g[row], h[row] = damping * scratch[_GRADS, i], damping * scratch[_HESSIANS, i]


@kernel
def _lambdas(task_queue: np.ndarray, queries: _Queries, raw: np.ndarray, g: np.ndarray, h: np.ndarray) -> None:
    run(task_queue, len(queries.first_query) - 1, _query_lambdas(queries, raw, g, h))

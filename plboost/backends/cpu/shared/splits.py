"""Finding each node's best split in the histograms of all buckets. `SharedBackend` says what a split gains.

The bins that have rows are summed from the left, a quad at a time, and a cut after each of them is rated.
Categories are sorted by each bucket in turn.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.runs import count_runs, count_splits, keep_best
from plboost.backends.cpu.shared.histogram import COUNTS, GRADS, HESSIANS, Histograms
from plboost.backends.protocol import SPLIT, SplitConstraints, Tree, can_split, lucky_cut
from plboost.index.gradient_index import GradientIndex
from plboost.numerics.sorting import PADDING, sort, sort_key
from plboost.runtime.jit import helper, inline
from plboost.runtime.quads import QUAD, if_below, put_quad, quad_at, quad_of, quad_sum
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task

_FEWEST_BINS = 128  # in a task
_NOISE = 1e-12  # a gain below this share of the node's own score is rounding error
_TINY = 1e-300
_WIDTH = COUNTS + QUAD  # of a cut's sums
_TOTAL, _FIRST = _WIDTH, 2 * _WIDTH  # where the sums of all rows and of the cuts are; those before stay zero


class SplitEvaluator(NamedTuple):
    is_categorical: np.ndarray
    splits: np.ndarray  # the best of each task's two nodes
    sets: np.ndarray
    sums: np.ndarray  # these four have a line for each thread
    gains: np.ndarray
    bins: np.ndarray
    spare: np.ndarray


class _Cuts(NamedTuple):
    """Of one feature in one node."""

    sums: np.ndarray
    gains: np.ndarray
    feature: int
    sign: int


def make_evaluator(index: GradientIndex, n_jobs: int, n_threads: int) -> SplitEvaluator:
    is_categorical = np.array([cuts.feature.kind == "category" for cuts in index.cuts])
    n_splits, n_cuts = count_splits(n_jobs, n_threads), np.diff(index.offsets).max() + PADDING + 16
    found = np.zeros(n_splits, SPLIT), np.zeros((n_splits, index.set_words), np.uint64)
    floats = np.zeros((n_threads, _WIDTH * n_cuts)), np.empty((n_threads, n_cuts))
    return SplitEvaluator(is_categorical, *found, *floats, *np.empty((2, n_threads, n_cuts), np.int64))


@inline
def _shrunk(grads: Any, l1: float) -> Any:
    low, high = quad_of(-l1), quad_of(l1)
    return grads - if_below(grads, low, low, if_below(high, grads, high, grads))


@inline
def _damped(hessians: Any, l2: float) -> Any:
    """Only a bucket without outputs has no Hessian."""
    return if_below(hessians + quad_of(l2), quad_of(1.0), quad_of(1.0), hessians + quad_of(l2))


@inline
def _scores(sums: np.ndarray, params: Any) -> Any:
    """Twice the loss that each bucket's step would save in the whole node."""
    grads = _shrunk(quad_at(sums, _TOTAL + GRADS), params.l1)
    return grads * grads / _damped(quad_at(sums, _TOTAL + HESSIANS), params.l2)


@inline
def _rate(cuts: _Cuts, first: int, last: int, extra: np.ndarray, params: Any, is_plain: bool) -> float:
    sums, l1, l2, own, top = cuts.sums, params.l1, params.l2, _scores(cuts.sums, params), -np.inf
    grads, hessians = quad_at(sums, _TOTAL + GRADS), quad_at(sums, _TOTAL + HESSIANS)
    extra_grads, extra_hessians, zero, sign = (
        quad_at(extra, GRADS),
        quad_at(extra, HESSIANS),
        quad_of(0.0),
        float(cuts.sign),
    )
    for k in range(first, last + 1):
        a = quad_at(sums, _FIRST + k * _WIDTH + GRADS) + extra_grads
        left = quad_at(sums, _FIRST + k * _WIDTH + HESSIANS) + extra_hessians
        b, left, right = grads - a, _damped(left, l2), _damped(hessians - left, l2)
        if not is_plain:
            a, b = _shrunk(a, l1), _shrunk(b, l1)
        gains = (a * a * right + b * b * left) / (left * right) - own
        if not is_plain:
            gains = if_below(quad_of(sign) * (a * right - b * left), zero, zero, gains)
        gain = quad_sum(gains)
        cuts.gains[uint64(k)], top = gain, gain if gain > top else top
    return top


@inline
def _left(sums: np.ndarray, cut: int, extra: np.ndarray) -> tuple[int, int]:
    """The Hessians and the count on the left of a cut."""
    at = _FIRST + cut * _WIDTH
    hess = quad_sum(quad_at(sums, at + HESSIANS) + quad_at(extra, HESSIANS))
    return int64(hess), int64(sums[uint64(at + COUNTS)] + extra[COUNTS])


@helper
def _scan(cuts: _Cuts, last: int, extra: np.ndarray, node: Any, params: Any, cost: float, best: Any) -> int:
    """Try the cuts up to `last`, with `extra` on their left. If one beats `best`, note it there.

    Returns that cut, or -1.
    """
    first, sums, gains, least = int64(0), cuts.sums, cuts.gains, params.min_count
    while first <= last:
        hess, count = _left(sums, first, extra)
        if hess >= params.min_hess and (not least or count >= least):
            break
        first += 1
    while first <= last:
        hess, count = _left(sums, last, extra)
        if node.hess - hess >= params.min_hess and (not least or node.count - count >= least):
            break
        last -= 1
    if cuts.sign == 0 and params.l1 == 0:
        top = _rate(cuts, first, last, extra, params, True)
    else:
        top = _rate(cuts, first, last, extra, params, False)
    least_gain = max(params.min_gain, _NOISE * quad_sum(_scores(sums, params)), _TINY)
    if not (top - cost >= least_gain and (top - cost) * params.luck > best.merit):
        return -1
    at, lucky = first, first + lucky_cut(node, cuts.feature, last + 1 - first)
    merit = (gains[lucky] - cost) * params.luck if gains[lucky] - cost >= least_gain else 0.0
    if not max(merit, top - cost) > best.merit:
        return -1
    while merit <= top - cost and gains[at] - cost != top - cost:
        at += 1
    if merit > top - cost or (merit == top - cost and lucky < at):
        at = lucky
    best.merit, best.gain, best.feature, best.left_grad = max(merit, top - cost), gains[at] - cost, cuts.feature, 0
    hess, count = _left(sums, at, extra)
    best.left_hess, best.left_count = hess, count if least else 0
    return at


@inline
def _sum_bins(
    histogram: np.ndarray, width: int, bins: np.ndarray, count: int, sums: np.ndarray, start: int
) -> None:
    """From the left: the first cut takes the first of the bins."""
    grads = hessians = quad_of(0.0)
    for k in range(count):
        at = width * (bins[k] & 0xFFFF)
        grads, hessians = grads + quad_at(histogram, at + GRADS), hessians + quad_at(histogram, at + HESSIANS)
        put_quad(sums, start + k * _WIDTH + GRADS, grads)
        put_quad(sums, start + k * _WIDTH + HESSIANS, hessians)
    put_quad(sums, _TOTAL + GRADS, grads)
    put_quad(sums, _TOTAL + HESSIANS, hessians)
    n_rows = 0.0
    for k in range(count if width > COUNTS else 0):
        n_rows += histogram[width * (bins[k] & 0xFFFF) + COUNTS]
        sums[start + k * _WIDTH + COUNTS] = n_rows


@inline
def _list_filled(histogram: np.ndarray, width: int, first: int, n_bins: int, bins: np.ndarray) -> int:
    """Every row has a Hessian in the first bucket."""
    count = uint64(0)
    for bin in range(first, n_bins):
        bins[count] = bin
        count += uint64(histogram[uint64(width * bin + HESSIANS)] > 0)
    return int64(count)


@helper
def _search_numbers(
    histogram: np.ndarray, width: int, n_bins: int, cuts: _Cuts, bins: np.ndarray, node: Any, params: Any, best: Any
) -> None:
    """The first cut has no bin on its left, and is of use only with the missing values there."""
    sums, count, has_missing = (
        cuts.sums,
        _list_filled(histogram, width, int64(1), n_bins, bins),
        histogram[HESSIANS] > 0,
    )
    _sum_bins(histogram, width, bins, count, sums, int64(_FIRST + _WIDTH))
    for at in range(0, _WIDTH, QUAD):
        put_quad(sums, _FIRST + at, quad_of(0.0))
    for at in range(0, COUNTS, QUAD):
        put_quad(sums, _TOTAL + at, quad_at(sums, _TOTAL + at) + quad_at(histogram, at))
    last = count - (count > 0 and bins[count - 1] == n_bins - 1)
    bins[count] = n_bins - 1
    for side in range(0 if has_missing else 1, 2):
        cut = _scan(cuts, last, sums if side else histogram, node, params, 0.0, best)
        if cut >= 0:
            # Where this node has no rows in the next bins, cut in the middle of the gap. With no missing values
            # to learn from, they follow the heavier child.
            best.bin, best.is_set = (bins[cut - 1] + bins[cut] - 1) // 2 if cut else 0, False
            best.missing_left = side == 0 if has_missing else 2 * best.left_hess >= node.hess


@helper
def _note_set(order: np.ndarray, cut: int, node: Any, params: Any, best: Any, words: np.ndarray) -> None:
    """The right child takes missing values and unseen categories. With no missing values, it is the heavier."""
    start, stop, missing_at = 0, cut + 1, -1
    for k in range(len(order)):
        missing_at = missing_at if order[k] & 0xFFFF else k
    if missing_at <= cut if missing_at >= 0 else 2 * best.left_hess > node.hess:
        start, stop, best.left_hess = cut + 1, len(order), node.hess - best.left_hess
        best.left_count = node.count - best.left_count if params.min_count else 0
    for k in range(len(words)):
        words[k] = 0
    for k in range(start, stop):
        words[(order[k] & 0xFFFF) >> 6] |= uint64(1) << uint64(order[k] & 63)
    best.bin, best.is_set, best.missing_left = 0, True, False


@helper
def _search_categories(
    histogram: np.ndarray,
    width: int,
    cuts: _Cuts,
    bins: np.ndarray,
    spare: np.ndarray,
    node: Any,
    params: Any,
    best: Any,
    words: np.ndarray,
) -> None:
    order = bins[: _list_filled(histogram, width, int64(0), len(histogram) // width, bins)]
    for bucket in range(QUAD if len(order) > 1 else 0):
        if not histogram[width * (order[0] & 0xFFFF) + HESSIANS + bucket]:  # it has no outputs
            break
        for k in range(len(order)):
            bin = order[k] & 0xFFFF
            grad, hess = histogram[width * bin + GRADS + bucket], histogram[width * bin + HESSIANS + bucket]
            order[k] = sort_key(grad / (hess + params.l2), bin, 0xFFFF)
        sort(order, spare)
        _sum_bins(histogram, width, order, len(order), cuts.sums, int64(_FIRST))
        cut = _scan(cuts, len(order) - 2, cuts.sums, node, params, params.category_cost * (len(order) - 2), best)
        if cut >= 0:
            _note_set(order, cut, node, params, best, words)


@helper
def _subtract(values: np.ndarray, others: np.ndarray) -> None:
    for at in range(0, len(values), QUAD):
        put_quad(values, at, quad_at(values, at) - quad_at(others, at))


@task
def _search(
    number: int,
    thread: int,
    evaluator: SplitEvaluator,
    histograms: Histograms,
    tree: Tree,
    constraints: SplitConstraints,
    jobs: np.ndarray,
    n_runs: int,
) -> None:
    job, part = divmod(number, n_runs)
    width, allowed, params, n_features = (
        histograms.width,
        constraints.allowed,
        tree.params[0],
        len(constraints.features),
    )
    built, bins = histograms.sums[tree.nodes[jobs[job].built].slot], evaluator.bins[thread]
    for side in range(2):
        evaluator.splits[2 * number + side].feature, evaluator.splits[2 * number + side].merit = -1, 0.0
    for k in range(n_features * part // n_runs, n_features * (part + 1) // n_runs):
        feature = int64(constraints.features[k])
        start, stop = histograms.offsets[feature], histograms.offsets[feature + 1]
        cuts = _Cuts(evaluator.sums[thread], evaluator.gains[thread], feature, int64(constraints.monotone[feature]))
        for side in range(2 if jobs[job].derived >= 0 else 1):
            node, best = (
                tree.nodes[jobs[job].derived if side else jobs[job].built],
                evaluator.splits[2 * number + side],
            )
            own = histograms.sums[node.slot][width * start : width * stop]
            if side:
                _subtract(own, built[width * start :])
            if not can_split(node, params) or (len(allowed) and not allowed[2 * job + side, feature]):
                continue
            if evaluator.is_categorical[feature]:
                words = evaluator.sets[2 * number + side]
                _search_categories(own, width, cuts, bins, evaluator.spare[thread], node, params, best, words)
            else:
                _search_numbers(own, width, stop - start, cuts, bins, node, params, best)


@step
def find_splits(
    n_jobs: int,
    _: int,
    task_queue: np.ndarray,
    evaluator: SplitEvaluator,
    histograms: Histograms,
    tree: Tree,
    constraints: SplitConstraints,
    jobs: np.ndarray,
) -> None:
    jobs = jobs[:n_jobs]
    n_runs = count_runs(
        len(evaluator.sums), n_jobs, len(constraints.features), histograms.offsets[-1] // _FEWEST_BINS
    )
    run(task_queue, len(jobs) * n_runs, _search(evaluator, histograms, tree, constraints, jobs, n_runs))
    keep_best(evaluator.splits, evaluator.sets, tree, jobs, n_runs)

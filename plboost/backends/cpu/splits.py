"""The split evaluator: finding each node's best split in its histogram.

A task takes one job and a run of features. For each feature it subtracts, sums the bins from the left, and
bounds the gains of all cuts in one vectorised loop without a division. Only the few features that may beat the best
so far are scored exactly.

Categories are first sorted by their gradient over their Hessian: the
best partition is then a cut of that order (Fisher, 1958), and the same loop finds it.

Empty bins only repeat a cut's gain. So a sparse feature of a small node is first tried on its filled bins alone,
and is searched in full only if it could be the best so far.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.filled import Filled, list_filled
from plboost.backends.cpu.histogram import Histograms, pair_at
from plboost.backends.cpu.runs import count_runs, count_splits, keep_best
from plboost.backends.protocol import SPLIT, SplitConstraints, Tree, best_step, can_split, lucky_cut
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import DENSE
from plboost.numerics.maths import as_float
from plboost.numerics.sorting import PADDING, sort, sort_key
from plboost.runtime.intrinsics import (
    bits_of,
    counter_below,
    float_of,
    pointer,
    prefetch_at,
    tail,
    trailing_zeros,
    window,
)
from plboost.runtime.jit import helper, inline
from plboost.runtime.simd import (
    WORDS,
    aligned,
    as_floats,
    broadcast,
    lanes_above,
    load,
    running_sums,
    stay_small,
    store,
    unzipped,
)
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import run, task

_FEWEST_BINS = 512  # in a task
_NOISE = 1e-12  # a gain below this share of the node's own score is rounding error
_SLACK = 1e-9  # in a bound on gains: far more than their rounding error
_TINY = 1e-300
_SIGN = -(2**63)
_GRADS, _HESSIANS, _COUNTS, _GAINS, _ORDER, _SPARE = range(6)
_count_below = counter_below(WORDS)


class SplitEvaluator(NamedTuple):
    is_categorical: np.ndarray
    splits: np.ndarray  # the best of each task's two nodes
    sets: np.ndarray
    trials: np.ndarray  # (threads, 4): a split each, on its own cache lines
    scratch: np.ndarray  # (threads, the six rows named above, bins)


class _Whole(NamedTuple):
    """What all cuts of a node have in common."""

    score: float  # without a split
    least_gain: float
    l2: float  # rounded down, so that sums with it are exact
    hess: float  # with that for each child
    inverse: float  # of that


def make_evaluator(index: GradientIndex, n_jobs: int, n_threads: int) -> SplitEvaluator:
    is_categorical = np.array([cuts.feature.kind == "category" for cuts in index.cuts])
    n_splits = count_splits(n_jobs, n_threads)
    sets = np.zeros((n_splits, index.set_words), np.uint64)
    length = (np.diff(index.offsets).max() + PADDING + 2 * WORDS) // WORDS * WORDS
    scratch = aligned((n_threads, 6, length), np.int64, np.zeros)
    return SplitEvaluator(is_categorical, np.zeros(n_splits, SPLIT), sets, np.zeros((n_threads, 4), SPLIT), scratch)


@inline
def _score(grad: float, hess: float, step: float, params: Any) -> float:
    """Twice the loss that a step saves."""
    return -(2.0 * (grad * step + params.l1 * abs(step)) + (hess + params.l2) * step * step)


@helper
def _whole(node: Any, params: Any) -> _Whole:
    grad, hess, l2 = float(node.grad), float(node.hess), np.floor(params.l2)
    score = _score(grad, hess, best_step(grad, hess, params, node.lower, node.upper), params)
    return _Whole(score, max(params.min_gain, _NOISE * abs(score), _TINY), l2, hess + 2 * l2, 1 / (hess + 2 * l2))


@inline
def _within(sums: np.ndarray, first: int, count: int, least: int, most: int) -> tuple[int, int]:
    """Narrow a run of ascending sums to those in a range. Its ends are seldom far from the run's."""
    last = first + count - WORDS
    low = high = int64(0)
    if last < 0:
        for i in range(first + count):
            low, high = low + (sums[i] < least), high + (sums[i] <= most)
    else:
        high = last
        while low < last and sums[uint64(low + WORDS - 1)] < least:
            low += WORDS
        while high > 0 and sums[uint64(high)] > most:
            high -= WORDS
        low, high, table = min(low, last), max(high, 0), pointer(sums.ctypes.data, np.int64)
        low, high = low + _count_below(table, low, least), high + _count_below(table, high, most + 1)
    return max(low, first), max(high - max(low, first), 0)


@inline
def _promising(
    grads: np.ndarray,
    hessians: np.ndarray,
    count: int,
    extra: tuple[int, int, int],
    node: Any,
    whole: _Whole,
    bar: float,
) -> tuple[int, int]:
    """A range with all cuts that score above `bar`, without the penalties and bounds that only lower a score.

    With Hessians a and b that include `l2`, and g on the left of a whole G, the score is
    G^2 / (a + b) + (g - a G / (a + b))^2 (a + b) / (a b).
    """
    mean, start, stop = node.grad * whole.inverse, count, int64(0)
    factor = (bar - mean * node.grad) * whole.inverse
    for k in range((count + 7) >> 3):
        left = as_floats(load(hessians, k), extra[1], whole.l2)
        excess = as_floats(load(grads, k), extra[0], 0.0) - left * mean
        above = lanes_above(excess * excess, left * factor * (whole.hess - left))
        if above and WORDS * k + trailing_zeros(above) < count:
            start, stop = min(start, WORDS * k), min(WORDS * k + WORDS, count)
    return start, stop


@helper
def _rate_cuts(
    grads: np.ndarray,
    hessians: np.ndarray,
    count: int,
    extra: tuple[int, int, int],
    node: Any,
    params: Any,
    sign: int,
    own: float,
    gains: np.ndarray,
) -> int:
    """Write the bits of each cut's gain over the score `own`, and return the greatest."""
    grad, hess, l2, lower, upper, top = float(node.grad), float(node.hess), params.l2, node.lower, node.upper, 0
    if sign == 0 and params.l1 == 0 and lower == -np.inf and upper == np.inf:
        for i in range(count):
            left_grad, left_hess = as_float(grads[i] + extra[0]), as_float(hessians[i] + extra[1])
            right_grad, left, right = grad - left_grad, left_hess + l2, (hess - left_hess) + l2
            both = (left_grad * left_grad * right + right_grad * right_grad * left) / (left * right)
            gains[i] = bits_of(both - own)
            top = max(top, bits_of(both - own))
    else:
        for i in range(count):
            left_grad, left_hess = as_float(grads[i] + extra[0]), as_float(hessians[i] + extra[1])
            right_grad, right_hess = grad - left_grad, hess - left_hess
            left = best_step(left_grad, left_hess, params, lower, upper)
            right = best_step(right_grad, right_hess, params, lower, upper)
            both = _score(left_grad, left_hess, left, params) + _score(right_grad, right_hess, right, params)
            bits = bits_of(both - own) if sign * (right - left) >= 0 else 0
            gains[i], top = bits, max(top, bits)
    return top


@helper
def _scan(
    scratch: np.ndarray,
    first: int,
    count: int,
    extra: tuple[int, int, int],
    node: Any,
    whole: _Whole,
    params: Any,
    feature: int,
    sign: int,
    cost: float,
    best: Any,
) -> int:
    """Try so many cuts from `first`, with `extra` on their left. If one beats `best`, note it there.

    Returns that cut, or -1.
    """
    stay_small()
    least = params.min_hess  # the sums only grow, so the least sizes of the children just narrow the range
    first, count = _within(scratch[_HESSIANS], first, count, least - extra[1], node.hess - least - extra[1])
    if params.min_count:
        least = params.min_count
        first, count = _within(scratch[_COUNTS], first, count, least - extra[2], node.count - least - extra[2])
    if not count:
        return -1
    grads, hessians, gains = tail(scratch[_GRADS], first), tail(scratch[_HESSIANS], first), scratch[_GAINS]
    own, least_gain, at, gain, merit = whole.score, whole.least_gain, int64(-1), 0.0, 0.0
    if params.luck > 1:
        at = lucky_cut(node, feature, count)
        _rate_cuts(tail(grads, at), tail(hessians, at), int64(1), extra, node, params, sign, own + cost, gains)
        gain = float_of(gains[0])
        merit = gain * params.luck if gain >= least_gain else 0.0
    bar = max(best.merit, merit, least_gain) * (1 - _SLACK) + (own + cost) - _SLACK * (abs(own) + abs(cost))
    start, stop = _promising(grads, hessians, count, extra, node, whole, bar)
    if stop:
        sums = tail(grads, start), tail(hessians, start)
        top = _rate_cuts(sums[0], sums[1], stop - start, extra, node, params, sign, own + cost, gains)
        if float_of(top) >= max(least_gain, merit) and float_of(top) > best.merit:
            plain = start
            while gains[uint64(plain - start)] != top:
                plain += 1
            if float_of(top) > merit or plain < at:
                at, gain, merit = plain, float_of(top), float_of(top)
    if not merit > best.merit:
        return -1
    best.merit, best.gain = merit, gain
    best.left_grad, best.left_hess = grads[at] + extra[0], hessians[at] + extra[1]
    best.left_count = scratch[_COUNTS, first + at] + extra[2] if params.min_count else 0
    # Where this node has no rows in the next bins, cut in the middle of the gap.
    end = at
    while end + 1 < count and hessians[end + 1] == hessians[at]:
        end += 1
    return first + (at + end) // 2 if hessians[at] else 0


@helper
def _accumulate(sums: np.ndarray, width: int, counts: np.ndarray, scratch: np.ndarray) -> None:
    """Sum a number's bins from the left, without that of missing values."""
    grads, hessians, n_bins = scratch[_GRADS], scratch[_HESSIANS], len(sums) >> (width - 1)
    coming = int64(sums.ctypes.data) + 8 * len(sums)  # the next feature's, which arrive while these are scanned
    stay_small()
    if width == 1:
        before = broadcast(uint64(-sums[0]) + uint64(_SIGN))  # the bias lets an unsigned shift find the gradients
        for k in range(n_bins >> 3):
            prefetch_at(coming + 64 * k)
            pairs, before = running_sums(load(sums, k), before)
            store(grads, k, (pairs >> uint64(32)) + uint64(_SIGN >> 32))
            store(hessians, k, pairs & uint64(0xFFFFFFFF))
    else:
        grad, hess = broadcast(uint64(-sums[0])), broadcast(uint64(-sums[1]))
        for k in range(n_bins >> 3):
            prefetch_at(coming + 128 * k)
            prefetch_at(coming + 128 * k + 64)
            own_grads, own_hessians = unzipped(load(sums, 2 * k), load(sums, 2 * k + 1))
            own_grads, grad = running_sums(own_grads, grad)
            own_hessians, hess = running_sums(own_hessians, hess)
            store(grads, k, own_grads)
            store(hessians, k, own_hessians)
    count = grads[0] = hessians[0] = scratch[_COUNTS, 0] = 0
    for i in range(max(1, n_bins & ~7), n_bins):
        own_grad, own_hess = pair_at(sums, width, i)
        grads[i], hessians[i] = grads[i - 1] + own_grad, hessians[i - 1] + own_hess
    for i in range(1, len(counts)):
        count += counts[i]
        scratch[_COUNTS, i] = count


@helper
def _accumulate_filled(
    sums: np.ndarray, width: int, counts: np.ndarray, bins: np.ndarray, scratch: np.ndarray
) -> None:
    """The same as if there were only these bins, which include the first and the last."""
    grads, hessians = scratch[_GRADS], scratch[_HESSIANS]
    grad = hess = count = grads[0] = hessians[0] = scratch[_COUNTS, 0] = 0
    for k in range(1, len(bins)):
        own_grad, own_hess = pair_at(sums, width, int64(bins[k]))
        grad, hess = grad + own_grad, hess + own_hess
        grads[k], hessians[k] = grad, hess
    for k in range(1, len(bins) if len(counts) else 0):
        count += counts[bins[k]]
        scratch[_COUNTS, k] = count


@inline
def _search_numbers(
    missing: tuple[int, int, int],
    n_bins: int,
    scratch: np.ndarray,
    node: Any,
    whole: _Whole,
    params: Any,
    feature: int,
    sign: int,
    best: Any,
) -> bool:
    """Among so many bins that have been accumulated."""
    found = False
    if missing[1]:
        cut = _scan(scratch, int64(0), n_bins - 1, missing, node, whole, params, feature, sign, 0.0, best)
        if cut >= 0:
            best.bin, best.missing_left, found = cut, True, True
    nothing = (int64(0), int64(0), int64(0))
    cut = _scan(scratch, int64(1), max(n_bins - 2, 0), nothing, node, whole, params, feature, sign, 0.0, best)
    if cut >= 0:
        # With no missing values to learn from, they follow the heavier child.
        best.bin, best.missing_left, found = cut, missing[1] == 0 and 2 * best.left_hess >= node.hess, True
    return found


@helper
def _search_categories(
    sums: np.ndarray,
    width: int,
    counts: np.ndarray,
    scratch: np.ndarray,
    node: Any,
    whole: _Whole,
    params: Any,
    feature: int,
    best: Any,
    words: np.ndarray,
) -> bool:
    stay_small()
    n_seen = 0
    for i in range(len(sums) >> (width - 1)):
        own_grad, own_hess = pair_at(sums, width, i)
        scratch[_ORDER, n_seen] = sort_key(own_grad / (own_hess + params.l2), i, 0xFFFF)
        n_seen += own_hess > 0
    order = scratch[_ORDER][:n_seen]
    sort(order, scratch[_SPARE])
    grad = hess = count = 0
    missing_at = -1
    for k in range(n_seen):
        i = order[k] & 0xFFFF
        own_grad, own_hess = pair_at(sums, width, i)
        grad, hess, count = grad + own_grad, hess + own_hess, count + (counts[i] if len(counts) else 0)
        scratch[_GRADS, k], scratch[_HESSIANS, k], scratch[_COUNTS, k] = grad, hess, count
        missing_at = k if i == 0 else missing_at
    nothing = (int64(0), int64(0), int64(0))
    cost = params.category_cost * (n_seen - 2)
    cut = _scan(scratch, int64(0), max(n_seen - 1, 0), nothing, node, whole, params, feature, int64(0), cost, best)
    if cut < 0:
        return False
    # The right child takes missing values and the categories that this node has not seen. If there are no
    # missing values to learn from, it is the heavier one.
    start, stop = 0, cut + 1
    if missing_at <= cut if missing_at >= 0 else 2 * best.left_hess > node.hess:
        start, stop = cut + 1, n_seen
        best.left_grad, best.left_hess = node.grad - best.left_grad, node.hess - best.left_hess
        best.left_count = node.count - best.left_count if params.min_count else 0
    for k in range(len(words)):
        words[k] = 0
    for k in range(start, stop):
        words[(order[k] & 0xFFFF) >> 6] |= uint64(1) << uint64(order[k] & 63)
    best.bin, best.missing_left = 0, False
    return True


@helper
def _subtract(values: np.ndarray, others: np.ndarray) -> None:
    stay_small()
    for k in range(len(values) >> 3):
        store(values, k, load(values, k) - load(others, k))
    for i in range(uint64(len(values) & ~7), uint64(len(values))):
        values[i] -= others[i]


@helper
def _subtract_filled(values: np.ndarray, others: np.ndarray, bins: np.ndarray, width: int) -> None:
    """A bin has `width` values."""
    for k in range(len(bins) if len(values) else 0):
        at = uint64(width) * bins[k]
        values[at] -= others[at]
        if width == 2:
            values[at + uint64(1)] -= others[at + uint64(1)]


@inline
def _n_filled(filled: Filled, slot: int, feature: int, offsets: np.ndarray, thread: int) -> int:
    """List a feature's filled bins in the thread's list. Returns their number, or 0 if they are not known."""
    if filled.defaults[feature] == DENSE or not filled.is_tracked[slot]:
        return 0
    return list_filled(filled.bits[slot], offsets[feature], offsets[feature + 1], filled.lists[thread])


@task
def _search(
    number: int,
    thread: int,
    evaluator: SplitEvaluator,
    histograms: Histograms,
    filled: Filled | None,
    tree: Tree,
    constraints: SplitConstraints,
    jobs: np.ndarray,
    n_runs: int,
) -> None:
    job, part = divmod(number, n_runs)
    offsets, width, allowed = histograms.offsets, histograms.width[0], constraints.allowed
    params = tree.params[0]
    scratch, trial = evaluator.scratch[thread], evaluator.trials[thread, 0]
    n_features = len(constraints.features)
    n_sides, has_counts = 1 + (jobs[job].derived >= 0), int64(params.min_count > 0)
    built, derived = tree.nodes[jobs[job].built], tree.nodes[jobs[job].derived if n_sides == 2 else jobs[job].built]
    all_sums = histograms.sums[built.slot], histograms.sums[derived.slot]
    all_counts = (histograms.counts[built.slot], histograms.counts[derived.slot]) if has_counts else all_sums
    wholes = _whole(built, params), _whole(derived, params)
    for side in range(2):
        evaluator.splits[2 * number + side].feature, evaluator.splits[2 * number + side].merit = -1, 0.0
    for k in range(n_features * part // n_runs, n_features * (part + 1) // n_runs):
        feature = constraints.features[uint64(k)]
        start, stop = offsets[uint64(feature)], offsets[uint64(feature + 1)]
        sign, n_filled = int64(constraints.monotone[uint64(feature)]), 0
        for side in range(n_sides):
            node, best = derived if side else built, evaluator.splits[uint64(2 * number + side)]
            whole = wholes[1] if side else wholes[0]
            sums = window(all_sums[1] if side else all_sums[0], width * start, width * (stop - start))
            counts = window(all_counts[1] if side else all_counts[0], start, has_counts * (stop - start))
            if side:
                sibling, sibling_counts = tail(all_sums[0], width * start), tail(all_counts[0], start)
                if filled is not None and n_filled:  # still the built node's
                    _subtract_filled(sums, sibling, filled.lists[thread][:n_filled], width)
                    _subtract_filled(counts, sibling_counts, filled.lists[thread][:n_filled], int64(1))
                else:
                    _subtract(sums, sibling)
                    if has_counts:
                        _subtract(counts, sibling_counts)
            if filled is not None:
                n_filled = _n_filled(filled, int64(node.slot), feature, offsets, thread)
            if not can_split(node, params) or (
                len(allowed) and not allowed[uint64(2 * job + side), uint64(feature)]
            ):
                continue
            if evaluator.is_categorical[uint64(feature)]:
                found = _search_categories(
                    sums,
                    width,
                    counts,
                    scratch,
                    node,
                    whole,
                    params,
                    feature,
                    best,
                    evaluator.sets[2 * number + side],
                )
            else:
                grad, hess = pair_at(sums, width, int64(0))
                missing = grad, hess, counts[0] if len(counts) else 0
                if filled is not None and n_filled:
                    # Which cut is lucky depends on the empty bins too, so any may be.
                    trial.merit = best.merit if params.luck == 1 else best.merit / params.luck * (1 - _NOISE)
                    _accumulate_filled(sums, width, counts, filled.lists[thread][:n_filled], scratch)
                    if not _search_numbers(missing, n_filled, scratch, node, whole, params, feature, sign, trial):
                        continue
                _accumulate(sums, width, counts, scratch)
                found = _search_numbers(missing, stop - start, scratch, node, whole, params, feature, sign, best)
            if found:
                best.feature, best.is_set = feature, evaluator.is_categorical[feature]


@step
def find_splits(
    n_jobs: int,
    _: int,
    task_queue: np.ndarray,
    evaluator: SplitEvaluator,
    histograms: Histograms,
    filled: Filled | None,
    tree: Tree,
    constraints: SplitConstraints,
    jobs: np.ndarray,
) -> None:
    """Without sparse features `filled` is None, and the code for it is not compiled."""
    jobs = jobs[:n_jobs]
    n_runs = count_runs(
        len(evaluator.scratch), n_jobs, len(constraints.features), histograms.offsets[-1] // _FEWEST_BINS
    )
    run(task_queue, len(jobs) * n_runs, _search(evaluator, histograms, filled, tree, constraints, jobs, n_runs))
    keep_best(evaluator.splits, evaluator.sets, tree, jobs, n_runs)

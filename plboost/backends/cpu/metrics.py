"""The commonest metrics, each in one call. The operations are those of metrics/pointwise.py."""

from typing import NamedTuple

import numpy as np
from numba import int64

from plboost.backends.cpu.gradients import TILE, sum_exponentials
from plboost.metrics.pointwise import RowLoss, finish
from plboost.metrics.sums import N_DIGITS, add_digits, rounded_digits
from plboost.numerics.maths import exact_sum, finish_exp, scalar_log, start_exp
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets
from plboost.runtime.cached import cached_property
from plboost.runtime.jit import helper
from plboost.runtime.simd import aligned
from plboost.runtime.steps import Call, Program, step
from plboost.runtime.thread_pool import ThreadPool, run, task

_OWN_LOSSES = {Loss.SQUARED: RowLoss.SQUARED, Loss.LOGISTIC: RowLoss.LOGLOSS, Loss.SOFTMAX: RowLoss.LOGLOSS}


class _Sums(NamedTuple):
    weights: np.ndarray  # empty if there are none
    digits: np.ndarray  # per thread: those of its sum, and then a count of the losses that are not finite
    scratch: np.ndarray  # (threads, 4, TILE)


class Metrics:
    def __init__(self, objective: Objective, targets: Targets, scores: np.ndarray, pool: ThreadPool) -> None:
        self._loss, self._pool, weights = _OWN_LOSSES.get(objective.loss), pool, targets.weights
        self._total_weight = len(targets) if weights is None else exact_sum(weights)
        digits, scratch = np.zeros((pool.size, N_DIGITS + 8), np.int64), aligned((pool.size, 4, TILE), np.float64)
        self._sums = _Sums(np.empty(0) if weights is None else weights, digits, scratch)
        shared, is_logistic = (pool.task_queue, self._sums), objective.loss == Loss.LOGISTIC
        self._calls: list[Call] = (
            [(_sum_over_classes, *shared, targets.values[0], scores)]
            if objective.loss == Loss.SOFTMAX
            else [
                (_sum_of_output, *shared, *pair, is_logistic) for pair in zip(targets.values, scores, strict=False)
            ]
        )
        self._n_values = scores.size // len(self._calls)

    @cached_property
    def _programs(self) -> list[Program]:
        return [Program([call], self._n_values) for call in self._calls]

    def compute(self, loss: RowLoss) -> float | None:
        """None for any but the objective's own loss, or if anything is not finite."""
        if loss != self._loss or not self._total_weight:
            return None
        means, digits = [], self._sums.digits
        for program in self._programs:
            digits.fill(0)
            self._pool.wake()
            program(0)
            total = (digits.sum(axis=0) if len(digits) > 1 else digits[0]).tolist()
            if total[N_DIGITS]:
                return None
            means.append(rounded_digits(total[:N_DIGITS]) / self._total_weight)
        return finish(means, loss)


@helper
def _add_up(sums: _Sums, thread: int, start: int, losses: np.ndarray) -> None:
    weights, digits = sums.weights[start:], sums.digits[thread]
    for i in range(len(losses)):
        if not add_digits(losses[i] * weights[i] if len(weights) else losses[i], digits):
            digits[N_DIGITS] += 1


@task
def _tile_of_output(
    number: int, thread: int, sums: _Sums, target: np.ndarray, raw: np.ndarray, is_logistic: bool
) -> None:
    target, raw = target[number * TILE :][:TILE], raw[number * TILE :]
    losses, powers = sums.scratch[thread][0][: len(target)], sums.scratch[thread][1]
    if is_logistic:
        for i in range(len(losses)):
            losses[i], powers[i] = start_exp(-abs(raw[i]))
        finish_exp(losses, powers)
        for i in range(len(losses)):  # a score that is not finite makes the last term NaN
            losses[i] = max(-raw[i] if target[i] == 1 else raw[i], 0.0) + scalar_log(1 + losses[i]) + 0 * raw[i]
    else:
        for i in range(len(losses)):
            losses[i] = (raw[i] - target[i]) * (raw[i] - target[i])
    _add_up(sums, thread, number * TILE, losses)


@step
def _sum_of_output(
    _: int, __: int, task_queue: np.ndarray, sums: _Sums, target: np.ndarray, raw: np.ndarray, is_logistic: bool
) -> None:
    run(task_queue, (len(target) + TILE - 1) // TILE, _tile_of_output(sums, target, raw, is_logistic))


@task
def _tile_of_classes(number: int, thread: int, sums: _Sums, target: np.ndarray, scores: np.ndarray) -> None:
    start, scratch = number * TILE, sums.scratch[thread]
    target = target[start : start + TILE]
    top, total, losses = scratch[0], scratch[1], scratch[3][: len(target)]
    sum_exponentials(scores, start, scratch, losses)
    for i in range(len(losses)):
        losses[i] = scalar_log(total[i]) + 0 * total[i]
    for i in range(len(losses)):
        losses[i] -= scores[int64(target[i]), start + i] - top[i]
    _add_up(sums, thread, start, losses)


@step
def _sum_over_classes(
    _: int, __: int, task_queue: np.ndarray, sums: _Sums, target: np.ndarray, scores: np.ndarray
) -> None:
    run(task_queue, (len(target) + TILE - 1) // TILE, _tile_of_classes(sums, target, scores))

"""The pointwise metrics of some rows, computed where their scores are. Only sums come back."""

import numpy as np

from plboost.backends.cuda.gpu import Buffer, Counters, Gpu
from plboost.metrics.pointwise import RowLoss, finish
from plboost.numerics.maths import exact_sum, rounded_total
from plboost.objectives.objective import Objective
from plboost.objectives.regression import Tweedie
from plboost.objectives.targets import Targets
from plboost.runtime.cached import cached_property

_N_EXPONENTS = 2048


class Metrics:
    def __init__(self, gpu: Gpu, objective: Objective, targets: Targets, scores: Buffer) -> None:
        self._gpu, self._kernel, self._objective = gpu, gpu.load("metrics")["sum_losses"], objective
        self._targets, self._scores, self._sums = targets, scores, Counters(gpu, 2 * _N_EXPONENTS)
        self._values = gpu.reserve_copy(targets.values)
        self._weights = gpu.reserve_copy(np.empty(0) if targets.weights is None else targets.weights)

    def compute(self, loss: RowLoss) -> float | None:
        """None if anything is not finite, as devices differ in what they make of that."""
        objective, (n_targets, n_rows) = self._objective, self._targets.values.shape
        n_scores = objective.n_outputs // n_targets  # for each target: one, or one for each class
        parameter = objective.power if isinstance(objective, Tweedie) else objective.parameter(0)
        means = []
        for k in range(n_targets):
            self._kernel(
                self._gpu.blocks_for(n_rows),
                *(loss.value, objective.loss.value, parameter),
                *(self._values.row(k, n_rows), self._scores.row(k, n_scores * n_rows), n_scores),
                *(self._weights, n_rows, self._sums.zeroed()),
            )
            sums = self._sums.read().reshape(_N_EXPONENTS, 2)
            if sums[-1].any():
                return None
            means.append(rounded_total(sums) / self._total_weight)
        return finish(means, loss)

    @cached_property
    def _total_weight(self) -> float:
        return len(self._targets) if self._targets.weights is None else exact_sum(self._targets.weights)

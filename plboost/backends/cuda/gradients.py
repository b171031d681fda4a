"""Each training row's gradient and Hessian, as integers."""

import numpy as np

from plboost.backends.cuda.gpu import Buffer, Counters, Gpu
from plboost.backends.cuda.source import PAIR
from plboost.backends.protocol import Magnitudes, Totals
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets


class Gradients:
    def __init__(self, gpu: Gpu, objective: Objective, targets: Targets, scores: Buffer) -> None:
        self._gpu, self._kernels, self._objective, self._scores = gpu, gpu.load("gradients"), objective, scores
        self._n_rows = n_rows = len(targets)
        # What the loss reads of each row: a row per output, or one for all.
        if objective.loss == Loss.GIVEN:
            self._target, self._extra = (gpu.reserve(scores.length, np.float64) for _ in range(2))
        else:
            self._target = gpu.reserve_copy(targets.values)
            self._extra = gpu.reserve(n_rows if objective.loss == Loss.SOFTMAX else 0, np.float64)
        self._weights = gpu.reserve_copy(np.empty(0) if targets.weights is None else targets.weights)
        self._weights_are_counts, self._stats = targets.has_count_weights(), Counters(gpu, 6)
        self.pairs = gpu.reserve(n_rows, PAIR)
        self.totals = Totals(0, 0, n_rows)

    @property
    def binned(self) -> Buffer:
        """The pairs that histograms are built from."""
        return self.pairs

    def start_round(self, given: tuple[np.ndarray, np.ndarray] | None) -> None:
        if given is not None:
            self._gpu.upload(self._target, given[0])
            self._gpu.upload(self._extra, given[1])
        elif self._objective.loss == Loss.SOFTMAX:
            grid = self._gpu.blocks_for(self._n_rows)
            self._kernels["log_sum_exp"](grid, self._scores, self._objective.n_outputs, self._n_rows, self._extra)

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        n_rows = self._n_rows
        self._kernels["quantize"](
            self._gpu.blocks_for(n_rows),
            *(self._objective.loss.value, self._objective.parameter(output)),
            *(matrix.row(output, n_rows) for matrix in (self._target, self._scores, self._extra)),
            *(self._weights, self._weights_are_counts, n_rows, grad_scale, hess_scale),
            *(self.pairs, self._stats.zeroed()),
        )
        stats = self._stats.read()
        grad, hess, magnitude, squares = stats[:4].tolist()
        grad_max, hess_max = stats[4:].view(np.float64).tolist()
        self.totals = Totals(grad, hess, n_rows)
        return Magnitudes((magnitude, hess), (grad_max, hess_max), squares)

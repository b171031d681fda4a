"""The protocol for shared trees, on a GPU's kernels. Only the leaves' sums and vectors travel."""

import numpy as np

from plboost.backends.cuda.backend import CudaBackend
from plboost.backends.cuda.gpu import ArrayUploader, Buffer, Counters, Gpu
from plboost.backends.cuda.gradients import Gradients
from plboost.backends.cuda.source import PAIR
from plboost.backends.protocol import BUCKETS, Magnitudes, Projection, Sample, Totals, Tree
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets
from plboost.runtime.cached import cached_property

_LOW_BITS = 21  # as in shared.cu
_MOST_AT_ONCE = 1024  # outputs, in the second dimension of a grid


class _Projections(Gradients):
    """Its `pairs` are the sums over the buckets, which rows are sampled by."""

    _projection: tuple[Buffer, ...]  # from `project`

    def __init__(self, gpu: Gpu, objective: Objective, targets: Targets, scores: Buffer) -> None:
        super().__init__(gpu, objective, targets, scores)
        self._n_outputs = n_outputs = objective.n_outputs
        self._shared, self._uploader, self._grid = (
            gpu.load("shared"),
            ArrayUploader(gpu),
            gpu.blocks_for(len(targets)),
        )
        self._parameters = gpu.reserve_copy(np.array(list(map(objective.parameter, range(n_outputs))), np.float64))
        self._buckets = gpu.reserve(min(n_outputs, BUCKETS) * len(targets), PAIR)
        self._maxima, self._sums = Counters(gpu, 2 * n_outputs), gpu.reserve(0, np.int64)

    @property
    def binned(self) -> Buffer:
        return self._buckets

    def project(self, projection: Projection) -> None:
        self._projection = self._uploader.send(*projection)

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        results = self._buckets, self.pairs, self._stats.zeroed()
        self._shared["project"](self._grid, *self._losses, *self._projection, grad_scale, hess_scale, *results)
        stats = self._stats.read()
        size, hess, squares = stats[:3].tolist()
        self.totals = Totals(0, hess, self._n_rows)
        return Magnitudes((size, hess), tuple(stats[3:5].view(np.float64).tolist()), squares)

    def reweigh(self) -> None:
        self._shared["reweigh"](self._grid, self.pairs, min(self._n_outputs, BUCKETS), self._n_rows, self._buckets)

    def largest(self) -> np.ndarray:
        self._for_each_output("find_largest", self._maxima.zeroed())
        return self._maxima.read().view(np.float64).reshape(-1, 2)

    def sum_leaves(self, leaves: Buffer, n_nodes: int, scales: np.ndarray) -> np.ndarray:
        words = np.empty((self._n_outputs, n_nodes, 2, 2), np.int64)
        self._sums = self._gpu.lengthened(self._sums, words.size)
        self._gpu.zero(sums := self._sums.part(0, words.size))
        self._for_each_output("sum_leaves", leaves, n_nodes, *self._uploader.send(scales), sums)
        self._gpu.download(sums, words)
        return words[..., 0] + (words[..., 1] << _LOW_BITS)

    def _for_each_output(self, kernel: str, *rest: Buffer | int) -> None:
        at_once = min(self._n_outputs, _MOST_AT_ONCE)
        self._shared[kernel]((min(self._grid, -(-self._gpu.most_blocks // at_once)), at_once), *self._losses, *rest)

    @cached_property
    def _losses(self) -> tuple[Buffer | int, ...]:
        """The parameters that the kernels of shared.cu start with."""
        n_rows, targets, extras = self._n_rows, self._target, self._extra
        return (
            *(self._objective.loss.value, self._parameters, targets, targets.length // n_rows),
            *(extras, extras.length // n_rows, self._scores, self._n_outputs, n_rows),
            *(self._weights, self._weights_are_counts),
        )


class SharedCudaBackend(CudaBackend):
    _make_gradients = _Projections
    _gradients: _Projections

    def project(self, projection: Projection) -> None:
        self._gradients.project(projection)

    def largest_derivatives(self) -> np.ndarray:
        return self._gradients.largest()

    def start_tree(self, sample: Sample | None = None) -> Totals:
        totals = super().start_tree(sample)
        if sample and sample.threshold:
            self._gradients.reweigh()
        return totals._replace(grad=0)

    def read_histograms(self, slots: np.ndarray) -> np.ndarray:
        stored = super().read_histograms(slots)
        return np.ascontiguousarray(np.moveaxis(stored.reshape(len(slots), BUCKETS, -1, stored.shape[2]), 1, 3))

    def write_histograms(self, slots: np.ndarray, histograms: np.ndarray) -> None:
        super().write_histograms(slots, np.moveaxis(histograms, 3, 1))

    def sum_leaves(self, tree: Tree, kept: np.ndarray, scales: np.ndarray) -> np.ndarray:
        self._find_leaves(tree, kept)
        return self._gradients.sum_leaves(self._leaves, len(kept), scales)

    def add_vectors(self, values: np.ndarray) -> None:
        sent, features = self._uploader.send(*self._finished, values), self._split_features()
        for rows in self._parts.values():
            rows.add_vectors(features, *sent)

"""The protocol for shared trees. Rows are partitioned and sampled as they are for any tree."""

from dataclasses import replace

import numpy as np

from plboost.backends.cpu.backend import CpuBackend
from plboost.backends.cpu.paging import PageState
from plboost.backends.cpu.shared import histogram, leaves, projections, splits
from plboost.backends.protocol import (
    BUCKETS,
    MOST_JOBS,
    Magnitudes,
    Projection,
    Sample,
    SplitConstraints,
    Totals,
    Tree,
)
from plboost.backends.workload import Workload
from plboost.runtime.jit import pinned
from plboost.runtime.steps import Call
from plboost.runtime.thread_pool import ThreadPool

_FEWEST_ROWS = 8192  # in a part whose leaves are summed apart


class SharedCpuBackend(CpuBackend):
    _projection: Projection  # from `project` to `quantize`

    def __init__(self, workload: Workload, pool: ThreadPool) -> None:
        super().__init__(replace(workload, n_slots=0, n_trees=0), pool)
        index, n_outputs = workload.train.index, workload.objective.n_outputs
        self._parameters = np.array([workload.objective.parameter(output) for output in range(n_outputs)], float)
        self._tables = histogram.make_histograms(index, workload.n_slots, workload.counts_rows, pool.size)
        self._searcher = splits.make_evaluator(index, MOST_JOBS, pool.size)
        self._projected = projections.Projected(
            np.zeros((index.n_rows, 2 * BUCKETS), np.int32),
            self._train.packed,
            np.empty((pool.size, projections.N_STATS), np.int64),
            np.empty((pool.size, n_outputs + 8, 2), np.int64),
            np.empty((pool.size, projections.N_LINES, projections.TILE)),
        )
        if not len(index.sparse):  # fetching one of a parent's bins costs about as much as adding a row
            self._few_rows = int(index.offsets[-1]) // len(index.cuts)
        self._n_parts = max(1, min(-(-4 * pool.size // n_outputs), index.n_rows // _FEWEST_ROWS))
        self._build, self._find = pinned(histogram.build_histograms), pinned(splits.find_splits)

    def project(self, projection: Projection) -> None:
        self._projection = projection

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        out = self._projected
        out.stats[:] = out.maxima[:] = 0
        projections.project(self._pool.task_queue, out, self._losses(), self._projection, (grad_scale, hess_scale))
        size, hess, squares = out.stats[:, :3].sum(axis=0).tolist()
        self._totals = Totals(0, hess, len(out.buckets))
        return Magnitudes((size, hess), tuple(out.stats[:, 3:5].max(axis=0).view(np.float64).tolist()), squares)

    def largest_derivatives(self) -> np.ndarray:
        return self._projected.maxima[:, : len(self._parameters)].max(axis=0).view(np.float64)

    def start_tree(self, sample: Sample | None = None) -> Totals:
        totals = super().start_tree(sample)
        if sample and sample.threshold:
            projections.reweigh(self._pool.task_queue, self._projected.buckets, self._projected.packed)
        return totals._replace(grad=0)

    def read_histograms(self, slots: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # the bins of features that this tree may not use hold anything
            return (
                self._tables.sums[slots]
                .astype(np.int64)
                .reshape(len(slots), -1, self._tables.width // BUCKETS, BUCKETS)
            )

    def write_histograms(self, slots: np.ndarray, histograms: np.ndarray) -> None:
        self._tables.sums[slots] = histograms.reshape(len(slots), -1)

    def sum_leaves(self, tree: Tree, kept: np.ndarray, scales: np.ndarray) -> np.ndarray:
        sums, found = np.zeros((self._n_parts, len(scales), 2 * len(kept)), np.int64), self.find_leaves(tree, kept)
        leaves.sum_leaves(self._pool.task_queue, self._losses(), found, scales, self._projected.scratch, sums)
        return sums.sum(axis=0).reshape(len(scales), -1, 2)

    def add_vectors(self, values: np.ndarray) -> None:
        for part, found in self._leaves.items():
            leaves.add_vectors(self._pool.task_queue, found, values, self._scores[part])

    def _losses(self) -> projections.Losses:
        known = self._target, self._extra, self._scores["train"], self._gradients.weights
        return projections.Losses(
            int(self._objective.loss), self._parameters, *known, self._gradients.weights_are_counts
        )

    def _builds(self, state: PageState, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> list[Call]:
        (page, shards, by_row, _, is_first, is_last), features = state, constraints.features
        rows = histogram.PageRows(page, shards, by_row, self._projected.buckets[page.rows], is_first, is_last)
        lines = shards.lines[features]
        dense, sparse = features[lines >= 0][np.argsort(lines[lines >= 0])], features[lines < 0]
        wanted = dense, sparse, constraints.allowed
        return [(self._build, self._pool.task_queue, self._tables, rows, tree.nodes, *wanted, jobs)]

    def _search(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> Call:
        return self._find, self._pool.task_queue, self._searcher, self._tables, tree, constraints, jobs

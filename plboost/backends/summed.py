"""The backend of one machine in a cluster: its own backend does the work, and every sum is of all machines.

Each machine then finds the same splits in the same histograms, so nothing but sums has to travel.
"""

import numpy as np

from plboost.backends.protocol import (
    Backend,
    Magnitudes,
    Part,
    Sample,
    SharedBackend,
    SplitConstraints,
    Totals,
    Tree,
)
from plboost.backends.workload import Workload
from plboost.metrics.pointwise import RowLoss

# Rows times features on a machine, from which a round trip costs far less than building the wrong sibling.
_FEWEST_VALUES_TO_ASK = 1 << 27


class SummedBackend:
    def __init__(self, own: Backend, workload: Workload) -> None:
        index, targets = workload.train.index, workload.train.targets
        self._own, self._comm, self._n_bins = own, targets.comm, np.diff(index.offsets)
        self._counts_rows = workload.counts_rows
        self._is_large = targets.global_count() * len(index.cuts) >= _FEWEST_VALUES_TO_ASK * self._comm.size
        self.scores, self.start_round, self.find_splits = own.scores, own.start_round, own.find_splits
        self.read_histograms, self.write_histograms = own.read_histograms, own.write_histograms
        self.add_tree, self.find_leaves, self.add_leaves = own.add_tree, own.find_leaves, own.add_leaves

    def lanes(self, most: int) -> list[Backend]:
        """The machines must make their calls in one order."""
        return []

    def metric(self, part: Part, loss: RowLoss) -> None:
        """Left to the hosts, because the machines may differ in their devices."""

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        own = self._own.quantize(output, grad_scale, hess_scale)
        sums, maxima, squares = zip(*self._comm.allgather(own), strict=True)
        # Unlike Python's, NumPy's maximum keeps a NaN.
        return Magnitudes(
            tuple(np.sum(sums, axis=0).tolist()), tuple(np.max(maxima, axis=0).tolist()), sum(squares)
        )

    def measure(self, balance: float, threshold: float) -> tuple[int, int]:
        return tuple(self._comm.allreduce(np.array(self._own.measure(balance, threshold))).tolist())

    def start_tree(self, sample: Sample | None = None) -> Totals:
        return Totals(*self._comm.allreduce(np.array(self._own.start_tree(sample))).tolist())

    def programs(self, *_: object) -> None:
        """The machines meet after each batch."""

    def build_histograms(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
        self._own.build_histograms(tree, constraints, jobs)
        slots = tree.nodes["slot"][jobs["built"]]
        histograms = self.read_histograms(slots)
        if len(constraints.features) == len(self._n_bins):
            histograms = self._comm.allreduce(histograms)
        else:
            bins = np.flatnonzero(np.repeat(np.isin(range(len(self._n_bins)), constraints.features), self._n_bins))
            histograms[:, bins] = self._comm.allreduce(histograms.take(bins, axis=1))
        self.write_histograms(slots, histograms)

    def partition(self, tree: Tree, parents: np.ndarray) -> None:
        """All machines must build the same sibling, so sizes become those of all. Hessians are known already."""
        self._own.partition(tree, parents)
        children, sizes = tree.nodes["left"][parents, None] + [0, 1], tree.nodes["size"]
        if self._is_large and not self._counts_rows:
            sizes[children] = self._comm.allreduce(sizes[children])
        else:
            sizes[children] = tree.nodes["count" if self._counts_rows else "hess"][children]


class SummedSharedBackend(SummedBackend):
    def __init__(self, own: SharedBackend, workload: Workload) -> None:
        super().__init__(own, workload)
        self._shared, self.project, self.add_vectors = own, own.project, own.add_vectors

    def largest_derivatives(self) -> np.ndarray:
        return np.max(self._comm.allgather(self._shared.largest_derivatives()), axis=0)

    def sum_leaves(self, tree: Tree, kept: np.ndarray, scales: np.ndarray) -> np.ndarray:
        sums, is_leaf = self._shared.sum_leaves(tree, kept, scales), ~tree.nodes["is_kept"][kept]
        sums[:, is_leaf] = self._comm.allreduce(sums[:, is_leaf])
        return sums

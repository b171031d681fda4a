"""The backend protocol, on the CPU's kernels."""

import numpy as np

from plboost.backends.cpu import gradients, histogram, sampling, shards, sparse, splits
from plboost.backends.cpu.bundles import find_bundles
from plboost.backends.cpu.interactions import Interactions
from plboost.backends.cpu.paging import Pages, to_build, to_divide
from plboost.backends.protocol import MOST_JOBS, Magnitudes, Part, Sample, SplitConstraints, Totals, Tree
from plboost.backends.workload import Workload
from plboost.metrics.pointwise import RowLoss
from plboost.objectives.elementwise import Loss
from plboost.runtime.jit import Compiled, pinned
from plboost.runtime.thread_pool import ThreadPool


class CpuBackend:
    def __init__(self, workload: Workload, pool: ThreadPool) -> None:
        self._pool, self._objective, self._targets = pool, workload.objective, workload.train.targets
        parts = {"train": workload.train} | ({"valid": workload.valid} if workload.valid else {})
        self._scores = {name: rows.scores for name, rows in parts.items()}
        self._pages = {name: Pages(rows.index, pool.size, name == "train") for name, rows in parts.items()}
        self._keys, self._totals = workload.train.keys, (0, 0, 0)
        self._leaves: dict[str, np.ndarray] = {}
        self._interactions: Interactions | None = None

        index, self._train = workload.train.index, self._pages["train"]
        train = self._train.states
        self._histograms = histogram.make_histograms(index, workload.n_slots, workload.counts_rows)
        bundles = find_bundles(index, train[0].by_row.shape[2], workload.n_trees, pool.size)
        self._builder = histogram.make_builder(index, bundles, min(MOST_JOBS, workload.n_slots), pool.size)
        self._sparse_builder = (
            sparse.make_sparse_builder(index, self._histograms, MOST_JOBS, pool.size) if len(index.sparse) else None
        )
        self._filled = self._sparse_builder.filled if self._sparse_builder else None
        self._chosen = self._chosen_lines = self._chosen_sparse = np.empty(0, np.int64)
        self._copies = np.empty((0, 0, 0), np.int64)  # of histograms
        self._evaluator = splits.make_evaluator(index, MOST_JOBS, pool.size)
        self._gradients = gradients.Gradients(
            self._train.packed,
            np.empty(0) if self._targets.weights is None else self._targets.weights,
            self._targets.has_count_weights(),
            max(state.shards.length for state in train),
            np.zeros((sum(len(state.shards.spans) for state in train), 8), np.int64),
            np.empty((pool.size, 3, gradients.TILE)),
        )
        # What the loss reads of each row: a row per output, or one for all.
        self._target = self._targets.values
        self._extra = np.empty((1, index.n_rows if self._objective.loss == Loss.SOFTMAX else 0))
        self._quantize, self._build = pinned(gradients.quantize), pinned(histogram.build_histograms)
        self._find, self._partition = pinned(splits.find_splits), pinned(shards.partition)
        self._add_tree, self._draw = pinned(shards.add_tree), pinned(sampling.draw)
        self._build_sparse = pinned(sparse.build_sparse)

    def scores(self, part: Part) -> np.ndarray:
        return self._scores[part]

    def metric(self, part: Part, loss: RowLoss) -> float | None:
        return None

    def start_round(self, given: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        if given is not None:
            self._target, self._extra = given
        elif self._objective.loss == Loss.SOFTMAX:
            gradients.log_sum_exp(
                self._pool.task_queue, self._scores["train"], self._extra[0], self._gradients.scratch
            )

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        objective = self._objective
        self._totals, sums, maxima, squares = self._quantize(
            self._pool.task_queue,
            self._gradients,
            int(objective.loss),
            objective.parameter(output),
            self._target[output % len(self._target)],
            self._scores["train"][output],
            self._extra[output % len(self._extra)],
            grad_scale,
            hess_scale,
        )
        return Magnitudes(sums, maxima, squares)

    def measure(self, balance: float, threshold: float) -> tuple[int, int]:
        return sampling.measure(self._pool.task_queue, self._gradients, balance, threshold)

    def start_tree(self, sample: Sample | None = None) -> Totals:
        if sample is None:
            return Totals(*self._totals)
        assert self._keys is not None
        drawn = [
            self._draw(
                self._pool.task_queue, own, self._gradients._replace(packed=packed), self._keys[page.rows], sample
            )
            for page, own, _, packed, *_ in self._train.states
        ]
        return Totals(*map(sum, zip(*drawn, strict=True)))

    def build_histograms(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
        if constraints.features is not self._chosen:
            lines = self._train.states[0].shards.lines[constraints.features]
            self._chosen, self._chosen_lines = constraints.features, np.sort(lines[lines >= 0])
            self._chosen_sparse = constraints.features[lines < 0]
        histograms, nodes, lines, features = self._histograms, tree.nodes, self._chosen_lines, self._chosen_sparse
        for page, own, by_row, packed, is_first, is_last in self._train.each(to_build, tree, jobs):
            task_queue, builder = self._pool.task_queue, self._sparse_builder
            if len(lines):
                self._build(
                    task_queue, self._builder, by_row, own, packed, histograms, nodes, lines, jobs, is_first
                )
            if len(features):
                self._build_sparse(
                    task_queue, builder, page, own, packed, histograms, nodes, features, jobs, is_last
                )

    def read_histograms(self, slots: np.ndarray) -> np.ndarray:
        sums, counts, offsets = self._histograms
        if len(self._copies) < len(slots):  # kept, because new memory costs more than filling it
            self._copies = np.empty((len(slots), offsets[-1], 3 if len(counts) else 2), np.int64)
        for slot, copy in zip(slots.tolist(), self._copies, strict=False):
            copy[:, :2] = sums[slot].reshape(-1, 2)
            if len(counts):
                copy[:, 2] = counts[slot]
        return self._copies[: len(slots)]

    def write_histograms(self, slots: np.ndarray, histograms: np.ndarray) -> None:
        self._histograms.sums[slots] = histograms[..., :2].reshape(len(slots), -1)
        if len(self._histograms.counts):
            self._histograms.counts[slots] = histograms[..., 2]
        if self._filled:  # other rows fill other bins
            self._filled.is_tracked[slots] = False

    def find_splits(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
        if constraints.group_words:
            self._interactions = self._interactions or Interactions(constraints)
            constraints = self._interactions.restrict(tree, constraints, jobs)
        self._find(self._pool.task_queue, self._evaluator, self._histograms, self._filled, tree, constraints, jobs)

    def partition(self, tree: Tree, parents: np.ndarray) -> None:
        for state in self._train.each(to_divide, tree, parents):
            self._partition(self._pool.task_queue, state.shards, tree, parents, state.is_first)

    def add_tree(self, tree: Tree, kept: np.ndarray, output: int) -> None:
        for part, scores in self._scores.items():
            self._add_nodes(self._add_tree, self._pages[part], tree, kept, "value", scores[output])

    def find_leaves(self, tree: Tree, kept: np.ndarray) -> np.ndarray:
        if not self._leaves:
            self._leaves = {part: np.zeros(scores.shape[1], np.int32) for part, scores in self._scores.items()}
        for part, leaves in self._leaves.items():
            self._add_nodes(shards.add_tree, self._pages[part], tree, kept, "number", leaves)
        return self._leaves["train"]

    def add_leaves(self, values: np.ndarray, output: int) -> None:
        for part, leaves in self._leaves.items():
            shards.add_leaves(
                self._pool.task_queue, self._gradients.length, leaves, values, self._scores[part][output]
            )

    def _add_nodes(
        self, add: Compiled, pages: Pages, tree: Tree, kept: np.ndarray, field: str, to: np.ndarray
    ) -> None:
        """Add a field of its leaf to each row's element."""
        for state in pages.each(to_divide, tree, kept):
            add(self._pool.task_queue, state.shards, tree, kept, tree.nodes[field], to[state.page.base :])

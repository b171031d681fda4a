"""The backend protocol, on the CPU's kernels."""

from collections.abc import Sequence

import numpy as np

from plboost.backends.cpu import gradients, histogram, sampling, shards, sparse, splits
from plboost.backends.cpu.bundles import Bundles, find_bundles
from plboost.backends.cpu.interactions import Interactions
from plboost.backends.cpu.metrics import Metrics
from plboost.backends.cpu.paging import Pages, PageState, to_build, to_divide
from plboost.backends.protocol import (
    MOST_JOBS,
    Backend,
    Magnitudes,
    Part,
    Programs,
    Sample,
    SplitConstraints,
    Totals,
    Tree,
)
from plboost.backends.workload import Workload
from plboost.metrics.pointwise import RowLoss
from plboost.objectives.elementwise import Loss
from plboost.runtime.cached import cached_property
from plboost.runtime.jit import Compiled, pinned
from plboost.runtime.simd import aligned
from plboost.runtime.steps import Call, Program
from plboost.runtime.thread_pool import ThreadPool

_LANE_ROWS = 1 << 16  # per thread; with more, threads lose little by sharing a tree
_LANES_BYTES = 1 << 26  # of all lanes' histograms


class CpuBackend:
    _few_rows = -1  # see `Programs`

    def __init__(self, workload: Workload, pool: ThreadPool, bundles: Bundles | None = None) -> None:
        self._workload, self._lanes = workload, list[CpuBackend]()
        self._pool, self._objective, self._targets = pool, workload.objective, workload.train.targets
        held = workload.valid
        parts = {"train": workload.train} | ({"valid": held} if held else {})
        self._scores = {name: rows.scores for name, rows in parts.items()}
        self._pages = {name: Pages(rows.index, pool.size, name == "train") for name, rows in parts.items()}
        self._is_paged = any(len(pages.states) > 1 for pages in self._pages.values())
        self._keys, self._totals = workload.train.keys, Totals(0, 0, 0)
        self._leaves: dict[str, np.ndarray] = {}
        self._interactions: Interactions | None = None
        self._metrics = held and Metrics(self._objective, held.targets, held.scores, pool)

        index, self._train = workload.train.index, self._pages["train"]
        train = self._train.states
        self._histograms = histogram.make_histograms(index, workload.n_slots, workload.counts_rows)
        bundles = bundles or find_bundles(index, train[0].by_row.shape[2], workload.n_trees, pool.size)
        self._builder = histogram.make_builder(index, bundles, min(MOST_JOBS, workload.n_slots), pool.size)
        self._sparse_builder = (
            sparse.make_sparse_builder(index, train[0].shards, self._histograms, MOST_JOBS, pool.size)
            if len(index.sparse)
            else None
        )
        self._filled = self._sparse_builder.filled if self._sparse_builder else None
        self._chosen = self._chosen_lines = np.empty(0, np.int64)
        self._copies = np.empty((0, 0, 0), np.int64)  # of histograms
        self._evaluator = splits.make_evaluator(index, MOST_JOBS, pool.size)
        self._gradients = gradients.Gradients(
            self._train.packed,
            np.empty(0) if self._targets.weights is None else self._targets.weights,
            self._targets.has_count_weights(),
            max(state.shards.length for state in train),
            np.zeros((sum(len(state.shards.spans) for state in train), 8), np.int64),
            aligned((pool.size, 3, gradients.TILE), np.float64),
        )
        # What the loss reads of each row: a row per output, or one for all.
        self._target = self._targets.values
        self._extra = np.empty((1, index.n_rows if self._objective.loss == Loss.SOFTMAX else 0))
        self._scales, self._quantizers = np.empty(2), dict[int, Program]()  # by output
        self._has_small_sums = False  # see `Histograms.width`
        self._quantize, self._build = pinned(gradients.quantize), pinned(histogram.build_histograms)
        self._find, self._partition = pinned(splits.find_splits), pinned(shards.partition)
        self._add_tree, self._draw = pinned(shards.add_tree), pinned(sampling.draw)
        self._build_sparse, self._add_numbers = pinned(sparse.build_sparse), pinned(shards.add_tree)
        self._bound: tuple[Tree, SplitConstraints, Programs] | None = None

    def lanes(self, most: int) -> Sequence[Backend]:
        index, n_lanes = self._workload.train.index, min(most, self._objective.n_outputs)
        is_small = index.n_rows <= _LANE_ROWS * n_lanes and n_lanes * self._histograms.sums.nbytes <= _LANES_BYTES
        if n_lanes > 1 and is_small and not self._is_paged:
            self._lanes = [CpuBackend(self._workload, ThreadPool(1), self._builder.bundles) for _ in range(n_lanes)]
        for lane in self._lanes:
            lane._extra = self._extra
        return self._lanes

    def scores(self, part: Part) -> np.ndarray:
        return self._scores[part]

    def metric(self, part: Part, loss: RowLoss) -> float | None:
        """Not of the training rows, at which the progress bar would sooner take a glance."""
        return self._metrics.compute(loss) if self._metrics and part == "valid" else None

    def start_round(self, given: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        if given is not None:
            for each in (self, *self._lanes):
                (each._target, each._extra), each._quantizers = given, {}
        elif self._objective.loss == Loss.SOFTMAX:
            self._pool.wake()
            self._normaliser(0)

    @cached_property
    def _normaliser(self) -> Program:
        scores, scratch = self._scores["train"], self._gradients.scratch
        return Program(
            [(gradients.log_sum_exp, self._pool.task_queue, scores, self._extra[0], scratch)], scores.size
        )

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        self._scales[0], self._scales[1] = grad_scale, hess_scale
        self._pool.wake()
        (self._quantizers.get(output) or self._quantizer(output))(0)
        grad, hess, magnitude, squares, grad_max, hess_max = gradients.STATS.unpack_from(self._gradients.stats.data)
        self._totals = Totals(grad, hess, len(self._gradients.packed))
        # No rows add up to more than all positive gradients do, or to less than all negative ones.
        self._has_small_sums = max(magnitude + abs(grad), hess) < 2**32
        return Magnitudes((magnitude, hess), (grad_max, hess_max), squares)

    def _quantizer(self, output: int) -> Program:
        objective, raw = self._objective, self._scores["train"][output]
        target, extra = self._target[output % len(self._target)], self._extra[output % len(self._extra)]
        loss = int(objective.loss), objective.parameter(output), target, raw, extra
        call = self._quantize, self._pool.task_queue, self._gradients, *loss, self._scales
        return self._quantizers.setdefault(output, Program([call], len(raw)))

    def measure(self, balance: float, threshold: float) -> tuple[int, int]:
        return sampling.measure(self._pool.task_queue, self._gradients, balance, threshold)

    def start_tree(self, sample: Sample | None = None) -> Totals:
        if sample is None:
            return self._totals
        self._has_small_sums &= not sample.threshold
        assert self._keys is not None
        drawn = [
            self._draw(
                self._pool.task_queue, own, self._gradients._replace(packed=packed), self._keys[page.rows], sample
            )
            for page, own, _, packed, *_ in self._train.states
        ]
        return Totals(*map(sum, zip(*drawn, strict=True)))

    def programs(
        self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray, parents: np.ndarray, kept: np.ndarray
    ) -> Programs | None:
        if self._is_paged:  # reading ahead needs Python
            return None
        self._pool.wake()
        width = 1 if self._has_small_sums else 2
        if self._filled and width != self._histograms.width[0]:
            self._filled.is_tracked[:] = False
        self._histograms.width[0] = width
        if not self._bound or self._bound[0] is not tree or self._bound[1] is not constraints:
            (state,) = self._train.with_room(tree)
            search = self._builds(state, tree, constraints, jobs) + self._searches(tree, constraints, jobs)
            additions = [
                self._addition(self._add_tree, self._pages[part].with_room(tree)[0], tree, kept, "value", scores)
                for part, scores in self._scores.items()
            ]
            division = self._division(state, tree, parents)
            programs = Program(search), Program([division]), Program(additions)
            # A node of many groups of features keeps all threads busy on its own.
            is_wide = len(state.by_row) >= 4 * self._pool.size and not self._sparse_builder
            is_small = self._pool.size == len(state.shards.spans) == 1
            self._bound = tree, constraints, Programs(*programs, not (is_wide or is_small), self._few_rows)
        return self._bound[2]

    def build_histograms(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
        for state in self._train.each(to_build, tree, jobs):
            Program(self._builds(state, tree, constraints, jobs))(len(jobs))

    def read_histograms(self, slots: np.ndarray) -> np.ndarray:
        sums, counts, offsets, _ = self._histograms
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
        Program(self._searches(tree, constraints, jobs))(len(jobs))

    def partition(self, tree: Tree, parents: np.ndarray) -> None:
        for state in self._train.each(to_divide, tree, parents):
            Program([self._division(state, tree, parents)])(len(parents))

    def add_tree(self, tree: Tree, kept: np.ndarray, output: int) -> None:
        for part, scores in self._scores.items():
            for state in self._pages[part].each(to_divide, tree, kept):
                Program([self._addition(self._add_tree, state, tree, kept, "value", scores)])(len(kept), output)

    def find_leaves(self, tree: Tree, kept: np.ndarray) -> np.ndarray:
        if not self._leaves:
            self._leaves = {part: np.zeros(scores.shape[1], np.int32) for part, scores in self._scores.items()}
        for part, leaves in self._leaves.items():
            for state in self._pages[part].each(to_divide, tree, kept):
                Program([self._addition(self._add_numbers, state, tree, kept, "number", leaves[None])])(len(kept))
        return self._leaves["train"]

    def add_leaves(self, values: np.ndarray, output: int) -> None:
        for part, leaves in self._leaves.items():
            shards.add_leaves(
                self._pool.task_queue, self._gradients.length, leaves, values, self._scores[part][output]
            )

    def _builds(self, state: PageState, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> list[Call]:
        page, own, by_row, packed, is_first, is_last = state
        if constraints.features is not self._chosen:
            lines = own.lines[constraints.features]
            self._chosen, self._chosen_lines = constraints.features, np.sort(lines[lines >= 0])
        task_queue, shared, calls = self._pool.task_queue, (own, packed, self._histograms, tree.nodes), list[Call]()
        if len(lines := self._chosen_lines):
            calls.append((self._build, task_queue, self._builder, by_row, *shared, lines, jobs, is_first))
        if len(lines) < len(constraints.features):
            calls.append((self._build_sparse, task_queue, self._sparse_builder, page, *shared, jobs, is_last))
        return calls

    def _searches(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> list[Call]:
        calls = list[Call]()
        if constraints.group_words:
            self._interactions = self._interactions or Interactions(constraints)
            calls.append(self._interactions.restriction(tree, constraints, jobs))
            constraints = constraints._replace(allowed=self._interactions.allowed)
        return [*calls, self._search(tree, constraints, jobs)]

    def _search(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> Call:
        task_queue = self._pool.task_queue
        return self._find, task_queue, self._evaluator, self._histograms, self._filled, tree, constraints, jobs

    def _division(self, state: PageState, tree: Tree, parents: np.ndarray) -> Call:
        return self._partition, self._pool.task_queue, state.shards, tree, parents, state.is_first

    def _addition(
        self, add: Compiled, state: PageState, tree: Tree, kept: np.ndarray, field: str, to: np.ndarray
    ) -> Call:
        """The step that adds a field of its leaf to each row's element."""
        return add, self._pool.task_queue, state.shards, tree, kept, tree.nodes[field], to, state.page.base

"""The backend protocol, on a GPU's kernels.

A batch costs one small asynchronous upload, seven launches (eight with interaction constraints) and one
small download, however many nodes it has. That is with dense bins that fit: sparse features add three
launches, and each slice that is streamed repeats those that read rows.
"""

import numpy as np

from plboost.backends.cuda.bins import Bins, divide_room
from plboost.backends.cuda.gpu import ArrayUploader, Gpu
from plboost.backends.cuda.gradients import Gradients
from plboost.backends.cuda.histogram import Batch, Histograms
from plboost.backends.cuda.metrics import Metrics
from plboost.backends.cuda.rows import Partition, ScoredRows, finished
from plboost.backends.cuda.splits import SplitEvaluator
from plboost.backends.protocol import Magnitudes, Part, Sample, SplitConstraints, Totals, Tree
from plboost.backends.workload import Workload
from plboost.metrics.pointwise import RowLoss
from plboost.objectives.elementwise import Loss


class CudaBackend:
    _make_gradients = Gradients
    _batch: Batch  # from `build_histograms` to `find_splits`
    _finished: tuple[np.ndarray, np.ndarray]  # from `find_leaves` to `add_leaves`

    def __init__(self, workload: Workload, gpu: Gpu, may_stream: bool = True) -> None:
        objective, index = workload.objective, workload.train.index
        kernels = gpu.load("rows", index.dtype)
        parts = {"train": workload.train} | ({"valid": workload.valid} if workload.valid else {})
        n_shared = objective.n_outputs * workload.shares_trees
        self._gpu, self._histograms = gpu, Histograms(gpu, index, workload.n_slots, workload.counts_rows, n_shared)
        dense = self._histograms.dense
        self._parts: dict[str, ScoredRows] = {}
        for name, rows in parts.items():
            bins = Bins(gpu, rows.index, dense.width if name == "train" else 0)
            self._parts[name] = ScoredRows(gpu, kernels, bins, rows.scores)
        train = self._parts["train"]
        self._partition = Partition(gpu, kernels, train.bins, workload.train.keys)
        self._gradients = self._make_gradients(gpu, objective, workload.train.targets, train.scores)
        self._metrics: dict[str, Metrics] = {}
        if objective.loss not in (Loss.GIVEN, Loss.PINBALL):  # whose scores go to the host each round anyway
            self._metrics = {
                name: Metrics(gpu, objective, rows.targets, self._parts[name].scores)
                for name, rows in parts.items()
            }
        self._evaluator = SplitEvaluator(gpu, index, workload.n_slots, workload.shares_trees)
        needs_leaves = workload.shares_trees or objective.refit_quantile(0) is not None
        self._leaves = gpu.reserve(index.n_rows * needs_leaves, np.int32)
        self._uploader = ArrayUploader(gpu)
        self._constraints: SplitConstraints | None = None
        # Training rows come first: they are read for each batch, and held-out rows once for each tree.
        divide_room(gpu, [rows.bins for rows in self._parts.values()], may_stream)
        gpu.commit()
        resident = {name: rows.bins.upload() for name, rows in self._parts.items()}
        dense.choose(index.dense)
        dense.transpose(resident["train"])

    def lanes(self, most: int) -> tuple[()]:
        return ()

    def scores(self, part: Part) -> np.ndarray:
        return self._parts[part].host_scores()

    def metric(self, part: Part, loss: RowLoss) -> float | None:
        return self._metrics[part].compute(loss) if self._metrics else None

    def start_round(self, given: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        self._gradients.start_round(given)

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        return self._gradients.quantize(output, grad_scale, hess_scale)

    def measure(self, balance: float, threshold: float) -> tuple[int, int]:
        return self._partition.measure(self._gradients.pairs, balance, threshold)

    def start_tree(self, sample: Sample | None = None) -> Totals:
        if sample is not None:
            return self._partition.draw(self._gradients.pairs, sample)
        self._partition.take_all()
        return self._gradients.totals

    def programs(self, *_: object) -> None:
        """Kernels are launched from Python."""

    def build_histograms(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
        if constraints is not self._constraints:
            self._histograms.choose(constraints.features)
            self._evaluator.choose(constraints)
            self._constraints = constraints
        ids = jobs.view(np.int32)
        nodes = tree.nodes.take(ids)
        parent_features = tree.splits["feature"][nodes["parent"]] if constraints.group_words else ids[:0]
        own = ids, nodes, parent_features, constraints.allowed[: len(ids)], tree.params
        sent = self._uploader.send(*own, *self._partition.pending)
        self._batch, parents = Batch(len(jobs), *sent[: len(own)]), sent[len(own) :]
        self._histograms.clear(self._batch)
        for each in self._parts["train"].bins.each(constraints.features):
            self._histograms.add(self._batch, each, *self._partition.divide(each, parents), self._gradients.binned)
        self._histograms.complete(self._batch)

    def read_histograms(self, slots: np.ndarray) -> np.ndarray:
        return self._histograms.read(slots)

    def write_histograms(self, slots: np.ndarray, histograms: np.ndarray) -> None:
        self._histograms.write(slots, histograms)

    def find_splits(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
        self._evaluator.find(tree, jobs.view(np.int32), self._batch, self._histograms)

    def partition(self, tree: Tree, parents: np.ndarray) -> None:
        self._partition.plan(tree, parents)

    def add_tree(self, tree: Tree, kept: np.ndarray, output: int) -> None:
        self._finished = finished(tree, kept)
        self.add_leaves(tree.nodes["value"][kept], output)

    def find_leaves(self, tree: Tree, kept: np.ndarray) -> np.ndarray:
        self._find_leaves(tree, kept)
        return self._gpu.download(self._leaves, np.empty(self._leaves.length, np.int32))

    def add_leaves(self, values: np.ndarray, output: int) -> None:
        branches, sets, sent_values = self._uploader.send(*self._finished, values)
        features = self._split_features()
        for rows in self._parts.values():
            rows.add_tree(features, branches, sets, sent_values, output)

    def _find_leaves(self, tree: Tree, kept: np.ndarray) -> None:
        self._finished = finished(tree, kept)
        branches, sets = self._uploader.send(*self._finished)
        self._parts["train"].find_leaves(self._split_features(), branches, sets, self._leaves)

    def _split_features(self) -> np.ndarray:
        features = self._finished[0]["feature"]
        return features[features >= 0]

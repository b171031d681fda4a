"""The backend protocol, on the CPU's kernels."""

import numpy as np

from plboost.backends.cpu import gradients, histogram, sampling, shards, splits
from plboost.backends.cpu.interactions import Interactions
from plboost.backends.protocol import MOST_JOBS, Choice, Magnitudes, Part, Sample, Totals, Tree
from plboost.backends.workload import Workload
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import DENSE, make_page
from plboost.metrics.pointwise import RowLoss
from plboost.objectives.elementwise import Loss
from plboost.runtime.jit import pinned
from plboost.runtime.team import Team


def _as_one_dense_page(index: GradientIndex) -> GradientIndex:
    if len(index.pages) == 1 and not len(index.sparse):
        return index
    page = make_page(0, np.stack([index.bins(at) for at in range(len(index.cuts))]), [], index.storage, 1)
    return GradientIndex(index.cuts, [page], index.hits, np.full(len(index.cuts), DENSE))


class CpuBackend:
    def __init__(self, workload: Workload, team: Team) -> None:
        self._team, self._objective, self._targets = team, workload.objective, workload.train.targets
        parts = {"train": workload.train} | ({"valid": workload.valid} if workload.valid else {})
        self._scores = {name: rows.scores for name, rows in parts.items()}
        indexes = {name: _as_one_dense_page(rows.index) for name, rows in parts.items()}
        self._shards = {
            name: shards.make_shards(indexes[name].pages[0].columns, team.size, name == "train")
            for name, rows in parts.items()
        }
        self._keys = workload.train.keys
        self._leaves: dict[str, np.ndarray] = {}
        self._interactions: Interactions | None = None

        index, train = indexes["train"], self._shards["train"]
        self._histograms = histogram.make_histograms(index, workload.n_slots, workload.counts_rows)
        self._builder = histogram.make_builder(index, MOST_JOBS, team.size)
        self._finder = splits.make_finder(index, MOST_JOBS, team.size)
        self._gradients = gradients.Gradients(
            np.empty(index.n_rows, np.int64),
            np.empty(0) if self._targets.weights is None else self._targets.weights,
            self._targets.weights_are_counts,
            train.length,
            np.zeros((len(train.spans) + 1, 8), np.int64),
            np.empty((team.size, 2, gradients.TILE)),
        )
        # What the loss reads of each row: a row per output, or one for all.
        self._target = self._targets.values
        self._extra = np.empty((1, index.n_rows if self._objective.loss == Loss.SOFTMAX else 0))
        self._quantize, self._build = pinned(gradients.quantize), pinned(histogram.build_histograms)
        self._find, self._partition = pinned(splits.find_splits), pinned(shards.partition)
        self._add_tree, self._draw = pinned(shards.add_tree), pinned(sampling.draw)

    def scores(self, part: Part) -> np.ndarray:
        return self._scores[part]

    def metric(self, part: Part, loss: RowLoss) -> float | None:
        return None

    def start_round(self, given: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        if given is not None:
            self._target, self._extra = given
        elif self._objective.loss == Loss.SOFTMAX:
            gradients.log_sum_exp(self._team.board, self._scores["train"], self._extra[0], self._gradients.scratch)

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        objective = self._objective
        self._quantize(
            self._team.board,
            self._gradients,
            int(objective.loss),
            objective.parameters(output),
            self._target[output % len(self._target)],
            self._scores["train"][output],
            self._extra[output % len(self._extra)],
            grad_scale,
            hess_scale,
        )
        stats = self._gradients.stats[-1]
        maxima = stats.view(np.float64)[gradients.GRAD_MAX :].tolist()
        return Magnitudes(
            (int(stats[gradients.GRAD_MAGNITUDE]), int(stats[gradients.HESS])), (maxima[0], maxima[1])
        )

    def measure(self, balance: float, threshold: float) -> tuple[int, int]:
        return sampling.measure(self._team.board, self._gradients, balance, threshold)

    def start_tree(self, sample: Sample | None = None) -> Totals:
        if sample is not None:
            return Totals(*self._draw(self._team.board, self._shards["train"], self._gradients, self._keys, sample))
        stats = self._gradients.stats[-1].tolist()
        return Totals(stats[gradients.GRAD], stats[gradients.HESS], len(self._gradients.packed))

    def build_histograms(self, tree: Tree, choice: Choice, jobs: np.ndarray) -> None:
        train, packed = self._shards_for("train", tree), self._gradients.packed
        self._build(self._team.board, self._builder, train, packed, self._histograms, tree, choice.features, jobs)

    def find_splits(self, tree: Tree, choice: Choice, jobs: np.ndarray) -> None:
        if choice.group_words:
            self._interactions = self._interactions or Interactions(choice)
            choice = self._interactions.restrict(tree, choice, jobs)
        self._find(self._team.board, self._finder, self._histograms, tree, choice, jobs)

    def partition(self, tree: Tree, parents: np.ndarray) -> None:
        self._partition(self._team.board, self._shards_for("train", tree), tree, parents)

    def add_tree(self, tree: Tree, kept: np.ndarray, output: int) -> None:
        values = tree.nodes["value"]
        for part, scores in self._scores.items():
            self._add_tree(self._team.board, self._shards_for(part, tree), tree, kept, values, scores[output])

    def find_leaves(self, tree: Tree, kept: np.ndarray) -> np.ndarray:
        if not self._leaves:
            self._leaves = {part: np.zeros(len(own.order), np.int32) for part, own in self._shards.items()}
        numbers = tree.nodes["number"]
        for part, leaves in self._leaves.items():
            shards.add_tree(self._team.board, self._shards_for(part, tree), tree, kept, numbers, leaves)
        return self._leaves["train"]

    def add_leaves(self, values: np.ndarray, output: int) -> None:
        for part, leaves in self._leaves.items():
            shards.add_leaves(self._team.board, self._shards[part], leaves, values, self._scores[part][output])

    def _shards_for(self, part: str, tree: Tree) -> shards.Shards:
        if self._shards[part].spans.shape[1] < len(tree.nodes):
            self._shards[part] = shards.with_room(self._shards[part], len(tree.nodes))
        return self._shards[part]

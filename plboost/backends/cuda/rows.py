"""The rows on the device: their scores, and which of them are in which node."""

from collections import defaultdict

import numpy as np

from plboost.backends.cuda.bins import Bins, Slice
from plboost.backends.cuda.gpu import Buffer, Counters, Gpu, Kernel
from plboost.backends.cuda.source import BRANCH, SPAN
from plboost.backends.protocol import MOST_JOBS, Sample, Totals, Tree

_FEWEST_ROWS = 2048  # for a block that shares its node with others


class ScoredRows:
    """Rows that trees are added to. The host's copy of the scores is brought up to date only on request."""

    def __init__(self, gpu: Gpu, kernels: dict[str, Kernel], bins: Bins, scores: np.ndarray) -> None:
        self._gpu, self._kernels, self.bins, self._n_rows = gpu, kernels, bins, bins.index.n_rows
        self._host_scores, self._stale = np.ascontiguousarray(scores), set[int]()
        self.scores = gpu.reserve_copy(self._host_scores)

    def host_scores(self) -> np.ndarray:
        while self._stale:
            output = self._stale.pop()
            self._gpu.download(self.scores.row(output, self._n_rows), self._host_scores[output])
        return self._host_scores

    def add_tree(self, features: np.ndarray, branches: Buffer, sets: Buffer, values: Buffer, output: int) -> None:
        """`features` are those that the tree splits on."""
        for each in self.bins.each(features):
            self._walk("add_tree", each, branches, sets, values, each.own(self.scores.row(output, self._n_rows)))
        self._stale.add(output)

    def add_vectors(self, features: np.ndarray, branches: Buffer, sets: Buffer, values: Buffer) -> None:
        n_outputs = len(self._host_scores)
        for each in self.bins.each(features):
            scores = self.scores.part(each.rows.start, self.scores.length - each.rows.start)
            self._walk(
                "add_vectors", each, branches, sets, values, n_outputs, branches.length, scores, self._n_rows
            )
        self._stale.update(range(n_outputs))

    def find_leaves(self, features: np.ndarray, branches: Buffer, sets: Buffer, leaves: Buffer) -> None:
        for each in self.bins.each(features):
            self._walk("find_leaves", each, branches, sets, each.own(leaves))

    def _walk(self, kernel: str, each: Slice, branches: Buffer, sets: Buffer, *rest: Buffer | int) -> None:
        grid, set_words = self._gpu.blocks_for(len(each.rows)), self.bins.index.set_words
        self._kernels[kernel](grid, branches, sets, set_words, *_arguments(self.bins, each), *rest)


class Partition:
    """Each node's rows are a span of each slice's order, as spans.cuh lays out. The host never learns how many.

    A slice's rows are divided only when its histograms are about to be built, so a batch streams it once.
    """

    def __init__(self, gpu: Gpu, kernels: dict[str, Kernel], bins: Bins, keys: np.ndarray | None) -> None:
        self._gpu, self._kernels, self._bins, self._n_rows = gpu, kernels, bins, bins.index.n_rows
        self._keys = gpu.reserve_copy(np.empty(0, np.uint64) if keys is None else keys)
        self._stats, self._firsts = Counters(gpu, 3), gpu.reserve(MOST_JOBS + 1, np.int32)
        self._order = gpu.reserve(2 * self._n_rows, np.uint32)
        self._spans: dict[range, Buffer] = defaultdict(lambda: Buffer(0, 0, SPAN))
        self.pending: tuple[np.ndarray, ...] = ()  # the parents' ids, nodes, splits and sets; none for the root
        self._n_nodes = 2

    def measure(self, pairs: Buffer, balance: float, threshold: float) -> tuple[int, int]:
        grid = self._gpu.blocks_for(self._n_rows, _FEWEST_ROWS)
        self._kernels["measure"](grid, pairs, self._n_rows, balance, threshold, self._stats.zeroed())
        below, n_above, _ = self._stats.read().tolist()
        return below, n_above

    def take_all(self) -> None:
        self.pending = ()
        for rows in self._bins.runs:
            self._kernels["take_all_rows"](self._blocks_for(rows), len(rows), *self._lists_of(rows))

    def draw(self, pairs: Buffer, sample: Sample) -> Totals:
        self.pending, stats = (), self._stats.zeroed()
        for rows in self._bins.runs:
            (order, spans), n_rows = self._lists_of(rows), len(rows)
            keys, own = self._keys.part(rows.start, n_rows), pairs.part(rows.start, n_rows)
            self._gpu.upload_async(spans, np.array([(0, 0), (n_rows, n_rows)], SPAN).tobytes())
            self._kernels["draw_rows"](self._blocks_for(rows), keys, n_rows, *sample, own, order, spans, stats)
        return Totals(*self._stats.read().tolist())

    def plan(self, tree: Tree, parents: np.ndarray) -> None:
        """Note the splits that `divide` is to make. They are uploaded with the next batch."""
        self._n_nodes = len(tree.nodes)
        self.pending = (
            parents.copy(),
            tree.nodes.take(parents),
            tree.splits.take(parents),
            tree.sets.take(parents, 0),
        )

    def divide(self, each: Slice, parents: tuple[Buffer, ...]) -> tuple[Buffer, Buffer]:
        """Once for each slice and batch, given `pending` on the device. Returns the slice's order and spans."""
        order, spans = self._lists_of(each.rows)
        if parents:
            ids, nodes, splits, sets = parents
            n, n_blocks = ids.length, self._blocks_for(each.rows)
            self._kernels["plan_partition"](1, ids, nodes, n, _FEWEST_ROWS, n_blocks, spans, self._firsts)
            self._kernels["partition"](
                n_blocks + n,
                *(ids, nodes, splits, sets, self._bins.index.set_words, n, self._firsts),
                *(*_arguments(self._bins, each), order, spans),
            )
        return order, spans

    def _lists_of(self, rows: range) -> tuple[Buffer, Buffer]:
        spans = self._spans[rows] = self._gpu.lengthened(self._spans[rows], self._n_nodes)
        return self._order.part(2 * rows.start, 2 * len(rows)), spans

    def _blocks_for(self, rows: range) -> int:
        return self._gpu.blocks_for(len(rows), _FEWEST_ROWS)


def _arguments(bins: Bins, each: Slice) -> tuple[Buffer | int, ...]:
    """The members of `Bins` in rows.cu."""
    return each.columns, len(each.rows), each.starts, each.entries, bins.places


def finished(tree: Tree, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The branches and sets of the finished tree, whose nodes go by their numbers."""
    branches, nodes, splits = np.zeros(len(kept), BRANCH), tree.nodes.take(kept), tree.splits.take(kept)
    for field in ("bin", "is_set", "missing_left"):
        branches[field] = splits[field]
    branches["feature"] = np.where(nodes["is_kept"], splits["feature"], -1)
    branches["left"] = tree.nodes["number"][nodes["left"]]
    return branches, tree.sets.take(kept, 0)

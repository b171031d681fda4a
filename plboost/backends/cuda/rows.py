"""The rows on the device: their bins and scores, and which of them are in which node."""

import numpy as np

from plboost.backends.cuda.gpu import Buffer, Gpu, Kernel, Mailbox, Tally
from plboost.backends.cuda.source import BRANCH, SPAN
from plboost.backends.protocol import MOST_JOBS, Sample, Totals, Tree
from plboost.backends.workload import Rows

_FEWEST_ROWS = 2048  # for a block that shares its node with others


class ScoredRows:
    """Rows that trees are added to. The host's copy of the scores is brought up to date only on request."""

    def __init__(self, gpu: Gpu, kernels: dict[str, Kernel], rows: Rows) -> None:
        self._gpu, self._kernels, self._set_words = gpu, kernels, rows.index.set_words
        self._host_scores, self._stale = np.ascontiguousarray(rows.scores), set[int]()
        self.n_rows = rows.index.n_rows
        columns = np.stack([rows.index.bins(feature) for feature in range(len(rows.index.cuts))])
        self.columns, self.scores = gpu.reserve_copy(columns), gpu.reserve_copy(self._host_scores)

    def host_scores(self) -> np.ndarray:
        while self._stale:
            output = self._stale.pop()
            self._gpu.download(self.scores.row(output, self.n_rows), self._host_scores[output])
        return self._host_scores

    def add_tree(self, branches: Buffer, sets: Buffer, values: Buffer, output: int) -> None:
        self._walk("add_tree", branches, sets, values, self.scores.row(output, self.n_rows))
        self._stale.add(output)

    def find_leaves(self, branches: Buffer, sets: Buffer, leaves: Buffer) -> np.ndarray:
        self._walk("find_leaves", branches, sets, leaves)
        return self._gpu.download(leaves, np.empty(self.n_rows, np.int32))

    def _walk(self, kernel: str, branches: Buffer, sets: Buffer, *rest: Buffer) -> None:
        grid = self._gpu.blocks_for(self.n_rows)
        self._kernels[kernel](grid, branches, sets, self._set_words, self.columns, self.n_rows, *rest)


class Partition:
    """Each node's rows are a span of `order`, as spans.cuh lays out. The host never learns how many they are."""

    def __init__(self, gpu: Gpu, kernels: dict[str, Kernel], rows: ScoredRows, keys: np.ndarray | None) -> None:
        self._gpu, self._kernels, self._columns, self.n_rows = gpu, kernels, rows.columns, rows.n_rows
        self._keys = gpu.reserve_copy(np.empty(0, np.uint64) if keys is None else keys)
        self._mailbox, self._stats, self._firsts = Mailbox(gpu), Tally(gpu, 3), gpu.reserve(MOST_JOBS + 1, np.int32)
        self._n_blocks = gpu.blocks_for(self.n_rows, _FEWEST_ROWS)
        self.order, self.spans = gpu.reserve(2 * self.n_rows, np.uint32), gpu.reserve(2, SPAN)

    def measure(self, pairs: Buffer, balance: float, threshold: float) -> tuple[int, int]:
        self._kernels["measure"](self._n_blocks, pairs, self.n_rows, balance, threshold, self._stats.zeroed())
        below, n_above, _ = self._stats.read().tolist()
        return below, n_above

    def take_all(self) -> None:
        self._kernels["take_all_rows"](self._n_blocks, self.n_rows, self.order, self.spans)

    def draw(self, pairs: Buffer, sample: Sample) -> Totals:
        self._gpu.upload(self.spans, np.array([(0, 0), (self.n_rows, self.n_rows)], SPAN))
        self._kernels["draw_rows"](
            self._n_blocks, self._keys, self.n_rows, *sample, pairs, self.order, self.spans, self._stats.zeroed()
        )
        return Totals(*self._stats.read().tolist())

    def divide(self, tree: Tree, parents: np.ndarray) -> None:
        self._gpu.make_room(self.spans, len(tree.nodes))
        n, n_blocks = len(parents), self._n_blocks
        ids, depths, branches, sets = self._mailbox.send(
            parents, tree.nodes["depth"][parents], branches_of(tree, parents), tree.sets[parents]
        )
        self._kernels["plan_partition"](1, ids, branches, n, _FEWEST_ROWS, n_blocks, self.spans, self._firsts)
        self._kernels["partition"](
            n_blocks + n,
            *(ids, depths, branches, sets, tree.sets.shape[1], n, self._firsts),
            *(self._columns, self.n_rows, self.order, self.spans),
        )


def branches_of(tree: Tree, nodes: np.ndarray) -> np.ndarray:
    branches, splits = np.zeros(len(nodes), BRANCH), tree.splits.take(nodes)
    for field in ("feature", "bin", "is_set", "missing_left"):
        branches[field] = splits[field]
    branches["left"] = tree.nodes["left"][nodes]
    return branches


def finished(tree: Tree, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The branches and sets of the finished tree, whose nodes go by their numbers."""
    branches = branches_of(tree, kept)
    branches["feature"][~tree.nodes["is_kept"][kept]] = -1
    branches["left"] = tree.nodes["number"][branches["left"]]
    return branches, tree.sets[kept]

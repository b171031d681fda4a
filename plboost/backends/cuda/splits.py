"""The split evaluator: finding a batch's best splits on the device, and fetching them in one copy."""

import numpy as np

from plboost.backends.cuda.gpu import ArrayUploader, Buffer, Gpu
from plboost.backends.cuda.histogram import Batch, Histograms
from plboost.backends.cuda.source import CANDIDATE, FEATURE, WARP
from plboost.backends.protocol import MOST_JOBS, SPLIT, SplitConstraints, Tree
from plboost.index.gradient_index import GradientIndex

_MOST_KEYS = 1 << 23  # that are being sorted at any time
_WORD = np.dtype(np.uint64)


class SplitEvaluator:
    _tables: tuple[Buffer, ...]  # from `choose`

    def __init__(self, gpu: Gpu, index: GradientIndex, n_slots: int, is_shared: bool = False) -> None:
        self._gpu, self._set_words = gpu, index.set_words
        self._kernels = gpu.load("shared_splits" if is_shared else "splits")
        self._table = table = np.zeros(len(index.cuts), FEATURE)
        table["offset"], table["n_bins"] = index.offsets[:-1], np.diff(index.offsets)
        table["is_categorical"] = [cuts.feature.kind == "category" for cuts in index.cuts]

        most_nodes = 2 * min(n_slots, MOST_JOBS)
        self._n_keys = 1 << (64 * index.set_words - 1).bit_length() if index.set_words else 0
        self._warps = self._kernels["search_features"].threads // WARP
        self._most_blocks = min(
            gpu.blocks_for(most_nodes * len(table), self._warps), _MOST_KEYS // (self._warps * self._n_keys or 1)
        )
        self._keys = gpu.reserve(self._most_blocks * self._warps * self._n_keys, np.int64)
        self._candidates = gpu.reserve(most_nodes * len(table), CANDIDATE)
        self._results = gpu.reserve(most_nodes * (SPLIT.itemsize + 8 * index.set_words), np.uint8)
        self._live, self._live_words = gpu.reserve(0, _WORD), 0  # the nodes' bit fields of interaction groups
        self._uploader = ArrayUploader(gpu)

    def choose(self, constraints: SplitConstraints) -> None:
        table, starts = self._table, constraints.group_starts
        table["sign"], table["groups_start"], table["groups_stop"] = constraints.monotone, starts[:-1], starts[1:]
        self._tables = self._uploader.send(table, constraints.features, constraints.groups)
        self._live_words = constraints.group_words

    def find(self, tree: Tree, ids: np.ndarray, batch: Batch, histograms: Histograms) -> None:
        kernels, n, (features, chosen, groups) = self._kernels, len(ids), self._tables
        if self._live_words:
            self._live = self._gpu.lengthened(self._live, len(tree.nodes) * self._live_words)
            kernels["narrow_groups"](
                self._gpu.blocks_for(n, kernels["narrow_groups"].threads),
                *(batch.ids, batch.nodes, batch.parent_features, n, features, groups, self._live_words, self._live),
            )
        slots = histograms.slots, histograms.planes, histograms.slot_words
        kernels["search_features"](
            min(-(-n * chosen.length // self._warps), self._most_blocks),
            *(batch.ids, batch.nodes, n, batch.params, batch.allowed),
            *(features, features.length, chosen, chosen.length),
            *(groups, self._live_words, self._live, *slots, self._keys, self._n_keys, self._candidates),
        )
        splits, sets = self._results.split((n, SPLIT), (n * self._set_words, _WORD))
        kernels["pick_splits"](
            n,
            *(batch.ids, batch.nodes, batch.params, features, chosen, chosen.length, self._candidates),
            *(*slots, splits, sets, self._set_words),
        )
        results = self._gpu.download(self._results, np.empty(splits.nbytes + sets.nbytes, np.uint8))
        # `take` and `put` move whole records, where indexing goes field by field.
        (found,) = (ids >= 0).nonzero()
        tree.splits.put(ids[found], np.frombuffer(results, SPLIT, n).take(found))
        if self._set_words:
            tree.sets[ids[found]] = results[splits.nbytes :].view(_WORD).reshape(n, -1)[found]

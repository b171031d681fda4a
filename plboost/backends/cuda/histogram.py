"""The histograms on the device, and the groups of features that they are built in."""

from typing import NamedTuple

import numpy as np

from plboost.backends.cuda.gpu import Buffer, Gpu, Mailbox
from plboost.backends.cuda.rows import Partition
from plboost.backends.cuda.source import GROUP, WARP
from plboost.backends.protocol import MOST_JOBS
from plboost.index.gradient_index import GradientIndex

_FEWEST_ROWS = 4096  # for a block that shares its node with others: fewer would not pay for its flush
_WAVES = 4  # blocks for each processor, so that the last to end leaves little of the device idle
_CELL_BYTES = 4


class Batch(NamedTuple):
    """The jobs on the device. Each has two entries: its built node, and its derived one or -1."""

    n_jobs: int
    ids: Buffer
    nodes: Buffer
    parent_features: Buffer  # what each node's parent splits on
    allowed: Buffer
    rule: Buffer


def make_groups(n_bins: np.ndarray, n_rows: int, planes: int, shared_bytes: int) -> np.ndarray:
    """Features of like size go together, as many as shared memory holds, in a power of two up to a warp."""
    cells = -(-n_bins * planes // 4) * 4  # the flush takes four words at a time
    most_cells, by_size = shared_bytes // _CELL_BYTES, np.argsort(-n_bins, kind="stable")
    groups, start = [], 0
    for features in (by_size[cells[by_size] > most_cells], by_size[cells[by_size] <= most_cells]):
        while len(features):
            largest = int(cells[features[0]])
            n_fitting = most_cells // largest
            shift = min(min(n_fitting or WARP, WARP).bit_length() - 1, (len(features) - 1).bit_length())
            members, features = features[: 1 << shift].tolist(), features[1 << shift :]
            groups.append((start, shift, largest << shift if n_fitting else 0, (members + [-1] * WARP)[:WARP]))
            start += n_rows << shift
    return np.array(groups, GROUP)


class Histograms:
    def __init__(self, gpu: Gpu, index: GradientIndex, n_slots: int, counts_rows: bool) -> None:
        self._gpu, self._kernels, self._n_rows = gpu, gpu.load("histogram", index.dtype), index.n_rows
        # The limit and not this fit's need, because fits in other threads share the function.
        self._kernels["build"].allow_shared(gpu.shared_bytes)
        self.planes = 3 if counts_rows else 2
        self.slot_words = int(index.offsets[-1]) * self.planes
        self.slots = gpu.reserve(n_slots * self.slot_words, np.int64)

        self._all_groups = make_groups(np.diff(index.offsets), index.n_rows, self.planes, gpu.shared_bytes)
        self._shared_bytes = int(self._all_groups["n_cells"].max()) * _CELL_BYTES
        self._by_row = gpu.reserve(index.n_rows * int((1 << self._all_groups["shift"]).sum()), index.dtype)
        self._offsets, self._firsts = gpu.reserve_copy(index.offsets), gpu.reserve(MOST_JOBS + 1, np.int32)
        self._mailbox, self._groups = Mailbox(gpu), Buffer(0, 0, GROUP)

    def transpose(self, columns: Buffer) -> None:
        """Make the row-major copy, in which a row costs a group of narrow bins one 32-byte sector."""
        (groups,) = self._mailbox.send(self._all_groups)
        grid = self._gpu.blocks_for(self._n_rows), groups.length
        self._kernels["transpose"](grid, columns, self._n_rows, groups, self._by_row)

    def choose(self, features: np.ndarray) -> None:
        """Build only these from now on."""
        groups = self._all_groups.copy()
        is_chosen = np.isin(groups["features"], features)
        groups["features"][~is_chosen] = -1
        (self._groups,) = self._mailbox.send(groups[is_chosen.any(axis=1)])

    def build(self, batch: Batch, rows: Partition, pairs: Buffer) -> None:
        kernels, n_jobs, n_groups = self._kernels, batch.n_jobs, self._groups.length
        n_blocks = min(-(-_WAVES * self._gpu.n_processors // max(n_groups, 1)), -(-self._n_rows // _FEWEST_ROWS))
        kernels["plan_histograms"](1, batch.ids, n_jobs, rows.spans, _FEWEST_ROWS, n_blocks, self._firsts)
        kernels["clear"](self._grid_for(batch), batch.nodes, self.slot_words, self.slots)
        kernels["build"](
            (n_blocks + n_jobs, n_groups),
            *(batch.ids, batch.nodes, n_jobs, self._firsts, rows.spans, rows.order, self._n_rows, pairs),
            *(self._groups, self._by_row, self._offsets, self.planes, self.slot_words, self.slots),
            shared_bytes=self._shared_bytes,
        )

    def subtract(self, batch: Batch) -> None:
        self._kernels["subtract"](self._grid_for(batch), batch.ids, batch.nodes, self.slot_words, self.slots)

    def _grid_for(self, batch: Batch) -> tuple[int, int]:
        return self._gpu.blocks_for(self.slot_words), batch.n_jobs

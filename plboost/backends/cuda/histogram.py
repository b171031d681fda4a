"""The histograms on the device, and the builders of their dense and their sparse features."""

from typing import NamedTuple

import numpy as np

from plboost.backends.cuda.bins import Slice, places_of
from plboost.backends.cuda.gpu import ArrayUploader, Buffer, Gpu, Kernel
from plboost.backends.cuda.source import GROUP, WARP
from plboost.backends.protocol import BUCKETS, MOST_JOBS
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import DENSE
from plboost.runtime.cached import cached_property

_FEWEST_ROWS = 4096  # for a block that shares its node with others: fewer would not pay for its flush
_FEWEST_SPARSE_ROWS = 1024
_WAVES = 4  # blocks for each processor, so that the last to end leaves little of the device idle
_CELL_BYTES = 4
_N_TOTALS = 3 * MOST_JOBS  # for each bucket
_HOT_SHARE, _HOT_BYTES = 1 / 256, 48 << 10  # of the rows, in a hot bin; of shared memory, which any GPU allows


class Batch(NamedTuple):
    """The jobs on the device. Each has two entries: its built node, and its derived one or -1."""

    n_jobs: int
    ids: Buffer
    nodes: Buffer
    parent_features: Buffer  # what each node's parent splits on
    allowed: Buffer
    params: Buffer


class _Work(NamedTuple):
    """A batch's rows in one slice: the parameters that the kernels of both builders start with."""

    ids: Buffer
    nodes: Buffer
    n_jobs: int
    firsts: Buffer
    spans: Buffer
    order: Buffer
    n_rows: int
    pairs: Buffer

    def plan(self, kernel: Kernel, fewest_rows: int, most_blocks: int) -> int:
        """Share the rows out. Returns a number of blocks that is enough."""
        n_blocks = min(most_blocks, -(-self.n_rows // fewest_rows))
        kernel(1, self.ids, self.n_jobs, self.spans, fewest_rows, n_blocks, self.firsts)
        return n_blocks + self.n_jobs


class Histograms:
    """A batch's are built by `clear`, `add` for each slice, and `complete`.

    For shared trees a slot is one ordinary histogram for each bucket, and those with outputs are built in turn.
    """

    def __init__(self, gpu: Gpu, index: GradientIndex, n_slots: int, counts_rows: bool, n_shared: int = 0) -> None:
        """`n_shared` is the number of outputs, if they share trees."""
        self._gpu, self._kernels = gpu, gpu.load("histogram", index.dtype)
        self.planes = 3 if counts_rows else 2
        self._n_buckets, self._n_built = (BUCKETS, min(n_shared, BUCKETS)) if n_shared else (1, 1)
        self._n_rows, self.slot_words = index.n_rows, int(index.offsets[-1]) * self.planes * self._n_buckets
        self.slots = gpu.reserve(n_slots * self.slot_words, np.int64)
        self._firsts = gpu.reserve(MOST_JOBS + 1, np.int32)
        self.dense = _DenseBuilder(gpu, self._kernels, index, self.planes)
        self._sparse = _SparseBuilder(gpu, self._kernels, index, self.planes) if len(index.sparse) else None

    def choose(self, features: np.ndarray) -> None:
        """Build only these from now on."""
        self.dense.choose(features)
        if self._sparse:
            self._sparse.choose(features)

    def clear(self, batch: Batch) -> None:
        grid = self._gpu.blocks_for(self.slot_words), batch.n_jobs
        self._kernels["clear"](grid, batch.nodes, self.slot_words, self.slots)
        if self._sparse:
            self._sparse.clear()

    def add(self, batch: Batch, each: Slice, order: Buffer, spans: Buffer, pairs: Buffer) -> None:
        if each.is_streamed:
            self.dense.transpose(each)
        for bucket, target in enumerate(self._targets):
            own = each.own(pairs.row(bucket, self._n_rows))
            work = _Work(batch.ids, batch.nodes, batch.n_jobs, self._firsts, spans, order, len(each.rows), own)
            self.dense.add(work, each, target)
            if self._sparse:
                self._sparse.add(work, each, target, bucket)

    def complete(self, batch: Batch) -> None:
        if self._sparse:
            for bucket, target in enumerate(self._targets):
                self._sparse.recover_defaults(batch, target, bucket)

    def read(self, slots: np.ndarray) -> np.ndarray:
        histograms = np.empty((len(slots), self.slot_words // self.planes, self.planes), np.int64)
        for slot, histogram in zip(slots.tolist(), histograms, strict=True):
            self._gpu.download(self.slots.row(slot, self.slot_words), histogram)
        return histograms

    def write(self, slots: np.ndarray, histograms: np.ndarray) -> None:
        for slot, histogram in zip(slots.tolist(), histograms, strict=True):
            self._gpu.upload(self.slots.row(slot, self.slot_words), histogram)

    @cached_property
    def _targets(self) -> list["_Target"]:
        starts = [bucket * self.slot_words // self._n_buckets for bucket in range(self._n_built)]
        return [(self.planes, self.slot_words, self.slots.part(at, self.slots.length - at)) for at in starts]


_Target = tuple[int, int, Buffer]  # the planes, the words in a slot, and the slots


def make_groups(n_bins: np.ndarray, planes: int, shared_bytes: int) -> np.ndarray:
    """Features of like size go together, as many as shared memory holds, in a power of two up to a warp."""
    cells = -(-n_bins * planes // 4) * 4  # the flush takes four words at a time
    most_cells, by_size = shared_bytes // _CELL_BYTES, np.argsort(-n_bins, kind="stable")
    groups, start = [], 0
    for lines in (by_size[cells[by_size] > most_cells], by_size[cells[by_size] <= most_cells]):
        while len(lines):
            largest = int(cells[lines[0]])
            n_fitting = most_cells // largest
            shift = min(min(n_fitting or WARP, WARP).bit_length() - 1, (len(lines) - 1).bit_length())
            members, lines = lines[: 1 << shift].tolist(), lines[1 << shift :]
            groups.append((start, shift, largest << shift if n_fitting else 0, (members + [-1] * WARP)[:WARP]))
            start += 1 << shift
    return np.array(groups, GROUP)


class _DenseBuilder:
    def __init__(self, gpu: Gpu, kernels: dict[str, Kernel], index: GradientIndex, planes: int) -> None:
        self._gpu, self._kernels, self._features = gpu, kernels, index.dense
        # The limit and not this fit's need, because fits in other threads share the function.
        kernels["build"].allow_shared(gpu.shared_bytes)
        self._all_groups = make_groups(np.diff(index.offsets)[index.dense], planes, gpu.shared_bytes)
        self._shared_bytes = int(self._all_groups["n_cells"].max(initial=0)) * _CELL_BYTES
        self.width = int((1 << self._all_groups["shift"]).sum())  # of a row in the row-major copy
        self._offsets = gpu.reserve_copy(index.offsets[index.dense])
        self._uploader, self._groups = ArrayUploader(gpu), Buffer(0, 0, GROUP)

    def choose(self, features: np.ndarray) -> None:
        groups = self._all_groups.copy()
        is_chosen = np.isin(groups["lines"], np.flatnonzero(np.isin(self._features, features)))
        groups["lines"][~is_chosen] = -1
        (self._groups,) = self._uploader.send(groups[is_chosen.any(axis=1)])

    def transpose(self, each: Slice) -> None:
        """Make the chosen features' row-major copy, where a row costs a group of narrow bins one 32-byte sector."""
        grid = self._gpu.blocks_for(len(each.rows)), self._groups.length
        self._kernels["transpose"](grid, each.columns, len(each.rows), self._groups, each.by_row)

    def add(self, work: _Work, each: Slice, target: _Target) -> None:
        if not (n_groups := self._groups.length):
            return
        most_blocks = -(-_WAVES * self._gpu.n_processors // n_groups)
        self._kernels["build"](
            (work.plan(self._kernels["plan_histograms"], _FEWEST_ROWS, most_blocks), n_groups),
            *(*work, self._groups, each.by_row, self._offsets, *target),
            shared_bytes=self._shared_bytes,
        )


def hot_bins(index: GradientIndex, most: int) -> np.ndarray:
    """The commonest entries, as far as a block is likely to meet each of them several times."""
    hits = np.where(np.repeat(index.defaults != DENSE, np.diff(index.offsets)), index.hits, 0)
    hits[index.default_bins] = 0
    hot = np.flatnonzero(hits > _HOT_SHARE * index.n_rows)
    return np.sort(hot[np.argsort(-hits[hot], kind="stable")[:most]])


class _SparseBuilder:
    def __init__(self, gpu: Gpu, kernels: dict[str, Kernel], index: GradientIndex, planes: int) -> None:
        self._gpu, self._kernels, self._places = gpu, kernels | gpu.load("sparse"), places_of(index)
        hot, ranks = hot_bins(index, _HOT_BYTES // (planes * _CELL_BYTES)), np.full(index.offsets[-1], -1, np.int32)
        ranks[hot] = np.arange(len(hot))
        self._hot = gpu.reserve_copy(ranks), gpu.reserve_copy(hot), len(hot)
        self._shared_bytes = len(hot) * planes * _CELL_BYTES
        self._totals = gpu.reserve(BUCKETS * _N_TOTALS, np.int64)
        self._uploader, self._chosen = ArrayUploader(gpu), Buffer(0, 0, self._places.dtype)

    def choose(self, features: np.ndarray) -> None:
        """The entries of the others are added too, as telling them apart would cost as much."""
        places = self._places[features]
        (self._chosen,) = self._uploader.send(places[places["line"] < 0])

    def clear(self) -> None:
        self._gpu.zero(self._totals)

    def add(self, work: _Work, each: Slice, target: _Target, bucket: int) -> None:
        if not self._chosen.length:
            return
        shift = min(max(1, each.entries.length // work.n_rows), WARP).bit_length() - 1  # threads for a mean row
        self._kernels["build_sparse"](
            work.plan(self._kernels["plan_histograms"], _FEWEST_SPARSE_ROWS, _WAVES * self._gpu.n_processors),
            *(*work, each.starts, each.entries, shift, *self._hot, *target, self._totals.row(bucket, _N_TOTALS)),
            shared_bytes=self._shared_bytes,
        )

    def recover_defaults(self, batch: Batch, target: _Target, bucket: int) -> None:
        kernel, chosen = self._kernels["recover_defaults"], self._chosen
        grid = self._gpu.blocks_for(chosen.length, kernel.threads // WARP), batch.n_jobs
        kernel(grid, batch.nodes, chosen, chosen.length, self._totals.row(bucket, _N_TOTALS), *target)

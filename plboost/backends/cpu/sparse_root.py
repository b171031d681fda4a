"""Building a root's packed histogram of sparse features from the shards' columns.

Row by row, entries are scattered over all bins, which may be too many for the second-level cache. Here they are
scattered over one feature's bins, and only a shard's pairs are read at random.
"""

import numpy as np
from numba import uint64

from plboost.backends.cpu.cells import prefetch
from plboost.backends.cpu.histogram import zero
from plboost.backends.cpu.shards import Shards
from plboost.index.gradient_index import GradientIndex
from plboost.runtime.jit import helper
from plboost.runtime.thread_pool import task

_CACHED_BINS = 1 << 16
_FEWEST_BINS = 32  # of a feature, on average; with fewer, each addition would wait for the one before
_BINS_PER_ENTRY = 4  # of a shard, at most


def suits(index: GradientIndex, shards: Shards) -> bool:
    n_bins, n_entries = int(np.diff(index.offsets)[index.sparse].sum()), len(shards.entries) / len(shards.spans)
    is_scattered = n_bins > max(_CACHED_BINS, _FEWEST_BINS * len(index.sparse))
    return len(index.pages) == 1 and is_scattered and n_bins <= _BINS_PER_ENTRY * n_entries


@helper
def _add_column(entries: np.ndarray, packed: np.ndarray, sums: np.ndarray) -> None:
    for k in range(len(entries)):
        sums[uint64(entries[k] & 0xFFFF)] += packed[uint64(entries[k] >> 16)]


@task
def add_run(
    run: int,
    thread: int,
    n_runs: int,
    features: np.ndarray,
    shards: Shards,
    packed: np.ndarray,
    total: int,
    offsets: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`total` is the pair of all rows."""
    features = features[len(features) * run // n_runs : len(features) * (run + 1) // n_runs]
    for shard in range(len(shards.spans)):
        pairs, starts = packed[shard * shards.length :][: shards.length], shards.starts[shard]
        prefetch(pairs)
        for k in range(len(features)):
            feature = features[k]
            own = sums[offsets[feature] : offsets[feature + 1]]
            prefetch(sums[offsets[feature + 1] :][: len(own)])
            if shard == 0:
                zero(own)
            _add_column(shards.entries[starts[feature] : starts[feature + 1]], pairs, own)
            if shard == len(shards.spans) - 1:
                left_out = total
                for i in range(len(own)):
                    left_out -= own[i]
                own[~shards.lines[feature]] = left_out

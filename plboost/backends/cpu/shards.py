"""The row partitioner: which rows are in which node.

Rows are cut into shards, and each shard keeps its own order, in which a node's rows are one ascending span:

    order   0 3 4 7 | 1 2 5 6        the root, split
    order   0 7 | 3 4 | 1 2 5 6      its left child, split

Threads therefore partition without talking to each other, within their caches, on 16-bit row numbers.
A shard also keeps its sparse features column by column, and unpacks one when a node is split on it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.cpu.cells import prefetch
from plboost.backends.cpu.crowded import mark_crowded
from plboost.backends.protocol import Tree
from plboost.index.gradient_index import GradientIndex
from plboost.index.groups import build_groups
from plboost.index.pages import Page
from plboost.runtime.intrinsics import is_narrow, marks_in_range, shuffle_into, tail
from plboost.runtime.jit import helper, inline, kernel, view
from plboost.runtime.permutes import HAS_PERMUTES
from plboost.runtime.simd import stay_small
from plboost.runtime.steps import step
from plboost.runtime.thread_pool import ThreadPool, run, task
from plboost.runtime.threads import parallel_map

_MOST_ROWS, _FEWEST_ROWS = 32768, 2048
_CROWDED = 20  # a node is crowded if it has one in so many of the rows that it spans

# For each byte of marks: how many are set, and the shuffle that brings those 16-bit rows to the front.
_MARKS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_POPULATIONS = _MARKS.sum(axis=1, dtype=np.uint8)
_TO_FRONT = (2 * np.argsort(1 - _MARKS, axis=1, kind="stable")[:, :, None] + [0, 1]).astype(np.uint8).reshape(-1)


class Shards(NamedTuple):
    """Of one page."""

    columns: np.ndarray
    lines: np.ndarray  # per feature: its line of `columns`, or `~default` if it is sparse
    length: int  # rows in each shard but the last
    order: np.ndarray  # uint16 per row
    spans: np.ndarray  # (shards, nodes, 2); the root's holds the rows that the tree is grown on
    starts: np.ndarray  # (shards, features + 1): where a shard's sparse columns are in `entries`
    entries: np.ndarray  # uint32: `row << 16 | bin`
    unpacked: np.ndarray  # (threads, length): a sparse column's bins
    spare: np.ndarray  # (threads, length)
    marks: np.ndarray  # (threads, 2, length / 8): a bit for each row that goes left, of a node and of a shard


def make_shards(index: GradientIndex, n_threads: int, is_grown_on: bool) -> list[Shards]:
    """Each page's. They share their scratch space."""
    lines, made = ~index.defaults, []
    lines[index.dense] = np.arange(len(index.dense))
    unpacked, spare = (np.empty((n_threads, _MOST_ROWS), dtype) for dtype in (index.dtype, np.uint16))
    marks = np.empty((n_threads, 2, _MOST_ROWS // 8 + 128), np.uint8)
    for page in index.pages:
        per_thread = max(1, -(-page.n_rows // (_MOST_ROWS * n_threads)))
        length = max(_FEWEST_ROWS, -(-page.n_rows // (per_thread * n_threads * 64)) * 64)
        order = np.resize(np.arange(length, dtype=np.uint16), page.n_rows)
        firsts = np.arange(0, max(1, page.n_rows), length)
        spans = np.zeros((len(firsts), 1, 2), np.int32)
        if is_grown_on:
            spans[:, 0, 1] = np.diff(firsts, append=page.n_rows)
        sparse = _sparse_columns(index, page, length, len(firsts), n_threads)
        made.append(Shards(page.columns, lines, length, order, spans, *sparse, unpacked, spare, marks))
    return made


def _sparse_columns(
    index: GradientIndex, page: Page, length: int, n_shards: int, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each shard's CSR rows, grouped by feature."""
    if not len(index.sparse):
        return np.empty((n_shards, 0), np.int64), page.entries
    starts = index.storage.zeros((n_shards, len(index.cuts) + 1), np.int64)
    entries = index.storage.zeros(page.entries.shape, np.uint32)
    features = np.repeat(np.arange(len(index.cuts), dtype=np.int32), np.diff(index.offsets))
    offsets = index.offsets.astype(np.uint32)

    def group(shard: int) -> None:
        rows = page.starts[shard * length :][: length + 1]
        own = page.entries[rows[0] : rows[-1]]
        keys, high = features.take(own), np.repeat(np.arange(len(rows) - 1, dtype=np.uint32) << 16, np.diff(rows))
        groups = build_groups(ThreadPool(1), keys, len(index.cuts), high | own - offsets.take(keys))
        starts[shard], entries[rows[0] : rows[-1]] = rows[0] + groups.starts, groups.values

    parallel_map(group, range(n_shards), n_threads)
    return starts, entries


def with_room(shards: Shards, n_nodes: int) -> Shards:
    spans = np.empty((len(shards.spans), n_nodes, 2), np.int32)
    spans[:, : shards.spans.shape[1]] = shards.spans
    return shards._replace(spans=spans)


@view
def rows_of(shards: Shards, shard: int, node: int) -> np.ndarray:
    first = shard * shards.length
    return shards.order[first + shards.spans[shard, node, 0] : first + shards.spans[shard, node, 1]]


@helper
def size_of(shards: Shards, node: int) -> int:
    stay_small()
    size = 0
    for shard in range(len(shards.spans)):
        size += shards.spans[shard, node, 1] - shards.spans[shard, node, 0]
    return size


@helper
def gather_rows(
    shards: Shards, node: int, shard: int, end: int, done: int, tile: np.ndarray
) -> tuple[int, int, int]:
    """The next tile of a node's rows: how many there are, and the shard and place to go on from."""
    count = 0
    while shard < end and count < len(tile):
        rows, into = rows_of(shards, shard, node)[done:], tile[count:]
        taken, first = min(len(rows), len(into)), shard * shards.length
        for i in range(taken):
            into[i] = first + rows[i]
        count += taken
        shard, done = (shard + 1, 0) if taken == len(rows) else (shard, done + taken)
    return count, shard, done


@helper
def _unpack(entries: np.ndarray, default: int, bins: np.ndarray) -> None:
    for i in range(len(bins)):
        bins[i] = default
    for k in range(len(entries)):
        bins[uint64(entries[k] >> 16)] = entries[k] & 0xFFFF


@view
def _bins_of(shards: Shards, shard: int, thread: int, feature: int, n_wanted: int) -> np.ndarray:
    """A feature's bins in all of a shard's rows, unless none are wanted."""
    line, unpacked = shards.lines[feature], shards.unpacked[thread][: shards.length]
    if line < 0 and n_wanted:
        _unpack(shards.entries[shards.starts[shard, feature] : shards.starts[shard, feature + 1]], ~line, unpacked)
    return unpacked if line < 0 else shards.columns[line][shard * shards.length :]


@inline
def _is_in_set(words: np.ndarray, bin: int) -> Any:
    return (words[uint64(bin) >> uint64(6)] >> (uint64(bin) & uint64(63))) & uint64(1)


@inline
def _left_range(split: Any) -> tuple[Any, Any]:
    """A bin goes left if `bin - low < width`, unsigned: one comparison serves missing values too."""
    low = 0 if split.missing_left else 1
    return uint64(low), uint64(split.bin + 1 - low)


@helper
def _mark_in_range(bins: np.ndarray, rows: np.ndarray, low: int, width: int, marks: np.ndarray) -> None:
    for k in range(len(rows) >> 4):
        mark = marks_in_range(bins, rows, 16 * k, low, width)
        marks[2 * k], marks[2 * k + 1] = mark & 255, mark >> 8


@helper
def _mark_in_set(bins: np.ndarray, rows: np.ndarray, words: np.ndarray, marks: np.ndarray) -> None:
    for k in range(len(rows) >> 3):
        eight, mark = tail(rows, 8 * k), uint64(0)
        for i in range(7, -1, -1):
            mark += mark + _is_in_set(words, bins[eight[i]])
        marks[k] = mark


@helper
def separate(rows: np.ndarray, marks: np.ndarray, spare: np.ndarray) -> int:
    """Move the marked rows to the front, eight at a time and in order. Returns their number."""
    n_left = 0
    for k in range(len(rows) >> 3):
        mark = marks[k]
        shuffle_into(spare, 8 * k - n_left, rows, 8 * k, _TO_FRONT, 255 - mark)
        shuffle_into(rows, n_left, rows, 8 * k, _TO_FRONT, mark)
        n_left += _POPULATIONS[mark]
    for i in range(len(rows) & ~7, len(rows)):
        rows[n_left] = spare[i - n_left] = rows[i]
        n_left += (marks[i >> 3] >> (i & 7)) & 1
    others = rows[n_left:]
    for i in range(len(others)):
        others[i] = spare[i]
    return n_left


@helper
def _divide(shards: Shards, shard: int, thread: int, tree: Tree, node: int) -> None:
    """Marking comes first and apart, so that many of its cache misses are under way at once."""
    rows, spare, marks = rows_of(shards, shard, node), shards.spare[thread], shards.marks[thread][0]
    split, words = tree.splits[node], tree.sets[node]
    bins, (low, width) = _bins_of(shards, shard, thread, split.feature, len(rows)), _left_range(split)
    done = int64(0)
    if HAS_PERMUTES and is_narrow(bins) and len(rows) >= 128 and rows[-1] - rows[0] < _CROWDED * len(rows):
        done = mark_crowded(bins, rows, split.is_set, words, low, width, shards.marks[thread][1], marks)
    if split.is_set:
        _mark_in_set(bins, rows[done:], words, marks[done >> 3 :])
    else:
        _mark_in_range(bins, rows[done:], low, width, marks[done >> 3 :])
    marks[len(rows) >> 4 << 1] = marks[(len(rows) >> 4 << 1) + 1] = 0
    for i in range(len(rows) & ~15, len(rows)):
        bin = bins[rows[i]]
        marks[i >> 3] |= (int64(_is_in_set(words, bin)) if split.is_set else uint64(bin) - low < width) << (i & 7)
    n_left = separate(rows, marks, spare)
    spans, left = shards.spans[shard], tree.nodes[node].left
    spans[left, 0], spans[left + 1, 1] = spans[node, 0], spans[node, 1]
    spans[left, 1] = spans[left + 1, 0] = spans[node, 0] + n_left


@task
def _partition_shard(shard: int, thread: int, shards: Shards, tree: Tree, parents: np.ndarray) -> None:
    for i in range(len(parents)):
        _divide(shards, shard, thread, tree, int64(parents[i]))


@step
def partition(
    n_parents: int, _: int, task_queue: np.ndarray, shards: Shards, tree: Tree, parents: np.ndarray, is_first: bool
) -> None:
    """The children's sizes add up over the pages."""
    parents = parents[:n_parents]
    run(task_queue, len(shards.spans), _partition_shard(shards, tree, parents))
    for i in range(2 * len(parents)):
        child = tree.nodes[parents[i >> 1]].left + (i & 1)
        tree.nodes[child].size = (0 if is_first else tree.nodes[child].size) + size_of(shards, child)


@helper
def _add_pair(
    shards: Shards, shard: int, thread: int, tree: Tree, node: int, values: np.ndarray, scores: np.ndarray
) -> None:
    """Two sibling leaves need no partition: each row picks its value."""
    rows, split, pair = rows_of(shards, shard, node), tree.splits[node], values[tree.nodes[node].left :]
    bins = _bins_of(shards, shard, thread, split.feature, len(rows))
    if split.is_set:
        words = tree.sets[node]
        for i in range(len(rows)):
            scores[rows[i]] += pair[_is_in_set(words, bins[rows[i]]) ^ uint64(1)]
    else:
        low, width = _left_range(split)
        for i in range(len(rows)):
            scores[rows[i]] += pair[uint64(uint64(bins[rows[i]]) - low >= width)]


@helper
def _add_value(rows: np.ndarray, value: float, scores: np.ndarray) -> None:
    for i in range(len(rows)):
        scores[rows[i]] += value


@task
def _add_to_shard(
    shard: int, thread: int, shards: Shards, tree: Tree, kept: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    nodes, first, root = tree.nodes, shard * shards.length, shards.spans[shard][0]
    order, scores, n_grown = shards.order[first : first + shards.length], scores[first:], int64(root[1])
    prefetch(scores[: len(order)])
    # The rows that the tree was grown on are in their nodes already. The others start from the root.
    for is_new in (False, True):
        root[0], root[1] = n_grown if is_new else 0, len(order) if is_new else n_grown
        if root[0] == root[1]:
            continue
        if not nodes[0].is_kept:
            _add_value(rows_of(shards, shard, 0), values[0], scores)
        for k in range(len(kept)):
            node, left = int64(kept[k]), nodes[kept[k]].left
            if not nodes[node].is_kept:
                continue
            if is_new or not nodes[node].is_partitioned:
                if not nodes[left].is_kept and not nodes[left + 1].is_kept:
                    _add_pair(shards, shard, thread, tree, node, values, scores)
                    continue
                _divide(shards, shard, thread, tree, node)
            for child in range(left, left + 2):
                if not nodes[child].is_kept:
                    _add_value(rows_of(shards, shard, child), values[child], scores)
    for i in range(len(order)):
        order[i] = i
    root[0], root[1] = 0, n_grown


@step
def add_tree(
    n_kept: int,
    output: int,
    task_queue: np.ndarray,
    shards: Shards,
    tree: Tree,
    kept: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
    base: int,
) -> None:
    """Add to each row's score the value of its leaf, and put the rows back in their first order."""
    run(task_queue, len(shards.spans), _add_to_shard(shards, tree, kept[:n_kept], values, scores[output][base:]))


@task
def _add_leaves(
    shard: int, thread: int, length: int, leaves: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    leaves, scores = leaves[shard * length :][:length], scores[shard * length :]
    for i in range(len(leaves)):
        scores[i] += values[uint64(leaves[i])]
        leaves[i] = 0


@kernel
def add_leaves(
    task_queue: np.ndarray, length: int, leaves: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    """The same for leaves that are known, which it sets back to zero."""
    run(task_queue, (len(leaves) + length - 1) // length, _add_leaves(length, leaves, values, scores))

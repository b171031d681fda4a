"""Which rows are in which node.

Rows are cut into shards, and each shard keeps its own order, in which a node's rows are one ascending span:

    order   0 3 4 7 | 1 2 5 6        the root, split
    order   0 7 | 3 4 | 1 2 5 6      its left child, split

Threads therefore partition without talking to each other, within their caches, on 16-bit row numbers.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.protocol import Tree
from plboost.runtime.intrinsics import shuffle_into, tail
from plboost.runtime.jit import helper, inline, kernel, view
from plboost.runtime.team import run, task

_MOST_ROWS, _FEWEST_ROWS = 32768, 2048

# For each byte of marks: how many are set, and the shuffle that brings those 16-bit rows to the front.
_MARKS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_POPULATIONS = _MARKS.sum(axis=1, dtype=np.uint8)
_TO_FRONT = (2 * np.argsort(1 - _MARKS, axis=1, kind="stable")[:, :, None] + [0, 1]).astype(np.uint8).reshape(-1)


class Shards(NamedTuple):
    columns: np.ndarray
    length: int  # rows in each shard but the last
    order: np.ndarray  # uint16 per row
    spans: np.ndarray  # (shards, nodes, 2)
    n_grown: np.ndarray  # per shard: the tree is grown on the first so many of its order
    spare: np.ndarray  # (threads, length)
    marks: np.ndarray  # (threads, length / 8): a bit for each row that goes left


def make_shards(columns: np.ndarray, n_threads: int) -> Shards:
    n_rows = columns.shape[1]
    per_thread = -(-n_rows // (_MOST_ROWS * n_threads))
    length = max(_FEWEST_ROWS, -(-n_rows // (per_thread * n_threads * 64)) * 64)
    n_shards = -(-n_rows // length)
    order = np.resize(np.arange(length, dtype=np.uint16), n_rows)
    spans, spare = np.zeros((n_shards, 1, 2), np.int32), np.empty((n_threads, length), np.uint16)
    return Shards(
        columns,
        length,
        order,
        spans,
        np.zeros(n_shards, np.int32),
        spare,
        np.empty((n_threads, length // 8), np.uint8),
    )


def with_room(shards: Shards, n_nodes: int) -> Shards:
    spans = np.empty((len(shards.spans), n_nodes, 2), np.int32)
    spans[:, : shards.spans.shape[1]] = shards.spans
    return shards._replace(spans=spans)


@view
def rows_of(shards: Shards, shard: int, node: int) -> np.ndarray:
    first = shard * shards.length
    return shards.order[first + shards.spans[shard, node, 0] : first + shards.spans[shard, node, 1]]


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
    for k in range(len(rows) >> 3):
        eight, mark = tail(rows, 8 * k), uint64(0)
        for i in range(7, -1, -1):
            mark += mark + uint64(uint64(bins[eight[i]]) - low < width)
        marks[k] = mark


@helper
def _mark_in_set(bins: np.ndarray, rows: np.ndarray, words: np.ndarray, marks: np.ndarray) -> None:
    for k in range(len(rows) >> 3):
        eight, mark = tail(rows, 8 * k), uint64(0)
        for i in range(7, -1, -1):
            mark += mark + _is_in_set(words, bins[eight[i]])
        marks[k] = mark


@helper
def _separate(rows: np.ndarray, marks: np.ndarray, spare: np.ndarray) -> int:
    """Eight at a time, marked rows move to the front and the others to `spare`. Returns the number marked."""
    n_left = 0
    for k in range(len(rows) >> 3):
        mark = marks[k]
        shuffle_into(spare, 8 * k - n_left, rows, 8 * k, _TO_FRONT, 255 - mark)
        shuffle_into(rows, n_left, rows, 8 * k, _TO_FRONT, mark)
        n_left += _POPULATIONS[mark]
    return n_left


@helper
def _divide(shards: Shards, shard: int, thread: int, tree: Tree, node: int) -> None:
    """Marking comes first and apart, so that many of its cache misses are under way at once."""
    rows, spare, marks, split = (
        rows_of(shards, shard, node),
        shards.spare[thread],
        shards.marks[thread],
        tree.splits[node],
    )
    bins, words, (low, width) = (
        shards.columns[split.feature][shard * shards.length :],
        tree.sets[node],
        _left_range(split),
    )
    if split.is_set:
        _mark_in_set(bins, rows, words, marks)
    else:
        _mark_in_range(bins, rows, low, width, marks)
    n_left = _separate(rows, marks, spare)
    for i in range(len(rows) & ~7, len(rows)):
        row = rows[i]
        rows[n_left] = spare[i - n_left] = row
        n_left += int64(_is_in_set(words, bins[row])) if split.is_set else uint64(bins[row]) - low < width
    right = rows[n_left:]
    for i in range(len(right)):
        right[i] = spare[i]
    spans, left = shards.spans[shard], tree.nodes[node].left
    spans[left, 0], spans[left + 1, 1] = spans[node, 0], spans[node, 1]
    spans[left, 1] = spans[left + 1, 0] = spans[node, 0] + n_left


@task
def _partition_shard(shard: int, thread: int, shards: Shards, tree: Tree, parents: np.ndarray) -> None:
    for i in range(len(parents)):
        _divide(shards, shard, thread, tree, int64(parents[i]))


@kernel
def partition(board: np.ndarray, shards: Shards, tree: Tree, parents: np.ndarray) -> None:
    spans = shards.spans
    run(board, len(spans), _partition_shard(shards, tree, parents))
    for i in range(2 * len(parents)):
        child, size = tree.nodes[parents[i >> 1]].left + (i & 1), 0
        for shard in range(len(spans)):
            size += spans[shard, child, 1] - spans[shard, child, 0]
        tree.nodes[child].size = size


@helper
def _add_pair(shards: Shards, shard: int, tree: Tree, node: int, scores: np.ndarray) -> None:
    """Two sibling leaves need no partition: each row picks its value."""
    rows, split, pair = rows_of(shards, shard, node), tree.splits[node], tree.nodes[tree.nodes[node].left :]
    bins = shards.columns[split.feature][shard * shards.length :]
    if split.is_set:
        words = tree.sets[node]
        for i in range(len(rows)):
            scores[rows[i]] += pair[_is_in_set(words, bins[rows[i]]) ^ uint64(1)].value
    else:
        low, width = _left_range(split)
        for i in range(len(rows)):
            scores[rows[i]] += pair[uint64(uint64(bins[rows[i]]) - low >= width)].value


@task
def _add_to_shard(
    shard: int, thread: int, shards: Shards, tree: Tree, kept: np.ndarray, scores: np.ndarray
) -> None:
    nodes, first = tree.nodes, shard * shards.length
    order, scores, n_grown = shards.order[first : first + shards.length], scores[first:], shards.n_grown[shard]
    # The rows that the tree was grown on are in their nodes already. The others start from the root.
    for is_new in (False, True):
        start, stop = (n_grown, len(order)) if is_new else (0, n_grown)
        if start == stop:
            continue
        shards.spans[shard, 0, 0], shards.spans[shard, 0, 1] = start, stop
        if not nodes[0].is_kept:
            for i in range(start, stop):
                scores[order[i]] += nodes[0].value
        for k in range(len(kept)):
            node, left = int64(kept[k]), nodes[kept[k]].left
            if not nodes[node].is_kept:
                continue
            if is_new or not nodes[node].is_partitioned:
                if not nodes[left].is_kept and not nodes[left + 1].is_kept:
                    _add_pair(shards, shard, tree, node, scores)
                    continue
                _divide(shards, shard, thread, tree, node)
            for child in range(left, left + 2):
                if not nodes[child].is_kept:
                    rows, value = rows_of(shards, shard, child), nodes[child].value
                    for i in range(len(rows)):
                        scores[rows[i]] += value
    for i in range(len(order)):
        order[i] = i
    shards.spans[shard, 0, 0], shards.spans[shard, 0, 1] = 0, n_grown


@kernel
def add_tree(board: np.ndarray, shards: Shards, tree: Tree, kept: np.ndarray, scores: np.ndarray) -> None:
    """Add the tree to the scores, and put the rows back in their first order."""
    run(board, len(shards.spans), _add_to_shard(shards, tree, kept, scores))

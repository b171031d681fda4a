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
    spans: np.ndarray  # (shards, nodes, 2); the root's holds the rows that the tree is grown on
    spare: np.ndarray  # (threads, length)
    marks: np.ndarray  # (threads, length / 8): a bit for each row that goes left


def make_shards(columns: np.ndarray, n_threads: int, is_grown_on: bool) -> Shards:
    n_rows = columns.shape[1]
    per_thread = -(-n_rows // (_MOST_ROWS * n_threads))
    length = max(_FEWEST_ROWS, -(-n_rows // (per_thread * n_threads * 64)) * 64)
    order = np.resize(np.arange(length, dtype=np.uint16), n_rows)
    spans = np.zeros((-(-n_rows // length), 1, 2), np.int32)
    if is_grown_on:
        spans[:, 0, 1] = np.diff(np.arange(0, n_rows, length), append=n_rows)
    spare, marks = np.empty((n_threads, length), np.uint16), np.empty((n_threads, length // 8 + 64), np.uint8)
    return Shards(columns, length, order, spans, spare, marks)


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
    rows, spare, marks = rows_of(shards, shard, node), shards.spare[thread], shards.marks[thread]
    split, words = tree.splits[node], tree.sets[node]
    bins, (low, width) = shards.columns[split.feature][shard * shards.length :], _left_range(split)
    if split.is_set:
        _mark_in_set(bins, rows, words, marks)
    else:
        _mark_in_range(bins, rows, low, width, marks)
    marks[len(rows) >> 3] = 0
    for i in range(len(rows) & ~7, len(rows)):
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
def _add_pair(shards: Shards, shard: int, tree: Tree, node: int, values: np.ndarray, scores: np.ndarray) -> None:
    """Two sibling leaves need no partition: each row picks its value."""
    rows, split, pair = rows_of(shards, shard, node), tree.splits[node], values[tree.nodes[node].left :]
    bins = shards.columns[split.feature][shard * shards.length :]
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
                    _add_pair(shards, shard, tree, node, values, scores)
                    continue
                _divide(shards, shard, thread, tree, node)
            for child in range(left, left + 2):
                if not nodes[child].is_kept:
                    _add_value(rows_of(shards, shard, child), values[child], scores)
    for i in range(len(order)):
        order[i] = i
    root[0], root[1] = 0, n_grown


@kernel
def add_tree(
    board: np.ndarray, shards: Shards, tree: Tree, kept: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    """Add to each row's score the value of its leaf, and put the rows back in their first order."""
    run(board, len(shards.spans), _add_to_shard(shards, tree, kept, values, scores))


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
    board: np.ndarray, shards: Shards, leaves: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    """The same for leaves that are known, which it sets back to zero."""
    run(board, len(shards.spans), _add_leaves(shards.length, leaves, values, scores))

"""Counting a column's categories by their hashes, at 8 bytes a row, before any of them is copied."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint64

from plboost.collective.communicator import Communicator
from plboost.data.coding import INLINE, views_of
from plboost.data.column import Column, Place
from plboost.data.schema import Feature
from plboost.data.text import SAMPLED_LENGTH
from plboost.numerics.hashing import absorb, mix
from plboost.runtime.intrinsics import pointer
from plboost.runtime.jit import kernel

FEW_ROWS = 10  # of one category
_BLOCK, _PROBE = 1 << 16, 1 << 12
_SIZE_BITS = 63  # a hash's low bits hold the bit length of its category's size
_NUMBER_SIZE = 5


class Census(NamedTuple):
    """Of all machines' rows."""

    n_rows: int  # that are not missing
    n_categories: int
    text_bytes: int  # of the categories, each once and rounded up to a power of two
    has_common: bool  # some category has more than `FEW_ROWS`


class Survey(NamedTuple):
    """What is known of a fit's categorical columns before they are coded."""

    ids: dict[Place, Feature]  # whose categories are set aside: ids, nearly distinct texts, and tags
    unread: list[Column]  # the columns of the ids
    many: dict[str, Census]  # those of the rest that were counted, and have more categories than bins


def take_census(column: Column, rows: np.ndarray | None, comm: Communicator) -> Census:
    """`column` holds categories, or numbers that are read as categories."""
    hashes, n_rows = np.empty(len(column), np.uint64), 0
    for start in range(0, len(column), _BLOCK):
        own, present = category_hashes(column.slice(start, _BLOCK))
        own = own[present if rows is None else present & rows[start : start + _BLOCK]]
        hashes[n_rows : n_rows + len(own)], n_rows = own, n_rows + len(own)
    hashes = hashes[:n_rows]
    hashes.sort()
    if comm.size > 1:
        hashes = hashes[~_repeats(hashes, FEW_ROWS + 1)]
        hashes = np.sort(comm.route((hashes >> 32) % comm.size, hashes)[0])
    sizes = hashes.astype(np.uint8)[~_repeats(hashes, 1)] & _SIZE_BITS
    text_bytes = sum(int(np.count_nonzero(sizes == size)) << size for size in range(int(sizes.max(initial=0)) + 1))
    counts = comm.allreduce(np.array([n_rows, len(sizes), text_bytes, _repeats(hashes, FEW_ROWS).any()], np.int64))
    return Census(int(counts[0]), int(counts[1]), int(counts[2]), bool(counts[3]))


def starts_with_common(column: Column, rows: np.ndarray | None) -> bool:
    """Whether the first rows prove `Census.has_common`, which is far quicker than a census."""
    hashes, present = category_hashes(column.slice(0, _PROBE))
    return bool(_repeats(np.sort(hashes[present if rows is None else present & rows[:_PROBE]]), FEW_ROWS).any())


def category_hashes(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each row's category, and which rows have one."""
    if column.digits is not None or column.is_text:
        return _text_hashes(column.array if column.digits is None else column.digits)
    values, present = column.view()
    if column.dictionary is not None:
        codes, numbers = np.unique(values[present], return_inverse=True)
        categories = pa.array([column.dictionary[code] for code in codes.tolist()], pa.string_view())
        hashes = np.zeros(len(values), np.uint64)
        hashes[present] = _text_hashes(pa.chunked_array([categories]))[0][numbers]
        return hashes, present
    absorb(hashes := np.zeros(len(values), np.uint64), values)
    return hashes & ~np.uint64(_SIZE_BITS) | np.uint64(_NUMBER_SIZE), present


def text_bytes(column: Column, rows: np.ndarray | None) -> int:
    """Of the texts in the rows of a mask, whether they are coded or not."""
    if column.dictionary is not None:
        codes, present = column.view(rows)
        return int(
            column.lookup({text: len(text.encode()) for text in column.dictionary.values()})[codes[present]].sum()
        )
    total = 0
    for start in range(0, len(column), _PROBE):
        texts = column.array.slice(start, _PROBE).cast(pa.large_string()).combine_chunks().fill_null("")
        sizes = np.diff(np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset))
        total += int((sizes if rows is None else sizes[rows[start : start + _PROBE]]).sum())
    return total


def sample_texts(column: Column, rows: np.ndarray | None, share: float, comm: Communicator) -> list[str]:
    """The starts of about a share of the distinct texts, chosen by their hashes, and sorted."""
    found = set()
    for start in range(0, len(column), _BLOCK):
        hashes, present = category_hashes(block := column.slice(start, _BLOCK))
        present &= (hashes >> 32 < int(min(share, 1) * 2**32)) & (
            True if rows is None else rows[start : start + _BLOCK]
        )
        for value in (block.array[at].as_py() for at in np.flatnonzero(present).tolist()):
            found.add((value if column.dictionary is None else column.dictionary[value])[:SAMPLED_LENGTH])
    return sorted(set().union(*comm.allgather(found)))


def _text_hashes(text: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    hashes, present, start = np.zeros(len(text), np.uint64), np.ones(len(text), bool), 0
    for chunk in filter(len, text.chunks):
        chunk = chunk if chunk.type == pa.string_view() else chunk.cast(pa.string_view())
        own = slice(start, start + len(chunk))
        views, buffers, present[own] = views_of(chunk)
        _hash_views(views, buffers, present[own], hashes[own])
        start += len(chunk)
    return hashes, present


def _repeats(ordered: np.ndarray, distance: int) -> np.ndarray:
    """Which values have at least so many copies before them."""
    repeats = np.zeros(len(ordered), bool)
    np.equal(ordered[distance:], ordered[:-distance], out=repeats[distance:])
    return repeats


@kernel
def _hash_views(views: int, buffers: np.ndarray, present: np.ndarray, hashes: np.ndarray) -> None:
    for i in range(len(hashes)):
        if present[i]:
            view = pointer(views + 16 * i, np.int32)
            length = view[0]
            text = pointer(views + 16 * i + 4 if length <= INLINE else buffers[view[2]] + view[3], np.uint8)
            state, word, size = uint64(length), uint64(0), uint64(0)
            for k in range(length):
                word = word << uint64(8) | uint64(text[k])
                if k & 7 == 7:
                    state = mix(state, word)
            while length >> size:
                size += uint64(1)
            hashes[i] = mix(state, word) & ~uint64(_SIZE_BITS) | size

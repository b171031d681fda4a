"""The terms that many rows have, and where they occur."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint64

from plboost.collective.communicator import Communicator
from plboost.data.column import Column
from plboost.data.text import FEWEST_ROWS, Terms
from plboost.encodings.text.splitting import Rule, hash_terms, rule_for, split
from plboost.runtime.jit import kernel

_MOST_TERMS = 1 << 16
_BLOCK_BYTES = 1 << 20


class Occurrences(NamedTuple):
    """Text `i` has the terms `terms[starts[i] : starts[i + 1]]`, by their numbers in a vocabulary."""

    starts: np.ndarray
    terms: np.ndarray  # uint32
    n_words: np.ndarray  # of each text, known or not


class Vocabulary:
    def __init__(self, kind: Terms, terms: list[str]) -> None:
        self.terms, self._rule = terms, rule_for(kind, terms)
        self._table = _hash_table(hash_terms(terms))

    def find(self, texts: pa.LargeStringArray) -> Occurrences:
        sizes, terms, n_words = [np.zeros(1, np.int64)], [np.empty(0, np.uint32)], [np.empty(0, np.int64)]
        for block in split(texts, self._rule):
            own, found = np.empty(len(block.n_words), np.int64), np.empty(len(block.hashes) + 1, np.uint32)
            _look_up(self._table, block.hashes, block.starts, own, found)
            sizes.append(own)
            terms.append(found[: own.sum()].copy())
            n_words.append(block.n_words)
        return Occurrences(np.concatenate(sizes).cumsum(), np.concatenate(terms), np.concatenate(n_words))


def texts_of(column: Column, rows: np.ndarray | None) -> Iterator[pa.LargeStringArray]:
    """The rows of a mask, in blocks."""
    values = None if column.dictionary is None else distinct_texts(column)
    n_bytes = (column.array if values is None else values).get_total_buffer_size()
    step = 1 + min(_BLOCK_BYTES * len(column.array if values is None else values) // (1 + n_bytes), 1 << 16)
    for start in range(0, len(column), step):
        block = column.array.slice(start, step)
        block = (block.cast(pa.large_string()) if values is None else values.take(block)).combine_chunks()
        yield block if rows is None else block.filter(rows[start : start + step])


def distinct_texts(column: Column) -> pa.LargeStringArray:
    """A coded column's texts, each at its code."""
    dictionary = column.dictionary or {}
    return pa.array([dictionary.get(code) for code in range(max(dictionary, default=0) + 1)], pa.large_string())


def common_terms(column: Column, rows: np.ndarray, rule: Rule, comm: Communicator) -> dict[str, int]:
    """Those that enough of some rows have, sorted, each with the number of those rows."""
    parts = [np.empty(0, np.uint64)]
    for block in (block for texts in texts_of(column, rows) for block in split(texts, rule)):
        texts = np.repeat(np.arange(len(block.n_words), dtype=np.uint64), np.diff(block.starts))
        parts.append(block.hashes[np.unique(block.hashes + texts, return_index=True)[1]])  # once for each row
    hashes = np.concatenate(parts)
    del parts
    hashes = comm.route(hashes % comm.size, hashes)[0] if comm.size > 1 else hashes
    hashes.sort()
    common = np.unique(hashes[FEWEST_ROWS - 1 :][hashes[FEWEST_ROWS - 1 :] == hashes[: 1 - FEWEST_ROWS]])
    own = common, hashes.searchsorted(common, "right") - hashes.searchsorted(common)
    common, counts = map(np.concatenate, zip(*comm.allgather(own), strict=True))
    kept = np.lexsort([common, -counts])[:_MOST_TERMS]
    spelled = dict[int, str]()
    for found in comm.allgather(_spell(column, rows, rule, common[kept])):
        spelled |= found
    return dict(sorted((spelled[at], count) for at, count in enumerate(counts[kept].tolist())))


def _spell(column: Column, rows: np.ndarray, rule: Rule, hashes: np.ndarray) -> dict[int, str]:
    """The terms of those hashes that these rows have, by position."""
    table, is_new, spelled = _hash_table(hashes), np.ones(len(hashes), bool), dict[int, str]()
    for block in (block for texts in texts_of(column, rows) for block in split(texts, rule)):
        are_known, found = np.empty(len(block.hashes), np.int64), np.empty(len(block.hashes) + 1, np.uint32)
        _look_up(table, block.hashes, np.arange(len(block.hashes) + 1), are_known, found)
        places, found = np.flatnonzero(are_known), found[: are_known.sum()]
        new, firsts = np.unique(found[is_new[found]], return_index=True)
        spelled |= dict(zip(new.tolist(), map(block.spell, places[is_new[found]][firsts]), strict=True))
        is_new[new] = False
    return spelled


def _hash_table(hashes: np.ndarray) -> np.ndarray:
    """Open addressing. A slot holds a hash and 1 more than its position, or zeros."""
    table = np.zeros((4 << len(hashes).bit_length(), 2), np.uint64)
    _insert(hashes, table)
    return table


@kernel
def _insert(hashes: np.ndarray, table: np.ndarray) -> None:
    mask = uint64(len(table) - 1)
    for at in range(len(hashes)):
        slot = hashes[at] & mask
        while table[slot, 1]:
            slot = (slot + uint64(1)) & mask
        table[slot, 0], table[slot, 1] = hashes[at], at + 1


@kernel
def _look_up(
    table: np.ndarray, hashes: np.ndarray, starts: np.ndarray, sizes: np.ndarray, found: np.ndarray
) -> None:
    mask, n = uint64(len(table) - 1), 0
    for row in range(len(sizes)):
        first = n
        for at in range(starts[row], starts[row + 1]):
            slot = hashes[at] & mask
            while table[slot, 1] and table[slot, 0] != hashes[at]:
                slot = (slot + uint64(1)) & mask
            found[n] = table[slot, 1] - uint64(1)
            n += table[slot, 1] > 0
        sizes[row] = n - first

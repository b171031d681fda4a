"""The terms that many rows have, and where they occur."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numba import uint64

from plboost.collective.communicator import Communicator
from plboost.data.column import Column
from plboost.data.text import FEWEST_ROWS, Terms
from plboost.encodings.text.splitting import Rule, hash_terms, rule_for, split, split_one
from plboost.errors import DataError
from plboost.runtime.jit import kernel
from plboost.runtime.threads import parallel_map

_MOST_TERMS = 1 << 16  # that one fit learns
_POSITION = (1 << 20) - 1
_BLOCK_BYTES = 1 << 19

Result = TypeVar("Result")


class Occurrences(NamedTuple):
    """Text `i` has the terms `terms[starts[i] : starts[i + 1]]`, by their numbers in a vocabulary."""

    starts: np.ndarray
    terms: np.ndarray  # uint32
    n_words: np.ndarray  # of each text, known or not


class Vocabulary:
    def __init__(self, kind: Terms, terms: list[str]) -> None:
        if len(terms) > _POSITION:
            raise DataError(
                f"a column has {len(terms):,} words or tags in the model, over the limit of {_POSITION:,}"
            )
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

    def find_in(self, text: str) -> tuple[np.ndarray, int]:
        """A single text's terms, and its number of words."""
        block, size = split_one(text, self._rule), np.empty(1, np.int64)
        found = np.empty(len(block.hashes) + 1, np.uint32)
        _look_up(self._table, block.hashes, block.starts, size, found)
        return found[: size[0]], block.n_words.item()


def map_texts(
    work: Callable[[pa.LargeStringArray, int], Result], column: Column, rows: np.ndarray | None, n_threads: int = 1
) -> list[Result]:
    """`work` is given the rows of a mask in blocks, each with the number of its first among those rows."""
    values = None if column.dictionary is None else distinct_texts(column)
    sized = column.array if values is None else values
    step = 1 + min(_BLOCK_BYTES * len(sized) // (1 + sized.get_total_buffer_size()), 1 << 16)
    starts = range(0, len(column), step)
    firsts = starts if rows is None else accumulate((int(rows[at : at + step].sum()) for at in starts), initial=0)

    def on_block(place: tuple[int, int]) -> Result:
        block = column.array.slice(place[0], step)
        block = (block.cast(pa.large_string()) if values is None else values.take(block)).combine_chunks()
        return work(block if rows is None else block.filter(rows[place[0] :][:step]), place[1])

    return parallel_map(on_block, list(zip(starts, firsts, strict=False)), n_threads)


def distinct_texts(column: Column) -> pa.LargeStringArray:
    """A coded column's texts, each at its code."""
    dictionary = column.dictionary or {}
    return pa.array([dictionary.get(code) for code in range(max(dictionary, default=0) + 1)], pa.large_string())


def common_terms(column: Column, rows: np.ndarray, rule: Rule, comm: Communicator) -> dict[str, int]:
    """Those that enough of some rows have, sorted, each with the number of those rows."""
    parts = [np.empty(0, np.uint64)]

    def add(texts: pa.LargeStringArray, _: int) -> None:
        for block in split(texts, rule):
            owners = np.repeat(np.arange(len(block.n_words), dtype=np.uint64), np.diff(block.starts))
            parts.append(block.hashes[np.unique(block.hashes + owners, return_index=True)[1]])  # once for each row

    map_texts(add, column, rows)
    hashes = np.concatenate(parts)
    parts.clear()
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

    def add(texts: pa.LargeStringArray, _: int) -> None:
        for block in split(texts, rule) if is_new.any() else ():
            are_known, found = np.empty(len(block.hashes), np.int64), np.empty(len(block.hashes) + 1, np.uint32)
            _look_up(table, block.hashes, np.arange(len(block.hashes) + 1), are_known, found)
            places, found = np.flatnonzero(are_known), found[: are_known.sum()]
            new, firsts = np.unique(found[is_new[found]], return_index=True)
            spelled.update(zip(new.tolist(), map(block.spell, places[is_new[found]][firsts]), strict=True))
            is_new[new] = False

    map_texts(add, column, rows)
    return spelled


def _hash_table(hashes: np.ndarray) -> np.ndarray:
    """Open addressing. A slot holds a hash's high 44 bits, and in the rest 1 more than its position, or 0."""
    table = np.zeros(4 << len(hashes).bit_length(), np.uint64)
    _insert(hashes, table)
    return table


@kernel
def _insert(hashes: np.ndarray, table: np.ndarray) -> None:
    mask = uint64(len(table) - 1)
    for at in range(len(hashes)):
        slot = hashes[at] & mask
        while table[slot]:
            slot = (slot + uint64(1)) & mask
        table[slot] = hashes[at] & ~uint64(_POSITION) | uint64(at + 1)


@kernel
def _look_up(
    table: np.ndarray, hashes: np.ndarray, starts: np.ndarray, sizes: np.ndarray, found: np.ndarray
) -> None:
    mask, n = uint64(len(table) - 1), 0
    for row in range(len(sizes)):
        first = n
        for at in range(starts[row], starts[row + 1]):
            wanted = hashes[uint64(at)]
            slot = wanted & mask
            while (table[slot] > uint64(0)) & (table[slot] ^ wanted > uint64(_POSITION)):
                slot = (slot + uint64(1)) & mask
            found[uint64(n)] = (table[slot] & uint64(_POSITION)) - uint64(1)
            n += table[slot] > uint64(0)
        sizes[row] = n - first

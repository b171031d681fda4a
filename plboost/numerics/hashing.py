"""Hashes that stand in for random numbers: a draw depends on what is drawn for, never on when or where."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from numba import int32, int64, uint64

from plboost.collective.communicator import ALONE, Communicator
from plboost.runtime.jit import inline, kernel

_BLOCK = 1 << 18


@inline
def mix(state: int, word: int) -> int:
    """Absorb a word into a state, both uint64, with the finaliser of SplitMix64."""
    x = (state ^ word) + uint64(0x9E3779B97F4A7C15) + (state << uint64(7))
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return x ^ (x >> uint64(31))


@inline
def draw(state: int, word: int) -> float:
    """A number from 0 up to 1."""
    return int64(mix(state, word) >> uint64(11)) * 2.0**-53


@inline
def quick_draw(a: int, b: int) -> float:
    """The same to 31 bits from two uint64 that are hashes already, by 32-bit products, which vectorise."""
    x = a ^ b
    x = (x >> uint64(32)) * uint64(0x9E3779B1) + (x & uint64(0xFFFFFFFF)) * uint64(0x85EBCA77)
    x = ((x ^ (x >> uint64(32))) & uint64(0xFFFFFFFF)) * uint64(0xC2B2AE3D)
    return int32((x >> uint64(1)) & uint64(0x7FFFFFFF)) * 2.0**-31


@kernel
def _absorb(states: np.ndarray, words: np.ndarray) -> None:
    for i in range(len(states)):
        states[i] = mix(states[i], words[i])


def blocks(n_rows: int) -> Iterator[slice]:
    """Rows in parts, so that NumPy's temporary arrays stay small."""
    return (slice(start, min(start + _BLOCK, n_rows)) for start in range(0, n_rows, _BLOCK))


def absorb(states: np.ndarray, values: np.ndarray | int) -> None:
    """Mix a number into each state, in place."""
    values = np.broadcast_to(values, len(states))
    for block in blocks(len(states)):
        part = values[block]
        words = (
            (part.astype(np.float64) + 0.0).view(np.uint64) if part.dtype.kind == "f" else part.astype(np.uint64)
        )
        _absorb(states[block], words)


def digest(*parts: object) -> int:
    """63 bits from some numbers or text."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


def separate_duplicates(
    hashes: np.ndarray, ties: Sequence[np.ndarray] = (), comm: Communicator = ALONE
) -> np.ndarray:
    """Row keys: each row's hash, mixed with its rank among the rows that have the same one.

    Copies of a row are interchangeable, so it does not matter which of them gets which rank. Rows that
    differ in something that was not hashed are ranked by it: pass it in `ties`. On a cluster, the
    ranks are among the rows of all machines, for which each hash travels to one of them and back.
    """
    if comm.size > 1:
        return comm.map_at(hashes % comm.size, lambda own, *ties: separate_duplicates(own, ties), hashes, *ties)
    rows, ranks = _rank_copies(hashes, ties)
    keys = hashes.copy()
    absorb(keys, 0)
    for block in blocks(len(rows)):
        copies = hashes[rows[block]]
        absorb(copies, ranks[block])
        keys[rows[block]] = copies
    return keys


def count_repeats(hashes: np.ndarray, comm: Communicator) -> int:
    """The rows, of all machines, that are not the first with their hash."""
    firsts = hashes.copy()
    absorb(firsts, 0)
    return comm.global_sum(np.count_nonzero(separate_duplicates(hashes, (), comm) != firsts))


def often_repeat(hashes: np.ndarray, comm: Communicator) -> bool:
    return 4 * count_repeats(hashes, comm) >= comm.global_sum(len(hashes))


def _rank_copies(hashes: np.ndarray, ties: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Rows that include all whose hash is repeated, and the rank of each among those with its hash."""
    rows = _suspects(hashes)
    if len(rows):
        rows = rows[np.lexsort([each[rows] for each in (*ties, hashes)]) if len(ties) else np.argsort(hashes[rows])]
    ordered, ranks = hashes[rows], np.arange(len(rows), dtype=np.uint32)
    firsts = ranks.copy()
    firsts[1:][ordered[1:] == ordered[:-1]] = 0
    ranks -= np.maximum.accumulate(firsts, out=firsts)
    return rows, ranks


def _suspects(hashes: np.ndarray) -> np.ndarray:
    """The rows whose hash begins like a repeated one. Sorting values is far quicker than ordering rows."""
    ordered = np.sort(hashes)
    is_repeat = ordered[1:] == ordered[:-1]
    if not is_repeat.any():
        return np.empty(0, np.uint32)
    shift = 64 - min(len(hashes).bit_length(), 24)
    is_marked, is_suspect = np.zeros(1 << (64 - shift), bool), np.empty(len(hashes), bool)
    for block in blocks(len(is_repeat)):
        is_marked[ordered[block][is_repeat[block]] >> shift] = True
    del ordered
    for block in blocks(len(hashes)):
        is_suspect[block] = is_marked[hashes[block] >> shift]
    return np.flatnonzero(is_suspect).astype(np.uint32)

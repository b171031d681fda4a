"""Hashes that stand in for random numbers: a draw depends on what is drawn for, never on when or where."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numba import int32, int64, uint64

from plboost.runtime.jit import inline, kernel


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


def absorb(states: np.ndarray, values: np.ndarray) -> None:
    """Mix a number into each state, in place."""
    words = (
        (values.astype(np.float64) + 0.0).view(np.uint64) if values.dtype.kind == "f" else values.astype(np.uint64)
    )
    _absorb(states, words)


def digest(*parts: object) -> int:
    """63 bits from some numbers or text."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


def separate_duplicates(hashes: np.ndarray, ties: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Row keys: each row's hash, mixed with its rank among the rows that have the same one.

    Copies of a row are interchangeable, so it does not matter which of them gets which rank. Rows that
    differ in something that was not hashed are ranked by it: pass it in `ties`.
    """
    if np.diff(np.sort(hashes)).all():  # sorting the values is several times quicker than finding their order
        keys = hashes.copy()
        absorb(keys, np.zeros(len(keys), np.uint64))
        return keys
    order = np.lexsort((*ties, hashes)) if len(ties) else np.argsort(hashes)
    ordered, positions = hashes[order], np.arange(len(hashes))
    is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    absorb(ordered, positions - np.maximum.accumulate(np.where(is_first, positions, 0)))
    keys = np.empty_like(hashes)
    keys[order] = ordered
    return keys

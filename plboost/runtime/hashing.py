"""Hashes that stand in for random numbers: a draw depends on what is drawn for, never on when or where."""

import hashlib

import numpy as np
from numba import uint64

from plboost.runtime.jit import inline, kernel


@inline
def mix(state: int, word: int) -> int:
    """Absorb a word into a state, both uint64, with the finaliser of SplitMix64."""
    x = (state ^ word) + uint64(0x9E3779B97F4A7C15) + (state << uint64(7))
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return x ^ (x >> uint64(31))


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


def separate_duplicates(hashes: np.ndarray) -> np.ndarray:
    """Row keys: each row's hash, mixed with its rank among the rows that have the same one.

    Copies of a row are interchangeable, so it does not matter which of them gets which rank.
    """
    order = np.argsort(hashes)
    ordered, positions = hashes[order], np.arange(len(hashes))
    is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    absorb(ordered, positions - np.maximum.accumulate(np.where(is_first, positions, 0)))
    keys = np.empty_like(hashes)
    keys[order] = ordered
    return keys

"""Splitting text into terms. The rule is part of the model format, and must never change.

A text is first *normalised*: case is folded, and one boundary character stands before, between and after its words.
A *term* is any part of that which is a word with its boundaries, two such words, or a few characters in a row:

    "Mario Kart: DS"  ->  " mario kart ds "  ->  " mario ", " mario kart ", " mar", "mari", ...

Characters are classed by Unicode 3.2, which Python keeps frozen, and Unicode promises not to change their folding.
Tags are only split at their separator.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple
from unicodedata import ucd_3_2_0 as unicode

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from plboost.data.text import TAG_SEPARATOR, Terms
from plboost.numerics.hashing import mix
from plboost.runtime.jit import inline, kernel

if TYPE_CHECKING:
    import polars as pl

BOUNDARIES: dict[Terms, str] = {"words": " ", "tags": TAG_SEPARATOR}
GRAM = 4  # characters

_SEPARATOR, _ALONE = 0, 1  # in the folding table; any other entry packs up to three characters, of 16 bits each
_TABLED = 0x10000
_IDEOGRAPHS = ((0x3040, 0x3100), (0x3400, 0xA000), (0xF900, 0xFB00))  # each is a word, as is a symbol such as ★
_ASTRAL_ALONE = (0x1F000, 0x40000)  # emoji, and more ideographs
_BLOCK_BYTES = 1 << 16


class Rule(NamedTuple):
    terms: Terms
    has_pairs: bool = False
    has_grams: bool = False


class Split(NamedTuple):
    """The terms of some texts."""

    chars: np.ndarray  # uint32: all normalised texts
    starts: np.ndarray  # of each text's terms, and the end of the last
    hashes: np.ndarray
    spans: np.ndarray  # (terms, 2): where each is in `chars`
    n_words: np.ndarray

    def spell(self, term: int) -> str:
        return self.chars[slice(*self.spans[term])].tobytes().decode("utf-32-le")


def split(texts: pa.LargeStringArray, rule: Rule) -> Iterator[Split]:
    """In blocks of consecutive texts. A null is an empty text."""
    texts = texts.fill_null("") if texts.null_count else texts
    _, offsets, data = texts.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset).copy()
    data, costs = np.frombuffer(data or b"", np.uint8), offsets + np.arange(len(offsets))
    edges = np.unique(np.append(costs.searchsorted(np.arange(costs[0], costs[-1], _BLOCK_BYTES)), len(texts)))
    for first, last in pairwise(edges):
        yield _split(data[offsets[first] : offsets[last]].copy(), offsets[first : last + 1] - offsets[first], rule)


def split_one(text: str, rule: Rule) -> Split:
    data = bytearray(text, "utf-8", "surrogatepass")
    return _split(np.frombuffer(data, np.uint8), np.array([0, len(data)], np.int64), rule)


def _split(data: np.ndarray, offsets: np.ndarray, rule: Rule) -> Split:
    table, boundary = _folding() if rule.terms == "words" else np.empty(0, np.int64), ord(BOUNDARIES[rule.terms])
    n_texts = len(offsets) - 1
    chars, ends = np.empty(2 * (len(data) + n_texts), np.uint32), np.empty(n_texts, np.int64)
    _normalise(data, offsets, table, boundary, chars, ends)
    most = int(ends[-1]) * (1 + rule.has_grams)
    starts, n_words = np.zeros(n_texts + 1, np.int64), np.empty(n_texts, np.int64)
    found = Split(chars, starts, np.empty(most, np.uint64), np.empty((most, 2), np.uint32), n_words)
    _find_terms(ends, boundary, rule.has_pairs, rule.has_grams, found)
    return found._replace(hashes=found.hashes[: starts[-1]])


def hash_terms(terms: list[str]) -> np.ndarray:
    chars, hashes = np.frombuffer("".join(terms).encode("utf-32-le"), np.uint32), np.empty(len(terms), np.uint64)
    _hash_each(chars.copy(), np.cumsum([0, *map(len, terms)]), hashes)
    return hashes


def rule_for(terms: Terms, vocabulary: list[str]) -> Rule:
    """The quickest that finds all of a vocabulary."""
    boundary = BOUNDARIES[terms]
    inner = [term.count(boundary) - 2 if term[0] == term[-1] == boundary else -1 for term in vocabulary]
    return Rule(terms, 1 in inner, -1 in inner)


def is_alone(char: str) -> bool:
    code = ord(char)
    return _folding()[code] == _ALONE if code < _TABLED else _ASTRAL_ALONE[0] <= code < _ASTRAL_ALONE[1]


def normalised(values: pl.Expr, terms: Terms) -> pl.Expr:
    """`_normalise` in native Polars. Every class is spelled out, so that Polars' Unicode version does not count."""
    boundary, separators = BOUNDARIES[terms], f"[{TAG_SEPARATOR}]+"
    if terms == "words":
        folds, alone, separators = _patterns()
        values = values.str.replace_many(folds).str.replace_all(alone, " $0 ")
    return (boundary + values + boundary).str.replace_all(separators, boundary)


def _fold(char: str) -> str:
    return "i" if char in "\u0130\u0131" else char.casefold()  # Turkish pairs them with "i" and "I"


@cache
def _folding() -> np.ndarray:
    table = np.empty(_TABLED, np.int64)
    for code in range(_TABLED):
        kind = unicode.category(char := chr(code))
        if kind == "So":
            table[code] = _ALONE
        elif (kind[0] in "PZSC" and kind != "Cn") or 0xFE00 <= code <= 0xFE0F:  # the last choose an emoji's style
            table[code] = _SEPARATOR
        else:
            table[code] = sum(ord(c) << 16 * at for at, c in enumerate(char if kind == "Cn" else _fold(char)))
    for start, stop in _IDEOGRAPHS:
        table[start:stop] = np.minimum(table[start:stop], _ALONE)
    return table


@cache
def _patterns() -> tuple[dict[str, str], str, str]:
    def ranges(are_in: np.ndarray, *more: tuple[int, int]) -> str:
        are_in[0xD800:0xE000] = False  # halves of characters
        pairs = [*np.flatnonzero(np.diff(are_in, prepend=False, append=False)).reshape(-1, 2).tolist(), *more]
        return "[" + "".join(f"\\x{{{start:x}}}-\\x{{{stop - 1:x}}}" for start, stop in pairs) + "]"

    table = _folding()
    folded = np.flatnonzero((table > _ALONE) & (table != np.arange(_TABLED))).tolist()
    folds = {chr(code): _fold(chr(code)) for code in folded}
    return folds, ranges(table == _ALONE, _ASTRAL_ALONE), ranges(table == _SEPARATOR) + "+"


@kernel
def _normalise(
    data: np.ndarray, offsets: np.ndarray, table: np.ndarray, boundary: int, chars: np.ndarray, ends: np.ndarray
) -> None:
    n = 0
    for row in range(len(ends)):
        at, stop = offsets[row], offsets[row + 1]
        chars[n] = boundary
        n += 1
        while at < stop:
            code = int64(data[at])
            at += 1
            if code >= 0x80:  # UTF-8
                n_more = 1 + int64(code >= 0xE0) + int64(code >= 0xF0)
                code &= 0x3F >> n_more
                for _ in range(min(n_more, stop - at)):
                    code = code << 6 | int64(data[at]) & 0x3F
                    at += 1
            if code < len(table):
                folded = table[code]
            elif len(table) and _ASTRAL_ALONE[0] <= code < _ASTRAL_ALONE[1]:
                folded = _ALONE
            else:
                folded = _SEPARATOR if code == boundary else -1
            if folded < 0:
                chars[n] = code
                n += 1
            elif folded <= _ALONE:
                if chars[n - 1] != boundary:
                    chars[n] = boundary
                    n += 1
                if folded == _ALONE:
                    chars[n], chars[n + 1] = code, boundary
                    n += 2
            else:
                while folded:
                    chars[n] = folded & 0xFFFF
                    folded >>= 16
                    n += 1
        if chars[n - 1] != boundary:
            chars[n] = boundary
            n += 1
        ends[row] = n


@inline
def _step(state: int, char: int) -> int:
    return (state ^ uint64(char)) * uint64(0x9E3779B97F4A7C15) + uint64(1)


@inline
def _state_of(chars: np.ndarray, start: int, stop: int) -> int:
    state = uint64(0)
    for at in range(start, stop):
        state = _step(state, chars[uint64(at)])
    return state


@inline
def _add_term(found: Split, n: int, state: int, start: int, stop: int) -> int:
    at = uint64(n)
    found.hashes[at], found.spans[at, 0], found.spans[at, 1] = mix(state, uint64(0)), start, stop
    return n + 1


@kernel
def _find_terms(ends: np.ndarray, boundary: int, has_pairs: bool, has_grams: bool, found: Split) -> None:
    """Each occurrence is found once, so a word of a gram's length is left to the grams."""
    n, first, chars, fresh = 0, 0, found.chars, _step(uint64(0), boundary)
    for row in range(len(ends)):
        before, last, word, pair, n_words = -1, first, fresh, fresh, 0  # where the last two words start
        for stop in range(first + 2, ends[row] + 1):
            char = chars[uint64(stop - 1)]
            word, pair = _step(word, char), _step(pair, char)
            if has_grams and stop - first >= GRAM:
                n = _add_term(found, n, _state_of(chars, stop - GRAM, stop), stop - GRAM, stop)
            if char == boundary:
                if not (has_grams and stop - last == GRAM):
                    n = _add_term(found, n, word, last, stop)
                if has_pairs and before >= 0:
                    n = _add_term(found, n, pair, before, stop)
                before, last, word, pair, n_words = last, stop - 1, fresh, word, n_words + 1
        first, found.starts[row + 1], found.n_words[row] = ends[row], n, n_words


@kernel
def _hash_each(chars: np.ndarray, starts: np.ndarray, hashes: np.ndarray) -> None:
    for term in range(len(hashes)):
        hashes[term] = mix(_state_of(chars, starts[term], starts[term + 1]), uint64(0))

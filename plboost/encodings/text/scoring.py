"""From a column of texts to the numbers that trees read: scores, which terms are present, and counts of words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import int64

from plboost.data.column import Column, as_arrow
from plboost.encodings.text.vocabulary import Occurrences, Vocabulary, distinct_texts, map_texts
from plboost.runtime.jit import kernel

_CODED_BLOCK = 1 << 16


class Scored(NamedTuple):
    scores: list[Column]
    flags: list[Column]
    n_words: Column


def score(
    column: Column,
    rows: np.ndarray | None,
    vocabulary: Vocabulary,
    weights: np.ndarray,
    flagged: Sequence[int],
    n_threads: int,
    folds: np.ndarray | None = None,
) -> Scored:
    """`weights` are int16, by (fold, term, score). `flagged` are the terms whose presence is wanted."""
    slots, n_scores = np.full(len(vocabulary.terms), len(flagged)), weights.shape[2]
    slots[list(flagged)] = np.arange(len(flagged))

    def of_block(found: Occurrences, texts: np.ndarray, present: np.ndarray, first: int) -> list[pa.Array]:
        """`texts` has each row's number in `found`."""
        own = np.zeros(len(texts), np.uint8) if folds is None else folds[first : first + len(texts)]
        sums, flags = np.zeros((len(texts), n_scores), np.int64), np.zeros((len(flagged) + 1, len(texts)), bool)
        _add_up(found, texts, own, weights, slots, sums, flags)
        n_words = found.n_words[texts]
        scores = np.ascontiguousarray(sums.T / np.sqrt(n_words + 1), np.float32)
        return [as_arrow(each, present).chunk(0) for each in (*scores, *flags[:-1], n_words.astype(np.float32))]

    def of_texts(texts: pa.LargeStringArray, first: int) -> list[pa.Array]:
        present = texts.is_valid().to_numpy(zero_copy_only=False)
        return of_block(vocabulary.find(texts), np.arange(len(texts)), present, first)

    if column.dictionary is None:
        blocks = map_texts(of_texts, column, rows, n_threads)
    else:  # each distinct value is split only once
        found, (codes, present) = vocabulary.find(distinct_texts(column)), column.view(rows)
        parts = (slice(first, first + _CODED_BLOCK) for first in range(0, len(codes), _CODED_BLOCK))
        blocks = [
            of_block(found, (codes[at] * present[at]).astype(np.int64), present[at], at.start) for at in parts
        ]
    types = [pa.float32()] * n_scores + [pa.bool_()] * len(flagged) + [pa.float32()]
    arrays = (pa.chunked_array([block[at] for block in blocks], kind) for at, kind in enumerate(types))
    columns = [Column(column.place, "number", array) for array in arrays]
    return Scored(columns[:n_scores], columns[n_scores:-1], columns[-1])


def score_one(text: str, vocabulary: Vocabulary, weights: np.ndarray) -> tuple[list[float], set[int], float]:
    """A single text's scores, its terms and its number of words. `weights` are by (term, score)."""
    terms, n_words = vocabulary.find_in(text)
    scores = weights.take(terms, axis=0).sum(axis=0, dtype=np.int64) / math.sqrt(n_words + 1)
    return scores.astype(np.float32).tolist(), set(terms.tolist()), float(np.float32(n_words))


@kernel
def _add_up(
    found: Occurrences,
    texts: np.ndarray,
    folds: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    sums: np.ndarray,
    flags: np.ndarray,
) -> None:
    for row in range(len(texts)):
        for at in range(found.starts[texts[row]], found.starts[texts[row] + 1]):
            term = found.terms[at]
            flags[slots[term], row] = True
            for k in range(sums.shape[1]):
                sums[row, k] += int64(weights[folds[row], term, k])

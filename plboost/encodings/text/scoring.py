"""From a column of texts to the numbers that trees read: scores, which terms are present, and counts of words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import int64

from plboost.data.column import Column, as_arrow
from plboost.encodings.text.vocabulary import Occurrences, Vocabulary, distinct_texts, texts_of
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
    folds: np.ndarray | None = None,
) -> Scored:
    """`weights` are int16, by (fold, term, score). `flagged` are the terms whose presence is wanted."""
    slots, n_scores = np.full(len(vocabulary.terms), len(flagged)), weights.shape[2]
    slots[list(flagged)] = np.arange(len(flagged))
    chunks: list[list[pa.Array]] = [[] for _ in range(n_scores + len(flagged) + 1)]
    start = 0
    for found, texts, present in _blocks(column, rows, vocabulary):
        own = np.zeros(len(texts), np.uint8) if folds is None else folds[start : start + len(texts)]
        sums, flags = np.zeros((len(texts), n_scores), np.int64), np.zeros((len(flagged) + 1, len(texts)), bool)
        _add_up(found, texts, own, weights, slots, sums, flags)
        n_words, start = found.n_words[texts], start + len(texts)
        scores = np.ascontiguousarray(sums.T / np.sqrt(n_words + 1), np.float32)
        for kept, values in zip(chunks, [*scores, *flags[:-1], n_words.astype(np.float32)], strict=True):
            kept += as_arrow(values, present).chunks
    types = [pa.float32()] * n_scores + [pa.bool_()] * len(flagged) + [pa.float32()]
    columns = [Column(column.place, "number", pa.chunked_array(*each)) for each in zip(chunks, types, strict=True)]
    return Scored(columns[:n_scores], columns[n_scores:-1], columns[-1])


def _blocks(
    column: Column, rows: np.ndarray | None, vocabulary: Vocabulary
) -> Iterator[tuple[Occurrences, np.ndarray, np.ndarray]]:
    """Texts' terms, the text of each row, and which rows have one. A coded column's values are split only once."""
    if column.dictionary is None:
        for texts in texts_of(column, rows):
            yield vocabulary.find(texts), np.arange(len(texts)), texts.is_valid().to_numpy(zero_copy_only=False)
        return
    found, (codes, present) = vocabulary.find(distinct_texts(column)), column.view(rows)
    for block in (slice(start, start + _CODED_BLOCK) for start in range(0, len(codes), _CODED_BLOCK)):
        yield found, np.where(present[block], codes[block], 0).astype(np.int64), present[block]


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

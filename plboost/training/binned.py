"""Rows that are ready for boosting, and the hashes of their content."""

from dataclasses import dataclass

import numpy as np

from plboost.data.examples import Examples
from plboost.index.gradient_index import GradientIndex
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import Targets
from plboost.runtime.hashing import absorb, digest
from plboost.runtime.jit import kernel
from plboost.runtime.threads import parallel_map

_ROWS_PER_CALL = 1 << 16


@dataclass
class Binned:
    examples: Examples  # for an earlier model to score
    index: GradientIndex
    targets: Targets

    def take(self, rows: np.ndarray) -> "Binned":
        return Binned(
            self.examples.where(self.examples.spread(rows)), self.index.take(rows), self.targets.take(rows)
        )

    def starting_scores(self, base_scores: np.ndarray, model: Ensemble | None) -> np.ndarray:
        if model is not None:
            return model.scores_of(self.examples, self.targets)
        scores = np.repeat(base_scores[:, None], len(self.targets), axis=1)
        if self.targets.offsets is not None:
            scores += self.targets.offsets
        return scores

    def hashes(self, n_threads: int) -> np.ndarray:
        """Rows with the same bins and targets are interchangeable, so nothing else is hashed.

        A row's bins hash to the sum of a random word for each, which needs no particular layout.
        """
        index, targets = self.index, self.targets
        words, hashes = np.full(index.offsets[-1], digest("bins"), np.uint64), np.zeros(index.n_rows, np.uint64)
        absorb(words, np.arange(len(words)))

        def add_bins(start: int) -> None:
            _add_words(index.columns, index.offsets, words, start, hashes[start : start + _ROWS_PER_CALL])

        parallel_map(add_bins, range(0, index.n_rows, _ROWS_PER_CALL), n_threads)
        for values in (*targets.values, targets.weights, targets.offsets, targets.events, targets.groups):
            if values is not None:
                absorb(hashes, values)
        return hashes


@kernel
def _add_words(columns: np.ndarray, offsets: np.ndarray, words: np.ndarray, start: int, hashes: np.ndarray) -> None:
    for feature in range(len(columns)):
        bins, own = columns[feature][start:], words[offsets[feature] :]
        for i in range(len(hashes)):
            hashes[i] += own[bins[i]]

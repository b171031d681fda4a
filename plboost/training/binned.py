"""Rows that are ready for boosting, and the hashes of their content."""

from dataclasses import dataclass

import numpy as np

from plboost.data.examples import Examples
from plboost.index.gradient_index import GradientIndex
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import Targets
from plboost.runtime.hashing import absorb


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
        """Rows with the same bins and targets are interchangeable, so nothing else is hashed."""
        hashes, targets = self.index.hashes(n_threads), self.targets
        for values in (*targets.values, targets.weights, targets.offsets, targets.events, targets.groups):
            if values is not None:
                absorb(hashes, values)
        return hashes

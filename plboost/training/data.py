"""Rows that are ready for boosting, and the hashes of their content."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from plboost.data.column import Column, in_name_order
from plboost.data.encoding import Statistic
from plboost.data.raw import RawData, read_identities
from plboost.data.schema import Feature
from plboost.index.decoding import column_for, decode
from plboost.index.gradient_index import GradientIndex
from plboost.model.ensemble import Ensemble
from plboost.numerics.hashing import absorb
from plboost.objectives.targets import Targets


@dataclass
class BinnedData:
    raw: RawData  # for encodings, and for an earlier model to score
    index: GradientIndex
    targets: Targets
    # By feature with many categories: each row's position among them, or their number if it has none of them.
    categories: dict[str, np.ndarray] = field(default_factory=dict)
    has_frequency_weights: bool = False  # see holdout/frequency weights.py
    is_out_of_fold: bool = False  # of the statistics in its index

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            raw=self.raw.where(self.raw.spread(rows)),
            index=self.index.take(rows),
            targets=self.targets.take(rows),
            categories={name: positions[rows] for name, positions in self.categories.items()},
        )

    def column(self, feature: Feature) -> Column:
        """It has all of the data's rows, also those that their mask leaves out."""
        return feature.match(next(each for each in self.raw.features if each.place == feature.place))

    def starting_scores(self, base_scores: np.ndarray, model: Ensemble | None) -> np.ndarray:
        if model is not None:
            return model.scores_of(
                self.raw, self.targets, self._statistics_for(model) if self.is_out_of_fold else {}
            )
        scores = np.repeat(base_scores[:, None], len(self.targets), axis=1)
        if self.targets.offsets is not None:
            scores += self.targets.offsets
        return scores

    def hashes(self, n_threads: int) -> np.ndarray:
        """Rows with the same bins, categories and targets are interchangeable, so nothing else is hashed."""
        hashes, targets = self.feature_hashes(n_threads), self.targets
        roles = targets.weights, targets.offsets, targets.events, targets.groups
        for values in (*targets.values, *roles):
            if values is not None:
                absorb(hashes, values)
        return hashes

    def feature_hashes(self, n_threads: int) -> np.ndarray:
        hashes = self.index.hashes(n_threads)
        for positions in self.categories.values():
            absorb(hashes, positions)
        return hashes

    def _statistics_for(self, model: Ensemble) -> dict[int, Column]:
        """A model that was grown on these rows met their out-of-fold statistics, which only the index has."""
        index = self.index
        return {
            at: column_for(own, decode(own, self.raw.spread(index.bins(number)), index.storage))
            for number, own in enumerate(index.cuts)
            if isinstance(own.feature.encoding, Statistic)
            for at, cuts in enumerate(model.forest.cuts)
            if cuts.feature == own.feature
        }


class ApproxData(BinnedData):
    """Rows that will be binned again, and so are interchangeable only if their values are the same too."""

    def hashes(self, n_threads: int) -> np.ndarray:
        hashes = super().hashes(n_threads)
        for column in in_name_order(self.raw.features):
            absorb(hashes, read_identities(column, self.raw.rows)[0])
        return hashes

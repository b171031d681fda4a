"""`BinnedData`: rows that are ready for boosting. Folds and hold-outs are subsets of it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, NewType

import numpy as np

from plboost.data.census import category_hashes
from plboost.data.column import Column, as_arrow, in_name_order
from plboost.data.raw import RawData, read_identities
from plboost.data.schema import Feature
from plboost.index.decoding import column_for, decode
from plboost.index.gradient_index import GradientIndex
from plboost.model.ensemble import Ensemble
from plboost.model.trend import Trend, read_positions
from plboost.numerics.hashing import absorb
from plboost.objectives.objective import constant_scores
from plboost.objectives.targets import Targets

Keys = frozenset[tuple[str, str]]  # of features


class Line(NamedTuple):
    """What the trees of a model with `trend` are grown on top of."""

    base_scores: np.ndarray
    trend: Trend


@dataclass
class BinnedData:
    raw: RawData  # for encodings, and for an earlier model to score
    index: GradientIndex
    targets: Targets
    valid: "BinnedData | None" = None  # rows to score, from which nothing is learned
    # By feature with more categories than bins: each row's position among them, or their number if it has none.
    categories: dict[str, np.ndarray] = field(default_factory=dict)
    excluded: Keys = frozenset()  # the features that trees must not split on
    has_frequency_weights: bool = False  # see splitting/frequency_weights.py
    is_out_of_fold: bool = False  # of the target encodings in its index
    is_rebinned: bool = False  # in each round, so rows are interchangeable only if their values are the same too
    trend: str | None = None  # the feature, whose values tell rows apart as well
    line: Line | None = None  # fitted with the target encodings, on the same rows

    @property
    def parts(self) -> list["BinnedData"]:
        return [self] if self.valid is None else [self, self.valid]

    @property
    def has_folds(self) -> bool:
        """Whether some column may get an out-of-fold encoding."""
        return bool(self.categories or self.raw.survey.ids) or any(cuts.feature.terms for cuts in self.index.cuts)

    @staticmethod
    def of_parts(parts: list["BinnedData"]) -> "BinnedData":
        """The first, validated on any second."""
        return replace(parts[0], valid=parts[1] if parts[1:] else None)

    def take(self, rows: np.ndarray) -> "BinnedData":
        """The training rows that a mask selects."""
        categories = {name: positions[rows] for name, positions in self.categories.items()}
        raw, index, targets = self.raw.where(self.raw.spread(rows)), self.index.take(rows), self.targets.take(rows)
        return replace(self, raw=raw, index=index, targets=targets, valid=None, categories=categories)

    def values(self, feature: Feature) -> tuple[Column, np.ndarray | None]:
        """A plain feature's column, and the mask that selects these rows of it."""
        if feature.terms or feature.name not in self.categories:
            column = next(each for each in self.raw.features if each.place == feature.place)
            column = feature.match(column)
            return (
                column.as_codes() if feature.terms and not feature.is_id and feature.categories else column,
                self.raw.rows,
            )
        return self.column(feature), None

    def column(self, feature: Feature) -> Column:
        """These rows of any feature of the index, with values that stand for their bins, or all its categories."""
        if feature.encoding or (positions := self.categories.get(feature.name)) is None:
            cuts = self.index.cuts[at := self.index.position(feature.key)]
            return column_for(cuts, decode(cuts, self.index.bins(at), self.index.storage))
        codes = as_arrow(positions, positions < len(feature.categories))
        return Column(feature.place, "category", codes, dictionary=dict(enumerate(feature.categories)))

    def trend_values(self) -> tuple[Column, np.ndarray | None]:
        return self.values(next(cuts.feature for cuts in self.index.cuts if cuts.feature.key == (self.trend, "")))

    def starting_scores(self, base_scores: np.ndarray, model: Ensemble | None) -> np.ndarray:
        if model is None:
            scores = constant_scores(base_scores, self.targets)
            return scores + self.line.trend.scores(*self.trend_values()) if self.line else scores
        return model.scores_of(self.raw, self.targets, self._out_of_fold(model) if self.is_out_of_fold else {})

    def hashes(self, n_threads: int) -> np.ndarray:
        """Rows with the same bins, categories and targets are interchangeable, so nothing else is hashed."""
        hashes, targets = self.feature_hashes(n_threads), self.targets
        for values in (*targets.values, targets.weights, targets.offsets, targets.events, targets.groups):
            if values is not None:
                absorb(hashes, values)
        for column in in_name_order(self.raw.features) if self.is_rebinned else ():
            absorb(hashes, read_identities(column, self.raw.rows)[0])
        for values in () if self.trend is None else read_positions(*self.trend_values()):
            absorb(hashes, values)
        return hashes

    def feature_hashes(self, n_threads: int) -> np.ndarray:
        hashes = self.index.hashes(n_threads)
        for positions in self.categories.values():
            absorb(hashes, positions)
        texts, rows = {cuts.feature.place for cuts in self.index.cuts if cuts.feature.terms}, self.raw.rows
        for column in in_name_order([each for each in self.raw.features if each.place in texts]):
            absorb(hashes, category_hashes(column)[0][slice(None) if rows is None else rows])
        return hashes

    def _out_of_fold(self, model: Ensemble) -> dict[int, Column]:
        """A model that was grown on these rows met their out-of-fold encodings, which only the index has."""
        return {
            at: column_for(own, decode(own, self.raw.spread(self.index.bins(number)), self.index.storage))
            for number, own in enumerate(self.index.cuts)
            if own.feature.encoding and own.feature.encoding.uses_target
            for at, cuts in enumerate(model.forest.cuts)
            if cuts.feature == own.feature
        }


# With its target encodings, which are learned anew for each subset. Only this can be boosted.
EncodedData = NewType("EncodedData", BinnedData)

"""Out-of-fold target encoding and count encoding, for columns with more categories than bins.

A category's *effect* is by how much its rows' outcomes exceed what is expected of them, shrunk toward 0 as if it
had some more rows of no effect. A training row gets the effect that the other folds find. All sums are of integers,
so they add up over any machines.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.data.column import Column, Place, as_arrow
from plboost.data.encoding import ColumnEncoding, Learned, Row, RowEncoder
from plboost.data.schema import FEW_CATEGORIES, Cuts, Feature
from plboost.encodings.interactions import Condition, find_conditions
from plboost.encodings.outcomes import N_FOLDS, Outcomes, integer_sums
from plboost.numerics.maths import exact_sum
from plboost.storage.container import require

if TYPE_CHECKING:
    import polars as pl

    from plboost.training.training_rows import TrainingRows

_SHRINKAGE = (0.5, 1000.0)  # the least and the most, in rows
_LARGEST = 1e38


@dataclass(frozen=True)
class Statistic(ColumnEncoding):
    """A Float32 for each category. Other categories are missing values."""

    name: str
    values: dict[str, float] = field(repr=False)

    tag, kinds, usual_count, uses_target = "statistic", ("category",), 9, True

    @classmethod
    def may_encode(cls, cuts: Cuts) -> bool:
        return len(cuts.feature.categories) > FEW_CATEGORIES

    @classmethod
    def learn(cls, cuts: Cuts, rows: TrainingRows) -> Iterator[Learned]:
        if not cuts.has_many_categories:
            return
        feature, outcomes, folds = cuts.feature, rows.global_outcomes(), rows.global_folds()
        positions = rows.data.categories[feature.name], len(feature.categories)
        conditions = [] if folds is None else find_conditions(outcomes, *positions, rows.data.index, rows.comm)
        for name, table, own in TargetEncoder(outcomes, folds, rows.comm).of(*positions, conditions):
            seen = np.flatnonzero(table == table)
            values = dict(zip([feature.categories[at] for at in seen.tolist()], table[seen].tolist(), strict=True))
            yield Learned(cls(name, values), Column(feature.place, "number", as_arrow(own, own == own)))

    @classmethod
    def compute(cls, encodings: Sequence[Self], column: Column, rows: np.ndarray | None) -> Iterator[Column]:
        codes, present = (column := column.as_codes()).read(rows)
        codes[~present] = 0
        for each in encodings:
            numbers = column.lookup(each.values, np.nan, np.float32)[codes]
            yield Column(column.place, "number", as_arrow(numbers, present))

    @classmethod
    def row_encoder(cls, encodings: Sequence[Self], place: Place, positions: Mapping[Place, int]) -> RowEncoder:
        at, tables = positions[place], [each.values for each in encodings]

        def encode(row: Row) -> list[float]:
            return [table.get(row[at], math.nan) for table in tables]

        return encode

    def save(self, origin: Feature) -> tuple[dict[str, Any], bytes]:
        table = np.array([self.values.get(each, np.nan) for each in origin.categories], "<f4")
        return {self.tag: self.name}, table.tobytes()

    @classmethod
    def load(cls, described: dict[str, Any], tables: IO[bytes], origin: Feature) -> Self:
        name, values = described[cls.tag], np.frombuffer(tables.read(4 * len(origin.categories)), "<f4").tolist()
        require(not any(abs(value) > 2 * _LARGEST for value in values), "a statistic is out of range")
        require(origin.categories and isinstance(name, str) and name, "a statistic is misdescribed")
        pairs = zip(origin.categories, values, strict=True)
        return cls(name, {each: value for each, value in pairs if value == value})

    def expression(self, values: pl.Expr, origin: Feature) -> pl.Expr:
        import polars as pl

        table = pl.Series([self.values.get(each) for each in origin.categories], dtype=pl.Float32)
        return values.replace_strict(origin.categories, table, default=None, return_dtype=pl.Float32)


class TargetEncoder:
    def __init__(self, outcomes: Outcomes, folds: np.ndarray | None, comm: Communicator) -> None:
        """Frequency weights have no folds.

        Each is many observations, and a category's own say little of any one of them.
        """
        self._outcomes, self._folds, self._comm = outcomes, folds, comm
        # What a typical observation expects.
        self._row = 1.0 if folds is None else exact_sum(np.square(outcomes.expected), comm) / outcomes.total

    def of(
        self, categories: np.ndarray, n_categories: int, conditions: list[Condition]
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each statistic's name, its value for each category and then NaN, and its value for each row.

        `categories` are the rows' positions among them, or `n_categories`. One that no other fold has is missing,
        which teaches the trees what to do with a new one.
        """
        outcomes, comm, folds = self._outcomes, self._comm, self._folds
        cells = categories.astype(np.int64) * N_FOLDS + (0 if folds is None else folds)
        # Not of weights: under `class_weight`, those would tell a row its own class.
        counts = _sums_by_fold(np.ones(len(cells)), cells, n_categories, comm)
        expected = _sums_by_fold(outcomes.expected, cells, n_categories, comm)

        def statistic(name: str, values: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
            values = np.where(counts > 0, values.clip(-_LARGEST, _LARGEST), np.nan).astype(np.float32)
            return name, values[:, -1], values[categories, -1 if folds is None else folds]

        yield statistic("count", counts[:, -1:])
        n_repeated = int(np.count_nonzero(expected[:, -1] > 1 if folds is None else (counts > 0).all(axis=1)))
        for name, excess in outcomes.excesses():
            noise = exact_sum(np.square(excess) / (outcomes.weights if folds is None else 1), comm) / outcomes.total
            sums = _sums_by_fold(excess, cells, n_categories, comm)
            if shrinkage := self._shrinkage(sums[:, -1], expected[:, -1], noise, n_repeated):
                yield statistic(name, sums / (expected + shrinkage))
            for condition in (each for each in conditions if each.outcome == name):
                sums, sizes = (
                    _sums_by_fold(each * condition.rows, cells, n_categories, comm)
                    for each in (excess, outcomes.expected)
                )
                yield statistic(f"{name} where {condition.text}", sums / (sizes + self._row))

    def _shrinkage(self, excess: np.ndarray, expected: np.ndarray, noise: float, n_repeated: int) -> float | None:
        """The variance within categories over that between them, or None if they differ no more than by chance."""
        excess, expected = excess[expected > 0], expected[expected > 0]
        between = exact_sum(excess * (excess / expected)) - len(excess) * noise
        if not n_repeated or between <= noise * math.sqrt(2 * n_repeated):
            return None
        rows = noise * (exact_sum(expected) / self._row - len(excess)) / between - 1
        return self._row * min(max(rows, _SHRINKAGE[0]), _SHRINKAGE[1])


def _sums_by_fold(values: np.ndarray, cells: np.ndarray, n_categories: int, comm: Communicator) -> np.ndarray:
    """(categories + 1, folds + 1): a category's sum without each fold, and then its whole.

    Missing values sum to 0.
    """
    sums, shift = integer_sums(values, cells, (n_categories + 1) * N_FOLDS, comm)
    sums = sums.reshape(-1, N_FOLDS) * (np.arange(n_categories + 1) < n_categories)[:, None]
    whole = sums.sum(axis=1, keepdims=True)
    return np.ldexp(np.hstack([whole - sums, whole]), -shift)

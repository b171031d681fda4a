"""Arithmetic crosses: weighted sums, products and ratios of numeric features.

They are computed from their columns' bins, each of which stands for a *level*. So rows with the same bins stay
interchangeable, a saved dataset needs no values, and no outlier swamps a sum. The loss is as with the values.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from plboost.data.column import Column, Place, as_arrow
from plboost.data.encoding import Cross, Learned, Part, RowEncoder
from plboost.data.schema import Cuts, Feature
from plboost.encodings.calculator import LARGEST, Calculator
from plboost.options.crosses import Formula
from plboost.runtime.cached import cached_property
from plboost.storage.container import require

if TYPE_CHECKING:
    import polars as pl

    from plboost.training.training_rows import TrainingRows

_LARGEST_LEVEL = 1e50  # so that no square of a term overflows
_QUANTILES = 64
_OPERATIONS = {"+": np.add, "*": np.multiply, "/": np.divide}


@dataclass(frozen=True)
class Axis:
    """One column of a cross: its thresholds, and how its levels were distributed at training."""

    place: Place
    thresholds: bytes = field(repr=False)  # so that it can be compared and hashed
    quantiles: bytes = field(repr=False)  # as bins
    mean: float
    variance: float

    @classmethod
    def of(cls, cuts: Cuts, weights: np.ndarray) -> Axis:
        """`weights` are those of the bins."""
        levels, shares = levels_of(cuts.points), weights[1:] / max(1, int(weights[1:].sum()))
        mean = math.fsum(levels * shares)
        variance = math.fsum(np.square(levels - mean) * shares)
        quantiles = 1 + shares[:-1].cumsum().searchsorted((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
        return cls(
            cuts.feature.place,
            cuts.points.astype("<f8").tobytes(),
            quantiles.astype("<u2").tobytes(),
            mean,
            variance,
        )

    @property
    def sample(self) -> np.ndarray:
        return np.frombuffer(self.quantiles, "<u2")

    @cached_property
    def cuts(self) -> Cuts:
        return Cuts(Feature(self.place, "number", True), np.frombuffer(self.thresholds, "<f8").copy())

    @cached_property
    def levels(self) -> np.ndarray:
        """By bin. That of missing values is the mean."""
        return np.append(self.mean, levels_of(self.cuts.points))


def levels_of(points: np.ndarray) -> np.ndarray:
    """The middle of each bin but that of missing values. The outer two are as wide as their neighbours."""
    finite = points[np.isfinite(points)]
    points = points.clip(finite[0], finite[-1]).clip(-_LARGEST_LEVEL, _LARGEST_LEVEL)
    below, above = np.diff(points)[[0, -1]] if len(points) > 1 else (1.0, 1.0)
    edges = np.concatenate([[points[0] - below], points, [points[-1] + above]])
    return (edges[:-1] + edges[1:]) / 2


@dataclass(frozen=True)
class Arithmetic(Cross):
    """A missing value counts as its column's mean in a sum, and makes a product or a ratio missing."""

    formula: Formula
    axes: tuple[Axis, ...]
    name: str = field(init=False)
    places: tuple[Place, ...] = field(init=False)

    tag, kinds, operators = "arithmetic", ("number",), ("+", "*", "/")

    def __post_init__(self) -> None:
        vars(self).update(name=str(self.formula), places=tuple(axis.place for axis in self.axes))

    @classmethod
    def may_cross(cls, cuts: Cuts) -> bool:
        is_plain = cuts.feature.kind == "number" and not cuts.feature.zero_is_missing
        return is_plain and cuts.points.dtype.kind == "f" and bool(np.isfinite(cuts.points).any())

    @classmethod
    def learn(cls, formulas: Sequence[Formula], rows: TrainingRows) -> Iterator[Learned]:
        names = sorted({name for formula in formulas for name in formula.names})
        index, weights, axes = rows.data.index, rows.data.targets.integer_weights(), {}
        for name in names:
            cuts = index.cuts[at := index.position((name, ""))]
            totals = index.hits[index.offsets[at] : index.offsets[at + 1]]
            if weights is not None:
                np.add.at(totals := np.zeros(cuts.n_bins, np.int64), index.bins(at), weights)
            axes[name] = Axis.of(cuts, rows.comm.allreduce(totals))
        return (Learned(cls(formula, tuple(axes[name] for name in formula.names))) for formula in formulas)

    @cached_property
    def terms(self) -> list[np.ndarray]:
        """By column and bin."""
        if self.formula.operator == "+":
            return [weight * axis.levels for weight, axis in zip(self.formula.weights, self.axes, strict=True)]
        return [np.append(np.nan, axis.levels[1:]) for axis in self.axes]

    @classmethod
    def compute(cls, crosses: Sequence[Self], columns: Mapping[Place, Column]) -> Iterator[Column]:
        numbers = _calculator(tuple(crosses)).numbers(columns)
        return (Column(each.places[0], "number", as_arrow(own)) for each, own in zip(crosses, numbers, strict=True))

    @classmethod
    def row_encoder(cls, encodings: Sequence[Self], place: Place, positions: Mapping[Place, int]) -> RowEncoder:
        return _calculator(tuple(encodings)).row_encoder(positions)

    def expression(self, values: Sequence[pl.Expr]) -> pl.Expr:
        import polars as pl

        from plboost.unstable import count_below

        terms = []
        for own, table, axis in zip(values, self.terms, self.axes, strict=True):
            below = count_below(own.cast(pl.Float64).fill_nan(None), pl.Series(axis.cuts.points))
            terms.append((below + 1).fill_null(0).replace_strict(range(len(table)), table, return_dtype=pl.Float64))
        operation = {"+": pl.Expr.add, "*": pl.Expr.mul, "/": pl.Expr.truediv}[self.formula.operator]
        total = terms[0]
        for term in terms[1:]:
            total = operation(total, term)
        return total.fill_nan(None).clip(-LARGEST, LARGEST).cast(pl.Float32)

    @cached_property
    def parts(self) -> list[Part]:
        """A ratio varies as a product does, while its divisor stays near its mean."""
        means, variances = np.array([(axis.mean, axis.variance) for axis in self.axes]).T
        factors = (
            np.square(self.formula.weights)
            if self.formula.operator == "+"
            else (means * means + variances / 2)[::-1]
        )
        total = math.fsum(caused := factors * variances)
        shares = caused / total if total > 0 else np.full(len(caused), 1 / len(caused))
        return [Part(axis.cuts, axis.sample, share) for axis, share in zip(self.axes, shares.tolist(), strict=True)]

    def grids(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        shuffled = np.random.default_rng(0).permutation
        typical = [table[shuffled(axis.sample)] for table, axis in zip(self.terms, self.axes, strict=True)]
        for at, table in enumerate(self.terms):
            with np.errstate(all="ignore"):
                grid = reduce(
                    _OPERATIONS[self.formula.operator], [*typical[:at], table[:, None], *typical[at + 1 :]]
                )
            yield np.arange(len(table)).repeat(_QUANTILES), grid.ravel()

    def save(self, origin: Feature) -> tuple[dict[str, Any], bytes]:
        axes = [[axis.place, len(axis.cuts.points), axis.mean, axis.variance] for axis in self.axes]
        described = {self.tag: self.formula.operator, "weights": self.formula.weights, "axes": axes}
        return described, b"".join(axis.thresholds + axis.quantiles for axis in self.axes)

    @classmethod
    def load(cls, described: dict[str, Any], tables: IO[bytes], origin: Feature) -> Self:
        operator, weights, axes = described[cls.tag], tuple(map(float, described["weights"])), []
        for place, count, mean, variance in described["axes"]:
            axes.append(
                axis := Axis(
                    tuple(place), tables.read(8 * count), tables.read(2 * _QUANTILES), float(mean), float(variance)
                )
            )
            points, is_sound = axis.cuts.points, abs(mean) <= 4 * _LARGEST_LEVEL and 0 <= variance <= 1e103
            is_sound = is_sound and len(points) == count < 2**16 - 1 and cls.may_cross(axis.cuts)
            is_sound = (
                is_sound
                and len(axis.sample) == _QUANTILES
                and 0 < axis.sample.min() <= axis.sample.max() <= count + 1
            )
            require(is_sound and (points[:-1] < points[1:]).all(), "a cross's column is misdescribed")
        is_sum = operator == "+" and len(weights) == len(axes) > 1 and all(abs(each) <= 1e100 for each in weights)
        is_pair = operator in cls.operators and weights == (1, 1) and len(axes) == 2
        require(is_sum or is_pair, "a cross is misdescribed")
        return cls(Formula(operator, tuple("".join(axis.place) for axis in axes), weights), tuple(axes))


_calculator = lru_cache(maxsize=8)(Calculator)  # making one takes as long as computing thousands of rows

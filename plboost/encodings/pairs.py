"""Statistics of pairs of categories: count and out-of-fold target encoding, of two columns taken as one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.data.column import Column, Place, as_arrow
from plboost.data.encoding import Cross, Learned, Part, Row, RowEncoder
from plboost.data.schema import Cuts, Feature
from plboost.encodings.target import TargetEncoder
from plboost.options.crosses import Formula
from plboost.runtime.cached import cached_property
from plboost.storage.container import require

if TYPE_CHECKING:
    import polars as pl

    from plboost.training.training_rows import TrainingRows

MOST_PAIRS = 100_000  # the commonest are kept
MOST_PROPOSED = 4  # crosses of this kind, by trials
_MOST_BINS = 2**16 - 2
_MOST_SPREAD = 16  # cells for each one that is known, in a table of them all
_ENTRY = np.dtype([("cell", "<i8"), ("value", "<f4")])

Categories = tuple[tuple[str, ...], ...]  # of the two columns


@dataclass(frozen=True)
class PairStatistic(Cross):
    """A Float32 for each *cell*: a pair of categories, numbered row by row. Other pairs are missing values."""

    name: str
    places: tuple[Place, ...]
    categories: Categories = field(repr=False)
    entries: bytes = field(repr=False)  # by ascending cell

    tag, kinds, operators, uses_target = "pair", ("category",), ("&",), True

    @classmethod
    def may_cross(cls, cuts: Cuts) -> bool:
        feature = cuts.feature
        return len(feature.categories) > 1 and not (feature.is_id or feature.takes_codes or feature.terms == "tags")

    @classmethod
    def learn(cls, formulas: Sequence[Formula], rows: TrainingRows) -> Iterator[Learned]:
        encoder = TargetEncoder(rows.global_outcomes(), rows.global_folds(), rows.comm)
        for formula in formulas:
            both = [rows.data.index.cuts[rows.data.index.position((name, ""))] for name in formula.names]
            places, categories = tuple(cuts.feature.place for cuts in both), tuple(map(known_categories, both))
            first, second = map(codes_of, categories, (rows.data.column(cuts.feature) for cuts in both))
            cells, positions = common_cells(cells_of(first, second, len(categories[1])), rows.comm)
            for name, table, own in encoder.of(positions, len(cells), []) if len(cells) else ():
                entries = np.empty(len(cells), _ENTRY)
                entries["cell"], entries["value"] = cells, table[:-1]
                statistic = cls(f"{name} of {formula}", places, categories, entries.tobytes())
                yield Learned(statistic, Column(places[0], "number", as_arrow(own, own == own)))

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        entries = np.frombuffer(self.entries, _ENTRY)
        return entries["cell"].copy(), entries["value"].copy()

    @cached_property
    def _matrix(self) -> np.ndarray:
        """Of all cells, with one more line and column for the code -1."""
        (cells, values), (firsts, seconds) = self._table, self.categories
        matrix = np.full((len(firsts) + 1, len(seconds) + 1), np.nan, np.float32)
        matrix[divmod(cells, len(seconds))] = values
        return matrix

    def _look_up(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        (cells, values), (firsts, seconds) = self._table, self.categories
        if len(firsts) * len(seconds) <= _MOST_SPREAD * len(cells):
            return self._matrix[first, second]
        return np.append(values, np.float32(np.nan))[_positions(cells, cells_of(first, second, len(seconds)))]

    @classmethod
    def compute(cls, crosses: Sequence[Self], columns: Mapping[Place, Column]) -> Iterator[Column]:
        sides = dict.fromkeys(side for each in crosses for side in zip(each.places, each.categories, strict=True))
        codes = {(place, own): codes_of(own, columns[place]) for place, own in sides}
        for each in crosses:
            numbers = each._look_up(*(codes[side] for side in zip(each.places, each.categories, strict=True)))
            yield Column(each.places[0], "number", as_arrow(numbers, numbers == numbers))

    @classmethod
    def row_encoder(cls, encodings: Sequence[Self], place: Place, positions: Mapping[Place, int]) -> RowEncoder:
        plans = []
        for each in encodings:
            (firsts, seconds), (cells, values) = each.categories, each._table
            pairs = ((firsts[cell // len(seconds)], seconds[cell % len(seconds)]) for cell in cells.tolist())
            table = dict(zip(pairs, values.tolist(), strict=True))
            plans.append((positions[each.places[0]], positions[each.places[1]], table))

        def encode(row: Row) -> list[float]:
            return [table.get((row[first], row[second]), math.nan) for first, second, table in plans]

        return encode

    def expression(self, values: Sequence[pl.Expr]) -> pl.Expr:
        import polars as pl

        first, second = (
            texts.replace_strict(list(own), range(len(own)), default=None, return_dtype=pl.Int64)
            for texts, own in zip(values, self.categories, strict=True)
        )
        cells = first * len(self.categories[1]) + second
        return cells.replace_strict(*map(pl.Series, self._table), default=None, return_dtype=pl.Float32)

    @cached_property
    def _bins(self) -> list[tuple[Cuts, np.ndarray]]:
        """For each column: bins for the categories with the most cells, and each cell's."""
        found, cells = [], self._table[0]
        for place, own, codes in zip(
            self.places, self.categories, divmod(cells, len(self.categories[1])), strict=True
        ):
            counts = np.bincount(codes)
            kept = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_BINS)])
            cuts = Cuts(Feature(place, "category", True, categories=list(own)), kept)
            found.append((cuts, (_positions(kept, codes) + 1) % cuts.n_bins))
        return found

    @cached_property
    def parts(self) -> list[Part]:
        """Cells count alike. The columns share equally the variance that neither explains."""
        values = self._table[1].astype(np.float64)
        values -= math.fsum(values) / len(values)
        first, second = (
            math.fsum(np.square(np.bincount(bins, values)) / np.maximum(np.bincount(bins), 1))
            for _, bins in self._bins
        )
        share = min(max(0.5 + (first - second) / (2 * math.fsum(values * values) or 1.0), 0.0), 1.0)
        pairs = zip(self._bins, (share, 1 - share), strict=True)
        return [
            Part(cuts, np.random.default_rng(0).permutation(bins[bins > 0]), own) for (cuts, bins), own in pairs
        ]

    def grids(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((bins[bins > 0], self._table[1][bins > 0]) for _, bins in self._bins)

    def save(self, origin: Feature) -> tuple[dict[str, Any], bytes]:
        described = {"places": self.places, "labels": self.categories, "n_cells": len(self._table[0])}
        return {self.tag: self.name} | described, self.entries

    @classmethod
    def load(cls, described: dict[str, Any], tables: IO[bytes], origin: Feature) -> Self:
        places, categories = (tuple(map(tuple, described[key])) for key in ("places", "labels"))
        name, count = described[cls.tag], described["n_cells"]
        cells, values = (statistic := cls(name, places, categories, tables.read(_ENTRY.itemsize * count)))._table
        are_texts = all(isinstance(each, str) for own in ([name], *categories) for each in own)
        are_two = len(places) == len(categories) == 2 and all(len(set(own)) == len(own) for own in categories)
        require(are_texts and are_two and len(cells) == count > 0, "a pair's statistic is misdescribed")
        is_inside = cells[0] >= 0 and cells[-1] < len(categories[0]) * len(categories[1])
        is_inside = is_inside and (cells[:-1] < cells[1:]).all() and (abs(values) <= 2e38).all()
        require(is_inside, "a pair's statistic is out of range")
        return statistic


def known_categories(cuts: Cuts) -> tuple[str, ...]:
    """Those that even a saved dataset tells apart."""
    return tuple(cuts.feature.categories if cuts.has_many_categories else cuts.category_bins)


def codes_of(categories: Sequence[str], column: Column) -> np.ndarray:
    """Each row's position among the categories, or -1."""
    codes, present = (column := column.as_codes()).read()
    if column.kind == "empty":
        return np.full(len(codes), -1)
    codes[~present] = 0
    return np.where(present, column.lookup({each: at for at, each in enumerate(categories)}, -1)[codes], -1)


def cells_of(first: np.ndarray, second: np.ndarray, n_seconds: int) -> np.ndarray:
    return np.where((first < 0) | (second < 0), -1, first * n_seconds + second)


def common_cells(cells: np.ndarray, comm: Communicator) -> tuple[np.ndarray, np.ndarray]:
    """Those of all machines, ascending, and each row's position among them, or their number."""
    reports = comm.allgather(np.unique(cells[cells >= 0], return_counts=True))
    distinct, places = np.unique(np.concatenate([own for own, _ in reports]), return_inverse=True)
    if len(distinct) > MOST_PAIRS:
        counts = np.bincount(places, np.concatenate([own for _, own in reports]))
        distinct = distinct[counts > np.sort(counts)[-1 - MOST_PAIRS]]
    return distinct, _positions(distinct, cells)


def _positions(known: np.ndarray, cells: np.ndarray) -> np.ndarray:
    places = known.searchsorted(cells)
    return np.where(np.append(known, -2)[places] == cells, places, len(known))

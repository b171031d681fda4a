"""The folds of a cross-validation: which rows each trains on and holds out, and the gap in time between them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.data.raw import RawData
from plboost.errors import DataError
from plboost.objectives.targets import read_groups
from plboost.training.splitting import splitter_of, too_few
from plboost.training.splitting.durations import Gap, before_gap


class Fold(NamedTuple):
    """Two masks over all rows."""

    train: np.ndarray
    held: np.ndarray


class Folds:
    """Their masks are made when asked for, since there may be as many folds as rows."""

    def __init__(
        self, rows: RawData, has_classes: bool, n_folds: int, gap: Gap | None, seed: int, kept: pl.DataFrame
    ) -> None:
        splitter = splitter_of(rows, has_classes, _ties(kept, rows.rows))
        self._rows, self._gap, self._times = rows, gap, splitter.times
        self._first = int(self._times is not None)  # the first period is only trained on
        n_parts = n_folds + self._first
        if n_parts <= len(rows):
            self._parts = splitter.periods(np.ones(n_parts)) if self._first else splitter.kfold(n_parts, seed)
        if n_parts > len(rows) or len(np.unique(self._parts)) < n_parts:
            raise too_few(rows, splitter, f"`folds={n_folds}`", f"{n_parts} parts")
        self._n_parts, self.labels = n_parts, pl.Series("fold", np.arange(n_folds, dtype=np.int64))

    def __iter__(self) -> Iterator[Fold]:
        for part in range(self._first, self._n_parts):
            held = self._parts == part
            train = ~held
            if self._times is not None:
                start = self._times[held].min().item()
                train = self._times < before_gap(start, self._gap, self._rows.roles["split_time"])
            yield Fold(self._rows.spread(train), self._rows.spread(held))


class AssignedFolds:
    """A fold for each value of a column, in their order."""

    def __init__(self, rows: RawData, assigned: pl.Series) -> None:
        name, values = assigned.name, assigned.alias("fold")
        if values.dtype.is_nested() or values.dtype == pl.Object:
            raise DataError(f"`folds` {name!r} has dtype {values.dtype}\n\nIt must hold one label per row.")
        values = values if rows.rows is None else values.filter(rows.rows)
        if count := (values.fill_nan(None) if values.dtype.is_float() else values).null_count():
            raise DataError(f"`folds` {name!r} has {count} null or NaN values\n\nGive every row a fold.")
        self._rows, self._parts, self.labels = rows, values.rank("dense").to_numpy() - 1, values.unique().sort()
        if len(self.labels) < 2:
            raise DataError(f"`folds` {name!r} has the single value {self.labels[0]!r}\n\nAt least two are needed.")
        if (queries := read_groups(rows)) is not None:
            pairs = pl.DataFrame({"query": queries, "part": self._parts}).unique()
            if pairs["query"].is_duplicated().any():
                raise DataError(
                    f"`folds` {name!r} has several values within a query of `group`\n\n"
                    "Queries stay whole, so all rows of one need the same fold."
                )

    def __iter__(self) -> Iterator[Fold]:
        for part in range(len(self.labels)):
            yield Fold(self._rows.spread(self._parts != part), self._rows.spread(self._parts == part))


def _ties(kept: pl.DataFrame, rows: np.ndarray | None) -> list[np.ndarray]:
    """Which copy of a row goes to which fold is nothing to the models, but an id beside it would show it."""
    if not (kept := kept.drop(pl.selectors.object())).width:
        return []
    return [kept.hash_rows().to_numpy()[slice(None) if rows is None else rows]]

"""A linear term in one feature, which goes on past the training rows where trees level off."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plboost.data.column import TIME_KINDS, Column, Kind
from plboost.data.raw import LARGEST
from plboost.data.schema import Feature
from plboost.storage.container import require

KINDS = ("number", *TIME_KINDS, "empty")  # of the features that can have one


@dataclass(frozen=True)
class Trend:
    """Each raw score gets its slope times the feature's distance from the centre. Times are in nanoseconds."""

    feature: str
    centre: float  # the mean of the training rows
    slopes: tuple[float, ...]  # per output

    @classmethod
    def load(cls, described: dict[str, Any]) -> "Trend":
        return replace(cls(**described), slopes=tuple(described["slopes"]))

    def scores(self, column: Column, rows: np.ndarray | None = None) -> np.ndarray:
        """The (outputs, rows) terms. A row without a usable value counts as the centre."""
        values, is_usable = read_positions(column, rows)
        return np.array(self.slopes)[:, None] * np.where(is_usable, values - self.centre, 0.0)

    def row_scores(self, value: float, kind: Kind) -> np.ndarray:
        """Likewise for one value of a row. A time is rounded as in a column of microseconds, if one can hold it."""
        position = float(value // 1000) * 1000 if kind in TIME_KINDS and value % 1000 == 0 else float(value)
        return np.array(self.slopes)[:, None] * (position - self.centre if abs(position) <= LARGEST else 0.0)


def check_trend(trend: Trend | None, option: str | None, features: list[Feature], n_outputs: int) -> None:
    """Of a model's file. `option` is the model's `trend`."""
    require(option == (trend.feature if trend else None), "the trend is not that of the options")
    if trend:
        is_placed = any(each.name == trend.feature and each.kind in KINDS for each in features)
        are_numbers = all(type(each) is float and math.isfinite(each) for each in (trend.centre, *trend.slopes))
        require(is_placed and are_numbers and len(trend.slopes) == n_outputs, "the trend is misdescribed")


def read_positions(column: Column, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """As floats, which are the same in any unit of time, and which of them are neither missing nor vast."""
    values, present = column.view(rows)
    last = min(column.tick, 1000)  # coarser units are rounded as microseconds are
    positions = np.where(present, values, 0).astype(np.float64) * (column.tick // last) * last
    return positions, present & (np.abs(positions) <= LARGEST)

"""The columns of a fit or an evaluation, each in its role."""

from dataclasses import dataclass, replace

import numpy as np

from plboost.data.column import Column
from plboost.errors import DataError

LARGEST = 1e75  # of a target or weight: the sums of their products and squares stay finite


@dataclass
class Examples:
    """Rows are left out by a mask, which copies no column."""

    features: list[Column]  # in the frame's order
    target: Column
    weight: Column | None = None
    rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.target) if self.rows is None else int(np.count_nonzero(self.rows))

    def where(self, mask: np.ndarray) -> "Examples":
        """Those of these rows for which a mask, over all of the columns' rows, is true."""
        return replace(self, rows=mask if self.rows is None else mask & self.rows)

    def weighted(self) -> "Examples":
        """The rows whose weight is not 0."""
        if self.weight is None:
            return self
        weights = read_numbers(self.weight, None, "weight")
        refuse(weights < 0, self.weight, "weight", "negative values", "Weights must be 0 or more.")
        return self if weights.all() else self.where(weights > 0)

    def weights(self) -> np.ndarray | None:
        """None if every row counts once."""
        weights = None if self.weight is None else read_numbers(self.weight, self.rows, "weight")
        return None if weights is None or (weights == 1).all() else weights


def read_complete(column: Column, rows: np.ndarray | None, role: str) -> np.ndarray:
    values, present = column.read(rows)
    refuse(~present, column, role, "null or NaN values", "Drop those rows, or fill them in.")
    return values


def read_numbers(column: Column, rows: np.ndarray | None, role: str) -> np.ndarray:
    """Finite float64 values."""
    if column.kind not in ("number", "empty"):
        raise DataError(
            f"{role} {column.name!r} must hold numbers, not values of kind {column.kind!r}\n\n"
            "Convert it with an expression, such as `pl.col(...).cast(pl.Float64)`."
        )
    values = read_complete(column, rows, role).astype(np.float64, copy=False)
    too_large = (values > LARGEST) | (values < -LARGEST)
    refuse(too_large, column, role, f"values that are infinite or beyond {LARGEST:g}", "Drop or clip them.")
    return values


def refuse(is_bad: np.ndarray, column: Column, role: str, what: str, fix: str) -> None:
    if count := np.count_nonzero(is_bad):
        raise DataError(f"{role} {column.name!r} has {count} {what}\n\n{fix}")

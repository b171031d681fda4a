"""`RawData`: the columns of a fit or an evaluation, each in its role."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plboost.collective.communicator import ALONE, Communicator
from plboost.data.census import Survey
from plboost.data.column import Column
from plboost.errors import DataError
from plboost.numerics.hashing import digest

# The roles that a column can have, besides being a feature or a target.
OFFSETS = ("offset", "exposure")  # which predictions need too
REMEMBERED = (*OFFSETS, "group", "event")  # which a model keeps
SPLITS = ("split_by", "split_time")
ROLES = ("weight", *REMEMBERED, *SPLITS)

LARGEST = 1e75  # of a target or weight: the sums of their products and squares stay finite


@dataclass(frozen=True)
class TargetSchema:
    name: str | list[str] | None  # None for an expression
    dtype: dict[str, Any] = field(default_factory=dict)  # its Polars dtype, spelled out
    classes: list[Any] | None = None
    roles: dict[str, str | None] = field(default_factory=dict)  # the columns of offset, exposure, group and event

    @property
    def is_multilabel(self) -> bool:
        """Then `classes` are the two values of each target."""
        return isinstance(self.name, list) and self.classes is not None

    @property
    def offsets(self) -> dict[str, str]:
        """The columns that predictions need besides the features, by role."""
        return {role: str(name) for role, name in self.roles.items() if role in OFFSETS}


@dataclass
class RawData:
    """The columns as they were read. Rows are left out by a mask, which copies no column."""

    features: list[Column]  # in the frame's order
    targets: list[Column]
    roles: dict[str, Column] = field(default_factory=dict)
    rows: np.ndarray | None = None
    comm: Communicator = ALONE  # the machines that hold the other rows
    schema: TargetSchema = field(default_factory=lambda: TargetSchema(None))
    valid: "RawData | None" = None  # the rows to validate on
    categorical: frozenset[str] = frozenset()  # the features that `categorical=` names
    text: dict[str, bool] = field(default_factory=dict)  # whether a feature is read as words, where that is settled
    named: frozenset[str] = frozenset()  # the columns that `features=` names outright
    survey: Survey = field(default_factory=lambda: Survey({}, [], {}))
    has_values: bool = True  # false where features have only their bins

    def __len__(self) -> int:
        return len(self.target) if self.rows is None else int(np.count_nonzero(self.rows))

    def global_count(self) -> int:
        """The rows of all machines."""
        return self.comm.global_sum(len(self))

    @property
    def target(self) -> Column:
        return self.targets[0]

    @property
    def parts(self) -> list["RawData"]:
        """The rows to train on, and any to validate on."""
        return [self] if self.valid is None else [self, self.valid]

    def is_categorical(self, feature: Column) -> bool:
        return feature.kind == "category" or feature.name in self.categorical

    def check_roles(self) -> None:
        """That each is of a kind that its role can take."""
        for role, column in self.roles.items():
            if role in ("weight", *OFFSETS, "event"):
                require_numbers(column, role)
            elif role == "split_time" and column.kind == "category":
                raise DataError(
                    f"split_time {column.name!r} must hold times or numbers, not categories\n\n"
                    "Convert it first, for example with `str.to_datetime()`."
                )

    def where(self, mask: np.ndarray) -> "RawData":
        """Those of these rows for which a mask, over all of the columns' rows, is true."""
        return replace(self, rows=mask if self.rows is None else mask & self.rows)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each of these rows, among zeros for the columns' other rows."""
        spread = np.zeros(len(self.target), values.dtype)
        spread[slice(None) if self.rows is None else self.rows] = values
        return spread

    def weighted(self) -> "RawData":
        """The rows whose weight is not 0."""
        if (column := self.roles.get("weight")) is None:
            return self
        weights = read_numbers(column, None, "weight", self.comm)
        refuse(weights < 0, column, "weight", "negative values", "Weights must be 0 or more.", self.comm)
        return self if weights.all() else self.where(weights > 0)

    def numbers(self, role: str) -> np.ndarray | None:
        return read_numbers(self.roles[role], self.rows, role, self.comm) if role in self.roles else None

    def weights(self) -> np.ndarray | None:
        """None if every row counts once."""
        weights = self.numbers("weight")
        return None if weights is None or not self.comm.global_any((weights != 1).any()) else weights


@contextmanager
def in_valid() -> Iterator[None]:
    """Says that an error is about the held-out rows."""
    try:
        yield
    except DataError as error:
        raise DataError(f"in `valid`: {error}") from error


def read_complete(column: Column, rows: np.ndarray | None, role: str, comm: Communicator = ALONE) -> np.ndarray:
    values, present = column.read(rows)
    refuse(~present, column, role, "null or NaN values", "Drop those rows, or fill them in.", comm)
    return values


def read_numbers(column: Column, rows: np.ndarray | None, role: str, comm: Communicator = ALONE) -> np.ndarray:
    """Finite float64 values."""
    require_numbers(column, role)
    values = read_complete(column, rows, role, comm).astype(np.float64, copy=False)
    too_large = (values > LARGEST) | (values < -LARGEST)
    refuse(too_large, column, role, f"values that are infinite or beyond {LARGEST:g}", "Drop or clip them.", comm)
    return values


def read_identities(
    column: Column, rows: np.ndarray | None, comm: Communicator = ALONE
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that are equal where the values are, and which are not missing. Categories give their digests."""
    is_wide = comm.global_any(column.digits is not None)  # or equal values would be floats on some machines only
    column = column.as_codes() if column.kind == "category" or is_wide else column
    values, present = column.read(rows)
    values[~present] = 0
    if column.dictionary is not None:
        identity = _identity_of_number if is_wide else digest
        values = (
            column.lookup({category: identity(category) for category in column.dictionary.values()})[values]
            * present
        )
    return values, present


def _identity_of_number(category: str) -> int:
    """One that fits 64 bits keeps them, as it does on a machine that holds no wider one."""
    if category.lstrip("-").isdecimal() and -(2**63) <= int(category) < 2**64:
        return (int(category) + 2**63) % 2**64 - 2**63
    return digest(category)


def require_numbers(column: Column, role: str) -> None:
    if column.kind not in ("number", "empty"):
        held = "categories" if column.kind == "category" else "times"
        raise DataError(
            f"{role} {column.name!r} must hold numbers, not {held}\n\n"
            "Convert it first, for example with `cast(pl.Float64)` or `dt.total_days()`."
        )


def refuse(is_bad: np.ndarray, column: Column, role: str, what: str, fix: str, comm: Communicator = ALONE) -> None:
    if count := comm.global_sum(np.count_nonzero(is_bad)):
        raise DataError(f"{role} {column.name!r} has {count} {what}\n\n{fix}")

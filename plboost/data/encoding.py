"""`Encoding`: a number that is computed from a column, or as a `Cross` from several, and that trees split on.

Each kind is a subclass in a file of its own in `encodings/`, which lists them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import IO, TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from plboost.data.column import Column, Kind, Place, as_arrow

if TYPE_CHECKING:
    import polars as pl

    from plboost.data.schema import Cuts, Feature
    from plboost.options.crosses import Formula
    from plboost.training.training_rows import TrainingRows

# One row, as a value for each plain feature: a number as a float or an exact int, a category or text as a str, and
# a time as an int of nanoseconds. A missing value of any kind is NaN.
Row = list[Any]
RowEncoder = Callable[[Row], Iterable[float]]


def picker(keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """As `itemgetter`, but it gives a tuple for any number of keys."""
    return itemgetter(*keys) if len(keys) > 1 else lambda values: tuple(values[key] for key in keys)


class Learned(NamedTuple):
    encoding: Encoding
    out_of_fold: Column | None = None  # the training rows' values, if `compute` would show a row its own target
    is_usable: bool = True  # if not, it is in the index, but trees do not split on it


class Part(NamedTuple):
    """One column's part in a cross, by which explanations divide the cross among its columns."""

    cuts: Cuts
    sample: np.ndarray  # the bins of typical rows, in which it is not missing
    share: float  # of the cross's variance. Those of a cross add up to 1


class Encoding(ABC):
    """A frozen dataclass. It bears its column's name, and its own `name` sets it apart from that column's others.

    It is learned alike for any order of the rows, on any machines. Its values are exact in Float32.
    """

    name: str
    tag: ClassVar[str]  # the key of its name in a model file
    kinds: ClassVar[tuple[Kind, ...]]  # of the columns that it encodes
    uses_target: ClassVar[bool] = False  # then it is learned again for each fold of the trials
    is_whole: ClassVar[bool] = False  # its values are integers

    @classmethod
    @abstractmethod
    def row_encoder(cls, encodings: Sequence[Self], place: Place, positions: Mapping[Place, int]) -> RowEncoder:
        """`compute` for one row: a function that gives a number for each encoding, or NaN, with the same bits.

        `place` is their own column's, and `positions` say where in a row any column is. Threads share the function.
        """

    @abstractmethod
    def save(self, origin: Feature) -> tuple[dict[str, Any], bytes]:
        """What the model file holds: JSON with its name under its `tag`, and any table."""

    @classmethod
    @abstractmethod
    def load(cls, described: dict[str, Any], tables: IO[bytes], origin: Feature) -> Self:
        """Reads its own table, and raises one of the container's `FAULTS` for what `save` would not write."""


class ColumnEncoding(Encoding):
    """Of one column. Every fit learns these."""

    usual_count: ClassVar[int]  # per column; the index keeps room for so many

    @classmethod
    def may_encode(cls, cuts: Cuts) -> bool:
        """If so, a saved dataset keeps the column's values, and not only its bins."""
        return cuts.feature.kind in cls.kinds

    @classmethod
    @abstractmethod
    def learn(cls, cuts: Cuts, rows: TrainingRows) -> Iterator[Learned]:
        """The encodings of one column."""

    @classmethod
    @abstractmethod
    def compute(cls, encodings: Sequence[Self], column: Column, rows: np.ndarray | None) -> Iterator[Column]:
        """The numbers that each gives for the rows of a mask."""

    @abstractmethod
    def expression(self, values: pl.Expr, origin: Feature) -> pl.Expr:
        """`compute` in native Polars, for an exported model. Categories come as text, spelled as at training."""


class Cross(Encoding):
    """Of several columns, the first of which is its own. A fit learns those that `crosses` asks for."""

    places: tuple[Place, ...]
    operators: ClassVar[tuple[str, ...]]  # of its formulas

    @classmethod
    @abstractmethod
    def may_cross(cls, cuts: Cuts) -> bool:
        """Whether a plain feature can be one of its columns."""

    @classmethod
    @abstractmethod
    def learn(cls, formulas: Sequence[Formula], rows: TrainingRows) -> Iterator[Learned]:
        """The crosses for some formulas."""

    @classmethod
    @abstractmethod
    def compute(cls, crosses: Sequence[Self], columns: Mapping[Place, Column]) -> Iterator[Column]:
        """The numbers that each gives."""

    @abstractmethod
    def expression(self, values: Sequence[pl.Expr]) -> pl.Expr:
        """As that of a `ColumnEncoding`, from the values of each of its columns."""

    @property
    @abstractmethod
    def parts(self) -> list[Part]:
        """One for each of its columns."""

    @abstractmethod
    def grids(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each part: its bins, each with typical values of the other columns, and the cross's numbers there."""


def encode(column: Column, encodings: Sequence[ColumnEncoding], rows: np.ndarray | None = None) -> Iterator[Column]:
    """Encodings of one kind are computed together, so that they can share work."""
    for kind, own in groupby(encodings, lambda each: type(each)):
        if column.kind == "empty":
            yield from (Column(column.place, "number", as_arrow(*column.read(rows))) for _ in own)
        else:
            yield from kind.compute(list(own), column, rows)


def cross(crosses: Sequence[Cross], columns: Mapping[Place, Column]) -> list[Column]:
    """Likewise."""
    found: dict[int, Column] = {}
    for kind in dict.fromkeys(type(each) for each in crosses):
        own = [at for at, each in enumerate(crosses) if type(each) is kind]
        found.update(zip(own, kind.compute([crosses[at] for at in own], columns), strict=True))
    return [found[at] for at in range(len(crosses))]

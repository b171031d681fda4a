"""A view of one feature's Arrow buffers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import repeat
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from plboost.data.coding import dictionary_encode
from plboost.storage.arrays import Storage

# Values of one kind can be compared with each other. An "empty" column has no values, and so no kind.
Kind = Literal["number", "category", "datetime", "instant", "duration", "time", "empty"]
TIME_KINDS = ("datetime", "instant", "duration", "time")
SAVED_KINDS = {kind: "label" if kind == "category" else kind for kind in get_args(Kind)}  # as files spell them
LOADED_KINDS = {saved: kind for kind, saved in SAVED_KINDS.items()}
DAY = 86_400 * 10**9  # in nanoseconds, like a tick; a Date's is the longest

_TYPES = {
    np.dtype(name): pa.from_numpy_dtype(name)
    for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
}
_DTYPES = {kind.id: dtype for dtype, kind in _TYPES.items()}
_NOT_NUMBERS = np.dtype(object)


# Where a feature is in a frame: a column's name, and then a step such as ".field" or "[0]" for each level.
Place = tuple[str, ...]


class Placed:
    place: Place

    @property
    def name(self) -> str:
        return "".join(self.place)

    @property
    def source(self) -> str:
        return self.place[0]


@dataclass
class Column(Placed):
    """Row `i` is element `i * stride + phase` of `array`. Only the elements of an Array have a stride.

    Times are integers, of `tick` nanoseconds each. Categories are text, or codes with a `dictionary`.
    Where Float64 has rounded some whole numbers, `digits` has all of them as text, for reading them as categories.
    """

    place: Place
    kind: Kind
    array: pa.ChunkedArray
    tick: int = 1
    zone: str | None = None
    dictionary: dict[int, str] | None = None
    stride: int = 1
    phase: int = 0
    digits: pa.ChunkedArray | None = None
    is_tags: bool = False  # each text is a set of tags, as data/text.py says
    dtype: np.dtype = field(init=False)

    def __post_init__(self) -> None:
        self.dtype = _DTYPES.get(self.array.type.id, _NOT_NUMBERS)

    def __len__(self) -> int:
        return len(self.array) // self.stride

    @property
    def is_text(self) -> bool:
        return self.kind == "category" and self.dictionary is None

    def chunks(self) -> list[tuple[int, int, int, int, int]]:
        """Per chunk: its first row, its rows, the addresses of its values and validity (or 0), and its offset."""
        chunks, first_row = [], 0
        for number in range(self.array.num_chunks):
            chunk = self.array.chunk(number)
            if rows := len(chunk) // self.stride:
                validity, values = chunk.buffers()
                nulls = validity.address if chunk.null_count else 0
                chunks.append((first_row, rows, values.address, nulls, chunk.offset + self.phase))
                first_row += rows
        return chunks

    def read(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A copy of the values, and a mask of those that are not missing. `rows` is a mask too."""
        values, present = self.view(rows)
        return np.require(values, requirements=["C", "W"]), present

    def view(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """As `read`, but the values of a single chunk stay where they are, and cannot be written."""
        values = self.values()
        if self.kind == "empty":
            present = np.zeros(len(values), bool)
        else:
            present, start = values == values if self.dtype.kind == "f" else np.ones(len(values), bool), 0
            for chunk in self.array.chunks if self.array.null_count else ():
                own, start = present[start:][: len(chunk) // self.stride], start + len(chunk) // self.stride
                if chunk.null_count:
                    own &= self._elements(chunk, 0, np.dtype(bool))
        return (values, present) if rows is None else (values[rows], present[rows])

    def values(self) -> np.ndarray:
        """As `view` gives them. That of a null can be anything."""
        chunks = [] if self.kind == "empty" else [chunk for chunk in self.array.chunks if len(chunk)]
        if not (parts := [self._elements(chunk, 1, self.dtype) for chunk in chunks]):
            return np.zeros(len(self), np.int8 if self.kind == "empty" else self.dtype)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _elements(self, chunk: pa.Array, number: int, dtype: np.dtype) -> np.ndarray:
        """This column's, in a chunk's buffer of that number."""
        buffer = memoryview(chunk.buffers()[number]).toreadonly()
        start, stop = chunk.offset + self.phase, chunk.offset + len(chunk)
        if dtype.kind != "b":
            return np.frombuffer(buffer, dtype, stop)[start :: self.stride]
        bits = np.unpackbits(np.frombuffer(buffer, np.uint8)[start // 8 : (stop + 7) // 8], bitorder="little")
        return bits.view(bool)[start % 8 : stop - start // 8 * 8 : self.stride]

    def slice(self, start: int, n_rows: int) -> "Column":
        array = self.array.slice(start * self.stride, n_rows * self.stride)
        return replace(self, array=array, digits=None if self.digits is None else self.digits.slice(start, n_rows))

    def are_missing(self) -> np.ndarray:
        if self.dtype == _NOT_NUMBERS and self.kind != "empty":
            return self.array.is_null().to_numpy()[self.phase :: self.stride]
        return ~self.view()[1]

    def count_missing(self) -> int:
        if self.kind == "empty":
            return len(self)
        if self.stride == 1 and not pa.types.is_floating(self.array.type):
            return self.array.null_count
        return len(self) - int(np.count_nonzero(self.view()[1]))

    def as_codes(self) -> "Column":
        """Text or numbers as categories: codes with a dictionary."""
        if self.dictionary is not None or self.kind == "empty":
            return self
        array, spell = self.array, str
        if self.digits is not None:
            array, spell = self.digits, _exact_category  # type: ignore[assignment]
        elif self.kind == "number":
            values, present = self.view()
            array, spell = pa.chunked_array([pa.array(values, mask=~present)]), number_category  # type: ignore[assignment]
        codes, categories = dictionary_encode(array)
        return replace(
            self,
            kind="category",
            array=codes,
            dictionary=dict(enumerate(map(spell, categories))),
            stride=1,
            phase=0,
            digits=None,
        )

    def stored(self, storage: Storage) -> "Column":
        """A column that is a copy already: counted while memory may hold raw values, and past that in a file."""
        if self.kind == "empty" or self.dtype == _NOT_NUMBERS or self.dtype.kind == "b":
            return self
        if storage.may_hold(n_bytes := len(self) * self.dtype.itemsize, len(self)):
            storage.hold(n_bytes)
            return self
        values, present = self.view()
        mapped = storage.mapped(values.shape, values.dtype)
        mapped[:] = values
        return replace(self, array=as_arrow(mapped, present), stride=1, phase=0)

    def lookup(self, numbers: Mapping[str, float], default: float = 0, dtype: DTypeLike = np.int64) -> np.ndarray:
        """A table from this column's codes to the number that each category is given."""
        assert self.dictionary is not None
        table: np.ndarray = np.zeros(max(self.dictionary, default=0) + 1, dtype)
        found = map(numbers.get, self.dictionary.values(), repeat(default))
        table[np.fromiter(self.dictionary, np.intp)] = np.fromiter(found, dtype)
        return table

    def categories(self, rows: np.ndarray | None = None) -> list[str]:
        """The categories that occur, sorted."""
        assert self.dictionary is not None
        codes, present = self.view(rows)
        used = np.flatnonzero(np.bincount(codes[present]))
        return sorted({self.dictionary[code] for code in used.tolist()})


def empty_column(place: Place, n_rows: int) -> Column:
    return Column(place, "empty", pa.chunked_array([pa.nulls(n_rows)]))


def as_arrow(values: np.ndarray, present: np.ndarray | None = None) -> pa.ChunkedArray:
    """The values in place, unless they are Booleans."""
    validity = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    data = pa.py_buffer(np.packbits(values, bitorder="little") if values.dtype.kind == "b" else values)
    return pa.chunked_array([pa.Array.from_buffers(_TYPES[values.dtype], len(values), [validity, data])])


def number_category(number: float) -> str:
    """The text of a number that is read as a category. 5 and 5.0 have the same."""
    return repr(number) if isinstance(number, float) and not number.is_integer() else str(int(number))


def _exact_category(digits: str) -> str:
    number = Decimal(digits)
    return number_category(int(number) if number == int(number) else float(number))


def in_name_order(columns: Sequence[Column]) -> list[Column]:
    """The order of features everywhere inside plboost, so that the frame's order decides nothing."""
    return sorted(columns, key=lambda column: column.name)

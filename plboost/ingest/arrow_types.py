"""Arrow columns of types that Polars refuses or panics on, as their plain equivalents.

The new type follows from the old one alone, so that all batches of a stream agree.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

_MOST_DIGITS = 38  # of a Polars Decimal
_OFFSET = re.compile(r"Z|([+-])(\d\d):?(\d\d)?")
# Polars takes only named zones. These have been so many minutes from UTC, all year round, since 1986 or earlier.
_ZONES = {
    -570: "Pacific/Marquesas",
    270: "Asia/Kabul",
    330: "Asia/Kolkata",
    345: "Asia/Kathmandu",
    390: "Asia/Yangon",
    570: "Australia/Darwin",
}
_SIMPLE = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.large_string(), pa.string_view())
_ListView = pa.ListViewType | pa.LargeListViewType


def is_plain(kind: pa.DataType) -> bool:
    """Whether Polars can be handed it as it is."""
    return not any(map(_is_foreign, _within(kind)))


def is_simple(field: pa.Field) -> bool:
    """Whether it is a number, a text or a time that Polars reads alike by any way, and never refuses."""
    kind = field.type
    is_time = pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and kind.tz in (None, "UTC"))
    return bool(field.name) and not field.metadata and (is_time or pa.types.is_integer(kind) or kind in _SIMPLE)


def as_plain(table: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    """Columns that are plain already are not copied. Raises ValueError for one that has no plain equivalent."""
    for at, field in enumerate(table.schema):
        if not is_plain(field.type):
            table = pa.table(table) if isinstance(table, pa.RecordBatch) else table
            chunks = table.column(at).chunks or [pa.nulls(0, field.type)]
            table = table.set_column(
                at, field.name, pa.chunked_array([_plain(each, field.name) for each in chunks])
            )
    return table


def _within(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    if isinstance(kind, pa.BaseExtensionType):
        yield from _within(kind.storage_type)
    elif isinstance(kind, pa.DictionaryType):
        yield from _within(kind.value_type)
    else:
        for at in range(kind.num_fields):
            yield from _within(kind.field(at).type)


def _is_foreign(kind: pa.DataType) -> bool:
    if pa.types.is_decimal(kind):  # the narrow ones too: Polars widens them only at the top level
        return not (pa.types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision)
    if pa.types.is_timestamp(kind):
        return bool(_OFFSET.fullmatch(kind.tz or ""))
    return pa.types.is_interval(kind) or isinstance(kind, pa.RunEndEncodedType | pa.UnionType | _ListView)


def _plain(array: pa.Array, name: str) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage, name)
    if isinstance(kind, pa.RunEndEncodedType):
        runs = np.searchsorted(array.run_ends.to_numpy(), array.offset + np.arange(len(array)), "right")
        first = array.find_physical_offset()
        return _plain(array.values.slice(first, array.find_physical_length()), name).take(runs - first)
    if isinstance(kind, pa.DictionaryType) and not is_plain(kind):
        return _plain(array.dictionary, name).take(array.indices)
    if pa.types.is_interval(kind) or isinstance(kind, pa.UnionType):
        raise ValueError(f"{name!r} holds {'unions' if isinstance(kind, pa.UnionType) else 'intervals'}")
    if kind.num_fields:
        return _nested(array, name)
    if pa.types.is_decimal(kind):
        return _decimal(array, name)
    if pa.types.is_timestamp(kind) and (offset := _OFFSET.fullmatch(kind.tz or "")):
        return array.cast(pa.timestamp(kind.unit, _zone(*offset.groups("0"))))
    # Arrow cannot `take` from views.
    return array.cast({pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind))


def _nested(array: pa.Array, name: str) -> pa.Array:
    kind, nulls = array.type, array.is_null()
    if isinstance(kind, pa.StructType):
        fields = [_plain(array.field(at), name) for at in range(kind.num_fields)]
        return pa.StructArray.from_arrays(fields, [field.name for field in kind], mask=nulls)
    if isinstance(kind, pa.FixedSizeListType):
        values = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(_plain(values, name), kind.list_size, mask=nulls)
    if isinstance(kind, pa.MapType):
        array = array.view(pa.list_(kind.field(0)))
    ends = np.cumsum(array.value_lengths().fill_null(0).to_numpy(), dtype=np.int64)
    return pa.LargeListArray.from_arrays(np.append(0, ends), _plain(array.flatten(), name), mask=nulls)


def _decimal(array: pa.Array, name: str) -> pa.Array:
    scale = max(array.type.scale, 0)
    digits = max(array.type.precision - array.type.scale, 0) + scale
    if digits > _MOST_DIGITS and scale:  # fractions are read as floats anyway. Arrow's direct cast rounds twice
        return array.cast(pa.large_string()).cast(pa.float64())
    try:
        return array.cast(pa.decimal128(min(digits, _MOST_DIGITS), scale))
    except pa.ArrowInvalid:  # as floats, ids would be merged
        raise ValueError(f"{name!r} holds integers of over {_MOST_DIGITS} digits") from None


def _zone(sign: str, hours: str, minutes: str) -> str:
    """The zone with that offset, or else with the nearest whole hour. It decides only the calendar parts."""
    east = (60 * int(hours) + int(minutes)) * (-1 if sign == "-" else 1)
    whole = min(max(round(east / 60), -12), 14)
    return _ZONES.get(east, f"Etc/GMT{-whole:+}" if whole else "UTC")
